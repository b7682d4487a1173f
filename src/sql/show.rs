//! `SHOW` and `DESCRIBE`, with Flink's column names.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::Field;
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Like, ident, lit};
use datafusion::prelude::DataFrame;

use super::catalogs::Catalog;
use super::definition::Definition;
use super::session::MySqlSession;
use super::statement::{DatabaseName, LikeFilter, Show};
use crate::catalog::{MySqlTable, Name};
use crate::client::quote;
use crate::error::Error;
use crate::live::LiveTableStatus;
use crate::sync::{Job, JobStatus};
use crate::types::{ColumnDefault, MySqlColumn};

impl MySqlSession {
    pub(super) async fn show(&self, subject: Show, filter: Option<LikeFilter>) -> Result<DataFrame> {
        let (catalog, database) = self.current();
        let batch = match subject {
            Show::Catalogs => listing("catalog name", self.catalogs.names()?)?,
            Show::Jobs => jobs(&self.jobs().iter().map(Job::status).collect::<Vec<_>>())?,
            Show::LiveTables => live_tables(&self.live_tables())?,
            Show::Databases(name) => {
                listing("database name", self.catalogs.get(&name.unwrap_or(Name::exact(&catalog)))?.databases().await?)?
            }
            Show::Tables(name) => listing("table name", self.table_names(name).await?)?,
            Show::CurrentCatalog => listing("current catalog name", vec![catalog])?,
            Show::CurrentDatabase => listing("current database name", vec![database])?,
            Show::Columns(name) => columns(self.find_table(&name).await??.as_ref())?,
            Show::CreateTable(name) => listing(
                "result",
                vec![create_table(self.find_table(&name).await??.as_ref(), &name.to_string()).await?],
            )?,
            Show::Catalog { name, extended } => self.describe_catalog(&self.catalogs.spelling(&name)?, extended)?,
            Show::CreateCatalog(name) => {
                let definition = self.catalogs.own_definition(&self.catalogs.spelling(&name)?, "show")?;
                listing(
                    "result",
                    vec![create_catalog(&definition, self.catalogs.store_of(&definition.name).is_none())],
                )?
            }
        };
        let first = ident(batch.schema().field(0).name());
        let rows = self.context.read_batch(batch)?;
        match filter {
            Some(LikeFilter { pattern, negated, any_case }) => {
                rows.filter(Expr::Like(Like::new(negated, Box::new(first), Box::new(lit(pattern)), None, any_case)))
            }
            None => Ok(rows),
        }
    }

    async fn table_names(&self, name: Option<DatabaseName>) -> Result<Vec<String>> {
        let (catalog, database) = match name {
            Some(name) => self.existing_database(&name).await?,
            None => self.current(),
        };
        if database.is_empty() {
            return Err(Error::refused(
                "list tables",
                "no database is selected; run USE database, or SHOW TABLES FROM database",
            )
            .into());
        }
        Ok(self.catalogs.get(&Name::exact(&catalog))?.tables(&database).await?)
    }

    fn describe_catalog(&self, name: &str, extended: bool) -> Result<RecordBatch> {
        let definition = self.catalogs.definition(name)?;
        let is_mysql = definition.is_some() || matches!(self.catalogs.get(&Name::exact(name))?, Catalog::MySql(_));
        let comment = definition.as_ref().and_then(|definition| definition.comment.as_deref()).unwrap_or_default();
        let kind = definition
            .as_ref()
            .and_then(|definition| definition.options.get("type"))
            .map(|kind| kind.trim().to_lowercase());
        let basics = [
            ("name", name),
            ("type", kind.as_deref().unwrap_or(if is_mysql { "mysql" } else { "datafusion" })),
            ("comment", comment),
        ];
        let options = definition.iter().filter(|_| extended).flat_map(Definition::masked_options);
        let rows = basics
            .map(|(key, value)| (key.to_owned(), value))
            .into_iter()
            .chain(options.map(|(key, value)| (format!("option:{key}"), value)));
        let (keys, values): (Vec<_>, Vec<_>) = rows.unzip();
        Ok(RecordBatch::try_from_iter([
            ("info name", Arc::new(StringArray::from(keys)) as ArrayRef),
            ("info value", Arc::new(StringArray::from(values))),
        ])?)
    }
}

fn listing(title: &str, mut names: Vec<String>) -> Result<RecordBatch> {
    names.sort_unstable();
    Ok(RecordBatch::try_from_iter([(title, Arc::new(StringArray::from(names)) as ArrayRef)])?)
}

fn jobs(jobs: &[JobStatus]) -> Result<RecordBatch> {
    let count = |cell: fn(&JobStatus) -> u64| Arc::new(jobs.iter().map(cell).collect::<UInt64Array>()) as ArrayRef;
    let text =
        |cell: fn(&JobStatus) -> Option<String>| Arc::new(jobs.iter().map(cell).collect::<StringArray>()) as ArrayRef;
    Ok(RecordBatch::try_from_iter([
        ("id", count(|job| job.id as u64)),
        ("name", text(|job| Some(job.name.clone()))),
        ("phase", text(|job| Some(job.phase.to_string()))),
        ("rows", count(|job| job.rows)),
        ("rate", count(|job| job.rows_per_second.round() as u64)),
        ("lag", seconds(jobs.iter().map(|job| job.lag))),
        ("last error", text(|job| job.blocked_reason.map(str::to_owned).or_else(|| job.last_error.clone()))),
    ])?)
}

fn live_tables(tables: &[(String, LiveTableStatus)]) -> Result<RecordBatch> {
    let count = |cell: fn(&LiveTableStatus) -> u64| {
        Arc::new(tables.iter().map(|(_, table)| cell(table)).collect::<UInt64Array>()) as ArrayRef
    };
    let text = |cell: fn(&(String, LiveTableStatus)) -> &str| {
        Arc::new(StringArray::from_iter_values(tables.iter().map(cell))) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("table", text(|(_, table)| &table.table)),
        ("database", text(|(_, table)| &table.database)),
        ("catalog", text(|(catalog, _)| catalog)),
        ("state", text(|(_, table)| if table.is_loaded { "live" } else { "loading" })),
        ("rows", count(|table| table.rows)),
        ("bytes", count(|table| table.bytes)),
        ("lag", seconds(tables.iter().map(|(_, table)| table.lag))),
    ])?)
}

fn seconds(durations: impl Iterator<Item = Duration>) -> ArrayRef {
    Arc::new(durations.map(|duration| duration.as_millis() as f64 / 1e3).collect::<Float64Array>())
}

fn columns(provider: &dyn TableProvider) -> Result<RecordBatch> {
    let (schema, table) = (provider.schema(), provider.downcast_ref::<MySqlTable>());
    let column = |field: &Field| table?.column(field.name());
    let text = |cell: &dyn Fn(&Field) -> Option<String>| -> ArrayRef {
        Arc::new(schema.fields().iter().map(|field| Some(cell(field).unwrap_or_default())).collect::<StringArray>())
    };
    // A date is nullable in Arrow whatever the server says, and so is a column that some shard lacks.
    let is_plain = table.is_some_and(|table| table.definition().is_some());
    let allows_null =
        |field: &Field| column(field).filter(|_| is_plain).map_or(field.is_nullable(), MySqlColumn::is_nullable);
    let key = |field: &Field| {
        let key = table?
            .keys()
            .iter()
            .find(|key| key.fields.iter().any(|part| schema.field(*part).name() == field.name()))?;
        let names = quote::list(key.fields.iter().map(|part| schema.field(*part).name()));
        Some(format!("{}({names})", if key.is_primary { "PRI" } else { "UNQ" }))
    };
    Ok(RecordBatch::try_from_iter([
        ("name", text(&|field| Some(field.name().clone()))),
        (
            "type",
            text(&|field| {
                Some(
                    column(field)
                        .map_or_else(|| field.data_type().to_string(), |column| column.mysql_type().to_owned()),
                )
            }),
        ),
        ("null", Arc::new(schema.fields().iter().map(|field| Some(allows_null(field))).collect::<BooleanArray>())),
        ("key", text(&key)),
        ("extras", text(&|field| column(field).map(extras))),
        ("watermark", text(&|_| None)),
        ("comment", text(&|field| Some(column(field)?.comment().to_owned()))),
        ("arrow type", text(&|field| Some(field.data_type().to_string()))),
    ])?)
}

fn extras(column: &MySqlColumn) -> String {
    let default = match column.default() {
        Some(ColumnDefault::Value(value)) => format!("DEFAULT {}", string(value)),
        Some(ColumnDefault::Expression(expression)) => format!("DEFAULT {expression}"),
        Some(ColumnDefault::Unreadable) => "DEFAULT (unreadable while the table is empty)".to_owned(),
        None => String::new(),
    };
    format!("{default} {}", column.extra()).trim().to_owned()
}

async fn create_table(provider: &dyn TableProvider, name: &str) -> Result<String> {
    let on_server = provider.downcast_ref::<MySqlTable>().and_then(|table| Some((table.client(), table.definition()?)));
    let statement = match on_server {
        Some((client, table)) => {
            client.rows(&format!("SHOW CREATE TABLE {}", table.quoted())).await?.pop().map(|row| row.text(1))
        }
        None => provider.get_table_definition().map(str::to_owned),
    };
    Ok(statement.ok_or_else(|| {
        Error::refused(format!("show the statement for {name}"), "no single statement made it; use DESCRIBE")
    })?)
}

fn create_catalog(definition: &Definition, temporary: bool) -> String {
    let options: Vec<_> =
        definition.masked_options().map(|(key, value)| format!("  {} = {}", string(key), string(value))).collect();
    let comment =
        definition.comment.as_ref().map(|comment| format!(" COMMENT {}", string(comment))).unwrap_or_default();
    let temporary = if temporary { " TEMPORARY" } else { "" };
    format!(
        "CREATE{temporary} CATALOG {}{comment} WITH (\n{}\n)",
        quote::identifier(&definition.name),
        options.join(",\n")
    )
}

/// A string in our own SQL, where a backslash is no escape.
pub(super) fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

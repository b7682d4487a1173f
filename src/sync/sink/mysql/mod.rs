//! MySQL as a destination.

mod ddl;
mod probe;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::catalog::TableProvider;
use futures::stream::BoxStream;

use self::ddl::Ddl;
use super::{
    ABANDONED_AFTER, Commit, Described, DescribedColumn, Destination, HEADER, JobId, PLACE, ProbeMode, Rows,
    SCAN_BATCH_ROWS, Scope, Sink, Stored, Traits, require_known,
};
use crate::catalog::MySqlCatalog;
use crate::cdc::CHECKPOINTS;
use crate::client::{Connection, TextRow, quote};
use crate::error::{Error, Result};
use crate::options::MySqlOptions;
use crate::scan::Chunks;
use crate::sync::checkpoint::digest;
use crate::sync::shape::{IndexColumn, Shape, Step};
use crate::types::{ColumnType, IndexPart, MySqlColumn, TableDef, TableName};
use crate::write::{Applier, ER_DUP_ENTRY, alter_table};

/// The account may not truncate, or a foreign key refers to the table.
const CANNOT_TRUNCATE: [u16; 2] = [1142, 1701];
const ER_TABLE_WITHOUT_PK: u16 = 3750;
const RESHAPING: [&str; 7] = ["char(", "binary(", "enum(", "set(", "json", "float(", "double("];

#[derive(Debug)]
pub(crate) struct MySql(pub(crate) MySqlOptions);

impl MySql {
    /// A catalog of its own, which the session can neither drop nor close.
    fn catalog(&self, is_copy: bool) -> MySqlCatalog {
        let options = if is_copy { self.0.for_mysql_copies() } else { self.0.clone() };
        MySqlCatalog::unconnected(
            options.with_pool_size(4).with_metadata_columns(Vec::new()).with_live(Default::default()),
        )
    }
}

#[async_trait]
impl Destination for MySql {
    fn traits(&self) -> Traits {
        Traits {
            is_mysql: true,
            is_stored: true,
            takes_any_key: false,
            rows_at_once: 32_768,
            commit_pause: Duration::ZERO,
        }
    }

    fn address(&self) -> String {
        format!("mysql://{}@{}", self.0.username, self.0.address())
    }

    fn default_database(&self) -> Option<String> {
        self.0.database.clone()
    }

    fn with_options(self: Arc<Self>, options: &[(String, String)]) -> Result<Arc<dyn Destination>> {
        require_known(options, &[]).map(|()| self as _)
    }

    async fn open(&self, is_copy: bool) -> Result<Box<dyn Sink>> {
        self.0.require_writable("run a job")?;
        let catalog = self.catalog(is_copy);
        let mut connection = catalog.client.writer_connection().await?;
        // A copy is given the effects of foreign keys, and its tables in any order.
        let mut setup = format!("SET foreign_key_checks = {}", u8::from(!is_copy));
        if !connection.facts().is_mysql_from((8, 0, 0)) {
            // Otherwise 5.7 makes the first TIMESTAMP follow the clock on every update.
            setup += ", explicit_defaults_for_timestamp = ON";
        }
        let settings = connection.rows(&format!("{setup}; SELECT @@local_infile, @@lower_case_table_names")).await?;
        let is_enabled = |index| settings.iter().any(|row| row.number::<u8>(index).is_some_and(|value| value != 0));
        Ok(Box::new(Session {
            catalog,
            connection: Some(connection),
            may_load: is_enabled(0),
            ignores_name_case: is_enabled(1),
            has_begun: false,
            appliers: HashMap::new(),
            databases: HashSet::new(),
        }))
    }

    fn definition(&self, shape: &Shape) -> Result<String> {
        let names = [&shape.name.database, &shape.name.table]
            .into_iter()
            .chain(shape.columns.iter().map(|column| &column.name));
        if let Some(name) =
            names.into_iter().find(|name| name.is_empty() || name.chars().count() > 64 || name.ends_with(' '))
        {
            let reason = format!(
                "MySQL's names have 1 to 64 characters and no space at the end, unlike `{name}`; choose another"
            );
            return Err(Error::refused(format!("create {}", shape.name.quoted()), reason));
        }
        Ok(Ddl { shape, version: (8, 4, 0) }.create())
    }

    async fn databases(&self) -> Result<Vec<String>> {
        self.catalog(false).databases().await
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.catalog(false).tables(database).await
    }

    async fn provider(&self, table: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.catalog(false).exact_table(&table.database, &table.table).await?.map(|table| table as _))
    }
}

struct Session {
    catalog: MySqlCatalog,
    /// It holds the lock and the transaction. `None` after an error in a write.
    connection: Option<Connection>,
    may_load: bool,
    ignores_name_case: bool,
    has_begun: bool,
    appliers: HashMap<TableName, Applier>,
    /// Those that this run of steps has seen to exist.
    databases: HashSet<String>,
}

fn failed() -> Error {
    Error::refused("write", "the connection has failed")
}

impl Session {
    fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().ok_or_else(failed)
    }

    async fn begin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.connection()?.begin("START TRANSACTION").await?;
        }
        Ok(())
    }

    /// Returns whether the table exists.
    async fn find(&mut self, name: &TableName) -> Result<bool> {
        if !self.appliers.contains_key(name) {
            let Some(table) = self.catalog.exact_table(&name.database, &name.table).await? else { return Ok(false) };
            let target = table.target()?;
            if !target.table.is_innodb() {
                return Err(target.refusal(
                    "run a job into",
                    "only an InnoDB table can commit together with a checkpoint; convert it",
                ));
            }
            self.appliers.insert(name.clone(), Applier::new(target));
        }
        Ok(true)
    }

    async fn require(&mut self, name: &TableName) -> Result<(&mut Applier, &mut Option<Connection>)> {
        self.find(name).await?;
        let applier = self
            .appliers
            .get_mut(name)
            .ok_or_else(|| Error::not_found("table", &name.to_string(), " in the target"))?;
        Ok((applier, &mut self.connection))
    }

    async fn stored(&mut self, database: &str, condition: &str) -> Result<Vec<TextRow>> {
        let sql = format!(
            "SELECT job, part, sequence, checkpoint FROM {} WHERE {condition}",
            quote::table(database, CHECKPOINTS)
        );
        match self.connection()?.rows(&sql).await {
            Err(error) if error.is_absent() => Ok(Vec::new()),
            rows => rows,
        }
    }

    async fn save(&mut self, commit: &Commit<'_>) -> Result<()> {
        let (table, job) = (quote::table(&commit.job.database, CHECKPOINTS), quote::text(&commit.job.name));
        let (connection, next) = (self.connection()?, commit.follows + 1);
        let place = quote::plain_text(commit.parts.get(PLACE).map_or("", String::as_str));
        let claim = match commit.follows {
            0 => format!(
                "INSERT INTO {table} (job, part, sequence, checkpoint) VALUES ({job}, '{PLACE}', {next}, {place})"
            ),
            last => format!(
                "UPDATE {table} SET sequence = {next}, checkpoint = {place} WHERE job = {job} AND part = '{PLACE}' AND sequence = {last}"
            ),
        };
        match connection.execute(claim.as_bytes(), None).await {
            Ok(changed) if changed.rows == 1 => {}
            Ok(_) | Err(Error::Server { code: ER_DUP_ENTRY, .. }) => return Err(commit.overtaken()),
            Err(error) => return Err(error),
        }
        if commit.is_whole && commit.follows > 0 {
            connection.query(&format!("DELETE FROM {table} WHERE job = {job} AND part <> '{PLACE}'")).await?;
        }
        let mut rows = commit
            .parts
            .iter()
            .filter(|(part, _)| *part != PLACE)
            .map(|(part, text)| format!("({job}, '{part}', {next}, {})", quote::plain_text(text)))
            .collect::<Vec<_>>();
        while !rows.is_empty() {
            let (mut bytes, room) = (0, connection.facts().max_packet.min(4 << 20) / 2);
            let count = rows
                .iter()
                .take_while(|row| {
                    bytes += row.len();
                    bytes < room
                })
                .count()
                .max(1);
            let values = quote::list(rows.drain(..count));
            connection
                .query(&format!("REPLACE INTO {table} (job, part, sequence, checkpoint) VALUES {values}"))
                .await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Sink for Session {
    fn identity(&self) -> Option<String> {
        self.connection.as_ref().map(|connection| connection.facts().identity.clone())
    }

    fn ignores_name_case(&self) -> bool {
        self.ignores_name_case
    }

    async fn jobs(&mut self, database: &str) -> Result<Vec<(String, String)>> {
        Ok(self
            .stored(database, &format!("part = '{HEADER}'"))
            .await?
            .iter()
            .map(|row| (row.text(0), row.text(3)))
            .collect())
    }

    async fn try_lock(&mut self, job: &JobId) -> Result<bool> {
        let (lock, silence) =
            (format!("'datafusion-mysql {}'", digest(&[&job.database, &job.name])), ABANDONED_AFTER.as_secs());
        let connection = self.connection()?;
        if connection.rows(&format!("SELECT GET_LOCK({lock}, 0)")).await?.iter().any(|row| row.number(0) == Some(1)) {
            return Ok(true);
        }
        let holder = format!("ID = IS_USED_LOCK({lock}) AND COMMAND = 'Sleep' AND TIME >= {silence}");
        let abandoned =
            connection.rows(&format!("SELECT ID FROM information_schema.PROCESSLIST WHERE {holder}")).await?;
        if let Some(id) = abandoned.first().and_then(|row| row.number::<u64>(0)) {
            // It may have ended by itself, or be another account's.
            let _ = connection.query(&format!("KILL CONNECTION {id}")).await;
        }
        Ok(false)
    }

    async fn ping(&mut self) -> Result<()> {
        self.connection()?.query("DO 0").await.map(drop)
    }

    async fn load(&mut self, job: &JobId) -> Result<Stored> {
        let rows = self.stored(&job.database, &format!("job = {}", quote::text(&job.name))).await?;
        let sequence = rows.iter().find(|row| row.text(1) == PLACE).and_then(|row| row.number(2)).unwrap_or(0);
        Ok(Stored { sequence, parts: rows.iter().map(|row| (row.text(1), row.text(3))).collect() })
    }

    async fn commit(&mut self, checkpoint: Option<&Commit<'_>>) -> Result<()> {
        if let Some(commit) = checkpoint {
            let table = TableName::new(&commit.job.database, CHECKPOINTS);
            // A job's first commit has no rows, which DDL would commit too early.
            if commit.follows == 0 && !self.find(&table).await? {
                self.create_database(&table.database).await?;
                self.connection()?.query(&ddl::checkpoints(&table)).await?;
            }
            self.begin().await?;
            self.save(commit).await?;
        }
        self.has_begun = false;
        self.connection()?.commit().await
    }

    /// It is looked for first, since an account may use a database that it could not create.
    async fn create_database(&mut self, database: &str) -> Result<()> {
        if !self.databases.insert(database.to_owned()) {
            return Ok(());
        }
        let listed = format!("SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {}", quote::text(database));
        if self.connection()?.rows(&listed).await?.is_empty() {
            let create = format!("CREATE DATABASE IF NOT EXISTS {} CHARACTER SET utf8mb4", quote::identifier(database));
            self.connection()?.query(&create).await?;
        }
        Ok(())
    }

    async fn prefetch(&mut self, tables: &[TableName]) -> Result<()> {
        self.databases.clear();
        for table in self.catalog.exact_tables(tables).await? {
            let target = table.target()?;
            self.appliers.extend(target.table.is_innodb().then(|| (target.table.table_name(), Applier::new(target))));
        }
        Ok(())
    }

    async fn describe(&mut self, name: &TableName) -> Result<Option<Described>> {
        self.find(name).await?;
        let column = |column: &MySqlColumn| DescribedColumn {
            name: column.name.clone(),
            data_type: column.column_type.arrow(),
            is_required: column.is_required(),
            digits: column.column_type.second_digits(),
            collation: match &column.column_type {
                ColumnType::Text(text) => Some(text.collation.clone()),
                _ => None,
            },
            is_uuid: false,
            reshaping: Some(column.declared_type.clone())
                .filter(|declared| RESHAPING.iter().any(|kind| declared.starts_with(kind))),
            max_chars: None,
        };
        let key_part = |table: &TableDef, part: &IndexPart| {
            Some(IndexColumn { prefix: part.prefix, ..IndexColumn::whole(&table.columns[part.column?].name) })
        };
        Ok(self.appliers.get(name).map(|applier| &applier.target.table).map(|table| Described {
            columns: table.columns.iter().map(column).collect(),
            keys: table
                .keys()
                .map(|(index, _)| index.parts.iter().filter_map(|part| key_part(table, part)).collect())
                .collect(),
        }))
    }

    async fn has_rows(&mut self, scopes: &[Scope], mode: ProbeMode) -> Result<Vec<Option<bool>>> {
        if mode == ProbeMode::BeforeWrite {
            self.begin().await?;
        }
        probe::has_rows(self.connection()?, scopes, mode).await
    }

    async fn alter(&mut self, shape: &Shape, step: &Step) -> Result<()> {
        match step {
            Step::Create => self.create_database(&shape.name.database).await?,
            _ => drop(self.find(&shape.name).await?),
        }
        let table = self.appliers.remove(&shape.name).map(|applier| applier.target.table);
        let connection = self.connection()?;
        let ddl = Ddl { shape, version: connection.facts().version_number };
        let Some(sql) = ddl.step(step, table.as_deref()) else { return Ok(()) };
        let mut outcome = match step {
            Step::Clear(_) => connection.query_in_server_zone(&sql).await.map(drop),
            _ => alter_table(connection, table.as_deref(), &shape.columns, &sql).await,
        };
        if matches!((&outcome, step), (Err(Error::Server { code: ER_TABLE_WITHOUT_PK, .. }), Step::Create)) {
            outcome = connection.query(&ddl.create_with_surrogate_key()).await.map(drop);
        }
        match (outcome, step) {
            (Err(Error::Server { code, .. }), Step::Clear(None)) if CANNOT_TRUNCATE.contains(&code) => {
                connection.query_in_server_zone(&format!("DELETE FROM {}", shape.name.quoted())).await.map(drop)
            }
            (Err(Error::Server { code, message }), _) => {
                Err(Error::Server { code, message: format!("{message}, in altering {}", shape.name.quoted()) })
            }
            (outcome, _) => outcome,
        }
    }

    async fn write(&mut self, rows: &Rows) -> Result<()> {
        self.begin().await?;
        let may_load = self.may_load;
        let (applier, connection) = self.require(&rows.table).await?;
        let applying = applier.apply(
            connection.take().ok_or_else(failed)?,
            may_load,
            &rows.changes,
            rows.identity.group.as_deref(),
        );
        *connection = Some(applying.await.map_err(|error| match error {
            Error::Server { code, message } => {
                Error::Server { code, message: format!("{message}, in writing to {}", rows.table.quoted()) }
            }
            other => other,
        })?);
        Ok(())
    }

    async fn matching(
        &mut self,
        table: &TableName,
        keys: &RecordBatch,
        limit: Option<usize>,
    ) -> Result<Vec<RecordBatch>> {
        let (applier, connection) = self.require(table).await?;
        applier.matching(connection.as_mut().ok_or_else(failed)?, keys, limit).await
    }

    async fn matching_bytes(
        &mut self,
        table: &TableName,
        keys: &RecordBatch,
        limit: Option<usize>,
    ) -> Result<Vec<RecordBatch>> {
        let (applier, connection) = self.require(table).await?;
        applier.matching_bytes(connection.as_mut().ok_or_else(failed)?, keys, limit).await
    }

    async fn scan_text_column<'a>(
        &'a mut self,
        table: &TableName,
        column: &str,
    ) -> Result<BoxStream<'a, Result<ArrayRef>>> {
        let definition = Arc::clone(&self.require(table).await?.0.target.table);
        let position = definition.columns.iter().position(|known| known.name == column);
        let position = position.ok_or_else(|| Error::not_found("column", column, format!(" in {}", table.quoted())))?;
        let options = self.catalog.options().clone();
        let chunks = Chunks::new(definition, &[position], &options);
        let connection = self.connection()?;
        Ok(Box::pin(try_stream! {
            chunks.select(connection, None, None).await?;
            loop {
                let (batch, has_more) = chunks.read(connection, &options, SCAN_BATCH_ROWS).await?;
                yield Arc::clone(batch.column(0));
                if !has_more {
                    break;
                }
            }
        }))
    }
}

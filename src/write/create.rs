//! Creates tables.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::client::{Client, quote};
use crate::error::Result;
use crate::types::{BINARY_TEXT_MARKER, same_name};

pub(crate) struct TableSpec {
    pub(crate) columns: Vec<ColumnSpec>,
    pub(crate) indexes: Vec<IndexSpec>,
    pub(crate) comment: String,
}

pub(crate) struct ColumnSpec {
    pub(crate) name: String,
    /// In MySQL's SQL, as are the attributes.
    pub(crate) data_type: String,
    pub(crate) nullable: bool,
    pub(crate) attributes: Vec<String>,
    /// Text in a key, whose values differ if their bytes do.
    pub(crate) compares_bytes: bool,
}

pub(crate) struct IndexSpec {
    pub(crate) kind: IndexKind,
    pub(crate) name: Option<String>,
    pub(crate) columns: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IndexKind {
    Primary,
    Unique,
    Plain,
}

impl ColumnSpec {
    fn get_varchar_length(&self) -> Option<usize> {
        self.data_type.strip_prefix("VARCHAR(")?.strip_suffix(')')?.parse().ok()
    }
}

impl TableSpec {
    fn is_in_key(&self, column: &ColumnSpec, kind: IndexKind) -> bool {
        let mut key_columns = self.indexes.iter().filter(|index| index.kind == kind).flat_map(|index| &index.columns);
        key_columns.any(|name| same_name(name, &column.name))
    }

    fn define_column(&self, column: &ColumnSpec, has_no_pad: bool) -> String {
        let is_primary = self.is_in_key(column, IndexKind::Primary);
        let is_unique = is_primary || self.is_in_key(column, IndexKind::Unique);
        let mut attributes = column.attributes.clone();
        let data_type = match column.get_varchar_length() {
            _ if !column.compares_bytes => column.data_type.clone(),
            _ if has_no_pad => format!("{} COLLATE utf8mb4_0900_bin", column.data_type),
            // Every collation of this server ignores trailing spaces.
            Some(length) if is_unique => {
                let comment = attributes.extract_if(.., |attribute| attribute.starts_with("COMMENT ")).last();
                let start = comment.as_deref().and_then(|comment| comment.strip_suffix('\'')).unwrap_or("COMMENT '");
                attributes.push(format!("{start}{BINARY_TEXT_MARKER}'"));
                format!("VARBINARY({})", length.saturating_mul(char::MAX_LEN_UTF8))
            }
            _ => format!("{} COLLATE utf8mb4_bin", column.data_type),
        };
        let null = if column.nullable && !is_primary { "NULL" } else { "NOT NULL" };
        format!("{} {data_type} {null} {}", quote::identifier(&column.name), attributes.join(" "))
    }

    fn statement(&self, table: &str, has_no_pad: bool) -> String {
        let columns = self.columns.iter().map(|column| self.define_column(column, has_no_pad));
        let indexes = self.indexes.iter().map(|index| {
            let kind = match index.kind {
                IndexKind::Primary => "PRIMARY KEY",
                IndexKind::Unique => "UNIQUE KEY",
                IndexKind::Plain => "KEY",
            };
            let name = index.name.as_deref().map(quote::identifier).unwrap_or_default();
            format!("{kind} {name}({})", quote::list(index.columns.iter().map(|column| quote::identifier(column))))
        });
        // A comment takes no hexadecimal.
        let (parts, comment) = (quote::list(columns.chain(indexes)), quote::plain_text(&self.comment));
        format!("CREATE TABLE {table} ({parts}) ENGINE = InnoDB CHARACTER SET utf8mb4 COMMENT {comment}")
    }

    pub(crate) async fn create(&self, client: &Arc<Client>, database: &str, name: &str) -> Result<()> {
        let mut connection = client.writer_connection().await?;
        let statement = self.statement(&quote::table(database, name), connection.facts().is_mysql_from((8, 0, 17)));
        // Otherwise 5.7 makes the first TIMESTAMP follow the clock on every update.
        let (before, after) = match connection.facts().is_mysql_from((8, 0, 0)) {
            true => ("", ""),
            false => ("SET explicit_defaults_for_timestamp = ON; ", "; SET explicit_defaults_for_timestamp = DEFAULT"),
        };
        connection.query(&format!("{before}{statement}{after}")).await.map(drop)
    }
}

/// Runs a statement of DDL. The caller has checked that the catalog may be written to.
pub(crate) async fn run_definition(client: &Arc<Client>, sql: &str) -> Result<()> {
    client.writer_connection().await?.query(sql).await.map(drop)
}

/// A table that is filled under another name, so that its own name never shows it half full.
pub(crate) struct NewTable {
    client: Arc<Client>,
    runtime: Handle,
    database: String,
    pub(crate) working_name: String,
    needs_dropping: bool,
}

impl NewTable {
    pub(crate) async fn create(client: &Arc<Client>, database: &str, spec: &TableSpec) -> Result<Self> {
        let working_name = format!("_datafusion_mysql_new_{:016x}", RandomState::new().hash_one(()));
        let table = Self {
            client: Arc::clone(client),
            runtime: Handle::current(),
            database: database.to_owned(),
            working_name,
            needs_dropping: true,
        };
        spec.create(client, database, &table.working_name).await?;
        Ok(table)
    }

    pub(crate) async fn publish(&mut self, name: &str) -> Result<()> {
        let [from, to] = [&self.working_name, name].map(|name| quote::table(&self.database, name));
        run_definition(&self.client, &format!("RENAME TABLE {from} TO {to}")).await?;
        self.needs_dropping = false;
        Ok(())
    }

    pub(crate) async fn discard(mut self) {
        self.dropping().await;
        self.needs_dropping = false;
    }

    fn dropping(&self) -> impl Future<Output = ()> + use<> {
        let (client, table) = (Arc::clone(&self.client), quote::table(&self.database, &self.working_name));
        async move {
            if let Err(error) = run_definition(&client, &format!("DROP TABLE IF EXISTS {table}")).await {
                log::warn!("could not drop the unfinished table {table}: {error}");
            }
        }
    }
}

impl Drop for NewTable {
    fn drop(&mut self) {
        if self.needs_dropping {
            self.client.tidy_up(&self.runtime, self.dropping());
        }
    }
}

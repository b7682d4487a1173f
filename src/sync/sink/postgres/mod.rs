//! PostgreSQL as a destination. Hologres speaks its protocol.

mod connect;
mod ddl;
mod encode;
mod probe;
mod read;
mod session;
mod table;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::TableProvider;

use self::connect::{Connection, Options, Pool};
use self::session::Session;
use super::{Destination, Sink, Traits, require_known};
use crate::error::{Error, Result};
use crate::options::PasswordSource;
use crate::options::values::{self, Given};
use crate::sync::shape::Shape;
use crate::types::{JSON_TAG, MySqlColumn, TableName, cast_exactly, named_columns};

const STRIP_NUL: &str = "sink.strip-nul";

#[derive(Debug, Clone)]
pub(super) struct Postgres {
    readers: Pool,
    strips_nul: bool,
}

impl Postgres {
    pub(super) fn from_pairs(pairs: &[(String, String)], password_source: Option<PasswordSource>) -> Result<Self> {
        require_known(pairs, &[connect::NAMES.as_slice(), &[STRIP_NUL]].concat())?;
        Ok(Self {
            readers: Pool::new(Options::from_pairs(pairs, password_source)?),
            strips_nul: Given(pairs).parse(STRIP_NUL, values::boolean)?.unwrap_or(false),
        })
    }

    async fn names(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let connection = self.readers.take().await?;
        let names = connection.texts(sql, parameters).await?.concat();
        self.readers.give_back(connection);
        Ok(names)
    }

    fn without_nul(&self, table: &TableName, field: &FieldRef, array: &ArrayRef) -> Result<ArrayRef> {
        let Some(texts) =
            field.data_type().is_string().then(|| cast_exactly(array, &DataType::Utf8View)).transpose()?
        else {
            return Ok(Arc::clone(array));
        };
        let (texts, is_json) = (texts.as_string_view(), field.extension_type_name() == Some(JSON_TAG));
        let stripped = |text: &str| match is_json {
            true => text.split(r"\\").map(|part| part.replace(r"\u0000", "")).collect::<Vec<_>>().join(r"\\"),
            false => text.replace('\0', ""),
        };
        let has_nul = |text: &str| {
            if is_json { text.contains(r"\u0000") && stripped(text) != text } else { text.as_bytes().contains(&0) }
        };
        match texts.iter().flatten().any(has_nul) {
            false => Ok(Arc::clone(array)),
            true if self.strips_nul => Ok(cast_exactly(
                &(Arc::new(texts.iter().map(|text| text.map(stripped)).collect::<StringViewArray>()) as _),
                array.data_type(),
            )?),
            true => Err(Error::Column {
                table: table.quoted(),
                column: field.name().clone(),
                problem: format!(
                    "PostgreSQL cannot hold the NUL character in one of its values; repair the row, or set the sink's option '{STRIP_NUL}' to true"
                ),
            }),
        }
    }
}

#[async_trait]
impl Destination for Postgres {
    fn traits(&self) -> Traits {
        Traits {
            is_mysql: false,
            is_stored: true,
            takes_any_key: false,
            rows_at_once: 32_768,
            commit_pause: Duration::ZERO,
        }
    }

    fn address(&self) -> String {
        format!("{}?{}", self.readers.options, self.strips_nul)
    }

    fn default_database(&self) -> Option<String> {
        Some("public".to_owned())
    }

    fn with_options(self: Arc<Self>, options: &[(String, String)]) -> Result<Arc<dyn Destination>> {
        require_known(options, &[STRIP_NUL])?;
        let strips_nul = Given(options).parse(STRIP_NUL, values::boolean)?.unwrap_or(self.strips_nul);
        Ok(Arc::new(Self { strips_nul, ..self.as_ref().clone() }))
    }

    async fn open(&self, _: bool) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Session::new(Connection::open(&self.readers.options).await?)))
    }

    fn definition(&self, shape: &Shape) -> Result<String> {
        ddl::check_names(shape).map(|()| ddl::create(shape))
    }

    fn stored_type(&self, column: &MySqlColumn) -> DataType {
        ddl::column_type(column).1
    }

    fn prepare(&self, table: &TableName, rows: RecordBatch) -> Result<RecordBatch> {
        let fields = rows.schema_ref().fields();
        let arrays = fields.iter().zip(rows.columns()).map(|(field, array)| self.without_nul(table, field, array));
        Ok(named_columns(
            fields.iter().map(|field| field.name().as_str()).zip(arrays.collect::<Result<Vec<_>>>()?),
            rows.num_rows(),
        )?)
    }

    async fn databases(&self) -> Result<Vec<String>> {
        self.names(
            "SELECT nspname::text FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'",
            &[],
        )
        .await
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let sql = "SELECT relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname::text = $1 AND relkind IN ('r', 'p')";
        self.names(sql, &[database]).await
    }

    async fn provider(&self, table: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        let connection = self.readers.take().await?;
        let found = table::Table::load(&connection, table).await?;
        self.readers.give_back(connection);
        Ok(found.map(|table| Arc::new(read::Provider::new(self.readers.clone(), table)) as _))
    }
}

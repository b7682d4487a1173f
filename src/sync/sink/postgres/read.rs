//! Reads a table back, for `verify` and for the actions of foreign keys. Nothing is pushed down.

use std::sync::Arc;

use async_stream::try_stream;
use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BinaryArray, Int64Array, ListArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Float32Type, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use super::connect::{Connection, Pool};
use super::ddl::{self, identifier};
use super::table::{Column, Table};
use crate::client::quote::list;
use crate::error::{Error, Result};
use crate::types::cast_exactly;

const MAX_BATCH_ROWS: usize = 8_192;
const MAX_BATCH_BYTES: usize = 4 << 20;

/// Selects each column of the table, which is called `t`, as bytes, a count of its units, or text.
pub(super) fn select(table: &Table) -> String {
    let selected = |column: &Column| {
        let name = format!("t.{}", identifier(&column.name));
        // Before version 14 the epoch is a float, so the seconds and their fraction are taken apart.
        let fraction = format!("extract(microseconds FROM {name})::int8 % 1000000");
        match column.data_type {
            DataType::Binary | DataType::List(_) => name,
            DataType::Date32 => format!("({name} - DATE '1970-01-01')::int8"),
            DataType::Timestamp(..) => {
                format!("extract(epoch FROM date_trunc('second', {name}))::int8 * 1000000 + {fraction}")
            }
            DataType::Time64(_) | DataType::Duration(_) => format!("(extract(epoch FROM {name}) * 1000000)::int8"),
            _ => format!("{name}::text"),
        }
    };
    format!("SELECT {} FROM {} AS t", list(table.columns.iter().map(selected)), ddl::table(&table.name))
}

pub(super) fn batch(connection: &Connection, table: &Table, rows: &[Row]) -> Result<RecordBatch> {
    fn values<'a, T: FromSql<'a>>(connection: &Connection, rows: &'a [Row], column: usize) -> Result<Vec<Option<T>>> {
        connection.checked(rows.iter().map(|row| row.try_get(column)).collect())
    }
    let array = |(index, column): (usize, &Column)| {
        let read: ArrayRef = match &column.data_type {
            DataType::Binary => Arc::new(BinaryArray::from(values::<&[u8]>(connection, rows, index)?)),
            DataType::List(_) => {
                Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(values::<Vec<Option<f32>>>(
                    connection, rows, index,
                )?))
            }
            counted if counted.is_temporal() => Arc::new(Int64Array::from(values::<i64>(connection, rows, index)?)),
            _ => Arc::new(StringViewArray::from(values::<&str>(connection, rows, index)?)),
        };
        cast_exactly(&read, &column.data_type).map_err(|error| Error::Column {
            table: table.name.quoted(),
            column: column.name.clone(),
            problem: error.to_string(),
        })
    };
    Ok(RecordBatch::try_new(table.schema(), table.columns.iter().enumerate().map(array).collect::<Result<_>>()?)?)
}

#[derive(Debug, Clone)]
pub(super) struct Provider {
    pool: Pool,
    table: Arc<Table>,
    schema: SchemaRef,
}

impl Provider {
    pub(super) fn new(pool: Pool, table: Table) -> Self {
        Self { pool, schema: table.schema(), table: Arc::new(table) }
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(StreamingTableExec::try_new(
            Arc::clone(&self.schema),
            vec![Arc::new(self.clone())],
            projection,
            [],
            false,
            limit,
        )?))
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        _: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let reason =
            "only a job writes to a PostgreSQL catalog; insert from a stream, or use CREATE TABLE ... AS TABLE";
        Err(Error::refused(format!("insert into {}", self.table.name.quoted()), reason).into())
    }
}

impl PartitionStream for Provider {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { pool, table, schema } = self.clone();
        let batches = try_stream! {
            let connection = pool.take().await?;
            let rows = connection.checked(connection.client.query_raw(&select(&table), Vec::<i32>::new()).await)?;
            let (mut rows, mut held, mut bytes) = (std::pin::pin!(rows), Vec::new(), 0);
            while let Some(row) = connection.checked(rows.next().await.transpose())? {
                bytes += row.raw_size_bytes();
                held.push(row);
                if held.len() >= MAX_BATCH_ROWS || bytes >= MAX_BATCH_BYTES {
                    bytes = 0;
                    yield batch(&connection, &table, &std::mem::take(&mut held))?;
                }
            }
            let last = batch(&connection, &table, &held)?;
            pool.give_back(connection);
            yield last;
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }
}

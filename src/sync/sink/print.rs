//! Writes each change to standard output, as a line of JSON in Debezium's envelope.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, TimestampMicrosecondType};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::catalog::TableProvider;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;

use super::{Commit, Described, Destination, JobId, Rows, Sink, Stored, Traits, require_known};
use crate::client::quote;
use crate::error::{Error, Result};
use crate::sync::shape::{Shape, Step};
use crate::types::{RowKind, TableName, cast_exactly, named_columns, temporal};

/// It keeps its checkpoint only for as long as the job runs.
#[derive(Debug, Clone, Default)]
pub(crate) struct Print(Arc<Mutex<Stored>>);

#[async_trait]
impl Destination for Print {
    fn traits(&self) -> Traits {
        Traits { is_mysql: false, is_stored: false, takes_any_key: true, rows_at_once: 0, commit_pause: Duration::ZERO }
    }

    fn address(&self) -> String {
        "print".to_owned()
    }

    fn default_database(&self) -> Option<String> {
        None
    }

    fn with_options(self: Arc<Self>, options: &[(String, String)]) -> Result<Arc<dyn Destination>> {
        require_known(options, &[]).map(|()| self as _)
    }

    async fn open(&self, _: bool) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.clone()))
    }

    fn definition(&self, shape: &Shape) -> Result<String> {
        Ok(format!("-- printed with the columns {}", quote::list(shape.columns.iter().map(|column| column.quoted()))))
    }

    async fn databases(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn tables(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn provider(&self, _: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(None)
    }
}

#[async_trait]
impl Sink for Print {
    async fn jobs(&mut self, _: &str) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    async fn try_lock(&mut self, _: &JobId) -> Result<bool> {
        Ok(true)
    }

    async fn load(&mut self, _: &JobId) -> Result<Stored> {
        Ok(self.0.lock().clone())
    }

    async fn commit(&mut self, checkpoint: Option<&Commit<'_>>) -> Result<()> {
        checkpoint.iter().for_each(|commit| commit.apply_to(&mut self.0.lock()));
        Ok(())
    }

    async fn create_database(&mut self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn describe(&mut self, _: &TableName) -> Result<Option<Described>> {
        Ok(None)
    }

    /// Without this line, a consumer would keep rows that are gone.
    async fn alter(&mut self, shape: &Shape, step: &Step) -> Result<()> {
        match step {
            Step::Clear(shard) => print(
                &[br#"{"before":null,"after":null"#, ending("t", shard.as_ref().unwrap_or(&shape.name), 0).as_bytes()]
                    .concat(),
            ),
            _ => Ok(()),
        }
    }

    async fn write(&mut self, rows: &Rows) -> Result<()> {
        let (mut lines, options) = (Vec::new(), EncoderOptions::default().with_explicit_nulls(true));
        let times = rows.micros.as_ref().and_then(|micros| micros.as_primitive_opt::<TimestampMicrosecondType>());
        for (batch, kinds) in &rows.changes.batches {
            let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
            let values = StructArray::from(named_columns(
                names.zip(batch.columns().iter().map(readable).collect::<Result<Vec<_>>>()?),
                batch.num_rows(),
            )?);
            let field = Arc::new(Field::new("", values.data_type().clone(), false));
            let (mut encoder, mut row) = (make_encoder(&field, &values, &options)?, 0);
            while row < kinds.len() {
                let (op, before, after) = match kinds[row..] {
                    [RowKind::UpdateBefore, RowKind::UpdateAfter, ..] => ("u", Some(row), Some(row + 1)),
                    [kind, ..] if !kind.adds() => ("d", Some(row), None),
                    _ => (if times.is_some() { "c" } else { "r" }, None, Some(row)),
                };
                for (opening, image) in [(r#"{"before":"#, before), (r#","after":"#, after)] {
                    lines.extend_from_slice(opening.as_bytes());
                    match image {
                        Some(row) => encoder.encode(row, &mut lines),
                        None => lines.extend_from_slice(b"null"),
                    }
                }
                lines.extend_from_slice(
                    ending(op, &rows.table, times.map_or(0, |times| times.value(row) / 1_000)).as_bytes(),
                );
                row = after.unwrap_or(row) + 1;
            }
        }
        print(&lines)
    }

    async fn matching(&mut self, _: &TableName, _: &RecordBatch, _: Option<usize>) -> Result<Vec<RecordBatch>> {
        Ok(Vec::new())
    }

    async fn scan_text_column<'a>(&'a mut self, _: &TableName, _: &str) -> Result<BoxStream<'a, Result<ArrayRef>>> {
        Ok(Box::pin(stream::empty()))
    }
}

fn ending(op: &str, table: &TableName, changed_ms: i64) -> String {
    let [database, table] = [&table.database, &table.table].map(|name| serde_json::Value::from(name.as_str()));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    format!(r#","op":"{op}","source":{{"db":{database},"table":{table},"ts_ms":{changed_ms}}},"ts_ms":{now}}}{}"#, '\n')
}

/// Times as SQL writes them, and bytes in Base64.
fn readable(array: &ArrayRef) -> Result<ArrayRef> {
    let from_micros = |text: &dyn Fn(i64) -> Option<String>| -> Result<StringArray> {
        Ok(cast_exactly(array, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .iter()
            .map(|micros| text(micros?))
            .collect())
    };
    Ok(Arc::new(match array.data_type() {
        DataType::Timestamp(_, zone) => {
            from_micros(&|micros| Some(temporal::datetime_text(micros)? + if zone.is_some() { "Z" } else { "" }))?
        }
        DataType::Duration(_) | DataType::Time64(_) => from_micros(&|micros| Some(temporal::time_text(micros)))?,
        DataType::Binary => array.as_binary::<i32>().iter().map(|bytes| Some(BASE64_STANDARD.encode(bytes?))).collect(),
        _ => return Ok(Arc::clone(array)),
    }))
}

fn print(lines: &[u8]) -> Result<()> {
    let mut output = std::io::stdout().lock();
    let failure = |error: std::io::Error| Error::Sink {
        target: "standard output".to_owned(),
        problem: error.to_string(),
        may_pass: false,
    };
    output.write_all(lines).and_then(|()| output.flush()).map_err(failure)
}

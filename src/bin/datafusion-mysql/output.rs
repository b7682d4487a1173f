//! Prints a result to standard output as it arrives, so that memory does not grow with it.

use std::io::{self, Write};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::config::FormatOptions;
use datafusion::error::Result;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;
use datafusion_mysql::make_column_names_unique;

use crate::failure::Outcome;

/// A table's widths are known only once its rows are, so a longer result is printed as several tables.
const TABLE_ROWS: usize = 100_000;
const TABLE_BYTES: usize = 64 << 20;

pub(crate) struct Output {
    format: PrintFormat,
    schema: SchemaRef,
    options: FormatOptions,
    /// Whether the rows may never end.
    is_stream: bool,
    held: Vec<RecordBatch>,
    held_rows: usize,
    held_bytes: usize,
    printed_rows: usize,
}

impl Output {
    pub(crate) fn new(format: PrintFormat, schema: SchemaRef, options: FormatOptions, is_stream: bool) -> Self {
        let format = if format == PrintFormat::Automatic { PrintFormat::Table } else { format };
        let schema = if format == PrintFormat::Table { schema } else { Arc::new(make_column_names_unique(&schema)) };
        Self { format, schema, options, is_stream, held: Vec::new(), held_rows: 0, held_bytes: 0, printed_rows: 0 }
    }

    pub(crate) fn write(&mut self, batch: RecordBatch) -> Outcome {
        self.held_rows += batch.num_rows();
        self.held_bytes += batch.get_array_memory_size();
        self.held.push(rename_columns(&batch, &self.schema)?);
        let is_due = self.is_stream
            || self.format != PrintFormat::Table
            || self.held_rows >= TABLE_ROWS
            || self.held_bytes >= TABLE_BYTES;
        if is_due && self.held_rows > 0 { self.print_held() } else { Ok(()) }
    }

    /// Returns the number of rows. The result of a statement such as `USE` has no columns, and prints nothing.
    pub(crate) fn finish(mut self) -> Outcome<usize> {
        if self.schema.fields().is_empty() {
            return Ok(0);
        }
        if self.held_rows > 0 || self.printed_rows == 0 {
            self.print_held()?;
        }
        if self.format == PrintFormat::Json {
            emit(b"]\n")?;
        }
        Ok(self.printed_rows)
    }

    fn print_held(&mut self) -> Outcome {
        let text = self.render()?;
        self.printed_rows += self.held_rows;
        (self.held, self.held_rows, self.held_bytes) = (Vec::new(), 0, 0);
        emit(&text)
    }

    fn render(&self) -> Result<Vec<u8>> {
        let (mut text, is_first) = (Vec::new(), self.printed_rows == 0);
        let is_separated = matches!(self.format, PrintFormat::Csv | PrintFormat::Tsv);
        if is_separated && self.held_rows == 0 {
            let delimiter = if self.format == PrintFormat::Tsv { b'\t' } else { b',' };
            WriterBuilder::new()
                .with_delimiter(delimiter)
                .build(&mut text)
                .write(&flattened(&RecordBatch::new_empty(Arc::clone(&self.schema)))?)?;
        }
        let batches =
            if is_separated { self.held.iter().map(flattened).collect::<Result<_>>()? } else { self.held.clone() };
        self.format.print_batches(
            &mut text,
            Arc::clone(&self.schema),
            &batches,
            MaxRows::Unlimited,
            is_first,
            &self.options,
        )?;
        if self.format == PrintFormat::Json {
            // Each call prints an array of its own, and we join them into one.
            let items = text.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]\n")).unwrap_or_default();
            let ending: &[u8] = if self.is_stream { b"\n" } else { b"" };
            return Ok([if is_first { b"[" } else { b"," }, items, ending].concat());
        }
        Ok(text)
    }
}

/// Returns `batch` with the column names of `names`.
pub(crate) fn rename_columns(batch: &RecordBatch, names: &Schema) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields().iter().zip(names.fields());
    let fields: Fields = fields.map(|(field, named)| field.as_ref().clone().with_name(named.name())).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), batch.columns().to_vec(), &options)?)
}

fn emit(text: &[u8]) -> Outcome {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(text).and_then(|()| stdout.flush())?)
}

/// Arrow's CSV writer refuses lists, such as a `VECTOR`.
fn flattened(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(|column| match column.data_type() {
        DataType::List(_) => cast(column, &DataType::Utf8),
        _ => Ok(Arc::clone(column)),
    });
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    Ok(RecordBatch::try_from_iter(names.zip(columns.collect::<Result<Vec<_>, _>>()?))?)
}

//! A whole result as a CSV or Parquet file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SQLOptions};
use datafusion_mysql::{execute_cancellable, make_column_names_unique};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::Deserialize;

use super::Shared;
use super::cells::Cells;
use super::json::Given;
use crate::failure::{Failure, Outcome};
use crate::output::rename_columns;

const KEPT_RESULTS: usize = 100;
const ROW_GROUP_BYTES: usize = 64 << 20;
const PIECE_BYTES: u64 = 1 << 18;

/// The latest queries as they were planned, so that a later `USE` cannot change what is downloaded.
#[derive(Default)]
pub(super) struct Results(Mutex<VecDeque<(u64, DataFrame)>>);

impl Results {
    /// A download runs the query again, so one that writes gets no number.
    pub(super) fn keep(&self, rows: DataFrame) -> Option<u64> {
        SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).verify_plan(rows.logical_plan()).ok()?;
        let mut kept = self.0.lock();
        let number = kept.front().map_or(1, |(latest, _)| latest + 1);
        kept.push_front((number, rows));
        kept.truncate(KEPT_RESULTS);
        Some(number)
    }

    fn get(&self, number: u64) -> Outcome<DataFrame> {
        let found = self.0.lock().iter().find(|(known, _)| *known == number).map(|(_, rows)| rows.clone());
        found.ok_or_else(|| Failure::message("the result is too old to download; run its query again"))
    }
}

#[derive(Deserialize)]
pub(super) struct Download {
    result: u64,
    format: Format,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Csv,
    Parquet,
}

/// The file is finished before it is sent, so that a late error is an error and not a short file.
pub(super) async fn download(State(console): Shared, Given(wanted): Given<Download>) -> Outcome<impl IntoResponse> {
    let (rows, mut file) = (console.results.get(wanted.result)?, tempfile::tempfile()?);
    let kind = match wanted.format {
        Format::Csv => write_csv(rows, &file).await.map(|()| "text/csv; charset=utf-8")?,
        Format::Parquet => write_parquet(rows, &file).await.map(|()| "application/vnd.apache.parquet")?,
    };
    let length = file.stream_position()?;
    file.rewind()?;
    let pieces = std::iter::from_fn(move || {
        let mut piece = Vec::new();
        (&file).take(PIECE_BYTES).read_to_end(&mut piece).map(|count| (count > 0).then_some(piece)).transpose()
    });
    let headers = [(CONTENT_TYPE, kind.to_owned()), (CONTENT_LENGTH, length.to_string())];
    Ok((headers, Body::from_stream(futures::stream::iter(pieces))))
}

async fn execute_with_unique_names(rows: DataFrame) -> Outcome<SendableRecordBatchStream> {
    let context = Arc::new(rows.task_ctx());
    let batches = execute_cancellable(rows.create_physical_plan().await?, context)?;
    let schema = Arc::new(make_column_names_unique(&batches.schema()));
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        Arc::clone(&schema),
        batches.map(move |batch| rename_columns(&batch?, &schema)),
    )))
}

async fn write_parquet(rows: DataFrame, file: &File) -> Result<(), Failure> {
    let mut batches = execute_with_unique_names(rows).await?;
    let written = async {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut writer = ArrowWriter::try_new(file, batches.schema(), Some(properties))?;
        while let Some(batch) = batches.try_next().await? {
            writer.write(&batch)?;
            if writer.memory_size() > ROW_GROUP_BYTES {
                writer.flush()?;
            }
        }
        writer.close().map(drop).map_err(DataFusionError::from)
    };
    Ok(written.await?)
}

async fn write_csv(rows: DataFrame, file: &File) -> Outcome {
    let (cells, mut batches, mut file) =
        (Cells::of(&rows), execute_with_unique_names(rows).await?, BufWriter::new(file));
    let fields = batches.schema().fields().clone();
    write_line(&mut file, fields.iter().map(|field| csv_text(field.name())))?;
    while let Some(batch) = batches.try_next().await? {
        for row in cells.rows(&batch)? {
            let line = row.into_iter().zip(&fields).map(|(cell, field)| match cell {
                None => String::new(),
                // Not `-inf`, which a spreadsheet reads as minus a name.
                Some(number) if field.data_type().is_numeric() && !number.ends_with("inf") => number,
                Some(text) => csv_text(&text),
            });
            write_line(&mut file, line)?;
        }
    }
    Ok(file.flush()?)
}

fn write_line(file: &mut impl Write, cells: impl Iterator<Item = String>) -> io::Result<()> {
    writeln!(file, "{}", cells.collect::<Vec<_>>().join(","))
}

/// Always in quotes, since some spreadsheets also split at a semicolon. An apostrophe disarms a formula.
fn csv_text(text: &str) -> String {
    let visible = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    let is_formula =
        text.starts_with(['\t', '\r', '\n']) || visible.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
}

//! Adds the key of the offending row to an error.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::hints::is_data_error;
use super::sink::{Rows, Sink};
use crate::client::quote;
use crate::error::{Error, Result};
use crate::write::HeldChanges;

/// A row without a key is identified by its first columns.
const MAX_COLUMNS: usize = 8;
const MAX_VALUE_BYTES: usize = 100;

/// `key` has the name of each key column, and an array whose first element is the row's value.
pub(super) fn add_row_key<'a>(error: Error, key: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Error {
    let options = FormatOptions::new().with_null("NULL");
    let format_column = |(name, array): (&str, ArrayRef)| {
        let value = ArrayFormatter::try_new(&array, &options).ok()?.value(0).try_to_string().ok()?;
        let prefix = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
        let value = if prefix.len() < value.len() { format!("{prefix}...") } else { value };
        let is_text = array.data_type().is_string() && array.is_valid(0);
        Some(format!("{name} = {}", if is_text { format!("'{}'", value.escape_debug()) } else { value }))
    };
    let key = quote::list(key.into_iter().filter_map(format_column).take(MAX_COLUMNS));
    if key.is_empty() { error } else { Error::Row { key, cause: Box::new(error) } }
}

/// As [`add_row_key`] for the first row of a batch. If `key_fields` is empty, all fields identify the row.
pub(super) fn add_batch_key(error: Error, row: &RecordBatch, key_fields: &[usize]) -> Error {
    let fields = if key_fields.is_empty() { &Vec::from_iter(0..row.num_columns()) } else { key_fields };
    add_row_key(
        error,
        fields.iter().map(|field| (row.schema_ref().field(*field).name().as_str(), row.column(*field).clone())),
    )
}

/// Finds a row that the target rejects, by bisection, since servers report at most an offset in a statement.
///
/// Each write goes to a sink from `open_sink` that is dropped without a commit. Returns the error for that one row.
pub(super) async fn find_rejected_row<F>(rows: &Rows, open_sink: impl Fn() -> F) -> Result<Option<Error>>
where
    F: Future<Output = Result<Box<dyn Sink>>>,
{
    let (mut start, mut end) = (0, rows.changes.rows);
    let mut sink = open_sink().await?;
    while start < end {
        let middle = start + (end - start).div_ceil(2);
        let half = slice_rows(rows, start, middle);
        match sink.write(&half).await {
            Ok(()) => start = middle,
            Err(error) if !is_data_error(&error) => return Err(error),
            Err(error) if middle - start == 1 => {
                return Ok(half.changes.batches.first().map(|(row, _)| add_batch_key(error, row, &rows.identity.key)));
            }
            Err(_) => {
                end = middle;
                sink = open_sink().await?;
            }
        }
    }
    Ok(None)
}

fn slice_rows(rows: &Rows, start: usize, end: usize) -> Rows {
    let mut changes = HeldChanges::default();
    let mut offset = 0;
    for (batch, kinds) in &rows.changes.batches {
        let [from, to] = [start, end].map(|index| index.saturating_sub(offset).min(kinds.len()));
        if from < to {
            changes.push(batch.slice(from, to - from), &kinds[from..to]);
        }
        offset += kinds.len();
    }
    Rows { table: rows.table.clone(), changes, identity: rows.identity.clone(), micros: None }
}

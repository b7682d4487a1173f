//! One round of a snapshot: a few chunks, read between two watermarks, and merged with the changes between those.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::changes::Changes;
use super::schema::TableSchema;
use super::tracker::Tracker;
use crate::client::{Client, Connection};
use crate::error::Result;
use crate::scan::{Boundary, Chunks};
use crate::types::{TableDef, comparable_rows};

/// A chunk is held in memory until its high watermark, so wide rows make short chunks.
pub(super) const CHUNK_BYTES: u64 = 20 << 20;
/// A range whose rows are wider than estimated is abandoned at this size, and read again in shorter ranges.
const MAX_CHUNK_BYTES: u64 = 2 * CHUNK_BYTES;

/// The keys after one boundary and up to another.
#[derive(Default)]
pub(super) struct ChunkRange {
    pub(super) after: Option<Boundary>,
    pub(super) up_to: Option<Boundary>,
    /// The number of rows that `up_to` was chosen for. `None` if the range is a whole table.
    pub(super) planned_rows: Option<u64>,
}

/// Reads the rows of one table, under the schema that it had at the low watermark.
pub(super) struct TableReader {
    pub(super) table: usize,
    pub(super) schema: Arc<TableSchema>,
    pub(super) definition: Arc<TableDef>,
    pub(super) chunks: Chunks,
    /// The length of the next range. It follows the width of the rows that were read last.
    chunk_rows: AtomicU64,
    max_chunk_rows: u64,
    client: Arc<Client>,
    /// The id of each column that is read.
    read: Vec<usize>,
}

impl TableReader {
    pub(super) fn new(tracker: &Tracker, table: usize) -> Result<Self> {
        let (schema, read, capture) = (tracker.schema(table)?, tracker.wanted(table)?, &tracker.capture);
        let definition = Arc::new(schema.definition(&tracker.tables[table].name));
        let positions: Vec<usize> = read.iter().filter_map(|id| schema.with_id(*id)).collect();
        let row_bytes = schema.bytes.unwrap_or(0) / schema.rows.unwrap_or(0).max(1);
        Ok(Self {
            table,
            schema: Arc::clone(schema),
            chunks: Chunks::new(Arc::clone(&definition), &positions, capture.client.options()),
            chunk_rows: fit_chunk_rows(row_bytes, capture.options.chunk_rows).into(),
            max_chunk_rows: capture.options.chunk_rows,
            definition,
            client: Arc::clone(&capture.client),
            read,
        })
    }

    pub(super) fn chunk_rows(&self) -> u64 {
        self.chunk_rows.load(Ordering::Relaxed)
    }

    /// A table with no more is read together with others.
    pub(super) fn few_rows(&self) -> u64 {
        self.chunk_rows() / 32
    }

    /// Returns `None` if the range is too large to hold. `connection` then has an unread result and must be dropped,
    /// and the next range is shorter.
    pub(super) async fn read_range(
        &self,
        connection: &mut Connection,
        range: &ChunkRange,
        batch_size: usize,
    ) -> Result<Option<Vec<Changes>>> {
        self.wait_for_concurrent_inserts(connection).await?;
        self.chunks.select(connection, range.after.as_ref(), range.up_to.as_ref()).await?;
        let planned_rows = range.planned_rows.unwrap_or(u64::MAX);
        let mut batches = Vec::new();
        let mut byte_count = 0;
        let mut fitting_rows = 0;
        loop {
            let (batch, has_more) = self.read(connection, batch_size).await?;
            byte_count += batch.bytes() as u64;
            if byte_count <= CHUNK_BYTES {
                fitting_rows += batch.kinds.len() as u64;
            }
            batches.push(batch);
            if !has_more {
                return Ok(Some(batches));
            }
            if byte_count > MAX_CHUNK_BYTES && planned_rows > 1 {
                self.shorten_ranges(fitting_rows.min(planned_rows / 2));
                return Ok(None);
            }
        }
    }

    fn shorten_ranges(&self, row_count: u64) {
        self.chunk_rows.fetch_min(row_count.max(1), Ordering::Relaxed);
    }

    /// Sets the length of the next ranges from the width of the rows in `batches`.
    pub(super) fn adapt_ranges(&self, batches: &[Changes]) {
        let row_count: usize = batches.iter().map(|batch| batch.kinds.len()).sum();
        let byte_count: usize = batches.iter().map(Changes::bytes).sum();
        if let Some(row_bytes) = byte_count.checked_div(row_count) {
            self.chunk_rows.store(fit_chunk_rows(row_bytes as u64, self.max_chunk_rows), Ordering::Relaxed);
        }
    }

    /// MyISAM and CSV log an insert before they release the table, and until then readers pass the insert without
    /// seeing its rows. `CHECK TABLE` is the one statement that waits for such an insert and requires only the
    /// `SELECT` privilege. With `FAST` it examines no MyISAM table that was closed properly.
    pub(super) async fn wait_for_concurrent_inserts(&self, connection: &mut Connection) -> Result<()> {
        if ["MyISAM", "CSV"].iter().any(|engine| self.schema.engine.eq_ignore_ascii_case(engine)) {
            connection.query(&format!("CHECK TABLE {} FAST QUICK", self.definition.quoted())).await?;
        }
        Ok(())
    }

    /// The next rows of what was selected, and whether more may follow.
    pub(super) async fn read(&self, connection: &mut Connection, batch_size: usize) -> Result<(Changes, bool)> {
        let (rows, more) = self.chunks.read(connection, self.client.options(), batch_size).await?;
        let columns = self.read.iter().copied().zip(rows.columns().iter().cloned()).collect();
        Ok((Changes::of_snapshot(self.table, columns, rows.num_rows()), more))
    }
}

fn fit_chunk_rows(row_bytes: u64, max_chunk_rows: u64) -> u64 {
    (CHUNK_BYTES / row_bytes.max(1)).min(max_chunk_rows).max(1)
}

/// The rows of a table's chunks at the high watermark, given the changes to their ranges since the low one.
///
/// A chunk was read at some point between the two. A key that no change touches is the same at every such point,
/// and for one that is touched, the last change has the answer.
pub(super) fn merge(key: &[usize], rows: Vec<Changes>, changes: &[Changes]) -> Result<Vec<Changes>> {
    if changes.iter().all(|changes| changes.kinds.is_empty()) {
        return Ok(rows);
    }
    let keys = changes.iter().map(|changes| comparable_rows(&changes.columns(key))).collect::<Result<Vec<_>, _>>()?;
    let numbered = keys
        .iter()
        .enumerate()
        .flat_map(|(batch, keys)| keys.iter().enumerate().map(move |(row, key)| (key.data(), (batch, row))));
    let last: HashMap<_, _> = numbered.collect();
    let mut merged = Vec::new();
    for rows in rows {
        let is_untouched: Vec<bool> =
            comparable_rows(&rows.columns(key))?.iter().map(|key| !last.contains_key(key.data())).collect();
        merged.push(rows.only(&is_untouched)?);
    }
    for (batch, (changes, keys)) in changes.iter().zip(&keys).enumerate() {
        let is_final: Vec<bool> = keys
            .iter()
            .enumerate()
            .map(|(row, key)| last[key.data()] == (batch, row) && changes.kinds[row].adds())
            .collect();
        let Changes { table, columns, kinds, .. } = changes.only(&is_final)?;
        merged.push(Changes::of_snapshot(table, columns, kinds.len()));
    }
    Ok(merged)
}

//! The durable form of the retained rows, which a job commits with its checkpoint.
//!
//! The log is a sequence of numbered entries. Their concatenated bytes are Arrow IPC streams, one for each record.
//! The schema's metadata names the table and the operation. Fields are named by column id, and the last one says
//! whether a row is added or removed.
//!
//! # Invariant
//! At each mark, replaying the log gives the retained rows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, new_empty_array};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::exec_datafusion_err;

use super::changes::Changes;
use super::feed::Event;
use super::queue::QueueSender;
use super::row_store::{RowStore, StoreLayout, StoreStatus};
use crate::error::Result;
use crate::types::{RowKind, named_columns};

/// An entry must fit in a packet of the target, whose default limit is 4 MB on MySQL 5.7.
const MAX_ENTRY_BYTES: usize = 512 << 10;
/// The log is rewritten once it exceeds twice the size of the rows by this much.
const COMPACTION_MARGIN_BYTES: usize = 4 << 20;

const TABLE_KEY: &str = "table";
const OPERATION_KEY: &str = "operation";
/// The table is retained from here on, and is empty.
const CREATE: &str = "create";
/// The table is being loaded, by a snapshot that the consumer does not get. Its rows are not logged.
const LOAD: &str = "load";
const APPLY: &str = "apply";
/// The table is no longer retained.
const DROP: &str = "drop";

/// A write that the consumer must make in the transaction of its next checkpoint.
pub(crate) enum RowLogWrite {
    /// It precedes the first entry if the consumer had no log.
    Create,
    Append {
        sequence: i64,
        data: Vec<u8>,
    },
    Remove(Range<i64>),
}

/// The log as the consumer has stored it.
#[derive(Default)]
pub(crate) struct StoredRowLog {
    pub(crate) exists: bool,
    pub(crate) entries: BTreeMap<i64, Vec<u8>>,
}

pub(super) struct RowLog {
    exists: bool,
    sequences: Range<i64>,
    byte_count: usize,
    /// Writes that have not been sent to the consumer yet.
    pending: Vec<RowLogWrite>,
}

impl RowLog {
    pub(super) fn new(stored: &StoredRowLog) -> Self {
        let first = stored.entries.keys().next().copied().unwrap_or(0);
        let end = stored.entries.keys().next_back().map_or(0, |last| last.saturating_add(1));
        let byte_count = stored.entries.values().map(Vec::len).sum();
        Self { exists: stored.exists, sequences: first..end, byte_count, pending: Vec::new() }
    }

    pub(super) fn needs_compaction(&self, retained_bytes: usize) -> bool {
        self.byte_count > 2 * retained_bytes + COMPACTION_MARGIN_BYTES
    }

    pub(super) fn clear(&mut self) {
        let removed = self.sequences.clone();
        self.sequences.start = self.sequences.end;
        self.byte_count = 0;
        self.pending.extend((!removed.is_empty()).then_some(RowLogWrite::Remove(removed)));
    }

    pub(super) async fn send_pending(&mut self, sender: &QueueSender<Event>) -> Result<()> {
        for write in std::mem::take(&mut self.pending) {
            Event::RowLog(write).send_to(sender).await?;
        }
        Ok(())
    }

    /// Replaces all that the log has of a table with the status of an empty store.
    pub(super) fn append_status(&mut self, store: &RowStore) -> Result<()> {
        let operation = match store.status {
            StoreStatus::Complete => CREATE,
            StoreStatus::Loading => LOAD,
            StoreStatus::Refreshing => DROP,
        };
        let columns = store.layout.ids.iter().copied().zip(store.layout.data_types.iter().map(new_empty_array));
        self.append(operation, &Changes { table: store.table, columns: columns.collect(), ..Changes::default() })
    }

    pub(super) fn append_changes(&mut self, changes: &Changes) -> Result<()> {
        if changes.kinds.is_empty() { Ok(()) } else { self.append(APPLY, changes) }
    }

    pub(super) fn append_drop(&mut self, table: usize) -> Result<()> {
        self.append(DROP, &Changes { table, ..Changes::default() })
    }

    fn append(&mut self, operation: &str, changes: &Changes) -> Result<()> {
        let names: Vec<String> = changes.columns.iter().map(|(id, _)| id.to_string()).collect();
        let columns =
            names.iter().map(String::as_str).zip(changes.columns.iter().map(|(_, values)| Arc::clone(values)));
        let are_added: ArrayRef =
            Arc::new(changes.kinds.iter().map(|kind| Some(kind.adds())).collect::<BooleanArray>());
        let batch = named_columns(columns.chain([("is_added", are_added)]), changes.kinds.len())?;
        let metadata =
            [(TABLE_KEY.to_owned(), changes.table.to_string()), (OPERATION_KEY.to_owned(), operation.to_owned())];
        let schema = batch.schema().as_ref().clone().with_metadata(HashMap::from(metadata));
        let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
        writer.write(&batch)?;
        let record = writer.into_inner()?;

        if !std::mem::replace(&mut self.exists, true) {
            self.pending.push(RowLogWrite::Create);
        }
        self.byte_count += record.len();
        for data in record.chunks(MAX_ENTRY_BYTES) {
            self.pending.push(RowLogWrite::Append { sequence: self.sequences.end, data: data.to_vec() });
            self.sequences.end += 1;
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct ReplayedLog {
    pub(super) stores: BTreeMap<usize, RowStore>,
    /// The tables that the log has in another layout. Their records must not be replayed again.
    pub(super) discarded: BTreeSet<usize>,
}

/// Restores the tables that the log has in the layout that `get_layout` expects. Fails if the log is damaged.
pub(super) fn replay_log(
    stored: StoredRowLog,
    get_layout: impl Fn(usize) -> Option<StoreLayout>,
) -> Result<ReplayedLog> {
    if stored.entries.keys().zip(stored.entries.keys().skip(1)).any(|(previous, next)| *previous != next - 1) {
        return Err(exec_datafusion_err!("an entry is missing").into());
    }
    let mut bytes = Vec::new();
    stored.entries.into_values().for_each(|data| bytes.extend(data));
    let mut unread = bytes.as_slice();
    let mut replayed = ReplayedLog::default();
    while !unread.is_empty() {
        for batch in StreamReader::try_new(&mut unread, None)? {
            replayed.apply_record(&batch?, &get_layout)?;
        }
    }
    Ok(replayed)
}

impl ReplayedLog {
    fn apply_record(&mut self, record: &RecordBatch, get_layout: impl Fn(usize) -> Option<StoreLayout>) -> Result<()> {
        let changes = decode_record(record).ok_or_else(|| exec_datafusion_err!("a record is malformed"))?;
        let table = changes.table;
        let operation = record.schema_ref().metadata().get(OPERATION_KEY).map_or("", String::as_str);
        if operation == APPLY {
            return self.stores.get_mut(&table).map_or(Ok(()), |store| store.apply(&changes).map(drop));
        }
        self.stores.remove(&table);
        self.discarded.remove(&table);
        let status = match operation {
            CREATE => StoreStatus::Complete,
            LOAD => StoreStatus::Loading,
            _ => return Ok(()),
        };
        let is_usable = |layout: &StoreLayout| {
            let columns = changes.columns.iter().map(|(id, values)| (id, values.data_type()));
            status == StoreStatus::Loading || columns.eq(layout.ids.iter().zip(&layout.data_types))
        };
        match get_layout(table).filter(is_usable) {
            Some(layout) => _ = self.stores.insert(table, RowStore::new(table, layout, status)?),
            None => _ = self.discarded.insert(table),
        }
        Ok(())
    }
}

fn decode_record(batch: &RecordBatch) -> Option<Changes> {
    let (are_added, columns) = batch.columns().split_last()?;
    let to_kind = |is_added: bool| if is_added { RowKind::Insert } else { RowKind::Delete };
    let fields = batch.schema_ref().fields().iter().zip(columns);
    Some(Changes {
        table: batch.schema_ref().metadata().get(TABLE_KEY)?.parse().ok()?,
        columns: fields
            .map(|(field, values)| Some((field.name().parse().ok()?, Arc::clone(values))))
            .collect::<Option<_>>()?,
        kinds: are_added.as_boolean_opt()?.values().iter().map(to_kind).collect(),
        ..Changes::default()
    })
}

//! The rows of one table in memory, indexed by its foreign keys.
//!
//! Rows are in Arrow's row format, which concatenates the encoded columns. The columns that identify a row come
//! first, so a row is found by a prefix of its bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::RowConverter;
use datafusion::common::internal_datafusion_err;

use super::changes::Changes;
use crate::error::Result;
use crate::types::{RowKind, cast_exactly, comparable_rows, named_columns, row_converter};

const MAX_BATCH_ROWS: usize = 8_192;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// The memory of a row or of an index entry, apart from its bytes.
const ENTRY_BYTES: usize = 72;
/// Limits the combinations that are tried for a row that `SET NULL` has changed.
const MAX_NULLED_KEYS: usize = 8;

type EncodedRow = Arc<[u8]>;

#[derive(Clone, PartialEq)]
pub(super) struct StoreLayout {
    pub(super) ids: Vec<usize>,
    pub(super) data_types: Vec<DataType>,
    /// The number of leading columns that identify a row.
    pub(super) identity_length: usize,
    /// Whether at most one row has the same values in those.
    pub(super) is_unique: bool,
    /// The ids of the columns of each foreign key.
    pub(super) foreign_keys: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StoreStatus {
    Complete,
    /// It is loaded by a snapshot that the consumer needs too.
    Refreshing,
    /// It is loaded by a snapshot that is not passed on.
    Loading,
}

pub(super) struct RowStore {
    pub(super) table: usize,
    pub(super) status: StoreStatus,
    pub(super) layout: StoreLayout,
    converter: RowConverter,
    /// Each distinct row, with its count.
    rows: BTreeMap<EncodedRow, usize>,
    /// For each foreign key: the encoded key and the row.
    indexes: Vec<BTreeSet<(Box<[u8]>, EncodedRow)>>,
    pub(super) byte_count: usize,
}

/// A change that has been made to the store.
struct AppliedChange {
    row: EncodedRow,
    kind: RowKind,
    /// The row of the input that caused it.
    input_row: u32,
    /// Whether it added the first of its equal rows, or removed the last.
    changes_indexes: bool,
}

impl RowStore {
    pub(super) fn new(table: usize, layout: StoreLayout, status: StoreStatus) -> Result<Self> {
        Ok(Self {
            table,
            status,
            converter: row_converter(&layout.data_types)?,
            rows: BTreeMap::new(),
            indexes: vec![BTreeSet::new(); layout.foreign_keys.len()],
            byte_count: 0,
            layout,
        })
    }

    /// Applies changes, and returns their effect as a strict changelog: a retraction has the stored row, a retraction
    /// of a missing row is dropped, and an addition for a stored key is an update.
    pub(super) fn apply(&mut self, changes: &Changes) -> Result<Changes> {
        let columns = self.select_columns(changes, &self.layout.ids)?;
        let identity_columns = &columns[..self.layout.identity_length];
        let identities = comparable_rows(identity_columns)?;
        let rows = self.converter.convert_columns(&columns)?;
        let mut applied: Vec<AppliedChange> = Vec::with_capacity(changes.kinds.len());
        for (index, kind) in changes.kinds.iter().enumerate() {
            let input_row = index as u32;
            let stored = self.find_by_prefix(identities.row(index).data());
            if !kind.adds() {
                let stored = match stored {
                    None if !self.layout.is_unique => self.find_with_null_keys(identity_columns, index)?,
                    stored => stored,
                };
                applied.extend(stored.map(|row| self.remove(row, *kind, input_row)));
                continue;
            }
            let row = rows.row(index).data();
            match stored.filter(|_| self.layout.is_unique) {
                Some(stored) if *stored == *row => continue,
                Some(stored) => applied.push(self.remove(stored, RowKind::UpdateBefore, input_row)),
                None => {}
            }
            let is_update = applied.last().is_some_and(|last| last.kind == RowKind::UpdateBefore);
            applied.push(self.insert(row, if is_update { RowKind::UpdateAfter } else { RowKind::Insert }, input_row));
        }

        let input_rows = UInt32Array::from_iter_values(applied.iter().map(|change| change.input_row));
        let select_rows = |values: &ArrayRef| take(values, &input_rows, None);
        let effect = Changes {
            kinds: applied.iter().map(|change| change.kind).collect(),
            micros: changes.micros.as_ref().map(select_rows).transpose()?,
            positions: changes.positions.as_ref().map(select_rows).transpose()?,
            is_snapshot: changes.is_snapshot,
            ..self.decode(applied.iter().map(|change| &change.row).collect(), RowKind::Insert)?
        };
        self.update_indexes(&effect, &applied)?;
        Ok(effect)
    }

    fn insert(&mut self, row: &[u8], kind: RowKind, input_row: u32) -> AppliedChange {
        let entry = self.rows.entry(row.into());
        let row = Arc::clone(entry.key());
        let count = entry.or_default();
        *count += 1;
        let is_first = *count == 1;
        if is_first {
            self.byte_count += row.len() + ENTRY_BYTES;
        }
        AppliedChange { row, kind, input_row, changes_indexes: is_first }
    }

    fn remove(&mut self, row: EncodedRow, kind: RowKind, input_row: u32) -> AppliedChange {
        let remaining = self.rows.get_mut(&row).map(|count| {
            *count -= 1;
            *count
        });
        let is_last = remaining == Some(0);
        if is_last {
            self.rows.remove(&row);
            self.byte_count -= row.len() + ENTRY_BYTES;
        }
        AppliedChange { row, kind, input_row, changes_indexes: is_last }
    }

    fn update_indexes(&mut self, effect: &Changes, applied: &[AppliedChange]) -> Result<()> {
        for (index, ids) in self.indexes.iter_mut().zip(&self.layout.foreign_keys) {
            let keys = comparable_rows(&effect.columns(ids))?;
            for (key, change) in keys.iter().zip(applied).filter(|(_, change)| change.changes_indexes) {
                let entry = (Box::from(key.data()), Arc::clone(&change.row));
                let entry_bytes = key.data().len() + ENTRY_BYTES;
                if change.kind.adds() {
                    index.insert(entry);
                    self.byte_count += entry_bytes;
                } else {
                    index.remove(&entry);
                    self.byte_count -= entry_bytes;
                }
            }
        }
        Ok(())
    }

    fn find_by_prefix(&self, prefix: &[u8]) -> Option<EncodedRow> {
        let (row, _) = self.rows.range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded)).next()?;
        row.starts_with(prefix).then(|| Arc::clone(row))
    }

    /// Finds a row that is logged with the values that it had before `ON DELETE SET NULL`.
    fn find_with_null_keys(&self, identity_columns: &[ArrayRef], row: usize) -> Result<Option<EncodedRow>> {
        let foreign_keys = &self.layout.foreign_keys;
        for combination in 1_usize..1 << foreign_keys.len().min(MAX_NULLED_KEYS) {
            let nulled =
                foreign_keys.iter().take(MAX_NULLED_KEYS).enumerate().filter(|(bit, _)| combination >> bit & 1 == 1);
            let null_ids: Vec<usize> = nulled.flat_map(|(_, ids)| ids).copied().collect();
            let select_value = |(values, id): (&ArrayRef, &usize)| match null_ids.contains(id) {
                true => new_null_array(values.data_type(), 1),
                false => values.slice(row, 1),
            };
            let identity: Vec<ArrayRef> = identity_columns.iter().zip(&self.layout.ids).map(select_value).collect();
            if let Some(stored) = self.find_by_prefix(comparable_rows(&identity)?.row(0).data()) {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    /// One batch of the rows that have one of `keys` in the columns `ids`. It is empty only if there are none.
    pub(super) fn find_children(&self, ids: &[usize], keys: &[ArrayRef]) -> Result<RecordBatch> {
        let position = self.layout.foreign_keys.iter().position(|other| other == ids);
        let index = &self.indexes[position.ok_or_else(|| internal_datafusion_err!("a foreign key has no index"))?];
        let keys = Changes { columns: ids.iter().copied().zip(keys.iter().cloned()).collect(), ..Changes::default() };
        let keys = comparable_rows(&self.select_columns(&keys, ids)?)?;
        let keys: BTreeSet<&[u8]> = keys.iter().map(|key| key.data()).collect();
        let entries = keys.into_iter().flat_map(|key| {
            index.range((Box::from(key), EncodedRow::default())..).take_while(move |(other, _)| **other == *key)
        });
        let mut rows = entries.flat_map(|(_, row)| std::iter::repeat_n(row, self.rows.get(row).copied().unwrap_or(0)));
        let children = self.decode(take_batch(&mut rows), RowKind::Insert)?;
        Ok(named_columns(children.columns.into_iter().map(|(_, values)| ("", values)), children.kinds.len())?)
    }

    /// All rows in batches, as changes of this kind.
    pub(super) fn scan(&self, kind: RowKind) -> impl Iterator<Item = Result<Changes>> + Send {
        let mut rows = self.rows.iter().flat_map(|(row, count)| std::iter::repeat_n(row, *count));
        std::iter::from_fn(move || {
            let batch = take_batch(&mut rows);
            (!batch.is_empty()).then(|| self.decode(batch, kind))
        })
    }

    fn decode(&self, rows: Vec<&EncodedRow>, kind: RowKind) -> Result<Changes> {
        let parser = self.converter.parser();
        let columns = self.converter.convert_rows(rows.iter().map(|row| parser.parse(row)))?;
        Ok(Changes {
            table: self.table,
            columns: self.layout.ids.iter().copied().zip(columns).collect(),
            kinds: vec![kind; rows.len()],
            ..Changes::default()
        })
    }

    /// These columns of the changes, in the store's types.
    fn select_columns(&self, changes: &Changes, ids: &[usize]) -> Result<Vec<ArrayRef>> {
        let select = |id: &usize| {
            let position = self.layout.ids.iter().position(|other| other == id);
            let missing = || internal_datafusion_err!("a retained row lacks the column with the id {id}");
            let (values, position) = changes.column(*id).zip(position).ok_or_else(missing)?;
            Ok(cast_exactly(&values, &self.layout.data_types[position])?)
        };
        ids.iter().map(select).collect()
    }
}

fn take_batch<'a>(rows: &mut impl Iterator<Item = &'a EncodedRow>) -> Vec<&'a EncodedRow> {
    let mut batch = Vec::new();
    let mut byte_count = 0;
    while batch.len() < MAX_BATCH_ROWS
        && byte_count < MAX_BATCH_BYTES
        && let Some(row) = rows.next()
    {
        byte_count += row.len();
        batch.push(row);
    }
    batch
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{AsArray, Int32Array};
    use datafusion::arrow::datatypes::Int32Type;

    use super::*;
    use RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};

    type Change = (RowKind, i32, Option<i32>);

    fn create_store(is_unique: bool) -> RowStore {
        let layout = StoreLayout {
            ids: vec![0, 1],
            data_types: vec![DataType::Int32; 2],
            identity_length: if is_unique { 1 } else { 2 },
            is_unique,
            foreign_keys: vec![vec![1]],
        };
        RowStore::new(0, layout, StoreStatus::Complete).unwrap()
    }

    fn apply_changes(store: &mut RowStore, changes: &[Change]) -> Vec<Change> {
        let ids: ArrayRef = Arc::new(changes.iter().map(|change| Some(change.1)).collect::<Int32Array>());
        let parents: ArrayRef = Arc::new(changes.iter().map(|change| change.2).collect::<Int32Array>());
        let kinds = changes.iter().map(|change| change.0).collect();
        let effect =
            store.apply(&Changes { columns: vec![(0, ids), (1, parents)], kinds, ..Changes::default() }).unwrap();
        let [ids, parents] = [0, 1].map(|id| effect.columns[id].1.as_primitive::<Int32Type>());
        effect.kinds.iter().zip(ids.values()).zip(parents).map(|((kind, id), parent)| (*kind, *id, parent)).collect()
    }

    #[test]
    fn replayed_changes_become_strict() {
        let store = &mut create_store(true);
        let input =
            [(Insert, 1, Some(5)), (Insert, 1, Some(5)), (Insert, 1, Some(6)), (Delete, 2, None), (Delete, 1, None)];
        let expected =
            [(Insert, 1, Some(5)), (UpdateBefore, 1, Some(5)), (UpdateAfter, 1, Some(6)), (Delete, 1, Some(6))];
        assert_eq!(apply_changes(store, &input), expected);
        assert_eq!(store.byte_count, 0);
        assert_eq!(apply_changes(store, &[(UpdateBefore, 3, None), (UpdateAfter, 3, Some(1))]), [(Insert, 3, Some(1))]);
    }

    #[test]
    fn keyless_rows_are_counted() {
        let store = &mut create_store(false);
        apply_changes(store, &[(Insert, 1, Some(5)), (Insert, 1, Some(5)), (Insert, 2, None)]);
        assert_eq!(store.find_children(&[1], &[Arc::new(Int32Array::from(vec![5, 5, 6]))]).unwrap().num_rows(), 2);
        assert_eq!(apply_changes(store, &[(Delete, 2, Some(9))]), [(Delete, 2, None)]);
    }
}

//! Changes a live table, and compacts it.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{cast, concat};
use futures::StreamExt;
use futures::stream::BoxStream;

use super::segment::{MAX_HOLES, MAX_ROWS, Rows, Segment, compact};
use super::version::{Place, Version};
use crate::cdc::{ActionEvaluator, Cascades, Changes, ChildCopy, Fill, StoredColumn, TableSchema, Trigger};
use crate::error::Result;
use crate::types::{RowKind, cast_exactly, filled, named_columns};
use crate::write::{Folded, HeldChanges};

/// Wide rows fill a segment with fewer.
const MAX_SEGMENT_BYTES: usize = 8 << 20;
const MAX_SMALL_SEGMENTS: usize = 16;

pub(super) struct Table {
    pub(super) version: Arc<Version>,
    /// Of the segments, also those that only queries still read.
    segment_bytes: usize,
    free_slots: Vec<u32>,
    /// Their slots and their entries in the index stay until no query reads them.
    retired: Vec<(u32, Arc<Rows>)>,
    small: BTreeSet<u32>,
    /// The segments that a scan has to copy, and those of them that waste too much memory.
    holed: BTreeSet<u32>,
    wasteful: BTreeSet<u32>,
}

struct ChildVersion {
    table: usize,
    version: Arc<Version>,
}

#[async_trait]
impl ChildCopy for ChildVersion {
    fn locate_column(&self, id: usize) -> Result<StoredColumn> {
        Ok(StoredColumn { table: self.table, column: id })
    }

    async fn scan_column<'a>(&'a mut self, id: usize) -> Result<BoxStream<'a, Result<ArrayRef>>> {
        let position = self.version.schema.with_id(id);
        let segments = self.version.slots.iter().flatten();
        let arrays: Vec<_> =
            segments.filter_map(|segment| Some(Ok(Arc::clone(&segment.rows.columns[position?])))).collect();
        Ok(futures::stream::iter(arrays).boxed())
    }
}

impl Table {
    pub(super) fn new(schema: Arc<TableSchema>) -> Self {
        let (small, holed, wasteful) = Default::default();
        Self {
            version: Arc::new(Version::empty(schema)),
            segment_bytes: 0,
            free_slots: Vec::new(),
            retired: Vec::new(),
            small,
            holed,
            wasteful,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.segment_bytes + self.version.index.read().bytes()
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.version.schema.columns.len()).collect()
    }

    fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        let names = self.version.schema.columns.iter().map(|column| column.definition.name.as_str());
        Ok(named_columns(names.zip(columns), rows)?)
    }

    pub(super) fn take_in(&mut self, changes: Changes) -> Result<()> {
        let columns = changes.columns.into_iter().map(|(_, array)| array).collect();
        match changes.is_snapshot {
            true => self.append(columns, changes.kinds.len()),
            false => self.apply(self.batch(columns, changes.kinds.len())?, &changes.kinds),
        }
    }

    fn apply(&mut self, batch: RecordBatch, kinds: &[RowKind]) -> Result<()> {
        let (mut held, key) = (HeldChanges::default(), self.version.key.clone());
        held.push(batch, kinds);
        let Folded { removed, added } =
            if key.is_empty() { held.by_count(self.all_columns().len())? } else { held.by_key(&key)? };
        let (columns, gone) =
            if key.is_empty() { (self.all_columns(), vec![&removed]) } else { (key, vec![&removed, &added]) };
        for rows in gone.into_iter().filter(|rows| rows.num_rows() > 0) {
            let places = self.version.find(&columns, rows.project(&columns)?.columns(), true)?;
            self.remove(&places);
        }
        let rows = added.num_rows();
        self.append(added.into_parts().1, rows)?;
        while self.tidy(false)? {}
        Ok(())
    }

    /// Runs the action of a foreign key, and returns the actions that this causes.
    pub(super) async fn cascade(
        &mut self,
        trigger: &Trigger,
        cascades: &Cascades,
        evaluator: &mut ActionEvaluator,
    ) -> Result<Vec<Trigger>> {
        let mut copy = ChildVersion { table: trigger.cascade.child, version: Arc::clone(&self.version) };
        let keys = evaluator.list_child_keys(cascades, trigger, &mut copy).await?;
        let schema = Arc::clone(&self.version.schema);
        let columns: Vec<usize> = trigger.cascade.columns.iter().filter_map(|id| schema.with_id(*id)).collect();
        let cast_key = |(column, values): (&usize, &ArrayRef)| {
            cast_exactly(values, &schema.columns[*column].definition.column_type.arrow())
        };
        let keys = columns.iter().zip(&keys).map(cast_key).collect::<Result<Vec<_>, _>>()?;
        let addresses = copy.version.find(&columns, &keys, false)?;
        let row_bytes = self.segment_bytes / self.version.rows.max(1);
        let page_size = (MAX_SEGMENT_BYTES / row_bytes.max(1)).clamp(1, MAX_ROWS);
        let ids: Vec<_> = schema.columns.iter().map(|column| Some(column.id)).collect();
        let mut next_triggers = Vec::new();
        // The addresses stay valid in the old version. Without it, changes need not copy the table's masks.
        let mut old_version = Some(copy.version);
        let mut pages = addresses.chunks(page_size).peekable();
        while let Some((page, version)) = pages.next().zip(old_version.as_ref()) {
            let children = self.batch(version.take(&self.all_columns(), page)?, page.len())?;
            old_version.take_if(|_| pages.peek().is_none());
            let result = evaluator.run_action(cascades, trigger, &children, &ids).await?;
            self.apply(result.batch, &result.kinds)?;
            next_triggers.extend(result.next_triggers);
        }
        Ok(next_triggers)
    }

    /// Gives the rows the columns of another schema. Returns `false` if only the server knows their values.
    pub(super) fn alter(&mut self, schema: Arc<TableSchema>) -> Result<bool> {
        let old = Arc::clone(&self.version);
        if schema.columns.iter().any(|column| old.schema.with_id(column.id).is_none() && column.fill == Fill::Unknown) {
            return Ok(false);
        }
        let layout = |schema: &TableSchema| {
            schema.columns.iter().map(|column| (column.id, column.definition.column_type.arrow())).collect::<Vec<_>>()
        };
        if layout(&old.schema) == layout(&schema) {
            Arc::make_mut(&mut self.version).schema = schema;
            return Ok(true);
        }
        *self = Self::new(Arc::clone(&schema));
        for segment in old.slots.iter().flatten() {
            let columns = schema.columns.iter().zip(layout(&schema)).map(|(column, (id, data_type))| {
                match old.schema.with_id(id) {
                    // A row that is gone may not fit the new type.
                    Some(position) => cast(&segment.rows.columns[position], &data_type),
                    None => filled(column.fill.value(), &data_type, segment.rows.count),
                }
            });
            self.install(segment.with_columns(columns.collect::<Result<_, _>>()?))?;
        }
        Ok(true)
    }

    fn append(&mut self, columns: Vec<ArrayRef>, rows: usize) -> Result<()> {
        if rows <= MAX_ROWS {
            return if rows > 0 {
                self.install(Segment::new(columns.into_iter().map(compact).collect(), rows))
            } else {
                Ok(())
            };
        }
        for start in (0..rows).step_by(MAX_ROWS) {
            let count = MAX_ROWS.min(rows - start);
            // A slice would keep all the rest alive.
            let copy = |column: &ArrayRef| concat(&[&column.slice(start, count), &column.slice(0, 0)]);
            self.append(columns.iter().map(copy).collect::<Result<_, _>>()?, count)?;
        }
        Ok(())
    }

    fn install(&mut self, segment: Segment) -> Result<()> {
        let version = Arc::make_mut(&mut self.version);
        let slot = self.free_slots.pop().unwrap_or(version.slots.len() as u32);
        if !version.key.is_empty() {
            version.index.write().add(slot, &segment.rows.hashes_of(&version.key)?);
        }
        if segment.rows.count < MAX_ROWS / 2 && segment.rows.bytes < MAX_SEGMENT_BYTES / 4 {
            self.small.insert(slot);
        }
        self.holed.extend((segment.dead > MAX_HOLES).then_some(slot));
        (version.rows, self.segment_bytes) = (version.rows + segment.live(), self.segment_bytes + segment.rows.bytes);
        version.slots.resize(version.slots.len().max(slot as usize + 1), None);
        version.slots[slot as usize] = Some(segment);
        Ok(())
    }

    fn remove(&mut self, places: &[Place]) {
        let version = Arc::make_mut(&mut self.version);
        version.rows -= places.len();
        for group in places.chunk_by(|a, b| a.0 == b.0) {
            let slot = group[0].0;
            let Some(segment) = &mut version.slots[slot as usize] else { continue };
            group.iter().for_each(|(_, row)| segment.remove(*row));
            self.holed.extend((segment.dead > MAX_HOLES).then_some(slot));
            self.wasteful.extend((segment.dead > segment.rows.count / 4).then_some(slot));
        }
    }

    /// Whether there is anything to do in a spare moment.
    pub(super) fn is_untidy(&self) -> bool {
        !self.holed.is_empty() || !self.retired.is_empty()
    }

    /// Rewrites a few segments as one. In a spare moment it also does so for scans' sake. Returns whether it did.
    pub(super) fn tidy(&mut self, is_spare: bool) -> Result<bool> {
        let (version, mut group) = (&self.version, Vec::new());
        let size = |slot: &u32| version.segment(*slot).map_or(0, Segment::live);
        if self.small.len() > MAX_SMALL_SEGMENTS {
            let mut small: Vec<u32> = self.small.iter().copied().collect();
            small.sort_by_key(size);
            // A segment joins only others that together are about as large, so that no row is copied often.
            let (mut rows, mut bytes) = (0, 0);
            for slot in small {
                if group.len() >= 2
                    && (size(&slot) > 2 * rows + 16 || rows + size(&slot) > MAX_ROWS || bytes > MAX_SEGMENT_BYTES)
                {
                    break;
                }
                (rows, bytes) =
                    (rows + size(&slot), bytes + version.segment(slot).map_or(0, |segment| segment.rows.bytes));
                group.push(slot);
            }
        } else {
            group.extend(self.wasteful.first().or(self.holed.first().filter(|_| is_spare)));
        }
        self.rewrite(&group)?;
        for (slot, rows) in self.retired.extract_if(.., |(_, rows)| Arc::strong_count(rows) == 1) {
            if !self.version.key.is_empty() {
                self.version.index.write().remove(slot, &rows.hashes_of(&self.version.key)?);
            }
            self.segment_bytes -= rows.bytes;
            self.free_slots.push(slot);
        }
        Ok(!group.is_empty())
    }

    fn rewrite(&mut self, slots: &[u32]) -> Result<()> {
        let (columns, mut pieces) = (self.all_columns(), Vec::new());
        for slot in slots {
            let version = Arc::make_mut(&mut self.version);
            [&mut self.small, &mut self.holed, &mut self.wasteful].into_iter().for_each(|set| _ = set.remove(slot));
            let Some(segment) = version.slots[*slot as usize].take() else { continue };
            version.rows -= segment.live();
            pieces.extend(segment.read(&columns, true)?);
            self.retired.push((*slot, segment.rows));
        }
        let rows = pieces.iter().map(|(_, rows)| rows).sum();
        let column =
            |column: &usize| concat(&pieces.iter().map(|(arrays, _)| arrays[*column].as_ref()).collect::<Vec<_>>());
        let merged = columns.iter().filter(|_| rows > 0).map(column).collect::<Result<_, _>>()?;
        drop(pieces);
        self.append(merged, rows)
    }
}

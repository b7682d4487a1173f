//! Reduces a run of changes to its net effect.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat_batches, interleave_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::Row;
use hashbrown::HashMap;

use crate::error::Result;
use crate::types::{RowKind, row_converter};

#[derive(Clone, Default)]
pub(crate) struct HeldChanges {
    pub(crate) batches: Vec<(RecordBatch, Vec<RowKind>)>,
    pub(crate) rows: usize,
    pub(crate) bytes: usize,
}

/// Applying `removed` and then `added` has the effect of all the changes. Each keeps the order of its rows.
pub(crate) struct Folded {
    pub(crate) removed: RecordBatch,
    pub(crate) added: RecordBatch,
}

/// The batch and the row of a change.
type Place = (usize, usize);

impl HeldChanges {
    pub(crate) fn push(&mut self, batch: RecordBatch, kinds: &[RowKind]) {
        self.rows += batch.num_rows();
        self.bytes += batch.get_array_memory_size();
        self.batches.push((batch, kinds.to_vec()));
    }

    pub(crate) fn schema(&self) -> Option<SchemaRef> {
        self.batches.first().map(|(batch, _)| batch.schema())
    }

    /// Two halves, or `None` for a single change. The two rows of an update stay together.
    pub(super) fn split(&self) -> Option<[Self; 2]> {
        let kinds = self.batches.iter().flat_map(|(_, kinds)| kinds).enumerate();
        let starts: Vec<usize> =
            kinds.skip(1).filter(|(_, kind)| **kind != RowKind::UpdateAfter).map(|(row, _)| row).collect();
        let middle = *starts.get(starts.len() / 2)?;
        let (mut first, mut second) = (Self::default(), Self::default());
        for (batch, kinds) in &self.batches {
            let count = (middle - first.rows).min(kinds.len());
            first.push(batch.slice(0, count), &kinds[..count]);
            second.push(batch.slice(count, kinds.len() - count), &kinds[count..]);
        }
        Some([first, second])
    }

    /// The rows, if they are all inserts.
    pub(crate) fn only_inserts(&self) -> Result<Option<RecordBatch>> {
        let are_inserts = self.batches.iter().flat_map(|(_, kinds)| kinds).all(|kind| *kind == RowKind::Insert);
        let rows = |schema| concat_batches(&schema, self.batches.iter().map(|(batch, _)| batch));
        Ok(self.schema().filter(|_| are_inserts).map(rows).transpose()?)
    }

    /// A retraction removes all rows that have its values in these fields, which may be several.
    pub(crate) fn by_group(&self, fields: &[usize]) -> Result<Folded> {
        let step = |net: &mut Vec<(Place, bool)>, place, adds: bool| {
            net.truncate(if adds { net.len() } else { 0 });
            net.push((place, adds));
        };
        self.fold(fields, step, |net| net)
    }

    /// The last change of each key wins.
    ///
    /// Keys are compared by their bytes. The server may take `a` and `A` for one key, but then at most one of the
    /// two is left at the end, and removing first leaves that one.
    pub(crate) fn by_key(&self, key: &[usize]) -> Result<Folded> {
        self.fold(
            key,
            |last: &mut Option<(Place, bool)>, place, adds| *last = Some((place, adds)),
            |last| last.into_iter().collect(),
        )
    }

    /// Without a key, a retraction cancels one addition of an equal row.
    pub(crate) fn by_count(&self, width: usize) -> Result<Folded> {
        let count = |net: &mut Vec<(Place, bool)>, place, adds: bool| {
            if net.pop_if(|(_, earlier)| *earlier != adds).is_none() {
                net.push((place, adds));
            }
        };
        self.fold(&(0..width).collect::<Vec<_>>(), count, |net| net)
    }

    fn fold<S: Default>(
        &self,
        fields: &[usize],
        step: impl Fn(&mut S, Place, bool),
        net: impl Fn(S) -> Vec<(Place, bool)>,
    ) -> Result<Folded> {
        let batches: Vec<&RecordBatch> = self.batches.iter().map(|(batch, _)| batch).collect();
        let columns = |batch: &RecordBatch| -> Vec<ArrayRef> {
            fields.iter().map(|field| batch.column(*field).clone()).collect()
        };
        let first = batches.first().map(|batch| columns(batch)).unwrap_or_default();
        let converter = row_converter(first.iter().map(|column| column.data_type()))?;
        let keys =
            batches.iter().map(|batch| converter.convert_columns(&columns(batch))).collect::<Result<Vec<_>, _>>()?;

        let places = self.batches.iter().enumerate().flat_map(|(batch, (_, kinds))| {
            kinds.iter().enumerate().map(move |(row, kind)| ((batch, row), kind.adds()))
        });
        // Keys that rise, as those of a snapshot do, are all different.
        let mut changes: Vec<(Place, bool)> = if keys.iter().flatten().is_sorted_by(|first, next| first < next) {
            places.collect()
        } else {
            let mut states: HashMap<Row<'_>, S> = HashMap::with_capacity(self.rows);
            for (key, (place, adds)) in keys.iter().flatten().zip(places) {
                step(states.entry(key).or_default(), place, adds);
            }
            states.into_values().flat_map(net).collect()
        };
        changes.sort_unstable();
        let rows_that = |add: bool| {
            let places: Vec<Place> = changes.iter().filter(|(_, adds)| *adds == add).map(|(place, _)| *place).collect();
            interleave_record_batch(&batches, &places)
        };
        Ok(Folded { removed: rows_that(false)?, added: rows_that(true)? })
    }
}

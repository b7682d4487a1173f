//! Joins one batch.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::kernels::numeric::add;
use datafusion::arrow::compute::{cast, interleave, nullif, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::row::Rows;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use futures::{StreamExt, TryStreamExt, stream};

use super::cache::Cache;
use super::finder::Finder;
use crate::error::Result;
use crate::options::LookupOptions;
use crate::types::{RowKind, comparable_rows};

const REQUESTS_AT_ONCE: usize = 4;

/// A batch of the table's rows, and a row in it.
type Place = (usize, usize);

#[derive(Debug)]
pub(crate) struct Join {
    /// The name of the table.
    pub(crate) name: String,
    pub(crate) finder: Arc<dyn Finder>,
    /// Of the finder's rows.
    pub(crate) found: SchemaRef,
    /// Each is an expression on the probe side, and the field of the finder's rows that it must equal.
    pub(crate) keys: Vec<(Arc<dyn PhysicalExpr>, usize)>,
    /// The rest of the condition, on the probe side's fields followed by the finder's.
    pub(crate) condition: Option<Arc<dyn PhysicalExpr>>,
    pub(crate) joined: SchemaRef,
    pub(crate) is_left: bool,
    /// The probe side's field with the row kind, if it is a changelog.
    pub(crate) kind: Option<usize>,
    pub(crate) options: LookupOptions,
}

/// A batch of the probe side, with all that was found for it.
pub(super) struct Matched {
    probe: RecordBatch,
    retracts: Vec<bool>,
    /// For each of its rows, the number of its key.
    slots: Vec<Option<usize>>,
    matches: Vec<Vec<Place>>,
    /// The first has one row of NULLs.
    found: Vec<Vec<ArrayRef>>,
    next_row: usize,
    pub(super) lookups: usize,
    pub(super) fetched_keys: usize,
    pub(super) requests: usize,
}

impl Join {
    pub(super) async fn look_up(&self, probe: RecordBatch, cache: Option<&Cache>) -> Result<Matched> {
        let is_retraction = |kind: Option<&str>| kind.and_then(RowKind::of_symbol).is_some_and(|kind| !kind.adds());
        let kinds = self.kind.and_then(|kind| probe.column(kind).as_string_view_opt());
        let retracts =
            kinds.map_or_else(|| vec![false; probe.num_rows()], |kinds| kinds.iter().map(is_retraction).collect());
        let keys: Vec<ArrayRef> = self.keys.iter().map(|key| self.key_values(&probe, key)).collect::<Result<_>>()?;
        let (encoded, mut numbers, mut firsts) = (encode(&keys)?, HashMap::new(), Vec::new());
        let mut slots = Vec::with_capacity(probe.num_rows());
        for (row, key) in encoded.iter().enumerate() {
            let is_sought = !retracts[row] && keys.iter().all(|values| values.is_valid(row));
            slots.push(is_sought.then(|| {
                *numbers.entry(key.data()).or_insert_with(|| {
                    firsts.push(row);
                    firsts.len() - 1
                })
            }));
        }
        let bytes = |slot: usize| encoded.row(firsts[slot]).data();
        let (mut matches, mut missing) = (vec![Vec::new(); firsts.len()], (0..firsts.len()).collect::<Vec<_>>());
        let mut found = vec![self.found.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect()];
        if let Some(cache) = cache {
            let ((rows, counts), mut next) =
                (cache.get(&missing.iter().map(|slot| bytes(*slot)).collect::<Vec<_>>())?, 0);
            for (matches, count) in matches.iter_mut().zip(&counts) {
                matches.extend((next..next + count.unwrap_or(0)).map(|row| (found.len(), row)));
                next += matches.len();
            }
            found.push(rows.columns().to_vec());
            missing.retain(|slot| counts[*slot].is_none());
        }
        // Neighbours in an index share its pages.
        missing.sort_unstable_by_key(|slot| bytes(*slot));
        let requests = self.requests(&missing, |slot| bytes(slot).len());
        let mut asking = Vec::new();
        for slots in &requests {
            let rows = UInt32Array::from_iter_values(slots.iter().map(|slot| firsts[*slot] as u32));
            let keys = keys.iter().map(|values| take(values, &rows, None)).collect::<Result<Vec<_>, _>>()?;
            asking.push(async move { self.finder.find(&keys).await });
        }
        let answers: Vec<Vec<RecordBatch>> = stream::iter(asking).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        for (slots, batches) in requests.iter().zip(answers) {
            let mut own: HashMap<&[u8], Vec<Place>> = slots.iter().map(|slot| (bytes(*slot), Vec::new())).collect();
            for (number, batch) in batches.iter().enumerate() {
                let keys: Vec<_> = self.keys.iter().map(|(_, field)| Arc::clone(batch.column(*field))).collect();
                for (row, key) in encode(&keys)?.iter().enumerate() {
                    own.get_mut(key.data()).into_iter().for_each(|places| places.push((number, row)));
                }
            }
            cache
                .map(|cache| cache.put(&batches, own.iter().map(|(key, places)| (*key, places.as_slice()))))
                .transpose()?;
            for (key, mut places) in own {
                places.iter_mut().for_each(|(batch, _)| *batch += found.len());
                matches[numbers[key]] = places;
            }
            found.extend(batches.iter().map(|batch| batch.columns().to_vec()));
        }
        let (lookups, fetched_keys) = (slots.iter().flatten().count(), missing.len());
        Ok(Matched {
            probe,
            retracts,
            slots,
            matches,
            found,
            next_row: 0,
            lookups,
            fetched_keys,
            requests: requests.len(),
        })
    }

    /// In the type of the table's field. A value that the field cannot hold matches nothing, and becomes NULL.
    fn key_values(&self, probe: &RecordBatch, (key, field): &(Arc<dyn PhysicalExpr>, usize)) -> Result<ArrayRef> {
        let (given, wanted) =
            (key.evaluate(probe)?.into_array(probe.num_rows())?, self.found.field(*field).data_type());
        if given.data_type() == wanted {
            return Ok(given);
        }
        let narrowed = cast(&given, wanted)?;
        let is_same = eq(&cast(&narrowed, given.data_type())?, &given)?;
        Ok(nullif(&narrowed, &is_same.iter().map(|is_same| Some(is_same != Some(true))).collect::<BooleanArray>())?)
    }

    fn requests<'a>(&self, mut slots: &'a [usize], bytes: impl Fn(usize) -> usize) -> Vec<&'a [usize]> {
        let ((max_keys, max_bytes), mut requests) = (self.finder.limits(), Vec::new());
        while !slots.is_empty() {
            let mut total = 0;
            let fits = |slot: &&usize| {
                total += bytes(**slot);
                total <= max_bytes
            };
            let request;
            (request, slots) = slots.split_at(slots.iter().take(max_keys).take_while(fits).count().max(1));
            requests.push(request);
        }
        requests
    }

    /// The next joined rows, about so many. `None` once all are out.
    pub(super) fn next_rows(&self, matched: &mut Matched, batch_size: usize) -> Result<Option<RecordBatch>> {
        let (first, mut pairs) = (matched.next_row, Vec::new());
        while matched.next_row < matched.slots.len() && pairs.len() < batch_size {
            let row = matched.next_row;
            pairs.extend(matched.slots[row].iter().flat_map(|slot| &matched.matches[*slot]).map(|place| (row, *place)));
            matched.next_row += 1;
        }
        if first == matched.next_row {
            return Ok(None);
        }
        if let Some(condition) = self.condition.as_ref().filter(|_| !pairs.is_empty()) {
            let holds = condition.evaluate(&self.rows(matched, &pairs)?)?.into_array(pairs.len())?;
            let mut holds = holds.as_boolean_opt().into_iter().flatten();
            pairs.retain(|_| holds.next() == Some(Some(true)));
        }
        let (mut pairs, mut output) = (pairs.into_iter().peekable(), Vec::new());
        for (row, retracts) in (first..).zip(&matched.retracts[first..matched.next_row]) {
            let before = output.len();
            output.extend(std::iter::from_fn(|| pairs.next_if(|(probed, _)| *probed == row)));
            output.truncate(before.saturating_add(self.options.max_matches));
            if output.len() == before && (self.is_left || *retracts) {
                output.push((row, (0, 0)));
            }
        }
        self.rows(matched, &output).map(Some)
    }

    fn rows(&self, matched: &Matched, pairs: &[(usize, Place)]) -> Result<RecordBatch> {
        let (rows, places): (Vec<u32>, Vec<Place>) = pairs.iter().map(|(row, place)| (*row as u32, *place)).unzip();
        let rows = UInt32Array::from(rows);
        let probed = matched.probe.columns().iter().map(|column| take(column, &rows, None));
        let found = (0..self.found.fields().len()).map(|field| {
            interleave(&matched.found.iter().map(|batch| batch[field].as_ref()).collect::<Vec<_>>(), &places)
        });
        Ok(RecordBatch::try_new(Arc::clone(&self.joined), probed.chain(found).collect::<Result<_, _>>()?)?)
    }
}

/// Each key as bytes, which are the same for both zeros of a float.
fn encode(keys: &[ArrayRef]) -> Result<Rows> {
    let plain = |values: &ArrayRef| match values.data_type().is_floating() {
        true => Ok(add(values, &ScalarValue::new_zero(values.data_type())?.to_scalar()?)?),
        false => Ok(Arc::clone(values)),
    };
    Ok(comparable_rows(&keys.iter().map(plain).collect::<Result<Vec<_>>>()?)?)
}

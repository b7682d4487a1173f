//! Finds the values of a child's text column that may equal a parent's value under a collation.
//!
//! A copy of the child can be searched only by exact values. Canonical values (see `collation`) are derived from the
//! parent's. All others, the *variants*, are collected by one scan of the column, and then from each write.
//!
//! # Invariant
//! The index has every variant in the copy, and possibly some that have been deleted. An index that exceeds
//! [`MAX_INDEX_BYTES`] is discarded, so that the next search scans the column again.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::collation::Collator;
use crate::error::Result;
use crate::types::cast_exactly;

const MAX_INDEX_BYTES: usize = 64 << 20;
/// The memory of an entry, apart from its text.
const ENTRY_BYTES: usize = 48;

pub(super) struct VariantIndex {
    pub(super) collator: Arc<Collator>,
    hasher: RandomState,
    /// Each variant, after the hash of its group key.
    variants: BTreeSet<(u64, Box<str>)>,
    /// Variants whose group keys are not computed yet, since that may require the server.
    pending: HashSet<Box<str>>,
    byte_count: usize,
}

impl VariantIndex {
    /// Scans a column. If the result is over the limit, it is complete only for `group_keys`.
    pub(super) async fn build(
        collator: Arc<Collator>,
        mut column: BoxStream<'_, Result<ArrayRef>>,
        group_keys: &[Vec<u8>],
    ) -> Result<Self> {
        let hasher = RandomState::new();
        let required: HashSet<u64> = group_keys.iter().map(|key| hasher.hash_one(key)).collect();
        let mut index = Self { collator, hasher, variants: BTreeSet::new(), pending: HashSet::new(), byte_count: 0 };
        while let Some(values) = column.try_next().await? {
            index.insert(&values)?;
            index.resolve_pending().await?;
            if index.is_over_limit() {
                index.variants.retain(|(hash, _)| required.contains(hash));
            }
        }
        Ok(index)
    }

    pub(super) fn is_over_limit(&self) -> bool {
        self.byte_count > MAX_INDEX_BYTES
    }

    pub(super) fn insert(&mut self, values: &ArrayRef) -> Result<()> {
        let values = cast_exactly(values, &DataType::Utf8View)?;
        for value in values.as_string_view().iter().flatten() {
            if !self.collator.is_canonical(value) && self.pending.insert(value.into()) {
                self.byte_count += value.len() + ENTRY_BYTES;
            }
        }
        Ok(())
    }

    /// For each group key, every value with that key that the copy may have.
    pub(super) async fn list_candidates(&mut self, group_keys: &[Vec<u8>]) -> Result<Vec<BTreeSet<String>>> {
        self.resolve_pending().await?;
        let list_values = |key: &Vec<u8>| {
            let hash = self.hasher.hash_one(key);
            let group = self.variants.range((hash, Box::from(""))..).take_while(|(other, _)| *other == hash);
            group.map(|(_, value)| value.to_string()).chain(self.collator.list_canonical_values(key)).collect()
        };
        Ok(group_keys.iter().map(list_values).collect())
    }

    async fn resolve_pending(&mut self) -> Result<()> {
        let values: Vec<Box<str>> = self.pending.drain().collect();
        let texts: Vec<&str> = values.iter().map(AsRef::as_ref).collect();
        let keys = self.collator.compute_group_keys(&texts).await?;
        let is_over_limit = self.is_over_limit();
        for (key, value) in keys.iter().zip(values) {
            let entry_bytes = value.len() + ENTRY_BYTES;
            let is_duplicate = !self.variants.insert((self.hasher.hash_one(key), value));
            // An index that has been over the limit may be incomplete, so it must stay over it.
            if is_duplicate && !is_over_limit {
                self.byte_count -= entry_bytes;
            }
        }
        Ok(())
    }
}

//! Stops an `INSERT` job before it commits changes that its target's key can no longer keep apart.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::RecordBatch;

use crate::cdc::Tables;
use crate::error::{Error, Result};
use crate::sync::key_fit::KeyGuard;
use crate::sync::query::{Query, Slot};
use crate::types::{RowKind, comparable_rows};

/// The keys of the source tables of one view, by the index of the table.
///
/// A mark precedes each DDL statement, so the changes between two marks were made under the later mark's schemas.
#[derive(Default)]
pub(super) struct SourceKeyState {
    pub(super) guards: Vec<KeyGuard>,
    column_ids: HashMap<usize, HashMap<String, usize>>,
    /// The error for each table whose key does not fit. DDL may restore the key before any row changes.
    errors: HashMap<usize, Error>,
    /// The tables that have had changes since the last mark.
    changed_tables: HashSet<usize>,
}

impl SourceKeyState {
    pub(super) fn update(&mut self, query: &Query, slot: &Slot, tables: &Tables) {
        self.errors.clear();
        for key in query.key_plan.source_keys.iter().filter(|key| key.table.quoted_name() == slot.source) {
            for (index, table) in tables.iter().enumerate().filter(|(_, table)| slot.view.covers(&table.name)) {
                let Some(schema) = &table.schema else { continue };
                match key.check_schema(schema, self.column_ids.entry(index).or_default()) {
                    Ok(mut guards) => {
                        guards.retain(|guard| !self.guards.contains(guard));
                        self.guards.extend(guards);
                    }
                    Err(reason) => {
                        let action =
                            format!("apply the changes of {} to {}", table.name.quoted(), query.target.quoted());
                        self.errors.insert(index, Error::refused(action, reason));
                    }
                }
            }
        }
    }

    pub(super) fn record_changes(&mut self, table: usize) {
        self.changed_tables.insert(table);
    }

    pub(super) fn require_valid(&mut self) -> Result<()> {
        self.changed_tables.drain().find_map(|table| self.errors.remove(&table)).map_or(Ok(()), Err)
    }
}

/// Fails if two rows with the same key are added with no retraction between them. The binlog is not followed for a
/// lookup table, so only this shows that the table has lost the unique key that the query was planned with.
pub(super) fn require_distinct_keys(query: &Query, outputs: &[(RecordBatch, Vec<RowKind>)]) -> Result<()> {
    let get_keys = |batch: &RecordBatch| comparable_rows(batch.project(&query.identity.key)?.columns());
    let keys = outputs.iter().map(|(batch, _)| get_keys(batch)).collect::<Result<Vec<_>, _>>()?;
    let mut added = hashbrown::HashSet::new();
    for (key, kind) in keys.iter().flatten().zip(outputs.iter().flat_map(|(_, kinds)| kinds)) {
        if !kind.adds() {
            if !added.is_empty() {
                added = hashbrown::HashSet::new();
            }
        } else if !added.insert(key.data()) {
            let reason = "the row matches several rows of a lookup table, which would overwrite each other; restore \
                          that table's unique key, or add its key to the target's";
            return Err(Error::refused(format!("apply a changelog to {}", query.target.quoted()), reason));
        }
    }
    Ok(())
}

//! Takes the server's description of tables for the tracker's own, with their foreign keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::examine::Found;
use super::redefine::{Cause, Redefinition};
use super::state::{Progress, Role};
use super::tracker::{START_AGAIN, Tracker};
use crate::error::{Error, Result};

impl Tracker {
    pub(super) fn adopt(&mut self, found: BTreeMap<usize, Found>) -> Result<Vec<Redefinition>> {
        let (mut changes, mut keys) = (Vec::new(), Vec::new());
        let asked = Arc::clone(&self.tables);
        for (table, found) in found {
            let old = Arc::clone(&self.tables[table]);
            // It has just been lost with its parent, and we have not asked for its foreign keys.
            if old.is_lost && !asked[table].is_lost {
                continue;
            }
            let (cause, schema) = match (&old.schema, found) {
                (None, None) => (Cause::Dropped, None),
                (None, Some((schema, own))) => {
                    keys.push((table, own));
                    self.bind(table, &schema);
                    (Cause::Found, Some(schema))
                }
                (Some(ours), found) => match found.and_then(|(exact, _)| ours.described_as(exact)) {
                    Some(exact)
                        if exact.key == ours.key || (old.progress == Progress::Pending && !old.is_refreshed) =>
                    {
                        (Cause::Described, Some(exact))
                    }
                    _ if self.capture.copies.is_some() => {
                        self.lose(table);
                        continue;
                    }
                    _ => {
                        return Err(Error::binlog(
                            format!("{} is not as its logged DDL says", old.name.quoted()),
                            START_AGAIN,
                        ));
                    }
                },
            };
            let state = self.state_mut(table);
            if matches!(cause, Cause::Found) && state.role == Role::Read {
                (state.progress, state.is_refreshed) = (Progress::Pending, false);
            }
            (state.schema, state.is_lost) = (schema.map(Arc::new), false);
            changes.push(Redefinition { table, cause });
        }
        for (table, keys) in keys {
            self.attach_keys(table, &keys)?;
        }
        self.link();
        self.copy_tables_between();
        changes.retain(|change| self.tables[change.table].role == Role::Read && !self.tables[change.table].is_lost);
        changes
            .iter()
            .filter(|change| matches!(change.cause, Cause::Found))
            .try_for_each(|change| self.require_fit(change.table))?;
        Ok(changes)
    }

    /// A table that an action passes through must be copied, or its rows could not be found. And a child is no better
    /// known than its parent.
    fn copy_tables_between(&mut self) {
        let all: Vec<_> = (0..self.tables.len()).flat_map(|table| self.cascades.of_table(table)).cloned().collect();
        for (cascade, parent) in all.iter().filter_map(|cascade| Some((cascade, cascade.parent?))) {
            let state = Arc::clone(&self.tables[parent]);
            if state.is_lost {
                self.lose(cascade.child);
            } else if state.role == Role::Watched && self.cascades.is_indirect(cascade) {
                self.select(&state.name, Role::Read);
            }
        }
    }
}

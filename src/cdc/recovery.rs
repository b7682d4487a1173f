//! Detects the actions of foreign keys that cannot be reproduced on the rows that the consumer has, and takes a new
//! snapshot of the tables that they reach.
//!
//! # Invariant
//! No mark follows such an action until the table's state says that it needs a snapshot.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::cascade::{Cascade, Outcome, Trigger};
use super::ddl::Action;
use super::feed::Feed;
use super::foreign_keys::Obstacle;
use super::row_store::StoreStatus;
use super::state::{Progress, Role, Tables};
use crate::client::Position;
use crate::error::Result;
use crate::types::comparable_rows;

const MAX_SNAPSHOT_RESTARTS: u32 = 20;

#[derive(Default)]
pub(super) struct Recovery {
    /// Where the binlog ends that a server wrote before it began to log the actions.
    backlog_end: Option<Position>,
    /// The tables at the last mark.
    marked_tables: Tables,
    /// Those whose snapshot was incomplete then. A round updates the progress before it replays its window.
    incomplete_tables: HashSet<usize>,
    restart_requests: BTreeSet<usize>,
    /// Of the incomplete tables.
    restart_counts: HashMap<usize, u32>,
}

impl Recovery {
    pub(super) fn new(backlog_end: Option<Position>) -> Self {
        Self { backlog_end, ..Self::default() }
    }

    /// Whether a snapshot in ranges has failed, so that the table should be read by one query.
    pub(super) fn has_restarted(&self, table: usize) -> bool {
        self.restart_counts.contains_key(&table)
    }
}

impl Feed {
    pub(super) fn request_new_snapshot(&mut self, table: usize) {
        self.recovery.restart_requests.insert(table);
    }

    /// Checks whether an action involves rows that a snapshot has not covered yet.
    pub(super) fn detect_snapshot_conflicts(&mut self, trigger: &Trigger) {
        let Recovery { incomplete_tables, restart_requests, .. } = &mut self.recovery;
        if incomplete_tables.is_empty() {
            return;
        }
        let tracker = &self.follower.tracker;
        let has_rows = |table: usize| tracker.tables[table].progress != Progress::Pending;
        let indirect = tracker.cascades.list_reached_keys(&trigger.cascade);
        for cascade in indirect.iter().copied().chain([trigger.cascade.as_ref()]) {
            // The row may move between the ranges that are done and those that are not.
            let moves_rows = matches!(trigger.outcome, Outcome::Set(_))
                && cascade.on_update == Action::Cascade
                && tracker.cascades.updates_row_key(cascade);
            if moves_rows && incomplete_tables.contains(&cascade.child) && has_rows(cascade.child) {
                restart_requests.insert(cascade.child);
            }
        }
        // Only in a cycle does a table's snapshot start before that of a table that the action passes through.
        for cascade in indirect.into_iter().filter(|cascade| has_rows(cascade.child)) {
            let is_partial =
                |parent: usize| incomplete_tables.contains(&parent) && !tracker.tables[parent].is_refreshed;
            if cascade.parent.is_some_and(|parent| parent != cascade.child && is_partial(parent)) {
                restart_requests.insert(cascade.child);
            }
        }
    }

    /// Whether the window's actions can be replayed over a chunk of the table, which may show their effect already.
    /// That is harmless, unless a later action has moved other rows to a value that an earlier one searches for.
    pub(super) fn can_replay_window(&self, table: usize) -> Result<bool> {
        let cascades = &self.follower.tracker.cascades;
        // By key: the values that have been searched for, or `None` if they are not known exactly.
        let mut searched: HashMap<*const Cascade, Option<HashSet<Vec<u8>>>> = HashMap::new();
        for changes in self.window.iter().filter(|_| !cascades.of_table(table).is_empty()) {
            for (_, trigger) in cascades.triggers(changes)? {
                let direct = Arc::as_ptr(&trigger.cascade);
                let indirect: Vec<_> =
                    cascades.list_reached_keys(&trigger.cascade).into_iter().map(std::ptr::from_ref).collect();
                if let Outcome::Set(new_key) = &trigger.outcome {
                    let new_key = comparable_rows(new_key)?.row(0).data().to_vec();
                    let may_have_key = |values: &Option<HashSet<Vec<u8>>>| {
                        values.as_ref().is_none_or(|values| values.contains(&new_key))
                    };
                    let updates_indirectly = cascades
                        .referring_to(trigger.cascade.child)
                        .iter()
                        .any(|next| trigger.cascade.updates_referenced(next));
                    if searched.get(&direct).is_some_and(may_have_key)
                        || (updates_indirectly && indirect.iter().any(|key| searched.contains_key(key)))
                    {
                        return Ok(false);
                    }
                }
                // Different bytes may be equal under a collation.
                let is_text = cascades.list_text_keys(&trigger.cascade).iter().any(Option::is_some);
                if let Some(values) = searched.entry(direct).or_insert_with(|| (!is_text).then(HashSet::new)) {
                    values.extend(comparable_rows(&trigger.old)?.iter().map(|row| row.data().to_vec()));
                }
                searched.extend(indirect.into_iter().map(|key| (key, None)));
            }
        }
        Ok(true)
    }

    /// Brings the tables' states and the retained rows up to date. It must precede each mark.
    pub(super) async fn prepare_mark(&mut self) -> Result<()> {
        if self.follower.statements.has_unlogged_actions && self.follower.tracker.server.logs_cascades {
            self.follower.tracker.server.logs_cascades = false;
            while let Err(error) = Box::pin(self.follower.tracker.reconcile_keys()).await {
                self.retry.after(error).await?;
            }
        }
        if self.recovery.backlog_end.take_if(|end| self.follower.position >= *end).is_some() {
            self.follower.statements.has_unlogged_actions = false;
            self.follower.tracker.detach_all_keys();
        }
        self.recover_outdated_deletes();
        while let Some(table) = self.recovery.restart_requests.pop_first() {
            Box::pin(self.restart_snapshot(table)).await?;
        }
        if Arc::ptr_eq(&self.recovery.marked_tables, &self.follower.tracker.tables) {
            return Ok(());
        }
        Box::pin(self.update_stores()).await?;
        self.note_progress();
        let tables = Arc::clone(&self.follower.tracker.tables);
        self.recovery.incomplete_tables = (0..tables.len()).filter(|table| tables[*table].is_copying()).collect();
        self.recovery.restart_counts.retain(|table, _| tables[*table].is_copying());
        self.recovery.marked_tables = tables;
        Ok(())
    }

    /// Whether a copy of the table is replaced at the next mark. Its changes may no longer apply to the consumer's rows.
    pub(super) fn is_copy_outdated(&self, table: usize) -> bool {
        self.follower.tracker.capture.copies.is_some()
            && (self.recovery.restart_requests.contains(&table) || self.has_outdated_deletes(table))
    }

    /// Whether the table has no key, and a delete may be logged for a row that an action has changed or deleted.
    fn has_outdated_deletes(&self, table: usize) -> bool {
        let (tracker, statements) = (&self.follower.tracker, &self.follower.statements);
        let has_delete_action =
            || tracker.cascades.of_table(table).iter().any(|cascade| cascade.on_delete != Action::Nothing);
        let state = &tracker.tables[table];
        (statements.uncorrected_deletes.contains(&table)
            || (statements.joined_deletes.contains(&table) && has_delete_action()))
            && state.role == Role::Read
            && state.schema.as_ref().is_some_and(|schema| schema.key.is_empty())
            && self.retention.get_status(table) != Some(StoreStatus::Complete)
    }

    fn recover_outdated_deletes(&mut self) {
        let statements = &self.follower.statements;
        let tables = statements.joined_deletes.union(&statements.uncorrected_deletes).copied();
        let tables: Vec<usize> = tables.filter(|table| self.has_outdated_deletes(*table)).collect();
        let tracker = &mut self.follower.tracker;
        if tracker.capture.copies.is_some() {
            for table in tables {
                let name = tracker.tables[table].name.quoted();
                log::warn!("{name} gets a new snapshot, since a multi-table DELETE may have logged outdated rows");
                tracker.lose(table);
            }
        }
        self.follower.statements.joined_deletes.clear();
        self.follower.statements.uncorrected_deletes.clear();
    }

    async fn restart_snapshot(&mut self, table: usize) -> Result<()> {
        let tracker = &mut self.follower.tracker;
        let restart_count = self.recovery.restart_counts.entry(table).or_default();
        *restart_count += 1;
        if *restart_count > MAX_SNAPSHOT_RESTARTS {
            let reason = format!("actions have interrupted its snapshot {MAX_SNAPSHOT_RESTARTS} times");
            tracker.reject_all_cascades(table, &Obstacle::new(reason, "start while its parents are not changed"))?;
            if tracker.capture.copies.is_none() {
                return Ok(());
            }
        }
        log::warn!(
            "the snapshot of {} starts again, since a foreign key's action interrupted it",
            tracker.tables[table].name.quoted()
        );
        if tracker.capture.copies.is_some() {
            tracker.lose(table);
            return Ok(());
        }
        let keys =
            tracker.cascades.of_table(table).iter().flat_map(|cascade| tracker.cascades.list_reached_keys(cascade));
        let tables: BTreeSet<usize> = keys.map(|cascade| cascade.child).chain([table]).collect();
        for table in tables {
            let state = Arc::clone(&self.follower.tracker.tables[table]);
            if state.role != Role::Read || self.retention.get_status(table) != Some(StoreStatus::Complete) {
                continue;
            }
            let is_refreshing = state.is_refreshed && state.is_copying();
            if !is_refreshing {
                self.retract_retained_rows(table).await?;
            }
            let state = self.follower.tracker.state_mut(table);
            state.progress = Progress::Pending;
            state.is_refreshed = is_refreshing;
        }
        Ok(())
    }
}

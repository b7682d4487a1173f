//! Retains the rows of child tables in the feed, and turns the actions of their foreign keys into ordinary changes.
//!
//! A table is retained if its consumer has no copy in which to find the children: every child that a stream reads,
//! and those that a sync job names in its [`RetentionRequests`] or does not select.
//!
//! # Invariants
//! - If an action passes through a table to a retained one, both are retained.
//! - A complete store has the rows that the snapshot has covered, at the follower's position. All changes to the
//!   table pass through it, which makes them a strict changelog.
//! - A store that is missing, such as at a start without a snapshot, is loaded by reading the table again. Until
//!   that ends, the rows that an action changes are unknown.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

use super::actions::{ActionEvaluator, ChildCopy, StoredColumn};
use super::cascade::Trigger;
use super::changes::Changes;
use super::feed::{Event, Feed};
use super::foreign_keys::Obstacle;
use super::row_log::{RowLog, StoredRowLog, replay_log};
use super::row_store::{RowStore, StoreLayout, StoreStatus};
use super::state::{Progress, Role};
use super::tracker::{START_AGAIN, Tracker};
use crate::error::Result;
use crate::options::Startup;
use crate::types::{ColumnType, RowKind};

/// The tables whose actions the consumer cannot run on its own copies. The feed reads it before each mark.
pub(crate) type RetentionRequests = Arc<Mutex<BTreeSet<usize>>>;

#[derive(Default)]
pub(crate) struct RetentionOptions {
    pub(crate) requests: RetentionRequests,
    /// `None` if the consumer stores no log.
    pub(crate) stored_log: Option<StoredRowLog>,
}

pub(super) struct Retention {
    stores: BTreeMap<usize, RowStore>,
    requests: RetentionRequests,
    evaluator: ActionEvaluator,
    log: Option<RowLog>,
    /// The last changes of an action. Only the end of all its changes is a position to resume from.
    held: Option<Changes>,
    /// The tables for which an action has been skipped and logged.
    warned_tables: HashSet<usize>,
}

/// The commit time and the position of the logged row that causes an action, each as an array of one value.
pub(super) struct ActionOrigin {
    pub(super) micros: Option<ArrayRef>,
    pub(super) position: Option<ArrayRef>,
}

impl Retention {
    pub(super) fn new(tracker: &Tracker, options: RetentionOptions, is_resumed: bool) -> Result<Self> {
        let mut retention = Self {
            stores: BTreeMap::new(),
            requests: options.requests,
            evaluator: ActionEvaluator::new(Arc::clone(&tracker.capture.client)),
            log: options.stored_log.as_ref().map(RowLog::new),
            held: None,
            warned_tables: HashSet::new(),
        };
        let Some((log, stored)) = retention.log.as_mut().zip(options.stored_log) else { return Ok(retention) };
        match is_resumed.then(|| replay_log(stored, |table| tracker.get_store_layout(table))) {
            Some(Ok(replayed)) => {
                replayed.discarded.into_iter().try_for_each(|table| log.append_drop(table))?;
                retention.stores = replayed.stores;
            }
            Some(Err(error)) => {
                log::warn!("the retained rows are read from the source again, since their log is damaged: {error}");
                log.clear();
            }
            None => log.clear(),
        }
        Ok(retention)
    }

    pub(super) fn get_status(&self, table: usize) -> Option<StoreStatus> {
        self.stores.get(&table).map(|store| store.status)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stores.is_empty()
    }

    /// The table is loaded again before the next mark, if it is still needed.
    pub(super) fn discard_store(&mut self, table: usize) -> Result<()> {
        self.evaluator.forget_table(table);
        match (self.stores.remove(&table), &mut self.log) {
            (Some(_), Some(log)) => log.append_drop(table),
            _ => Ok(()),
        }
    }

    fn create_store(&mut self, table: usize, layout: StoreLayout, status: StoreStatus) -> Result<()> {
        self.evaluator.forget_table(table);
        let store = RowStore::new(table, layout, status)?;
        self.log.as_mut().map(|log| log.append_status(&store)).transpose()?;
        self.stores.insert(table, store);
        Ok(())
    }

    fn get_memory_size(&self) -> usize {
        self.stores.values().map(|store| store.byte_count).sum()
    }
}

#[async_trait]
impl ChildCopy for RowStore {
    fn locate_column(&self, id: usize) -> Result<StoredColumn> {
        Ok(StoredColumn { table: self.table, column: id })
    }

    async fn scan_column<'a>(&'a mut self, id: usize) -> Result<BoxStream<'a, Result<ArrayRef>>> {
        let batches = self.scan(RowKind::Insert).filter_map(move |rows| rows.map(|rows| rows.column(id)).transpose());
        Ok(futures::stream::iter(batches).boxed())
    }
}

impl Tracker {
    fn list_retained_tables(&self, requests: &BTreeSet<usize>) -> BTreeSet<usize> {
        let can_retain =
            |table: &usize| self.tables[*table].role == Role::Read && !self.cascades.of_table(*table).is_empty();
        let lacks_copy = |table: &usize| {
            let is_partial =
                self.capture.options.startup != Startup::Initial || !self.capture.selects(&self.tables[*table].name);
            self.capture.copies.is_none()
                || requests.contains(table)
                || (self.cascades.is_intermediate(*table) && is_partial)
        };
        let mut retained = BTreeSet::new();
        let candidates = (0..self.tables.len()).filter(|_| !self.capture.serves_requests());
        let mut unvisited: Vec<usize> = candidates.filter(can_retain).filter(lacks_copy).collect();
        while let Some(table) = unvisited.pop() {
            if retained.insert(table) {
                let indirect =
                    self.cascades.of_table(table).iter().filter(|cascade| self.cascades.is_indirect(cascade));
                unvisited.extend(indirect.filter_map(|cascade| cascade.parent).filter(can_retain));
            }
        }
        retained
    }

    fn get_store_layout(&self, table: usize) -> Option<StoreLayout> {
        let state = self.tables.get(table)?;
        let schema = state.schema.as_ref()?;
        let cascades = self.cascades.of_table(table);
        let mut ids = self.wanted(table).ok()?;
        if !self.capture.selects(&state.name) {
            let is_referenced =
                |id: &usize| self.cascades.referring_to(table).iter().any(|cascade| cascade.referenced.contains(id));
            ids.retain(|id| self.cascades.reads_column(table, schema, *id) || is_referenced(id));
        }
        let get_type = |id: &usize| schema.column(*id).map(|column| &column.definition.column_type);
        // Keys that are read as booleans may be equal.
        let is_unique = !schema.key.is_empty() && !schema.key.iter().any(|id| get_type(id) == Some(&ColumnType::Flag));
        let is_generated =
            |id: &usize| cascades.iter().flat_map(|cascade| &cascade.generated).any(|column| column.id == *id);
        let is_identity = |id: &usize| if is_unique { schema.key.contains(id) } else { !is_generated(id) };
        ids.sort_by_key(|id| (!is_identity(id), *id));
        Some(StoreLayout {
            data_types: ids.iter().filter_map(get_type).map(ColumnType::arrow).collect(),
            identity_length: ids.iter().filter(|id| is_identity(id)).count(),
            is_unique,
            foreign_keys: cascades.iter().map(|cascade| cascade.columns.clone()).collect(),
            ids,
        })
    }

    /// Makes the tables that will be retained part of the snapshot.
    pub(super) fn snapshot_retained_tables(&mut self) {
        for table in self.list_retained_tables(&BTreeSet::new()) {
            self.state_mut(table).progress = Progress::Pending;
        }
    }
}

impl Feed {
    /// Creates, converts and drops stores to match the tables. No changes may be in the window.
    pub(super) async fn update_stores(&mut self) -> Result<()> {
        let required = self.follower.tracker.list_retained_tables(&self.retention.requests.lock());
        let obsolete: Vec<usize> =
            self.retention.stores.keys().copied().filter(|table| !required.contains(table)).collect();
        for table in obsolete {
            if self.retention.get_status(table) == Some(StoreStatus::Loading) {
                self.follower.tracker.state_mut(table).progress = Progress::Done;
            }
            self.retention.discard_store(table)?;
        }
        for table in required {
            if let Some(layout) = self.follower.tracker.get_store_layout(table) {
                self.update_store(table, layout).await?;
            }
        }
        self.flush_row_log().await
    }

    async fn update_store(&mut self, table: usize, layout: StoreLayout) -> Result<()> {
        let state = Arc::clone(&self.follower.tracker.tables[table]);
        let is_refreshing = state.is_refreshed && state.is_copying();
        let is_empty = state.progress == Progress::Pending && !state.is_refreshed;
        let Some(store) = self.retention.stores.get_mut(&table) else {
            return match state.progress {
                _ if is_empty => self.reset_store(table),
                _ if is_refreshing => self.load_store(table, layout, StoreStatus::Refreshing),
                Progress::Done => self.load_store(table, layout, StoreStatus::Loading),
                _ => self.recover_partial_table(table),
            };
        };
        let has_layout = store.layout == layout;
        if is_empty {
            let is_reset = has_layout && store.status == StoreStatus::Complete && store.byte_count == 0;
            return if is_reset { Ok(()) } else { self.reset_store(table) };
        }
        if has_layout {
            if store.status != StoreStatus::Complete && !state.is_copying() {
                store.status = StoreStatus::Complete;
                self.write_store_to_log(table).await?;
            }
            return Ok(());
        }
        let has_columns = layout.ids.iter().all(|id| store.layout.ids.contains(id));
        match store.status {
            StoreStatus::Complete if has_columns => {
                let mut converted = RowStore::new(table, layout, StoreStatus::Complete)?;
                store.scan(RowKind::Insert).try_for_each(|rows| converted.apply(&rows?).map(drop))?;
                *store = converted;
                self.write_store_to_log(table).await
            }
            StoreStatus::Complete => {
                self.retention.discard_store(table)?;
                Box::pin(self.update_store(table, layout)).await
            }
            status => self.load_store(table, layout, status),
        }
    }

    /// Gives an empty store to a table of which the consumer has no rows.
    pub(super) fn reset_store(&mut self, table: usize) -> Result<()> {
        let tracker = &self.follower.tracker;
        let Some(layout) = tracker.get_store_layout(table).filter(|_| !tracker.cascades.of_table(table).is_empty())
        else {
            return self.retention.discard_store(table);
        };
        self.readers.remove(&table);
        self.retention.create_store(table, layout, StoreStatus::Complete)
    }

    fn load_store(&mut self, table: usize, layout: StoreLayout, status: StoreStatus) -> Result<()> {
        let tracker = &mut self.follower.tracker;
        // A bounded query ends before the position at which the load would be complete.
        if tracker.capture.options.bounded && !tracker.capture.wants_marks {
            return Ok(());
        }
        let state = tracker.state_mut(table);
        state.progress = Progress::Pending;
        state.is_refreshed = true;
        self.readers.remove(&table);
        self.retention.create_store(table, layout, status)
    }

    /// Restarts the loads that the log does not have the rows of.
    pub(super) fn restart_loads(&mut self) {
        for (table, _) in self.retention.stores.iter().filter(|(_, store)| store.status == StoreStatus::Loading) {
            self.follower.tracker.state_mut(*table).progress = Progress::Pending;
        }
    }

    /// The consumer has part of the table's snapshot, and there is no store with those rows.
    fn recover_partial_table(&mut self, table: usize) -> Result<()> {
        if self.follower.tracker.capture.copies.is_some() {
            self.follower.tracker.lose(table);
            return Ok(());
        }
        let obstacle = Obstacle::new("the rows that were retained during its snapshot are missing", START_AGAIN);
        self.follower.tracker.reject_all_cascades(table, &obstacle)
    }

    /// Retracts all rows of a stream's table, so that its snapshot can start again.
    pub(super) async fn retract_retained_rows(&mut self, table: usize) -> Result<()> {
        let Some(store) = self.retention.stores.remove(&table) else { return Ok(()) };
        for rows in store.scan(RowKind::Delete) {
            self.publish(rows?).await?;
        }
        self.reset_store(table)
    }

    /// Applies changes to the table's store, if it has one. Returns the changes for the consumer.
    pub(super) async fn retain_changes(&mut self, changes: Changes) -> Result<Changes> {
        let table = changes.table;
        let Some(store) = self.retention.stores.get_mut(&table).filter(|_| !changes.kinds.is_empty()) else {
            return Ok(changes);
        };
        let status = store.status;
        let skips_store = match status {
            StoreStatus::Complete => changes.is_snapshot && self.follower.tracker.tables[table].is_refreshed,
            // Without a key, the snapshot is one query that sees all earlier changes.
            _ => !changes.is_snapshot && !store.layout.is_unique,
        };
        if skips_store {
            return Ok(changes);
        }
        let effect = store.apply(&changes)?;
        self.retention.evaluator.observe_changes(&effect)?;
        let output = match status {
            StoreStatus::Complete => {
                self.retention.log.as_mut().map(|log| log.append_changes(&effect)).transpose()?;
                effect
            }
            StoreStatus::Loading if changes.is_snapshot => Changes { table, ..Changes::default() },
            _ => changes,
        };
        self.enforce_memory_limit()?;
        self.flush_row_log().await?;
        Ok(output)
    }

    fn enforce_memory_limit(&mut self) -> Result<()> {
        let limit = self.follower.tracker.capture.options.cascade_memory_limit;
        let is_exceeded = self.retention.get_memory_size() as u64 > limit;
        let largest = self.retention.stores.iter().max_by_key(|(_, store)| store.byte_count);
        let Some((&table, store)) = largest.filter(|_| is_exceeded) else { return Ok(()) };
        let reason = format!("the rows that are retained to follow it exceed {limit} bytes");
        let obstacle = Obstacle::new(reason, "raise 'scan.cascades.memory-limit', read fewer columns");
        self.follower.tracker.reject_all_cascades(table, &obstacle)?;
        match store.status {
            StoreStatus::Complete => self.retention.discard_store(table),
            // The rows of the current round must still be filtered, so the store stays until the next mark.
            status => {
                let layout = store.layout.clone();
                self.retention.create_store(table, layout, status)
            }
        }
    }

    /// Passes a trigger to the consumer, or runs it on the child's store.
    pub(super) fn run_trigger<'a>(
        &'a mut self,
        trigger: Trigger,
        origin: &'a ActionOrigin,
    ) -> BoxFuture<'a, Result<()>> {
        async move {
            let child = trigger.cascade.child;
            let tracker = &self.follower.tracker;
            if tracker.tables[child].role != Role::Read {
                return Ok(());
            }
            match self.retention.get_status(child) {
                None if tracker.capture.copies.is_some() => return self.send(Event::Cascade(trigger)).await,
                Some(StoreStatus::Complete) => {}
                _ if tracker.capture.copies.is_some() && tracker.capture.options.startup == Startup::Initial => {
                    self.request_new_snapshot(child);
                    return Ok(());
                }
                _ if self.retention.warned_tables.insert(child) => {
                    let obstacle = Obstacle::new("the rows that it had at this position are unknown", START_AGAIN);
                    let position = &self.follower.transaction.start;
                    tracker
                        .reject_cascade(child, &trigger.cascade.name, &obstacle)
                        .map_err(|error| error.at(position))?;
                }
                _ => {}
            }
            self.run_on_store(&trigger, origin).await
        }
        .boxed()
    }

    async fn run_on_store(&mut self, trigger: &Trigger, origin: &ActionOrigin) -> Result<()> {
        let child = trigger.cascade.child;
        let Some(store) = self.retention.stores.get_mut(&child) else { return Ok(()) };
        let cascades = &self.follower.tracker.cascades;
        let keys = self.retention.evaluator.list_child_keys(cascades, trigger, store).await?;
        while let Some(store) = self.retention.stores.get(&child) {
            let children = store.find_children(&trigger.cascade.columns, &keys)?;
            let is_keyless_load = store.status != StoreStatus::Complete && !store.layout.is_unique;
            if children.num_rows() == 0 || is_keyless_load {
                break;
            }
            let ids = store.layout.ids.clone();
            let optional_ids: Vec<_> = ids.iter().copied().map(Some).collect();
            let cascades = &self.follower.tracker.cascades;
            let result = self.retention.evaluator.run_action(cascades, trigger, &children, &optional_ids).await?;
            let row_count = result.kinds.len();
            let all_rows = UInt32Array::from_value(0, row_count);
            let last_row: UInt32Array = (1..=row_count).map(|row| (row == row_count).then_some(0)).collect();
            let changes = Changes {
                table: child,
                columns: ids.into_iter().zip(result.batch.columns().iter().cloned()).collect(),
                kinds: result.kinds,
                micros: origin.micros.as_ref().map(|micros| take(micros, &all_rows, None)).transpose()?,
                positions: origin.position.as_ref().map(|position| take(position, &last_row, None)).transpose()?,
                ..Changes::default()
            };
            self.emit_in_action(changes).await?;
            for next in result.next_triggers {
                self.run_trigger(next, origin).await?;
            }
        }
        Ok(())
    }

    /// Emits changes that the changes of an action may follow. [`Self::finish_action`] must be called after the last.
    pub(super) async fn emit_in_action(&mut self, changes: Changes) -> Result<()> {
        let changes = self.retain_changes(changes).await?;
        if changes.positions.is_none() {
            return self.publish(changes).await;
        }
        if changes.kinds.is_empty() || self.follower.tracker.views[changes.table].is_empty() {
            return Ok(());
        }
        match self.retention.held.replace(changes) {
            Some(previous) => self.publish(Changes { positions: None, ..previous }).await,
            None => Ok(()),
        }
    }

    pub(super) async fn finish_action(&mut self) -> Result<()> {
        match self.retention.held.take() {
            Some(last) => self.publish(last).await,
            None => Ok(()),
        }
    }

    /// Sends the pending writes, after rewriting the log if most of it is obsolete.
    async fn flush_row_log(&mut self) -> Result<()> {
        let retained_bytes = self.retention.get_memory_size();
        let Some(log) = &mut self.retention.log else { return Ok(()) };
        if log.needs_compaction(retained_bytes) {
            log.clear();
            for table in self.retention.stores.keys().copied().collect::<Vec<_>>() {
                self.write_store_to_log(table).await?;
            }
        }
        match &mut self.retention.log {
            Some(log) => log.send_pending(&self.sender).await,
            None => Ok(()),
        }
    }

    async fn write_store_to_log(&mut self, table: usize) -> Result<()> {
        let Some((log, store)) = self.retention.log.as_mut().zip(self.retention.stores.get(&table)) else {
            return Ok(());
        };
        log.append_status(store)?;
        if store.status == StoreStatus::Complete {
            for rows in store.scan(RowKind::Insert) {
                log.append_changes(&rows?)?;
                log.send_pending(&self.sender).await?;
            }
        }
        Ok(())
    }
}

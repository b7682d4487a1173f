//! Carries batches from the connections of a scan to whichever of its partitions asks first.
//!
//! No partition owns a connection or a range, so they can be polled in any order, or one after another.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(super) enum Item {
    Batch(RecordBatch),
    /// Batches that went to disk.
    Spilled(SendableRecordBatchStream),
}

pub(super) struct Queue {
    capacity: usize,
    state: Mutex<State>,
    /// Wakes all waiters: one alone might be a partition that nobody polls any more.
    changed: Notify,
}

#[derive(Default)]
struct State {
    items: VecDeque<Item>,
    end: Option<Result<(), Arc<DataFusionError>>>,
}

impl Queue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), changed: Notify::new() }
    }

    pub(super) async fn has_room(&self) {
        self.wait_for(|state| (state.items.len() < self.capacity).then_some(())).await;
    }

    pub(super) fn push(&self, item: Item) {
        self.state.lock().items.push_back(item);
        self.changed.notify_waiters();
    }

    /// Only the first call counts.
    pub(super) fn end(&self, outcome: Result<()>) {
        self.state.lock().end.get_or_insert(outcome.map_err(Arc::new));
        self.changed.notify_waiters();
    }

    /// After a failure every partition gets the error, so that none can take it for the end of the rows.
    pub(super) async fn pop(&self) -> Result<Option<Item>> {
        let next = |state: &mut State| match &state.end {
            Some(Err(error)) => Some(Err(DataFusionError::from(error))),
            Some(Ok(())) => Some(Ok(state.items.pop_front())),
            None => state.items.pop_front().map(|item| Ok(Some(item))),
        };
        let item = self.wait_for(next).await;
        self.changed.notify_waiters();
        item
    }

    async fn wait_for<T>(&self, ready: impl Fn(&mut State) -> Option<T>) -> T {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            if let Some(value) = ready(&mut self.state.lock()) {
                return value;
            }
            changed.await;
        }
    }
}

//! The queue between a feed and its consumer, bounded by the number of events and by their size.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// A larger event is queued alone.
const MAX_QUEUED_BYTES: u32 = 64 << 20;

/// The receiver has been dropped.
pub(super) struct QueueClosed;

pub(super) struct QueueSender<T> {
    sender: mpsc::Sender<Queued<T>>,
    free_bytes: Arc<Semaphore>,
}

pub(super) struct QueueReceiver<T>(mpsc::Receiver<Queued<T>>);

struct Queued<T> {
    item: T,
    /// Dropped when the item is received, or with the receiver.
    _reserved_bytes: OwnedSemaphorePermit,
}

pub(super) fn create_queue<T>(max_items: usize) -> (QueueSender<T>, QueueReceiver<T>) {
    let (sender, receiver) = mpsc::channel(max_items);
    let free_bytes = Arc::new(Semaphore::new(MAX_QUEUED_BYTES as usize));
    (QueueSender { sender, free_bytes }, QueueReceiver(receiver))
}

impl<T> QueueSender<T> {
    /// Waits until the queue has capacity for an item of `byte_count` bytes.
    pub(super) async fn send(&self, item: T, byte_count: usize) -> Result<(), QueueClosed> {
        let permit_count = byte_count.min(MAX_QUEUED_BYTES as usize) as u32;
        let permit = Arc::clone(&self.free_bytes).acquire_many_owned(permit_count).await.map_err(|_| QueueClosed)?;
        self.sender.send(Queued { item, _reserved_bytes: permit }).await.map_err(|_| QueueClosed)
    }
}

impl<T> QueueReceiver<T> {
    /// Returns `None` once the sender is dropped and the queue is empty. It is cancel safe.
    pub(super) async fn receive(&mut self) -> Option<T> {
        self.0.recv().await.map(|queued| queued.item)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn sender_waits_for_free_bytes() {
        let (sender, mut receiver) = create_queue(32);
        let half = MAX_QUEUED_BYTES as usize / 2;
        assert!(sender.send(1, half).now_or_never().is_some());
        assert!(sender.send(2, half + 1).now_or_never().is_none());
        assert_eq!(receiver.receive().await, Some(1));
        assert!(sender.send(3, usize::MAX).now_or_never().is_some());
        drop(receiver);
        assert!(sender.send(4, half).await.is_err());
    }
}

//! Runs the queries of one scan, on one connection or on several that share a snapshot.
//!
//! # Invariants
//! - All queries of a scan read the same snapshot, unless the user has opted out.
//! - The queue ends well only after every query has been read to its end.
//! - A connection is never held for good against somebody who waits for one. Its consumer might be waiting for that
//!   very somebody, as a merge join does for its other side. So a stalled reader goes on into a temporary file.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_datafusion_err;
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::spill::spill_pool::{SpillPoolSink, spsc_channel};

use futures::future::try_join_all;

use super::batch::BatchBuilder;
use super::metrics::ScanMetrics;
use super::queue::{Item, Queue};
use super::select::Select;
use super::split::{Backlog, Split};
use crate::client::{Client, Connection, Obstacle, SnapshotTable, share_snapshot};
use crate::error::Result;

/// A consumer that takes nothing for this long counts as stalled.
const STALL: Duration = Duration::from_millis(250);

/// A row this short is decoded in less time than threads would lose over it.
const NARROW_ROW_BYTES: u64 = 32;

pub(super) struct Run {
    pub(super) client: Arc<Client>,
    pub(super) schema: SchemaRef,
    pub(super) context: Arc<TaskContext>,
    pub(super) metrics: ScanMetrics,
    pub(super) queue: Arc<Queue>,
}

impl Run {
    /// Dropping the task stops the queries on the server.
    pub(super) fn spawn(self, selects: Vec<Select>, connections: usize) -> SpawnedTask<()> {
        let unfinished = EndsQueue(Arc::clone(&self.queue));
        SpawnedTask::spawn(async move {
            let outcome = Arc::new(self).read_all(selects.into_iter().map(Arc::new).collect(), connections).await;
            unfinished.0.end(outcome.map_err(Into::into));
        })
    }

    async fn read_all(self: Arc<Self>, selects: Vec<Arc<Select>>, connections: usize) -> Result<()> {
        match selects.as_slice() {
            [] => return Ok(()),
            [select] if connections == 1 => return self.read_one(select).await,
            _ => {}
        }
        let (connections, splits) = self.metrics.timed(Box::pin(self.prepare(&selects, connections))).await?;
        self.metrics.connections.add(connections.len());
        let per_task = self.connections_per_task(&selects);
        let backlog = Arc::new(Backlog::new(selects.into_iter().zip(splits)));
        let (mut readers, mut connections) = (JoinSet::new(), connections.into_iter().peekable());
        while connections.peek().is_some() {
            let share = connections.by_ref().take(per_task);
            readers.spawn(try_join_all(
                share.map(|connection| Arc::clone(&self).read_backlog(connection, Arc::clone(&backlog))),
            ));
        }
        while let Some(outcome) = readers.join_next().await {
            outcome.map_err(|error| exec_datafusion_err!("a reader of the scan stopped: {error}"))??;
        }
        Ok(())
    }

    /// For each row the driver takes a buffer from one pool for the whole process, and threads that fight over it
    /// spend up to half a microsecond a row on that. So there are no more threads than can gain.
    fn connections_per_task(&self, selects: &[Arc<Select>]) -> usize {
        let is_narrow = |select: &Arc<Select>| {
            select.selected().map(|selected| selected.column_type.max_bytes()).sum::<u64>() <= NARROW_ROW_BYTES
        };
        if selects.iter().all(is_narrow) {
            usize::MAX
        } else if self.client.options().is_local() {
            // The server needs half of the cores.
            2
        } else {
            1
        }
    }

    /// One query is one snapshot, and takes no round trip to set up.
    async fn read_one(&self, select: &Select) -> Result<()> {
        let (settings, sql) = (select.table.read_settings(), select.sql());
        let mut connection = self.metrics.timed(self.client.start_select(&settings, &sql)).await?;
        self.metrics.connections.add(1);
        self.read_result(&mut connection, select, &mut None).await
    }

    /// The connections to read on, each in its snapshot, and how each select is to be split.
    async fn prepare(&self, selects: &[Arc<Select>], wanted: usize) -> Result<(Vec<Connection>, Vec<Split>)> {
        let mut connections = vec![self.client.connection().await?];
        if wanted > 1 {
            let splits = Split::choose_all(selects, &mut connections[0], wanted, self.client.options()).await?;
            let is_split = splits.iter().any(|split| !matches!(split, Split::Whole));
            let useful = if is_split { wanted } else { wanted.min(selects.len()) };
            if useful > 1 {
                match self.add_connections(&mut connections, useful - 1, selects, &splits).await? {
                    None => return Ok((connections, splits)),
                    Some(obstacle) => self.metrics.record(obstacle),
                }
            }
        }
        for mut spare in connections.split_off(1) {
            spare.commit().await?;
        }
        // One query is one snapshot. In a transaction it would fail, if its table were rebuilt just before it.
        if selects.len() > 1 {
            connections[0].start_snapshot().await?
        } else {
            connections[0].commit().await?
        }
        Ok((connections, selects.iter().map(|_| Split::Whole).collect()))
    }

    async fn add_connections(
        &self,
        connections: &mut Vec<Connection>,
        more: usize,
        selects: &[Arc<Select>],
        splits: &[Split],
    ) -> Result<Option<Obstacle>> {
        let is_consistent = self.client.options().consistent_snapshot;
        if is_consistent && !selects.iter().all(|select| select.table.is_innodb()) {
            return Ok(Some(Obstacle::NotInnoDb));
        }
        connections.extend(self.client.spare_connections(more).await);
        if !is_consistent {
            for connection in connections {
                connection.start_snapshot().await?;
            }
            return Ok(None);
        }
        let tables = selects.iter().zip(splits).map(|(select, split)| SnapshotTable {
            database: &select.table.database,
            name: &select.table.name,
            is_split: !matches!(split, Split::Whole),
        });
        share_snapshot(connections, &tables.collect::<Vec<_>>()).await
    }

    async fn read_backlog(self: Arc<Self>, mut connection: Connection, backlog: Arc<Backlog>) -> Result<()> {
        let mut spill = None;
        while let Some(query) = self.metrics.timed(backlog.next(&mut connection)).await? {
            self.metrics.timed(connection.select(&query.select.table.read_settings(), &query.sql)).await?;
            self.read_result(&mut connection, &query.select, &mut spill).await?;
        }
        connection.commit().await
    }

    async fn read_result(
        &self,
        connection: &mut Connection,
        select: &Select,
        spill: &mut Option<SpillPoolSink>,
    ) -> Result<()> {
        self.metrics.queries.add(1);
        let batch_size = self.context.session_config().batch_size();
        // Most results are small, and DataFusion accounts for a batch by its capacity.
        let mut expected_rows = 0;
        loop {
            let mut builder = BatchBuilder::try_new(select, self.client.options(), batch_size, expected_rows)?;
            let more = self.metrics.timed(connection.read(&mut builder)).await?;
            expected_rows = builder.rows;
            self.metrics.rows_received.add(builder.rows);
            self.metrics.bytes_received.add(builder.bytes);
            if builder.rows > 0 {
                self.deliver(builder.finish(&self.schema)?, spill).await?;
            }
            if !more {
                return Ok(());
            }
            // The task's other connections get their turn.
            tokio::task::yield_now().await;
        }
    }

    async fn deliver(&self, batch: RecordBatch, spill: &mut Option<SpillPoolSink>) -> Result<()> {
        loop {
            if let Some(spill) = spill {
                return Ok(spill.push_batch(&batch)?);
            }
            if tokio::time::timeout(STALL, self.queue.has_room()).await.is_ok() {
                self.queue.push(Item::Batch(batch));
                return Ok(());
            }
            if self.client.is_contended() {
                let manager =
                    SpillManager::new(self.context.runtime_env(), self.metrics.spills(), Arc::clone(&self.schema));
                let file_size = self.context.session_config().options().execution.max_spill_file_size_bytes;
                let (sink, batches) = spsc_channel(file_size.into(), Arc::new(manager));
                self.queue.push(Item::Spilled(batches));
                *spill = Some(sink);
            }
        }
    }
}

/// Turns a task that panics or is shut down into an error, where it would otherwise be a hang.
struct EndsQueue(Arc<Queue>);

impl Drop for EndsQueue {
    fn drop(&mut self) {
        self.0.end(Err(exec_datafusion_err!("the scan was stopped before its end")));
    }
}

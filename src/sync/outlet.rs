//! Holds changes on their way to a sink, so that it gets many at once.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, RecordBatch};

use super::hints::{add_ddl_hint, add_write_hint, is_data_error};
use super::parking::Parking;
use super::row_error::find_rejected_row;
use super::shape::{Shape, Step, Target};
use super::sink::{Destination, HEARTBEAT, Identity, Rows, Sink, Traits};
use super::target_probe::{Loss, TargetProbe};
use crate::error::{Error, Result};
use crate::types::{RowKind, TableName};
use crate::write::HeldChanges;

const MAX_HELD_BYTES: usize = 64 << 20;
/// After this time, a rejected write is reported without the key of its row.
const ROW_SEARCH_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Outlet {
    pub(super) sink: Box<dyn Sink>,
    destination: Arc<dyn Destination>,
    /// The argument with which `sink` was opened.
    is_copy: bool,
    traits: Traits,
    probe: TargetProbe,
    /// In the order in which they were first changed.
    held: Vec<Rows>,
    places: HashMap<TableName, usize>,
    held_rows: usize,
    held_bytes: usize,
    /// Since the last commit. An update counts once.
    pub(super) rows: u64,
    pub(super) parking: Parking,
    pinged_at: Instant,
}

impl Outlet {
    pub(super) fn new(sink: Box<dyn Sink>, destination: Arc<dyn Destination>, is_copy: bool) -> Self {
        Self {
            sink,
            traits: destination.traits(),
            destination,
            is_copy,
            probe: TargetProbe::default(),
            held: Vec::new(),
            places: HashMap::new(),
            held_rows: 0,
            held_bytes: 0,
            rows: 0,
            parking: Parking::default(),
            pinged_at: Instant::now(),
        }
    }

    /// From now on, the job fails with [`Error::TargetChanged`] if the target loses its rows.
    pub(super) fn register_target(&mut self, target: &Target) {
        self.probe.register(target);
    }

    /// Registers a checkpoint's targets. See [`TargetProbe::find_losses`].
    pub(super) async fn find_losses(
        &mut self,
        targets: &[&Target],
        assumes_rows: impl Fn(&Target) -> bool,
    ) -> Result<HashMap<TableName, Loss>> {
        self.probe.find_losses(self.sink.as_mut(), targets, assumes_rows).await
    }

    /// Keeps the job's lock from passing for abandoned.
    pub(super) async fn show_life(&mut self) -> Result<()> {
        if self.pinged_at.elapsed() >= HEARTBEAT {
            self.sink.ping().await?;
            self.pinged_at = Instant::now();
        }
        Ok(())
    }

    /// Waits for something other than the sink, and meanwhile shows life and probes the targets.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            if self.pinged_at.elapsed() >= HEARTBEAT && self.probe.verify_idle(self.sink.as_mut()).await? {
                self.pinged_at = Instant::now();
            }
            self.show_life().await?;
            if let Ok(outcome) = tokio::time::timeout_at((self.pinged_at + HEARTBEAT).into(), &mut work).await {
                return Ok(outcome);
            }
        }
    }

    pub(super) async fn push(
        &mut self,
        table: &TableName,
        identity: &Identity,
        batch: RecordBatch,
        kinds: &[RowKind],
        micros: Option<ArrayRef>,
    ) -> Result<()> {
        if kinds.is_empty() {
            return Ok(());
        }
        let is_unlike = |rows: &Rows| {
            rows.identity != *identity || rows.changes.schema().is_some_and(|schema| schema != batch.schema())
        };
        if self.places.get(table).is_some_and(|place| is_unlike(&self.held[*place])) {
            self.flush().await?;
        }
        self.probe.record_write(table, &batch, kinds);
        let place = *self.places.entry(table.clone()).or_insert_with(|| {
            self.held.push(Rows {
                table: table.clone(),
                changes: HeldChanges::default(),
                identity: identity.clone(),
                micros,
            });
            self.held.len() - 1
        });
        self.rows += kinds.iter().filter(|kind| **kind != RowKind::UpdateBefore).count() as u64;
        (self.held_rows, self.held_bytes) =
            (self.held_rows + kinds.len(), self.held_bytes + batch.get_array_memory_size());
        self.held[place].changes.push(batch, kinds);
        if self.held_rows >= self.traits.rows_at_once || self.held_bytes >= MAX_HELD_BYTES {
            self.flush().await
        } else {
            Ok(())
        }
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        self.places.clear();
        (self.held_rows, self.held_bytes) = (0, 0);
        self.probe.verify_before_write(self.sink.as_mut()).await?;
        for rows in std::mem::take(&mut self.held) {
            if let Err(error) = self.sink.write(&rows).await {
                return Err(add_write_hint(self.add_rejected_key(&rows, error).await));
            }
        }
        Ok(())
    }

    /// Sends all changes to the sink, and records in the targets whether they have rows.
    pub(super) async fn prepare_commit(&mut self, targets: &mut [Arc<Target>]) -> Result<()> {
        self.flush().await?;
        self.probe.update_targets(self.sink.as_mut(), targets).await
    }

    /// The outlet must not be used afterwards.
    async fn add_rejected_key(&mut self, rows: &Rows, error: Error) -> Error {
        if !is_data_error(&error) {
            return error;
        }
        let search = async {
            // Dropping the failed sink releases its row locks.
            self.sink = self.destination.open(self.is_copy).await?;
            let (destination, is_copy) = (&self.destination, self.is_copy);
            find_rejected_row(rows, || destination.open(is_copy)).await
        };
        match tokio::time::timeout(ROW_SEARCH_TIMEOUT, search).await {
            Ok(Ok(Some(row_error))) => row_error,
            _ => error,
        }
    }

    pub(super) async fn matching(
        &mut self,
        table: &TableName,
        keys: &RecordBatch,
        limit: Option<usize>,
    ) -> Result<Vec<RecordBatch>> {
        if self.places.contains_key(table) {
            self.flush().await?;
        }
        self.sink.matching(table, keys, limit).await
    }

    /// Takes a step, unless it was taken before a crash.
    pub(super) async fn take(&mut self, shape: &Shape, step: &Step) -> Result<()> {
        let table = if matches!(step, Step::Drop) { None } else { self.sink.describe(&shape.name).await? };
        let is_done = match (step, table) {
            (Step::Create | Step::Drop, None) => false,
            // It has been dropped by hand, and will be copied again.
            (_, None) => self.traits.is_stored,
            (_, Some(table)) => table.reflects(step),
        };
        self.probe.record_step(&shape.name, step);
        if is_done { Ok(()) } else { self.sink.alter(shape, step).await.map_err(add_ddl_hint) }
    }
}

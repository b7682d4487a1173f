//! The task that reads the tables and the binlog, and what it tells its consumer.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::exec_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};

use super::capture::Capture;
use super::cascade::Trigger;
use super::changes::Changes;
use super::ddl::Effect;
use super::follower::{Follower, Step};
use super::queue::{QueueReceiver, QueueSender, create_queue};
use super::recovery::Recovery;
use super::redefine::{Cause, Redefinition, Reread};
use super::retention::{ActionOrigin, Retention, RetentionOptions};
use super::retry::Retry;
use super::round::TableReader;
use super::row_log::RowLogWrite;
use super::row_store::StoreStatus;
use super::start::{Origin, Started, start};
use super::state::{Mark, Role, Tables};
use super::transactions::Binlog;
use crate::client::Position;
use crate::error::{Error, Result};
use crate::options::Startup;
use crate::types::TableName;

/// Apart from writes to the row log, the first event is a mark or a definition, and a feed that ends does so with a mark.
pub(crate) enum Event {
    /// Changes to what a view reads.
    Viewed {
        view: usize,
        table: usize,
        batch: RecordBatch,
        is_snapshot: bool,
    },
    /// Changes to a copied table. Where foreign keys change it, they may add a key that is there, or remove one that is not.
    Rows(Changes),
    Cascade(Trigger),
    /// It is sent only to a consumer that has passed its stored log.
    RowLog(RowLogWrite),
    /// The feed waits for the reply, and then sends a mark.
    Defined(Definitions),
    Mark(Mark),
}

impl Event {
    pub(super) async fn send_to(self, sender: &QueueSender<Self>) -> Result<()> {
        let byte_count = self.get_memory_size();
        sender.send(self, byte_count).await.map_err(|_| consumer_is_gone())
    }

    fn get_memory_size(&self) -> usize {
        match self {
            Self::Viewed { batch, .. } => batch.get_array_memory_size(),
            Self::Rows(changes) => changes.bytes(),
            Self::Cascade(trigger) => trigger.old.iter().map(|values| values.get_array_memory_size()).sum(),
            Self::RowLog(RowLogWrite::Append { data, .. }) => data.len(),
            Self::RowLog(_) | Self::Defined(_) | Self::Mark(_) => 0,
        }
    }
}

pub(crate) struct Definitions {
    pub(crate) changes: Vec<Redefinition>,
    pub(crate) tables: Tables,
    pub(crate) reply: oneshot::Sender<Vec<(usize, Reread)>>,
}

/// A change to the tables that are copied.
pub(crate) enum Request {
    Add(TableName),
    Release(TableName),
}

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) batch_size: usize,
    /// The connections that read a snapshot.
    pub(crate) parallelism: usize,
    /// A consumer that falls further behind stops the feed.
    pub(crate) events_ahead: usize,
}

/// A running feed. Dropping it ends the feed.
pub(crate) struct Events {
    receiver: QueueReceiver<Event>,
    requests: mpsc::UnboundedSender<Request>,
    task: Option<SpawnedTask<Result<()>>>,
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

impl Events {
    pub(crate) fn open(capture: Arc<Capture>, origin: Origin, pace: Pace) -> Self {
        Self::open_with_retention(capture, origin, pace, RetentionOptions::default())
    }

    pub(crate) fn open_with_retention(
        capture: Arc<Capture>,
        origin: Origin,
        pace: Pace,
        options: RetentionOptions,
    ) -> Self {
        let ((sender, receiver), (requests, requested)) = (create_queue(pace.events_ahead), mpsc::unbounded_channel());
        let task = SpawnedTask::spawn(async move {
            let mut retry = Retry::new(capture.options.reconnect_timeout);
            let Started { binlog, follower, end, gtids_from, unlisted, backlog_end } = loop {
                match start(&capture, &origin, pace.batch_size).boxed().await {
                    Ok(started) => break started,
                    Err(error) => retry.after(error).await?,
                }
            };
            retry.succeeded();
            let (window, readers) = (Vec::new(), HashMap::new());
            let is_new = matches!(origin, Origin::Planned(_));
            let retention = Retention::new(&follower.tracker, options, !is_new)?;
            let recovery = Recovery::new(backlog_end);
            let is_muted = is_new && capture.options.startup == Startup::Latest && capture.copies.is_none();
            let mut feed = Feed {
                binlog,
                follower,
                sender,
                pace,
                retry,
                gtids_from,
                unlisted,
                window,
                readers,
                retention,
                recovery,
                is_muted,
            };
            feed.restart_loads();
            Box::pin(feed.run(end, requested, is_new)).await
        });
        Self { receiver, requests, task: Some(task) }
    }

    /// An error comes after the events that were read before it. It may be cancelled.
    pub(crate) async fn next(&mut self) -> Result<Option<Event>> {
        if let Some(event) = self.receiver.receive().await {
            return Ok(Some(event));
        }
        let Some(task) = &mut self.task else { return Ok(None) };
        let outcome = task.await.map_err(|error| exec_datafusion_err!("the reader of the binlog stopped: {error}"));
        self.task = None;
        outcome?.map(|()| None)
    }

    /// Whether the next event has not arrived.
    pub(crate) fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    pub(crate) fn request(&self, request: Request) {
        // If the feed has ended, `next` says why.
        let _ = self.requests.send(request);
    }
}

pub(super) struct Feed {
    pub(super) binlog: Binlog,
    pub(super) follower: Follower,
    pub(super) sender: QueueSender<Event>,
    pub(super) pace: Pace,
    pub(super) retry: Retry,
    /// Before this, the follower's GTIDs include some that lie ahead.
    gtids_from: Position,
    /// Tables to read, unless the binlog shows how they were created.
    pub(super) unlisted: Vec<TableName>,
    /// The changes since the low watermark of a round of the snapshot.
    pub(super) window: Vec<Changes>,
    pub(super) readers: HashMap<usize, Arc<TableReader>>,
    pub(super) retention: Retention,
    pub(super) recovery: Recovery,
    /// A stream that starts at the latest offset gets no rows and no marks until its retained tables are loaded.
    is_muted: bool,
}

impl Feed {
    async fn run(mut self, end: Position, mut requests: mpsc::UnboundedReceiver<Request>, is_new: bool) -> Result<()> {
        let capture = Arc::clone(&self.follower.tracker.capture);
        let known =
            self.follower.tracker.tables.iter().enumerate().filter(|(_, state)| is_new && state.schema.is_some());
        self.announce(known.map(|(table, _)| Redefinition { table, cause: Cause::Created }).collect()).await?;
        let (until, mut seen) = (capture.options.bounded.then_some(&end), Tables::default());
        loop {
            while let Ok(request) = requests.try_recv() {
                self.grant(request).await?;
            }
            // Looking through a thousand tables after each transaction would show.
            if !Arc::ptr_eq(&seen, &self.follower.tracker.tables) || !self.unlisted.is_empty() {
                if self.must_examine() {
                    Box::pin(self.examine()).await?;
                    continue;
                }
                if let Some(table) = self.next_to_copy() {
                    Box::pin(self.copy_more(table)).await?;
                    continue;
                }
                seen = Arc::clone(&self.follower.tracker.tables);
            }
            if until.is_some_and(|until| self.follower.position >= *until) {
                return self.mark().await;
            }
            tokio::select! {
                biased;
                Some(request) = requests.recv() => self.grant(request).await?,
                () = self.follower.wait() => while !self.step(until).await? {},
            }
        }
    }

    async fn grant(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Add(name) => self.unlisted.push(name),
            Request::Release(name) => {
                self.unlisted.retain(|unlisted| *unlisted != name);
                let tracker = &mut self.follower.tracker;
                if let Some(table) = tracker.find(&name).filter(|table| tracker.tables[*table].role == Role::Read) {
                    tracker.release(table);
                    self.follower.forget_maps();
                    self.mark().await?;
                }
            }
        }
        Ok(())
    }

    /// Passes on what the follower has next. Returns whether it rests.
    async fn step(&mut self, until: Option<&Position>) -> Result<bool> {
        match self.follower.next(until).await? {
            Step::Rows(changes) => self.pass(changes).await.map(|()| false),
            Step::Statement(effects) => Box::pin(self.follow(effects)).await.map(|()| false),
            Step::Rest => self.mark().await.map(|()| true),
        }
    }

    pub(super) async fn follow_to(&mut self, position: &Position) -> Result<()> {
        self.empty_window().await?;
        while !self.step(Some(position)).await? || self.follower.position < *position {}
        Ok(())
    }

    /// Follows the binlog to where the server is now.
    pub(super) async fn catch_up(&mut self) -> Result<()> {
        loop {
            match self.binlog.position().await {
                Ok(now) => return self.follow_to(&now).await,
                Err(error) => self.retry.after(error).await?,
            }
        }
    }

    pub(super) async fn follow(&mut self, effects: Vec<(usize, Effect)>) -> Result<()> {
        let (at, is_alone, mut changes) =
            (self.follower.transaction.start.clone(), self.follower.transaction.is_alone, Vec::new());
        if is_alone {
            self.send_mark(true).await?;
        }
        let involves_keys = effects.iter().any(|(table, _)| self.follower.tracker.cascades.involve(*table));
        for (table, effect) in effects {
            let tracker = &mut self.follower.tracker;
            if tracker.capture.copies.is_none() {
                self.redefine_stream_table(table, &effect, &at).await.map_err(|error| error.at(&at))?;
                continue;
            }
            if tracker.changes_generated_columns(table, &effect) {
                tracker.lose(table);
            }
            changes.extend(tracker.redefine(table, &effect, &at, is_alone).map_err(|error| error.at(&at))?);
        }
        if involves_keys {
            self.follower.tracker.link();
        }
        self.follower.forget_maps();
        if !changes.is_empty() {
            self.follower.end_statement().await?;
            self.announce(changes).await?;
        }
        Ok(())
    }

    async fn redefine_stream_table(&mut self, table: usize, effect: &Effect, at: &Position) -> Result<()> {
        let tracker = &mut self.follower.tracker;
        let old = Arc::clone(&tracker.tables[table]);
        // It runs no action.
        if old.role == Role::Watched && matches!(effect, Effect::Replace(_, "TRUNCATE")) {
            return Ok(());
        }
        tracker.apply(table, effect, at)?;
        if old.schema.is_none() || matches!(effect, Effect::Alter(..)) {
            tracker.update_stream_keys(table, effect).await?;
        }
        if old.schema.is_none() {
            self.reset_store(table)?;
        }
        if self.follower.tracker.cascades.involve(table) || !self.retention.is_empty() {
            self.follower.tracker.link();
            self.update_stores().await?;
        }
        Ok(())
    }

    /// Tells a consumer of copies of these changes, and sends a mark.
    pub(super) async fn announce(&mut self, changes: Vec<Redefinition>) -> Result<()> {
        if self.follower.tracker.capture.copies.is_some() && !changes.is_empty() {
            for Redefinition { table, cause } in &changes {
                match cause {
                    Cause::Truncated if self.retention.get_status(*table).is_some() => self.reset_store(*table)?,
                    Cause::Altered { rewritten } if !rewritten.is_empty() => self.retention.discard_store(*table)?,
                    _ => {}
                }
            }
            let ((reply, answer), tables) = (oneshot::channel(), Arc::clone(&self.follower.tracker.tables));
            self.send(Event::Defined(Definitions { changes, tables, reply })).await?;
            for (table, what) in answer.await.map_err(|_| consumer_is_gone())? {
                self.retention.discard_store(table)?;
                self.follower.tracker.reread(table, what);
            }
        }
        self.note_progress();
        self.mark().await
    }

    /// The follower must be between transactions.
    pub(super) fn note_progress(&mut self) {
        let mut tables = self.follower.tracker.tables.iter().enumerate();
        let is_passed_on = |table: usize| self.retention.get_status(table) != Some(StoreStatus::Loading);
        self.follower.in_snapshot = tables.any(|(table, state)| state.is_copying() && is_passed_on(table));
        self.follower.forget_maps();
    }

    pub(super) async fn mark(&mut self) -> Result<()> {
        self.send_mark(false).await
    }

    async fn send_mark(&mut self, precedes_ddl: bool) -> Result<()> {
        self.prepare_mark().await?;
        let mark = Mark { precedes_ddl, ..self.here() };
        self.is_muted = self.is_muted && mark.is_copying();
        self.send(Event::Mark(mark)).await
    }

    fn here(&self) -> Mark {
        let Follower { position, gtids, tracker, transaction, activity, is_idle, .. } = &self.follower;
        let gtids = gtids.clone().filter(|_| *position >= self.gtids_from);
        Mark {
            place: self.follower.to_place(&self.binlog, gtids),
            tables: Arc::clone(&tracker.tables),
            defaults: Arc::clone(&tracker.server.defaults.of_databases),
            micros: transaction.micros,
            activity: *activity,
            is_idle: *is_idle,
            precedes_ddl: false,
        }
    }

    /// Passes on the changes to rows that the consumer has, and what all of them do to other tables.
    pub(super) async fn pass(&mut self, changes: Changes) -> Result<()> {
        let has_actions = !self.retention.is_empty() && !changes.acts.is_empty();
        let Some(micros) = changes.micros.clone().filter(|_| has_actions) else {
            return self.pass_with_actions(changes).await;
        };
        // The changes of an action get the commit time of their own transaction.
        let mut start = 0;
        for run in micros.as_primitive::<TimestampMicrosecondType>().values().chunk_by(|left, right| left == right) {
            self.pass_with_actions(changes.slice(start, start + run.len())?).await?;
            start += run.len();
        }
        Ok(())
    }

    async fn pass_with_actions(&mut self, changes: Changes) -> Result<()> {
        let mut start = 0;
        for (end, trigger) in self.follower.tracker.cascades.triggers(&changes)? {
            if end > start {
                self.finish_action().await?;
                let preceding = self.covered(changes.slice(start, end)?).await?;
                self.emit_in_action(preceding).await?;
            }
            let get_last = |values: &ArrayRef| values.slice(end - 1, 1);
            let origin = ActionOrigin {
                micros: changes.micros.as_ref().map(get_last),
                position: changes.positions.as_ref().map(get_last),
            };
            self.detect_snapshot_conflicts(&trigger);
            self.run_trigger(trigger, &origin).await?;
            start = end;
        }
        self.finish_action().await?;
        let rest = self.covered(if start > 0 { changes.slice(start, changes.kinds.len())? } else { changes }).await?;
        self.emit(rest).await
    }

    pub(super) async fn emit(&mut self, changes: Changes) -> Result<()> {
        let changes = self.retain_changes(changes).await?;
        self.publish(changes).await
    }

    /// Sends changes that the retained rows already reflect.
    pub(super) async fn publish(&mut self, changes: Changes) -> Result<()> {
        let (tracker, table) = (&self.follower.tracker, changes.table);
        if changes.kinds.is_empty() || tracker.tables[table].role != Role::Read || self.is_copy_outdated(table) {
            return Ok(());
        }
        if tracker.capture.copies.is_some() {
            return self.send(Event::Rows(changes)).await;
        }
        let viewed = tracker.views[table].iter().map(|(view, bound)| {
            let batch = tracker.capture.views[*view].batch(bound, &tracker.tables[table].name, &changes)?;
            Ok(Event::Viewed { view: *view, table, batch, is_snapshot: changes.is_snapshot })
        });
        for event in viewed.collect::<Result<Vec<_>>>()? {
            self.send(event).await?;
        }
        Ok(())
    }

    pub(super) async fn send(&mut self, event: Event) -> Result<()> {
        if self.is_muted { Ok(()) } else { event.send_to(&self.sender).await }
    }
}

pub(super) fn consumer_is_gone() -> Error {
    exec_datafusion_err!("the stream's consumer is gone").into()
}

//! Leads the events of a feed to a sink, and commits at its marks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::checkpoint::Checkpoint;
use super::copier::Copier;
use super::crash;
use super::outlet::Outlet;
use super::plan::Plan;
use super::queries::Queries;
use super::row_log::write_row_log;
use super::shape::{Step, Target};
use super::sink::{Commit, JobId};
use super::status::{EngineStep, JobPhase, Monitor};
use crate::catalog::MySqlCatalog;
use crate::cdc::{Event, Events, Mark, sample_source};
use crate::error::Result;

/// While there is a backlog, a commit is made this often.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
/// While only other tables change, the checkpoint moves on this often.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);
const BLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Controls {
    pub(super) monitor: Arc<Mutex<Monitor>>,
    pub(super) stop: watch::Receiver<bool>,
    /// Counts the engines that have started. `None` once this one has.
    pub(super) started: Option<watch::Sender<usize>>,
}

pub(super) async fn stopped(stop: &mut watch::Receiver<bool>) {
    let _ = stop.wait_for(|is_stopped| *is_stopped).await;
}

/// Logs a warning each time the job becomes blocked.
async fn log_blocks(monitor: &Mutex<Monitor>, job_name: &str) -> ! {
    let mut was_blocked = false;
    loop {
        tokio::time::sleep(BLOCK_CHECK_INTERVAL).await;
        let reason = monitor.lock().get_blocked_reason();
        if let Some(reason) = reason.filter(|_| !was_blocked) {
            log::warn!("the job '{job_name}' is blocked: {reason}");
        }
        was_blocked = reason.is_some();
    }
}

pub(super) enum Worker<'a> {
    Queries(Queries<'a>),
    Copier(Box<Copier<'a>>),
}

impl Worker<'_> {
    pub(super) fn recipe(&self) -> Option<String> {
        if let Self::Queries(queries) = self { Some(queries.recipe.clone()) } else { None }
    }
}

pub(super) struct Engine<'a> {
    pub(super) plan: &'a Plan,
    pub(super) job: JobId,
    pub(super) source: MySqlCatalog,
    pub(super) outlet: Outlet,
    pub(super) worker: Worker<'a>,
    pub(super) monitor: Arc<Mutex<Monitor>>,
    pub(super) targets: Vec<Arc<Target>>,
    pub(super) saved: Option<Checkpoint>,
    pub(super) sequence: i64,
    pub(super) committed_at: Instant,
    pub(super) commits: &'a mut u64,
}

impl Engine<'_> {
    /// Nothing is committed until the job `is_listed`, which means that its first tables have been found to fit.
    pub(super) async fn follow(self, events: Events, is_listed: bool, controls: &mut Controls) -> Result<JobPhase> {
        let monitor = Arc::clone(&self.monitor);
        let client = Arc::clone(&self.source.client);
        let job_name = self.job.name.clone();
        // The sampler has its own task, so that the engine's wake-ups do not poll it.
        let _monitoring = SpawnedTask::spawn(async move {
            let sampling = sample_source(&client, |sample| monitor.lock().lag.record_sample(sample));
            tokio::join!(sampling, log_blocks(&monitor, &job_name));
        });
        self.apply_events(events, is_listed, controls).await
    }

    async fn apply_events(
        mut self,
        mut events: Events,
        mut is_listed: bool,
        controls: &mut Controls,
    ) -> Result<JobPhase> {
        // The last mark, unless changes have come since.
        let (mut resting, mut is_stopping) = (None::<Mark>, false);
        loop {
            let due =
                resting.as_ref().filter(|_| is_listed).and_then(|mark| self.due(mark, events.is_empty(), is_stopping));
            if let Some(mark) = resting.as_ref().filter(|_| due.is_some_and(|due| due <= Instant::now())) {
                self.save(mark).await?;
                continue;
            }
            if let Some(started) = controls.started.take_if(|_| is_listed && resting.is_some()) {
                started.send_modify(|count| *count += 1);
            }
            if is_stopping && resting.is_some() {
                return Ok(JobPhase::Stopped);
            }
            self.monitor.lock().start_step(EngineStep::Receiving);
            let waiting = async {
                tokio::select! {
                    biased;
                    () = stopped(&mut controls.stop), if !is_stopping => is_stopping = true,
                    event = events.next() => return Some(event),
                    () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
                }
                None
            };
            let Some(event) = self.outlet.during(waiting).await?.transpose()? else { continue };
            self.monitor.lock().start_step(EngineStep::Writing);
            if self.plan.is_dry_run {
                match event {
                    Some(Event::Mark(_)) if !is_listed => continue,
                    Some(event @ Event::Defined(_)) => self.take(event).await?,
                    _ => {}
                }
                return Ok(JobPhase::Finished);
            }
            match event {
                None => return self.finish(resting).await,
                Some(Event::Mark(mark)) => resting = Some(self.reach(mark).await?),
                Some(event) => {
                    is_listed |= matches!(event, Event::Defined(_));
                    resting = None;
                    self.monitor.lock().lag.record_unapplied_changes();
                    self.take(event).await?;
                }
            }
        }
    }

    async fn take(&mut self, event: Event) -> Result<()> {
        match (event, &mut self.worker) {
            (Event::Viewed { view, table, batch, is_snapshot }, Worker::Queries(queries)) => {
                self.monitor.lock().copied(table, if is_snapshot { batch.num_rows() } else { 0 });
                queries.write_batch(view, table, batch, is_snapshot, &mut self.outlet).await
            }
            (Event::Rows(changes), Worker::Copier(copier)) => {
                self.monitor.lock().copied(changes.table, if changes.is_snapshot { changes.kinds.len() } else { 0 });
                copier.take(&changes, &self.targets, &mut self.outlet).await
            }
            (Event::Cascade(trigger), Worker::Copier(copier)) => {
                copier.cascade(trigger, &self.targets, &mut self.outlet).await
            }
            (Event::Defined(definitions), Worker::Copier(copier)) => {
                self.outlet.flush().await?;
                copier.define(definitions, &mut self.targets, &mut self.outlet).await
            }
            (Event::RowLog(write), _) => write_row_log(self.plan, &self.job, write, &mut self.outlet).await,
            _ => Ok(()),
        }
    }

    async fn reach(&mut self, mark: Mark) -> Result<Mark> {
        let is_copying = match &mut self.worker {
            Worker::Queries(queries) => queries.reach(&mark, &self.source, &mut self.outlet.parking).await?,
            Worker::Copier(copier) => {
                copier.reach(&mark, &self.source, &mut self.targets, &mut self.outlet.parking).await?
            }
        };
        self.monitor.lock().reached(&mark, is_copying);
        self.update_lag(&mark);
        Ok(mark)
    }

    /// Records `mark` as applied, if the targets have committed every change before it.
    fn update_lag(&self, mark: &Mark) {
        let mut monitor = self.monitor.lock();
        let is_applied = monitor.status.phase == JobPhase::Streaming
            && self.outlet.rows == 0
            && self.outlet.parking.is_empty()
            && self.targets.iter().all(|target| target.steps.is_empty());
        if is_applied {
            monitor.lag.record_applied(&mark.place, (mark.micros > 0).then(|| mark.age()));
        }
    }

    /// When to commit at this mark, if at all.
    fn due(&self, mark: &Mark, is_drained: bool, is_urgent: bool) -> Option<Instant> {
        if !self.outlet.parking.is_empty() {
            return None;
        }
        let Some(saved) = &self.saved else { return Some(self.committed_at) };
        let has_changes = self.outlet.rows > 0 || !Arc::ptr_eq(&saved.mark.tables, &mark.tables);
        let (old, new) = (&saved.mark.place.position, &mark.place.position);
        let pause = self.plan.destination.traits().commit_pause;
        let wait = match has_changes {
            _ if self.targets.iter().any(|target| !target.steps.is_empty()) => Duration::ZERO,
            _ if is_urgent && (has_changes || saved.mark.activity != mark.activity || old.file != new.file) => {
                Duration::ZERO
            }
            true if mark.precedes_ddl => Duration::ZERO,
            true if mark.is_idle && is_drained => pause,
            true => COMMIT_INTERVAL.max(pause),
            // Only whole files of the binlog expire.
            false if old.file != new.file => pause,
            false if saved.mark.activity != mark.activity => IDLE_INTERVAL,
            false => return None,
        };
        Some(self.committed_at + wait)
    }

    async fn finish(mut self, last: Option<Mark>) -> Result<JobPhase> {
        self.outlet.parking.require_empty()?;
        if let Some(mark) = last.filter(|mark| self.due(mark, true, true).is_some()) {
            self.save(&mark).await?;
        }
        Ok(JobPhase::Finished)
    }

    /// Commits, and then takes the steps that the targets wait for.
    async fn save(&mut self, mark: &Mark) -> Result<()> {
        self.commit(mark).await?;
        let mut altered = BTreeSet::new();
        while self.targets.iter().any(|target| !target.steps.is_empty()) {
            for target in self.targets.iter_mut().filter(|target| !target.steps.is_empty()) {
                // A thousand shards would otherwise take a thousand commits.
                let clears = target.steps.iter().take_while(|step| matches!(step, Step::Clear(_))).count();
                for step in target.steps.range(..clears.max(1)) {
                    self.monitor.lock().start_step(EngineStep::Writing);
                    crash::point("before-step");
                    self.outlet.take(&target.shape, step).await?;
                    crash::point("after-step");
                }
                Arc::make_mut(target).steps.drain(..clears.max(1));
                altered.insert(target.shape.name.clone());
            }
            self.commit(mark).await?;
        }
        self.outlet.sink.prefetch(&Vec::from_iter(altered)).await
    }

    async fn commit(&mut self, mark: &Mark) -> Result<()> {
        self.monitor.lock().start_step(EngineStep::Writing);
        self.outlet.prepare_commit(&mut self.targets).await?;
        let recipe = self.worker.recipe();
        let checkpoint = Checkpoint::new(self.plan, recipe, mark.clone(), self.targets.clone());
        let (parts, is_whole) = (checkpoint.parts_since(self.saved.as_ref()), self.saved.is_none());
        crash::point("before-commit");
        self.outlet.sink.commit(Some(&Commit { job: &self.job, follows: self.sequence, parts, is_whole })).await?;
        crash::point("after-commit");
        self.monitor.lock().committed(std::mem::take(&mut self.outlet.rows));
        self.update_lag(mark);
        (self.saved, self.sequence, self.committed_at) = (Some(checkpoint), self.sequence + 1, Instant::now());
        *self.commits += 1;
        Ok(())
    }
}

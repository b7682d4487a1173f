//! Starts a plan from its checkpoint, and again after each failure that may pass.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::checkpoint::Checkpoint;
use super::copier::Copier;
use super::engine::{Controls, Engine, Worker, stopped};
use super::hints::{START_OVER, add_final_hint};
use super::identity::{identify, lock, require_no_rival};
use super::outlet::Outlet;
use super::plan::{Plan, Work};
use super::queries::Queries;
use super::sink::JobId;
use super::status::{JobPhase, Monitor};
use crate::catalog::require_fit_server;
use crate::cdc::{Events, Origin, Pace, Planned, Retry};
use crate::error::{Error, Result};

/// A job that is told to stop waits so long for a mark. Then it gives up what it has not committed.
const STOP_PATIENCE: Duration = Duration::from_secs(10);
/// A lock wait that timed out, a deadlock, and a server that is read-only, as it is around a failover.
const PASSING_REFUSALS: [u16; 4] = [1205, 1213, 1290, 1836];
/// How often in a row a job restarts without a commit because a target has changed.
const MAX_TARGET_RESTARTS: usize = 10;

pub(super) async fn run(mut plan: Plan, mut controls: Controls) -> Result<()> {
    let (mut retry, mut stop) = (Retry::new(plan.stream.reconnect_timeout), controls.stop.clone());
    controls.monitor.lock().status.name = plan.name.clone().unwrap_or_default();
    let monitor = Arc::clone(&controls.monitor);
    let mut target_restarts = 0;
    let ending = loop {
        let mut commits = 0;
        let error = tokio::select! {
            outcome = Box::pin(attempt(&plan, &mut controls, &mut commits)) => match outcome {
                Ok(phase) => break Ok(phase),
                Err(error) => error,
            },
            () = wait_for_stop_timeout(&mut stop, &monitor) => break Ok(JobPhase::Stopped),
        };
        if commits > 0 {
            plan.starts_over = false;
            retry.succeeded();
            target_restarts = 0;
        }
        if matches!(error.cause(), Error::TargetChanged { .. }) && target_restarts < MAX_TARGET_RESTARTS {
            log::info!("restarting from the checkpoint: {error}");
            target_restarts += 1;
            continue;
        }
        let is_refusal = error.cause().server_code().is_some_and(|code| PASSING_REFUSALS.contains(&code));
        if controls.started.is_some() || !(error.may_pass() || is_refusal || matches!(error, Error::ServerChanged)) {
            break Err(error);
        }
        controls.monitor.lock().failed(error.to_string(), JobPhase::Retrying);
        tokio::select! {
            outcome = retry.after_any(error) => if let Err(error) = outcome { break Err(error) },
            () = stopped(&mut stop) => break Ok(JobPhase::Stopped),
        }
    };
    let ending = ending.map_err(add_final_hint);
    match &ending {
        Ok(phase) => controls.monitor.lock().status.phase = *phase,
        Err(error) => controls.monitor.lock().failed(error.cause().to_string(), JobPhase::Failed),
    }
    ending.map(drop)
}

/// Returns after a stop request, once a running engine has had the time to commit what it has read.
async fn wait_for_stop_timeout(stop: &mut watch::Receiver<bool>, monitor: &Mutex<Monitor>) {
    stopped(stop).await;
    let is_running = matches!(monitor.lock().status.phase, JobPhase::Snapshot | JobPhase::Streaming);
    if is_running {
        tokio::time::sleep(STOP_PATIENCE).await;
    }
}

/// The error for a checkpoint that the plan cannot go on from.
pub(super) fn misfit(job: &JobId, problem: &str) -> Error {
    // A newer program can resume a checkpoint of a newer format.
    let reason =
        if problem.contains("upgrade the program") { problem.to_owned() } else { format!("{problem}. {START_OVER}") };
    Error::refused(format!("resume the job '{}'", job.name), reason)
}

async fn attempt(plan: &Plan, controls: &mut Controls, commits: &mut u64) -> Result<JobPhase> {
    let source = plan.source_catalog();
    if controls.started.is_some() {
        require_fit_server(&source.client).await?;
    }
    let (planned, selected) = (Planned::now(&source.client).await?, plan.selected(&source).await?);
    let is_copy = matches!(plan.work, Work::Copies(_));
    let mut sink = plan.destination.open(is_copy).await?;
    let shares_server = sink.identity().is_some_and(|identity| *identity == *planned.identity);
    let (mut worker, names) = match &plan.work {
        Work::Queries(queries) => {
            Queries::new(plan, queries, shares_server).map(|(queries, names)| (Worker::Queries(queries), names))?
        }
        Work::Copies(rules) => Copier::new(plan, rules, selected.clone(), shares_server)
            .map(|(copier, names)| (Worker::Copier(Box::new(copier)), names))?,
    };
    let (job, neighbours) = identify(sink.as_mut(), plan.name.as_deref(), &names).await?;
    controls.monitor.lock().status.name.clone_from(&job.name);
    if !plan.is_dry_run && !lock(sink.as_mut(), &job).await? {
        let problem = "another copy of it is running, and holds its lock; stop that one first".to_owned();
        // After a lost connection, that copy may be our own old session.
        return Err(Error::Sink { target: format!("cannot start the job '{}'", job.name), problem, may_pass: true });
    }
    let stored = sink.load(&job).await?;
    let mut outlet = Outlet::new(sink, Arc::clone(&plan.destination), is_copy);
    let saved = (!stored.parts.is_empty() && !plan.starts_over).then(|| Checkpoint::read(&stored.parts));
    let mut saved = saved.transpose().map_err(|problem| misfit(&job, &problem))?;
    let recipe = worker.recipe();
    plan.validate_names(&source, &selected, saved.as_ref()).await?;
    let stored_tables = saved.as_ref().map(|saved| Arc::clone(&saved.mark.tables));
    let mut targets = saved.as_ref().map(|saved| saved.targets.clone()).unwrap_or_default();
    let (mut capture, lost) = match &mut worker {
        Worker::Queries(queries) => {
            (queries.begin(&source, &job, &mut saved, &mut targets, &mut outlet).await?, Vec::new())
        }
        Worker::Copier(copier) => copier.begin(&source, &job, saved.as_ref(), &mut targets, &mut outlet).await?,
    };
    if stored.parts.is_empty() && !plan.starts_over {
        require_no_rival(outlet.sink.as_mut(), &neighbours, (&capture, &planned), recipe.as_deref(), &names).await?;
    }
    // The feed's own retries would hide an outage from the job's status.
    capture.options.reconnect_timeout = Duration::ZERO;
    let is_listed = saved.is_some() || capture.copies.is_none() || capture.tables.is_empty();
    let origin =
        saved.as_ref().map_or(Origin::Planned(planned), |saved| Origin::Mark(Box::new(saved.mark.clone()), lost));
    // A commit writes what differs from `saved`, so that must be the checkpoint as it is stored.
    if let Some((saved, tables)) = saved.as_mut().zip(stored_tables) {
        saved.mark.tables = tables;
    }
    let config = plan.state.config();
    // A round of the snapshot can be read while the one before is written.
    let pace =
        Pace { batch_size: config.batch_size(), parallelism: config.target_partitions().min(4), events_ahead: 32 };
    let retention = super::row_log::load_retention_options(plan, &job, &worker, &mut outlet).await?;
    let events = Events::open_with_retention(Arc::new(capture), origin, pace, retention);
    let monitor = Arc::clone(&controls.monitor);
    let engine = Engine {
        plan,
        job,
        source,
        outlet,
        worker,
        monitor,
        targets,
        saved,
        sequence: stored.sequence,
        committed_at: Instant::now(),
        commits,
    };
    engine.follow(events, is_listed, controls).await
}

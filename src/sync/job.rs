//! The handle of a running job.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::exec_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::attempts::run;
use super::engine::Controls;
use super::plan::Plan;
use super::status::{JobPhase, JobStatus, Monitor};

/// How it ended, once it has.
type Ending = Option<Result<(), Arc<DataFusionError>>>;

/// A job that [`MySqlSession::submit`](crate::MySqlSession::submit) has started.
///
/// It runs until it is stopped, or until its session and all clones of this handle are dropped. Either way, the same
/// statement goes on from its last checkpoint.
#[derive(Clone)]
pub struct Job(Arc<Running>);

struct Running {
    id: usize,
    since: Instant,
    /// Statements that have no source or no target in common run side by side.
    monitors: Vec<Arc<Mutex<Monitor>>>,
    stop: watch::Sender<bool>,
    ending: watch::Receiver<Ending>,
    _task: SpawnedTask<()>,
}

impl Job {
    /// Returns once the job has its lock, and its checkpoint and its targets have been found to fit.
    pub(crate) async fn start(id: usize, plans: Vec<Plan>) -> Result<Self> {
        let (stop, (ended, ending), (started, mut starts)) =
            (watch::Sender::new(false), watch::channel(None), watch::channel(0));
        let (count, monitors): (_, Vec<Arc<Mutex<Monitor>>>) =
            (plans.len(), plans.iter().map(|_| Arc::default()).collect());
        let engines = plans.into_iter().zip(&monitors).map(|(plan, monitor)| {
            let (controls, stop) = (
                Controls { monitor: Arc::clone(monitor), stop: stop.subscribe(), started: Some(started.clone()) },
                stop.clone(),
            );
            async move {
                let outcome = SpawnedTask::spawn(Box::pin(run(plan, controls))).await;
                let outcome = outcome
                    .map_err(|error| exec_datafusion_err!("the job stopped: {error}"))
                    .and_then(|outcome| Ok(outcome?));
                outcome.inspect_err(|_| _ = stop.send_replace(true))
            }
        });
        let engines = join_all(engines.collect::<Vec<_>>());
        let task = SpawnedTask::spawn(async move {
            ended.send_replace(Some(engines.await.into_iter().collect::<Result<()>>().map_err(Arc::new)));
        });
        let job = Self(Arc::new(Running { id, since: Instant::now(), monitors, stop, ending, _task: task }));
        tokio::select! {
            biased;
            _ = starts.wait_for(|started| *started == count) => {}
            ending = job.wait() => drop(ending?),
        }
        Ok(job)
    }

    /// What it is doing, and how far it has got.
    pub fn status(&self) -> JobStatus {
        let each = self.0.monitors.iter().map(|monitor| monitor.lock().status(self.0.since.elapsed()));
        let joint = each.reduce(|first, next| JobStatus {
            phase: first.phase.min(next.phase),
            rows: first.rows + next.rows,
            rows_per_second: first.rows_per_second + next.rows_per_second,
            lag: first.lag.max(next.lag),
            blocked_reason: first.blocked_reason.or(next.blocked_reason),
            errors: first.errors + next.errors,
            last_error: first.last_error.or(next.last_error),
            tables: [first.tables, next.tables].concat(),
            ..first
        });
        let status = JobStatus { id: self.0.id, ..joint.unwrap_or_default() };
        match &*self.0.ending.borrow() {
            Some(Err(error)) if status.phase != JobPhase::Failed => {
                JobStatus { phase: JobPhase::Failed, last_error: Some(error.to_string()), ..status }
            }
            _ => status,
        }
    }

    /// Has it commit what it has read and end, and waits for that.
    pub async fn stop(&self) -> Result<JobStatus> {
        self.0.stop.send_replace(true);
        self.wait().await
    }

    /// Waits until it has ended. A job that is not bounded ends only when it is stopped, or fails.
    pub async fn wait(&self) -> Result<JobStatus> {
        let ending = self.0.ending.clone().wait_for(Option::is_some).await.map(|ending| ending.clone());
        match ending.map_err(|_| exec_datafusion_err!("the runtime of the job has ended"))? {
            Some(Err(error)) => Err(DataFusionError::Shared(error)),
            _ => Ok(self.status()),
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let JobStatus { id, name, phase, .. } = self.status();
        f.debug_struct("Job").field("id", &id).field("name", &name).field("phase", &phase).finish()
    }
}

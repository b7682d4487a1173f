//! Jobs in the foreground, and the signals that stop them.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion_mysql::{Job, JobPhase, JobStatus, MySqlSession};
use futures::future::join_all;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::failure::{Failure, Outcome};

const INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Foreground {
    is_busy: Arc<AtomicBool>,
    _termination: SpawnedTask<()>,
}

impl Foreground {
    /// From now on SIGTERM stops the session's jobs at a checkpoint before it ends the process.
    pub(crate) fn new(session: &MySqlSession) -> Self {
        let (is_busy, session, terminated) = (Arc::<AtomicBool>::default(), session.clone(), termination());
        let has_job = Arc::clone(&is_busy);
        let termination = SpawnedTask::spawn(async move {
            terminated.await;
            let has_job = has_job.load(Ordering::Relaxed);
            join_all(session.jobs().iter().map(Job::stop)).await;
            if !has_job {
                std::process::exit(143);
            }
        });
        Self { is_busy, _termination: termination }
    }

    /// Returns the job's last status if it reaches its end. If a signal stops it, the run ends with the status 0.
    pub(crate) async fn watch(&self, job: &Job, is_quiet: bool) -> Outcome<JobStatus> {
        self.is_busy.store(true, Ordering::Relaxed);
        let bar =
            if is_quiet || !io::stderr().is_terminal() { ProgressBar::hidden() } else { ProgressBar::no_length() };
        let ending = tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => job.stop().await,
            ending = job.wait() => ending,
            () = report(job, &bar, is_quiet) => job.wait().await,
        };
        bar.finish_and_clear();
        let status = ending?;
        if status.phase == JobPhase::Finished {
            self.is_busy.store(false, Ordering::Relaxed);
            return Ok(status);
        }
        if !is_quiet {
            writeln!(
                io::stderr(),
                "The job '{}' has stopped at a checkpoint, after {} row(s). Run it again to go on.",
                status.name,
                status.rows
            )?;
        }
        Err(Failure::Quit)
    }
}

#[cfg(unix)]
fn termination() -> impl Future<Output = ()> {
    let signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate());
    async {
        match signal {
            Ok(mut signal) => drop(signal.recv().await),
            Err(_) => std::future::pending().await,
        }
    }
}

#[cfg(not(unix))]
fn termination() -> impl Future<Output = ()> {
    std::future::pending()
}

/// A terminal gets a bar, and a log a line for each phase and each error.
async fn report(job: &Job, bar: &ProgressBar, is_quiet: bool) {
    let mut told = None;
    while let Some(status) = Some(job.status()).filter(|status| !status.phase.has_ended()) {
        let cause =
            status.blocked_reason.or(status.last_error.as_deref().filter(|_| status.phase == JobPhase::Retrying));
        if !is_quiet && told.replace(status.phase) != Some(status.phase) && (bar.is_hidden() || cause.is_some()) {
            let cause = cause.map(|cause| format!(": {cause}"));
            let _ = bar.suspend(|| {
                writeln!(io::stderr(), "Job '{}': {}{}", status.name, status.phase, cause.unwrap_or_default())
            });
        }
        let (rows, rate) = (HumanCount(status.rows), HumanCount(status.rows_per_second as u64));
        let template =
            if status.phase == JobPhase::Snapshot { "{bar:24} {percent}% {wide_msg}" } else { "{spinner} {wide_msg}" };
        ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
        let size = |table: &datafusion_mysql::TableProgress| table.estimate.unwrap_or(0).max(table.copied).max(1);
        bar.set_length(status.tables.iter().map(size).sum());
        bar.set_position(
            status.tables.iter().map(|table| if table.is_done { size(table) } else { table.copied }).sum(),
        );
        bar.set_message(format!(
            "{}, {rows} rows, {rate} a second, {:.1} s behind; Ctrl-C stops",
            status.phase,
            status.lag.as_secs_f64()
        ));
        bar.tick();
        tokio::time::sleep(INTERVAL).await;
    }
}

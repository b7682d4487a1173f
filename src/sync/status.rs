//! What a job shows of itself.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use crate::cdc::{LagTracker, Mark, Role, Tables};

/// The rate is that of the last so long.
const RATE_WINDOW: Duration = Duration::from_secs(5);
/// A job is blocked once it has had a lag, and made no progress, for this long.
const BLOCKED_THRESHOLD: Duration = Duration::from_secs(10);

/// What a job is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
#[non_exhaustive]
pub enum JobPhase {
    /// It has ended with an error.
    Failed,
    /// It has lost its source or its target, and is trying to get it back.
    Retrying,
    /// It is behind its source, and has made no progress for ten seconds. It resumes by itself when the cause is gone.
    Blocked,
    /// It is connecting, or waiting for its lock.
    #[default]
    Starting,
    /// It is copying a table.
    Snapshot,
    /// It is following the binlog.
    Streaming,
    /// It was told to stop.
    Stopped,
    /// It was bounded, and has reached its end.
    Finished,
}

impl JobPhase {
    /// Whether the job does nothing any more.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Failed | Self::Stopped | Self::Finished)
    }
}

impl fmt::Display for JobPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A job at one moment.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its number in the session.
    pub id: usize,
    /// The name that it was given, or else that of a table which it writes.
    pub name: String,
    /// What it is doing.
    pub phase: JobPhase,
    /// The rows and changes that it has committed in this run.
    pub rows: u64,
    /// The same, for each of the last few seconds.
    pub rows_per_second: f64,
    /// The time since the target was last known to have every commit of the source. Zero once it has caught up.
    pub lag: Duration,
    /// What it is waiting for, while its phase is [`JobPhase::Blocked`].
    pub blocked_reason: Option<&'static str>,
    /// The errors of this run, also those that it got over.
    pub errors: u64,
    /// The latest of them.
    pub last_error: Option<String>,
    /// Its source tables.
    pub tables: Vec<TableProgress>,
}

/// How far the copy of one source table has got.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TableProgress {
    /// `database.table`
    pub name: String,
    /// The rows that this run has read of it.
    pub copied: u64,
    /// The server's estimate of all its rows.
    pub estimate: Option<u64>,
    /// Whether it is copied.
    pub is_done: bool,
}

/// The step of its loop that an engine is in.
#[derive(Clone, Copy)]
pub(super) enum EngineStep {
    Receiving,
    Writing,
}

impl EngineStep {
    fn describe_block(self) -> &'static str {
        match self {
            Self::Receiving => {
                "no change has arrived; check that the source and the target respond, and that no source table is locked"
            }
            Self::Writing => "the target has not finished a statement; check it for locks and long-running DDL",
        }
    }
}

#[derive(Clone, Copy)]
struct StepInProgress {
    step: EngineStep,
    started_at: Instant,
}

/// Where an engine notes what it does.
#[derive(Default)]
pub(super) struct Monitor {
    pub(super) status: JobStatus,
    tables: Tables,
    copied: Vec<u64>,
    /// When recent commits were, and the rows before each.
    commits: VecDeque<(Instant, u64)>,
    pub(super) lag: LagTracker,
    current_step: Option<StepInProgress>,
}

impl Monitor {
    pub(super) fn copied(&mut self, table: usize, rows: usize) {
        self.copied.resize(self.copied.len().max(table + 1), 0);
        self.copied[table] += rows as u64;
    }

    pub(super) fn reached(&mut self, mark: &Mark, is_copying: bool) {
        self.tables = mark.tables.clone();
        self.status.phase = if is_copying { JobPhase::Snapshot } else { JobPhase::Streaming };
    }

    pub(super) fn committed(&mut self, rows: u64) {
        self.commits.retain(|(at, _)| at.elapsed() < RATE_WINDOW);
        if self.commits.back().is_none_or(|(at, _)| at.elapsed() > RATE_WINDOW / 50) {
            self.commits.push_back((Instant::now(), self.status.rows));
        }
        self.status.rows += rows;
    }

    pub(super) fn failed(&mut self, error: String, phase: JobPhase) {
        self.current_step = None;
        (self.status.phase, self.status.errors, self.status.last_error) = (phase, self.status.errors + 1, Some(error));
    }

    pub(super) fn start_step(&mut self, step: EngineStep) {
        self.current_step = Some(StepInProgress { step, started_at: Instant::now() });
    }

    pub(super) fn get_blocked_reason(&self) -> Option<&'static str> {
        let current = self.current_step?;
        let is_running = matches!(self.status.phase, JobPhase::Starting | JobPhase::Snapshot | JobPhase::Streaming);
        let blocked_duration = current.started_at.elapsed().min(self.lag.compute_lag());
        (is_running && blocked_duration >= BLOCKED_THRESHOLD).then(|| current.step.describe_block())
    }

    pub(super) fn status(&self, running_for: Duration) -> JobStatus {
        let before =
            self.commits.iter().find(|(at, _)| at.elapsed() < RATE_WINDOW).map_or(self.status.rows, |(_, rows)| *rows);
        let tables = self
            .tables
            .iter()
            .enumerate()
            .filter(|(_, table)| table.role == Role::Read && (table.is_lost || table.schema.is_some()));
        let tables = tables.map(|(number, table)| TableProgress {
            name: table.name.to_string(),
            copied: self.copied.get(number).copied().unwrap_or(0),
            estimate: table.schema.as_ref().and_then(|schema| schema.rows),
            is_done: !table.is_copying(),
        });
        let blocked_reason = self.get_blocked_reason();
        JobStatus {
            phase: if blocked_reason.is_some() { JobPhase::Blocked } else { self.status.phase },
            blocked_reason,
            rows_per_second: (self.status.rows - before) as f64
                / running_for.clamp(Duration::from_millis(100), RATE_WINDOW).as_secs_f64(),
            lag: if self.status.phase == JobPhase::Finished { Duration::ZERO } else { self.lag.compute_lag() },
            tables: tables.collect(),
            ..self.status.clone()
        }
    }
}

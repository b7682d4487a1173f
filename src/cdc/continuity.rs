//! Verifies that the server's binlog continues the history that a consumer has read.
//!
//! # Invariants
//! - The fingerprints are verified whenever a position is resumed and whenever the binlog connection is opened.
//! - A reset does not close an open binlog connection, which then waits forever or continues in a file of the new
//!   history. So they are also verified at each new file, and after a `RESET` statement while no event arrives.
//! - A fingerprint in a purged file is skipped: only the server that had that history has the later files.

use std::time::{Duration, Instant};

use datafusion::common::exec_datafusion_err;
use datafusion::common::runtime::SpawnedTask;

use super::fingerprint::{Fingerprint, Fingerprints};
use super::transactions::{Binlog, EventReader, PASSING_READER};
use crate::client::position::BinlogFile;
use crate::client::{Connection, Obstacle, Position, server_obstacle};
use crate::error::{Error, Result};

const RESET_POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) const SNAPSHOT_REQUIRED: &str = "a new snapshot is needed";

pub(super) fn history_mismatch_error() -> Error {
    Error::binlog(
        "the position is purged or is not one of this server's: its binlog has a different history, as after a \
         reset, a restore from a backup, or a crash that lost the last transactions",
        SNAPSHOT_REQUIRED,
    )
}

/// Whether `file` precedes the oldest of `files`.
pub(super) fn is_purged(file: &str, oldest: Option<&str>) -> bool {
    oldest.is_some_and(|oldest| Position::start_of(file) < Position::start_of(oldest))
}

fn contains_offset(files: &[BinlogFile], name: &str, offset: u64) -> bool {
    files.iter().any(|file| file.name == name && offset <= file.size)
}

/// Detects `RESET` statements while the binlog connection is idle.
pub(super) struct ResetMonitor {
    polled_at: Instant,
    /// The counts of the last two polls. The server counts a statement when it starts, so one verification may be early.
    reset_counts: [u64; 2],
}

impl ResetMonitor {
    pub(super) fn new() -> Self {
        Self { polled_at: Instant::now(), reset_counts: [0; 2] }
    }

    /// Whether the binlog may have been reset recently.
    pub(super) async fn poll_reset(&mut self, binlog: &Binlog) -> Result<bool> {
        if self.polled_at.elapsed() < RESET_POLL_INTERVAL {
            return Ok(false);
        }
        let count = binlog.spawn_query(|mut connection| async move { connection.count_resets().await }).await?;
        let has_changed = self.reset_counts != [count; 2];
        self.reset_counts = [self.reset_counts[1], count];
        self.polled_at = Instant::now();
        Ok(has_changed)
    }
}

impl Binlog {
    /// Fails unless the server has `position` and the events of `fingerprints`, and logs every change.
    pub(super) async fn verify_history(&self, position: &Position, fingerprints: &Fingerprints) -> Result<()> {
        self.spawn_query(require_complete_logging).await?;
        let files = self.list_files().await?;
        if !contains_offset(&files, &position.file, position.offset) {
            return Err(match files.first().filter(|oldest| is_purged(&position.file, Some(&oldest.name))) {
                Some(oldest) => Error::binlog(
                    format!("the position is purged, and the oldest binlog file is {}", oldest.name),
                    format!("{SNAPSHOT_REQUIRED}, and binlog_expire_logs_seconds may have to be raised"),
                ),
                None => history_mismatch_error(),
            });
        }
        for expected in fingerprints.iter() {
            let file = &expected.start.file;
            if contains_offset(&files, file, expected.end) && self.has_events(expected).await? {
                continue;
            }
            // The file may have been purged since it was listed.
            if !is_purged(file, self.list_files().await?.first().map(|oldest| oldest.name.as_str())) {
                return Err(history_mismatch_error());
            }
        }
        Ok(())
    }

    pub(super) async fn has_events(&self, expected: &Fingerprint) -> Result<bool> {
        match self.read_fingerprint(&expected.start, expected.end).await {
            Ok(actual) => Ok(actual == *expected),
            // In another history, the offset may be inside an event.
            Err(Error::Binlog { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Reads at least one event from `start`, and stops at the offset `end` or when the fingerprint is full.
    pub(super) async fn read_fingerprint(&self, start: &Position, end: u64) -> Result<Fingerprint> {
        let mut reader = Box::pin(EventReader::open(self, start, PASSING_READER)).await?;
        loop {
            reader.next().await?;
            let is_complete = reader.fingerprint.is_full() || reader.fingerprint.end >= end.max(start.offset + 1);
            if is_complete || reader.position.file != start.file {
                return Ok(reader.fingerprint);
            }
        }
    }

    async fn list_files(&self) -> Result<Vec<BinlogFile>> {
        self.spawn_query(|mut connection| async move { connection.list_binlog_files().await }).await
    }

    /// Runs `query` in a task of its own. The log is not always polled, so it must not hold a connection of the pool.
    async fn spawn_query<T, F>(&self, query: impl FnOnce(Connection) -> F + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let binlog = self.clone();
        let task = SpawnedTask::spawn(async move { query(binlog.connection().await?).await });
        task.await.map_err(|error| exec_datafusion_err!("a query about the binlog stopped: {error}"))?
    }
}

/// These settings change only at a restart, so a check after each reconnect is sufficient.
async fn require_complete_logging(mut connection: Connection) -> Result<()> {
    let (message, hint) = match server_obstacle(&mut connection).await? {
        Some(Obstacle::BinlogFilter) => ("the binlog is filtered", "without --binlog-do-db and --binlog-ignore-db"),
        Some(Obstacle::UnloggedReplication) => ("the replica does not log its updates", "with --log-slave-updates"),
        _ => return Ok(()),
    };
    Err(Error::binlog(message, format!("start the server {hint}; if tables changed meanwhile, {SNAPSHOT_REQUIRED}")))
}

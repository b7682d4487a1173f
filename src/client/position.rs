//! Places in the binlog, and how far the server has got.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::snapshot::START_SNAPSHOT;
use super::{Connection, TextRow, quote};
use crate::error::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) file: Arc<str>,
    pub(crate) offset: u64,
}

impl Position {
    /// The offset of a file's first event.
    pub(crate) const FIRST_OFFSET: u64 = 4;

    pub(crate) fn start_of(file: &str) -> Self {
        Self { file: file.into(), offset: Self::FIRST_OFFSET }
    }
}

impl Ord for Position {
    /// A file's number gains a digit after 999999.
    fn cmp(&self, other: &Self) -> Ordering {
        (self.file.len(), &self.file, self.offset).cmp(&(other.file.len(), &other.file, other.offset))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

pub(crate) struct BinlogFile {
    pub(crate) name: String,
    pub(crate) size: u64,
}

/// It asks both ways, since a server that is changing its `gtid_mode` has both kinds of transaction.
const IN_FLIGHT: &str = "SELECT @@global.gtid_owned; SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'";

fn position_in(status: Option<&TextRow>) -> Result<Position> {
    let position = status.and_then(|row| Some(Position { file: row.text(0).into(), offset: row.number(1)? }));
    position.ok_or_else(|| Error::binlog("log_bin is OFF", "start the server with --log-bin and --server-id=1"))
}

fn count_in_flight(results: &[Vec<TextRow>]) -> u64 {
    let rows: Vec<_> = results.iter().flatten().collect();
    let [owned, anonymous] = rows.as_slice() else { return u64::MAX };
    // Each owned GTID is written number#thread.
    anonymous.number::<u64>(1).unwrap_or(u64::MAX).saturating_add(owned.text(0).matches('#').count() as u64)
}

impl Connection {
    fn status_statement(&self) -> &'static str {
        if self.facts().is_mysql_from((8, 2, 0)) { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }
    }

    /// `None` if the server writes no binlog.
    pub(super) async fn binlog_status(&mut self) -> Result<Option<TextRow>> {
        Ok(self.rows(self.status_statement()).await?.pop())
    }

    /// The end of the binlog. It runs ahead of what InnoDB shows, by the commits in flight.
    pub(crate) async fn position(&mut self) -> Result<Position> {
        position_in(self.binlog_status().await?.as_ref())
    }

    /// The server's binlog files, oldest first.
    pub(crate) async fn binlog_files(&mut self) -> Result<Vec<String>> {
        Ok(self.list_binlog_files().await?.into_iter().map(|file| file.name).collect())
    }

    /// The server's binlog files with their sizes, oldest first.
    pub(crate) async fn list_binlog_files(&mut self) -> Result<Vec<BinlogFile>> {
        let rows = self.rows("SHOW BINARY LOGS").await?;
        Ok(rows.iter().map(|row| BinlogFile { name: row.text(0), size: row.number(1).unwrap_or(u64::MAX) }).collect())
    }

    /// The number of `RESET` statements of any kind since the server started.
    pub(crate) async fn count_resets(&mut self) -> Result<u64> {
        let status = self.rows("SHOW GLOBAL STATUS LIKE 'Com\\_reset'").await?;
        Ok(status.first().and_then(|row| row.number(1)).unwrap_or(0))
    }

    /// At least the number of transactions that are logged but not yet visible.
    pub(crate) async fn commits_in_flight(&mut self) -> Result<u64> {
        Ok(count_in_flight(&self.query(IN_FLIGHT).await?))
    }

    /// Starts a snapshot and opens a table in it. It sees nothing after the second position, and all before the first,
    /// if one is known. They are read in one round trip, so a slow link does not push them apart.
    pub(crate) async fn start_snapshot_between(&mut self, table: &str) -> Result<(Option<Position>, Position)> {
        let status = self.status_statement();
        let open = quote::to_open_statement(table);
        let sql = format!("{status}; {IN_FLIGHT}; {START_SNAPSHOT}; {open} {status}");
        let results = self.begin(&sql).await?;
        let position = |result: usize| position_in(results.get(result).and_then(|rows| rows.first()));
        let is_visible = results.get(1..3).is_some_and(|in_flight| count_in_flight(in_flight) == 0);
        Ok((is_visible.then(|| position(0)).transpose()?, position(3)?))
    }
}

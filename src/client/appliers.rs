//! Separates commits in flight from transactions that a replica's applier has only begun.
//!
//! An applier thread owns its transaction's GTID from the first event on, so [`Connection::commits_in_flight`] counts
//! it while it waits for a lock or runs a long `ALTER TABLE`. Such a transaction is not in the binlog yet.

use std::collections::HashSet;

use super::Connection;
use crate::error::{Error, Result};

/// The states of a thread that has begun a transaction and has not reached the binlog.
const STATES_BEFORE_COMMIT: &str = "^(Waiting for (table metadata|schema metadata|table level|global read|commit) lock\
                                    |Waiting for preceding transaction to commit|Applying batch of row changes\
                                    |altering table|copy to tmp table|updating)";

impl Connection {
    /// At least the number of transactions that were logged before the call and are not yet visible.
    pub(crate) async fn unfinished_commits(&mut self) -> Result<u64> {
        let in_flight = self.commits_in_flight().await?;
        if in_flight == 0 {
            return Ok(0);
        }
        let before = self.find_uncommitted_appliers().await?;
        if before.is_empty() {
            return Ok(in_flight);
        }
        // A thread in both sets either was counted, or has committed since, and so has all that was logged earlier.
        let in_flight = self.commits_in_flight().await?;
        let after = self.find_uncommitted_appliers().await?;
        Ok(in_flight.saturating_sub(before.intersection(&after).count() as u64))
    }

    /// The first query requires `SELECT` on `performance_schema`, and the second shows nothing without `PROCESS`.
    async fn find_uncommitted_appliers(&mut self) -> Result<HashSet<u64>> {
        let queries = [
            "SELECT PROCESSLIST_ID FROM performance_schema.threads \
             WHERE NAME REGEXP '^thread/sql/(slave|replica)_(sql|worker)$' AND PROCESSLIST_STATE",
            "SELECT ID FROM information_schema.PROCESSLIST WHERE USER = 'system user' AND STATE",
        ];
        let mut threads = HashSet::new();
        for query in queries {
            match self.rows(&format!("{query} REGEXP '{STATES_BEFORE_COMMIT}'")).await {
                Err(Error::Server { .. }) => {}
                rows => threads.extend(rows?.iter().filter_map(|row| row.number::<u64>(0))),
            }
        }
        Ok(threads)
    }
}

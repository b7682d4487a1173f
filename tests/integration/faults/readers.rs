//! Scans, a live table and a stream, each checked against the tally for as long as it runs.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::error::DataFusionError;
use datafusion_mysql::{Error, MySqlSession};
use futures::StreamExt;
use tokio::time::MissedTickBehavior;

use super::tally::{Accounts, Progress, Tally, has_reached, pairs};
use crate::support::{DEADLINE, Queries, render};

/// How far each has been seen to be right.
#[derive(Default)]
pub(super) struct Readers {
    progress: [Mutex<Progress>; 3],
    /// Set from a reset of the binlog until all readers have recovered. The stream may then reject the binlog.
    pub(super) is_binlog_reset: AtomicBool,
}

/// A fault may fail a query, but only with an error that tells of it.
#[track_caller]
fn assert_is_outage(reader: &str, error: &DataFusionError) {
    let is_outage =
        matches!(Error::find(error), Some(Error::Connect { .. } | Error::ConnectionLost { .. } | Error::ServerChanged));
    assert!(is_outage, "{reader} failed with: {error}");
}

impl Readers {
    pub(super) fn have_reached(&self, goal: Progress) -> bool {
        self.progress.iter().all(|progress| has_reached(*progress.lock().unwrap(), goal))
    }

    pub(super) async fn read_for_ever(&self, session: &MySqlSession, tally: &Tally) {
        let [scan, live, stream] = &self.progress;
        tokio::join!(
            query(session, "accounts", tally, scan),
            query(session, "accounts$live", tally, live),
            follow(session, tally, stream, &self.is_binlog_reset)
        );
    }
}

fn pace() -> tokio::time::Interval {
    let mut pace = tokio::time::interval(Duration::from_millis(100));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    pace
}

async fn query(session: &MySqlSession, table: &str, tally: &Tally, reached: &Mutex<Progress>) {
    let (sql, mut pace) = (format!("SELECT id, v FROM `{table}`"), pace());
    loop {
        pace.tick().await;
        let committed = tally.acknowledged();
        match tokio::time::timeout(DEADLINE, session.try_batches(&sql))
            .await
            .unwrap_or_else(|_| panic!("{table} hangs"))
        {
            Ok(batches) => {
                let rows = pairs(&render(&batches).iter().map(|row| row.join("|")).collect::<Vec<_>>());
                let accounts: Accounts = rows.iter().copied().collect();
                assert_eq!(accounts.len(), rows.len(), "{table} repeats a row");
                tally.check(table, &accounts);
                assert!(has_reached(Tally::progress(&accounts), committed), "{table} is stale");
                *reached.lock().unwrap() = Tally::progress(&accounts);
            }
            Err(error) => assert_is_outage(table, &error),
        }
    }
}

/// Once it runs, only a failover or a reset may end a stream, since its positions are those of one server.
async fn follow(session: &MySqlSession, tally: &Tally, reached: &Mutex<Progress>, is_binlog_reset: &AtomicBool) {
    let mut pace = pace();
    loop {
        pace.tick().await;
        let opening = async {
            session.sql("SELECT _op_type, id, v, _position FROM `accounts$changes`").await?.execute_stream().await
        };
        let Ok(mut batches) = opening.await.inspect_err(|error| assert_is_outage("the stream", error)) else {
            continue;
        };
        let mut accounts = Accounts::new();
        let error = loop {
            let batch = match batches.next().await.expect("the stream ended") {
                Ok(batch) => batch,
                Err(error) => break error,
            };
            for row in render(&[batch]) {
                let (id, value) = (row[1].parse().unwrap(), row[2].parse().unwrap());
                if row[0].starts_with('+') {
                    assert_eq!(accounts.insert(id, value), None, "the stream repeats {row:?}");
                } else {
                    assert_eq!(
                        accounts.remove(&id),
                        Some(value),
                        "the stream retracts {row:?}, which it has not given"
                    );
                }
                if row[0] == "+U" && row[3] != "NULL" && Tally::is_counter(id) {
                    tally.check("the stream", &accounts);
                    *reached.lock().unwrap() = Tally::progress(&accounts);
                }
            }
        };
        let is_expected = match Error::find(&error) {
            Some(Error::ServerChanged) => true,
            Some(Error::Binlog { .. }) => is_binlog_reset.load(Ordering::SeqCst),
            _ => false,
        };
        assert!(is_expected, "the stream failed with: {error}");
    }
}

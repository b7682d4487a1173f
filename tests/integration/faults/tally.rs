//! Writers that know what their rows must be after each of their transactions.
//!
//! Each has its own range of `accounts`. The first row of that range holds the number of its last transaction, so any
//! reading of the table says what it must equal. Each transaction also adds its number to `log`, which has no key.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::MissedTickBehavior;

use super::servers::Servers;

const WRITERS: usize = 2;
const KEYS: i64 = 500;

pub(super) type Accounts = BTreeMap<i64, i64>;
/// For each writer, the number of a transaction.
pub(super) type Progress = [i64; WRITERS];

#[derive(Default)]
pub(super) struct Tally([Writer; WRITERS]);

#[derive(Default)]
struct Writer {
    /// Of its rows after each transaction that it has begun.
    digests: Mutex<Vec<i64>>,
    acknowledged: AtomicI64,
}

fn digest<'a>(rows: impl Iterator<Item = (&'a i64, &'a i64)>) -> i64 {
    rows.fold(0, |digest: i64, (id, value)| digest.wrapping_mul(1_000_003).wrapping_add(id << 32 | value))
}

fn first_key(writer: usize) -> i64 {
    writer as i64 * KEYS
}

/// Rows as the tests render them.
pub(super) fn pairs(rows: &[String]) -> Vec<(i64, i64)> {
    rows.iter().map(|row| row.split_once('|').map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap())).unwrap()).collect()
}

impl Tally {
    pub(super) async fn create(connection: &mut Conn) -> Self {
        let (tally, accounts) =
            (Self::default(), (0..first_key(WRITERS)).map(|id| format!("({id}, 0)")).collect::<Vec<_>>());
        let tables = "CREATE TABLE accounts (id INT PRIMARY KEY, v INT); CREATE TABLE log (writer INT, n INT)";
        connection.query_drop(format!("{tables}; INSERT INTO accounts VALUES {}", accounts.join(", "))).await.unwrap();
        for (number, writer) in tally.0.iter().enumerate() {
            writer.digests.lock().unwrap().push(digest(Self::first_rows(number).iter()));
        }
        tally
    }

    fn first_rows(writer: usize) -> Accounts {
        (first_key(writer)..first_key(writer + 1)).map(|id| (id, 0)).collect()
    }

    pub(super) fn acknowledged(&self) -> Progress {
        self.0.each_ref().map(|writer| writer.acknowledged.load(Ordering::SeqCst))
    }

    pub(super) fn progress(accounts: &Accounts) -> Progress {
        std::array::from_fn(|writer| accounts.get(&first_key(writer)).copied().unwrap_or(-1))
    }

    /// A transaction changes such a row last.
    pub(super) fn is_counter(id: i64) -> bool {
        id % KEYS == 0
    }

    /// Fails unless the rows are those after whole transactions.
    #[track_caller]
    pub(super) fn check(&self, reader: &str, accounts: &Accounts) {
        self.validate_accounts(accounts).unwrap_or_else(|error| panic!("{reader} {error}"));
    }

    pub(super) fn validate_accounts(&self, accounts: &Accounts) -> Result<(), String> {
        for (writer, number) in Self::progress(accounts).into_iter().enumerate() {
            let expected = self.0[writer].digests.lock().unwrap().get(number as usize).copied();
            if expected != Some(digest(accounts.range(first_key(writer)..first_key(writer + 1)))) {
                return Err(format!("has wrong rows after transaction {number} of writer {writer}"));
            }
        }
        Ok(())
    }

    /// Fails unless each transaction up to some point is there once. Returns that point.
    pub(super) fn validate_log(mut rows: Vec<(i64, i64)>) -> Result<Progress, String> {
        rows.sort_unstable();
        let mut progress = Progress::default();
        for (writer, number) in rows {
            progress[writer as usize] += 1;
            if number != progress[writer as usize] {
                return Err(format!(
                    "has lost or repeated transaction {} of writer {writer}",
                    progress[writer as usize]
                ));
            }
        }
        Ok(progress)
    }

    pub(super) async fn write_for_ever(&self, servers: &Servers, seed: u64) {
        futures::future::join_all((0..WRITERS).map(|writer| self.write(writer, servers, seed * 10 + writer as u64)))
            .await;
    }

    async fn write(&self, writer: usize, servers: &Servers, seed: u64) {
        let (mut rows, counter, random) =
            (Self::first_rows(writer), first_key(writer), &mut StdRng::seed_from_u64(seed));
        let (mut connection, mut pace) = (None, tokio::time::interval(Duration::from_millis(40)));
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for number in 1..=i64::MAX {
            let [gone, new, from] = [(); 3].map(|()| counter + random.random_range(1..KEYS - 5));
            rows.remove(&gone);
            rows.insert(new, number);
            rows.range_mut(from..from + 5).for_each(|(_, value)| *value += 1);
            rows.insert(counter, number);
            self.0[writer].digests.lock().unwrap().push(digest(rows.iter()));
            let changes = format!(
                "DELETE FROM accounts WHERE id = {gone};
                 INSERT INTO accounts (id, v) VALUES ({new}, {number}) ON DUPLICATE KEY UPDATE v = {number};
                 UPDATE accounts SET v = v + 1 WHERE id BETWEEN {from} AND {from} + 4;
                 INSERT INTO log (writer, n) VALUES ({writer}, {number});
                 UPDATE accounts SET v = {number} WHERE id = {counter}; COMMIT"
            );
            loop {
                pace.tick().await;
                let committing = async {
                    let mut open = match connection.take() {
                        Some(open) => open,
                        None => servers.connect_to_primary().await?,
                    };
                    // An attempt that has failed may have committed.
                    open.query_drop("BEGIN").await?;
                    let last =
                        open.query_first(format!("SELECT v FROM accounts WHERE id = {counter} FOR UPDATE")).await?;
                    assert!(last >= Some(number - 1), "the server has lost a commit");
                    open.query_drop(if last == Some(number) { "COMMIT" } else { &changes }).await?;
                    mysql_async::Result::Ok(open)
                };
                connection = committing.await.ok();
                if connection.is_some() {
                    break;
                }
            }
            self.0[writer].acknowledged.store(number, Ordering::SeqCst);
        }
    }
}

pub(super) fn has_reached(progress: Progress, goal: Progress) -> bool {
    progress.iter().zip(goal).all(|(number, goal)| *number >= goal)
}

//! Scans, a stream, a live table and a copy to each sink run under writers, while one thing after another breaks.
//!
//! `scripts/faults` makes a long run of it.

mod copies;
mod readers;
mod servers;
mod tally;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_mysql::MySqlSession;
use futures::future::join_all;
use mysql_async::prelude::Queryable;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use sysinfo::{Pid, ProcessesToUpdate, System};

use self::copies::Copy;
use self::readers::Readers;
use self::servers::Servers;
use self::tally::{Tally, has_reached};
use crate::support::{DEADLINE, Emptying, Server, Sink, seed, wait_until};

const OPTIONS: &str =
    "connect.timeout=1s&scan.split.min-rows=100&scan.incremental.snapshot.chunk.size=100&connection.pool.size=6";
/// Three jobs, and the two pools of the session, each with a stream beside it.
const MAX_SOURCE_CONNECTIONS: usize = 5 * 7;
const MAX_TARGET_CONNECTIONS: usize = 4;
/// The index of the job that writes to Delta Lake.
const LAKE_INDEX: usize = 2;
const MAX_GROWTH_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    CutSource,
    CutTarget,
    StallSource,
    StallTarget,
    RestartSource,
    RestartTarget,
    Rotate,
    Purge,
    Ddl,
    FailOver,
    TruncateTarget,
    RecreateTarget,
    CompactLake,
    ResetBinlog,
}

/// Each round has these in a random order, and ends with a check of everything.
const ROUND: [(Fault, usize); 15] = [
    (Fault::Kill, 4),
    (Fault::CutSource, 3),
    (Fault::CutTarget, 3),
    (Fault::StallSource, 2),
    (Fault::StallTarget, 2),
    (Fault::RestartSource, 1),
    (Fault::RestartTarget, 2),
    (Fault::Rotate, 2),
    (Fault::Purge, 1),
    (Fault::Ddl, 4),
    (Fault::FailOver, 1),
    (Fault::TruncateTarget, 2),
    (Fault::RecreateTarget, 1),
    (Fault::CompactLake, 2),
    (Fault::ResetBinlog, 1),
];

struct Trial<'a> {
    servers: &'a Servers,
    tally: &'a Tally,
    readers: &'a Readers,
    copies: Vec<Copy>,
    random: StdRng,
    /// The binlog files from which on somebody may still read.
    needed: Vec<String>,
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_repeated_or_stale() {
    let long_run = std::env::var("DATAFUSION_MYSQL_TEST_FAULTS").ok().map(|count| count.parse::<usize>().unwrap());
    let (servers, readers, mut copies) = (Servers::start().await, Readers::default(), Vec::new());
    let tally = Tally::create(&mut servers.connect_to_primary().await.unwrap()).await;
    for sink in [Sink::MySql, Sink::Postgres, Sink::Delta] {
        copies.push(Copy::new(sink, &servers).await);
    }
    let session = MySqlSession::new(SessionContext::new_with_config(SessionConfig::new().with_target_partitions(3)));
    session.add_catalog("mysql", &servers.url(OPTIONS)).unwrap();
    wait_until("the catalog is reached", async || session.sql("USE CATALOG mysql").await.is_ok()).await;
    let random = StdRng::seed_from_u64(seed());
    let trial = Trial { servers: &servers, tally: &tally, readers: &readers, copies, random, needed: Vec::new() };
    tokio::select! {
        () = tally.write_for_ever(&servers, seed()) => unreachable!(),
        () = readers.read_for_ever(&session, &tally) => unreachable!(),
        () = trial.run(long_run) => {}
    }
}

impl Trial<'_> {
    async fn run(mut self, long_run: Option<usize>) {
        let mut round: Vec<Fault> = ROUND.iter().flat_map(|(fault, count)| vec![*fault; *count]).collect();
        let (rounds, mut counts, mut baseline) =
            (long_run.unwrap_or(1).div_ceil(round.len()), BTreeMap::<_, usize>::new(), None);
        wait_until("the first copies are done", async || self.copies.iter_mut().all(Copy::is_streaming)).await;
        // So that the first purge has a file to delete.
        self.servers.rotate().await;
        self.check().await;
        for number in 1..=rounds {
            // The last third has no kills and no resets, so that the memory of jobs has time to grow.
            let is_late = 3 * number > 2 * rounds && rounds > 2;
            round
                .iter_mut()
                .filter(|fault| is_late && matches!(fault, Fault::Kill | Fault::ResetBinlog))
                .for_each(|fault| *fault = Fault::CutTarget);
            round.shuffle(&mut self.random);
            for fault in &round {
                self.strike(*fault).await;
                *counts.entry(*fault).or_default() += 1;
                // With none, the next fault strikes during the recovery.
                let writes = [0, 0, 3, 15][self.random.random_range(0..4)];
                self.wait_for_writes(writes).await;
            }
            self.check().await;
            let (connections, memory) = (self.servers.link.connections(), self.memory());
            println!(
                "Round {number}: {:?} transactions, {connections} connections, {:?} MB",
                self.tally.acknowledged(),
                memory.iter().map(|bytes| bytes >> 20).collect::<Vec<_>>()
            );
            for (before, now) in baseline.iter().flatten().zip(&memory) {
                assert!(*now < before + MAX_GROWTH_BYTES, "memory has grown from {before} to {now} bytes");
            }
            baseline = baseline.or(is_late.then_some(memory));
        }
        println!("{} faults: {counts:?}", counts.values().sum::<usize>());
    }

    async fn strike(&mut self, fault: Fault) {
        let (random, servers) = (&mut self.random, self.servers);
        let (any, remote) = (random.random_range(0..3), random.random_range(0..2));
        // Some stalls outlast the time after which a server counts as dead.
        let stall = [3, 10, 70][random.random_range(0..3)];
        let table = ["accounts", "log"][random.random_range(0..2)];
        match fault {
            Fault::Kill => self.copies[any].kill(),
            Fault::CutSource => servers.link.cut(),
            Fault::CutTarget => self.copies[remote].link.cut(),
            Fault::StallSource | Fault::StallTarget => {
                let link = if fault == Fault::StallSource { &servers.link } else { &self.copies[remote].link };
                link.set_stalled(true);
                self.wait_for_writes(stall).await;
                link.set_stalled(false);
            }
            Fault::RestartSource => restart(servers.primary().clone()).await,
            Fault::RestartTarget => restart(self.copies[remote].pair.server.clone()).await,
            Fault::Rotate => servers.rotate().await,
            Fault::Purge => servers.purge_up_to(&self.needed).await,
            Fault::Ddl => {
                // Many do not fit the table as it is by then.
                let mut connection = servers.connect_to_primary().await.unwrap();
                while connection.query_drop(ddl(random)).await.is_err() {}
            }
            Fault::FailOver => servers.fail_over().await,
            Fault::TruncateTarget => self.copies[any].empty_target(table, Emptying::Truncate).await,
            Fault::RecreateTarget => self.copies[any].empty_target(table, Emptying::Recreate).await,
            Fault::CompactLake => {
                self.copies[LAKE_INDEX].pair.run_on_delta_table(&format!("@.{table}"), "table.optimize.compact()");
            }
            Fault::ResetBinlog => self.reset_binlog(any).await,
        }
        self.copies.iter_mut().for_each(Copy::keep_running);
    }

    /// The job at `stopped_index` is not running during the reset. All jobs must reject the new binlog.
    async fn reset_binlog(&mut self, stopped_index: usize) {
        self.check().await;
        self.copies[stopped_index].kill();
        self.readers.is_binlog_reset.store(true, Ordering::SeqCst);
        self.servers.reset_binlogs().await;
        join_all(self.copies.iter_mut().map(Copy::recover_from_binlog_reset)).await;
        self.servers.rotate().await;
        self.check().await;
        self.readers.is_binlog_reset.store(false, Ordering::SeqCst);
    }

    async fn wait_for_writes(&self, count: i64) {
        let goal = self.tally.acknowledged().map(|number| number + count);
        wait_until("the writers go on", async || has_reached(self.tally.acknowledged(), goal)).await;
    }

    /// All must catch up, and be right.
    async fn check(&mut self) {
        let needed = self.servers.current_files().await;
        self.wait_for_writes(2).await;
        let goal = self.tally.acknowledged();
        for copy in &mut self.copies {
            let (start, mut pace) = (Instant::now(), tokio::time::interval(Duration::from_millis(200)));
            while !(copy.is_streaming() && copy.has_reached(goal, self.tally).await) {
                assert!(start.elapsed() < DEADLINE, "the job to {:?} hangs:\n{}", copy.pair.sink, copy.log());
                pace.tick().await;
            }
            wait_until("a job has few connections", async || copy.link.connections() <= MAX_TARGET_CONNECTIONS).await;
        }
        wait_until("the readers have caught up", async || self.readers.have_reached(goal)).await;
        wait_until("the source has few connections", async || {
            self.servers.link.connections() <= MAX_SOURCE_CONNECTIONS
        })
        .await;
        self.needed = needed;
    }

    /// That of this process, and of each job's.
    fn memory(&mut self) -> Vec<u64> {
        let ids = [std::process::id()].into_iter().chain(self.copies.iter_mut().map(Copy::process_id));
        let (ids, mut system) = (ids.map(Pid::from_u32).collect::<Vec<_>>(), System::new());
        system.refresh_processes(ProcessesToUpdate::Some(&ids), true);
        ids.iter().map(|id| system.process(*id).unwrap().memory()).collect()
    }
}

async fn restart(server: Arc<Server>) {
    SpawnedTask::spawn_blocking(move || server.restart()).await.unwrap();
}

/// None of it touches the columns that are read.
fn ddl(random: &mut StdRng) -> String {
    let (column, other) = (random.random_range(0..3), random.random_range(0..3));
    let table = ["accounts", "log"][random.random_range(0..2)];
    match random.random_range(0..9) {
        0 => format!("ALTER TABLE {table} ADD c{column} INT DEFAULT {other}"),
        1 => format!("ALTER TABLE {table} ADD c{column} INT FIRST"),
        2 => format!("ALTER TABLE {table} DROP c{column}"),
        3 => format!("ALTER TABLE {table} RENAME COLUMN c{column} TO c{other}"),
        4 => format!("ALTER TABLE {table} MODIFY c{column} BIGINT"),
        5 => format!("ALTER TABLE accounts ADD INDEX i{column} (v)"),
        6 => format!("ALTER TABLE accounts DROP INDEX i{column}"),
        7 => format!("CREATE TABLE extra{column} (id INT PRIMARY KEY)"),
        _ => format!("DROP TABLE extra{column}"),
    }
}

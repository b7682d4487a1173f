//! Scans on several connections. The servers are private, since any other test's DDL can refuse a shared snapshot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::physical_plan::{ExecutionPlanProperties, collect, common};
use futures::future::join_all;
use mysql_async::prelude::Queryable;

use crate::support::{
    DEADLINE, DEFAULT_VERSION, Database, Queries, Server, assert_contains, metric, on_every_version, wait_until,
};

on_every_version!(every_kind_of_key_is_split_without_loss);

/// Splits even the small tables of a test.
const EAGER: &str = "scan.split.min-rows=100";

async fn every_kind_of_key_is_split_without_loss(version: &str) {
    let database = Database::on(&Server::private(version, &[]), "keys").await;
    database.create_numbers(4_000).await;
    database.run("SET sql_mode = ''").await;
    let text = "CONCAT(ELT(n % 6 + 1, 'a', 'B', 'é', 'D ', 'd\t', '\\''), n)";
    let keys = [
        ("k INT, PRIMARY KEY (k)", "n - 2000".to_owned()),
        ("k BIGINT UNSIGNED, PRIMARY KEY (k)", "IF(n = 0, ~0, n)".to_owned()),
        ("k BIGINT, PRIMARY KEY (k)", "n * n * n * IF(n % 2, 1, -1)".to_owned()),
        ("k INT, PRIMARY KEY (k DESC)", "n * n".to_owned()),
        ("k INT NOT NULL, UNIQUE (k)", "n".to_owned()),
        ("k DECIMAL(30,4), PRIMARY KEY (k)", "(n - 9) / 8".to_owned()),
        ("k VARCHAR(9) COLLATE latin1_swedish_ci, PRIMARY KEY (k)", text.to_owned()),
        ("k CHAR(9) CHARSET utf16, PRIMARY KEY (k)", text.to_owned()),
        ("k CHAR(36), PRIMARY KEY (k)", "LEFT(SHA2(n, 256), 36)".to_owned()),
        ("k BINARY(16), PRIMARY KEY (k)", "UNHEX(LEFT(SHA2(n, 256), 32))".to_owned()),
        ("k BIT(40), PRIMARY KEY (k)", "n * 99999".to_owned()),
        ("k TINYINT, PRIMARY KEY (k, n)", "n DIV 3990".to_owned()),
        ("k YEAR, PRIMARY KEY (k, n)", "IF(n % 3, 1990 + n % 5, 0)".to_owned()),
        ("k TIME(2), PRIMARY KEY (k, n)", "SEC_TO_TIME((n - 2000) / 4)".to_owned()),
        (
            "k DATETIME(3), PRIMARY KEY (k, n)",
            "IF(n % 2, '0000-00-00', '2020-01-01' + INTERVAL n / 8 SECOND)".to_owned(),
        ),
        ("k INT, PRIMARY KEY (n, k)) PARTITION BY HASH (k", "n % 7".to_owned()),
    ];
    let context = database.plain(EAGER).await;
    for (index, (key, value)) in keys.iter().enumerate() {
        database.run(&format!("CREATE TABLE t{index} (n INT, {key}); INSERT INTO t{index} SELECT n, {value} FROM numbers; ANALYZE TABLE t{index}")).await;
        let (rows, plan) = context.analyze(&format!("SELECT count(*), count(DISTINCT n) FROM t{index}")).await;
        assert_eq!((rows, metric(&plan, "connections")), (vec!["4000|4000".to_owned()], 4), "{key}");
        assert!(metric(&plan, "queries") >= 8, "{key}");
        assert_eq!(
            context.rows(&format!("SELECT count(*) FROM t{index} WHERE n >= 1000 AND n <> 2000")).await,
            ["2999"],
            "{key}"
        );
    }

    database.run("CREATE TABLE none (k INT PRIMARY KEY); CREATE TABLE tiny (k CHAR(1) COLLATE latin1_swedish_ci PRIMARY KEY)").await;
    database.run("INSERT INTO tiny VALUES ('a'), ('B'), ('c'), ('D'); ANALYZE TABLE tiny").await;
    let context = database.plain("scan.split.min-rows=1").await;
    assert_eq!(context.rows("SELECT k FROM tiny ORDER BY k").await, ["B", "D", "a", "c"]);
    assert!(context.rows("SELECT k FROM none").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn only_large_reads_are_split() {
    let database = Database::on(&Server::private(DEFAULT_VERSION, &[]), "sizes").await;
    database.create_numbers(120_000).await;
    database.run("CREATE TABLE small (n INT PRIMARY KEY) SELECT n FROM numbers LIMIT 5000").await;
    let context = database.plain("").await;
    for (from, connections) in [("numbers", 4), ("numbers WHERE n < 2000", 1), ("numbers WHERE n = 5", 1), ("small", 1)]
    {
        let before = database.statements("begin").await;
        let (_, plan) = context.analyze(&format!("SELECT n FROM {from}")).await;
        assert_eq!(metric(&plan, "connections"), connections, "{from}");
        assert_eq!(database.statements("begin").await > before, connections > 1, "{from}");
    }
    let analyzed = context.rows("EXPLAIN ANALYZE SELECT n FROM numbers").await.concat();
    for part in
        ["sql=SELECT `n` FROM", "rows_received=120.0 K", "bytes_received=", "server_wait_time=", "connections=4"]
    {
        assert_contains(&analyzed, part);
    }

    // A plan can run again, and its partitions one after another.
    let plan = context.sql("SELECT n FROM numbers").await.unwrap().create_physical_plan().await.unwrap();
    let mut batches = collect(Arc::clone(&plan), context.task_ctx()).await.unwrap();
    for partition in 0..plan.output_partitioning().partition_count() {
        batches.extend(common::collect(plan.execute(partition, context.task_ctx()).unwrap()).await.unwrap());
    }
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 240_000);
}

async fn create_accounts(database: &Database) {
    database.create_numbers(1_000).await;
    database
        .run("CREATE TABLE accounts (id INT PRIMARY KEY, balance INT) SELECT n AS id, 100 AS balance FROM numbers")
        .await;
    database
        .run("CREATE TABLE other LIKE accounts; INSERT INTO other SELECT * FROM accounts; ANALYZE TABLE accounts")
        .await;
}

/// Moves money between the two halves of a table while `scans` runs.
async fn while_transferring(database: &Database, table: &str, pause: f64, scans: impl Future<Output = ()>) {
    let is_done = AtomicBool::new(false);
    let transfers = (0..2).map(async |writer| {
        let mut connection = database.connection().await;
        for from in (writer..500).step_by(2).cycle().take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let to = 999 - from;
            let transfer =
                format!("UPDATE {table} SET balance = balance + IF(id = {to}, 1, -1) WHERE id IN ({from}, {to})");
            connection.query_drop(format!("{transfer}; DO SLEEP(RAND() * {pause})")).await.unwrap();
        }
    });
    let scans = async {
        tokio::time::timeout(2 * DEADLINE, scans).await.expect("too few scans ran in parallel");
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(join_all(transfers), scans);
}

const TOTAL: &str = "SELECT sum(balance) FROM accounts";

async fn the_total_never_changes(server_options: &[&str]) {
    // The delay widens the time in which the binlog is ahead of what InnoDB shows.
    let options = [&["--binlog-group-commit-sync-delay=2000"], server_options].concat();
    let database = Database::on(&Server::private(DEFAULT_VERSION, &options), "transfers").await;
    create_accounts(&database).await;
    let shared = database.plain(EAGER).await;
    let separate = database.plain(&format!("{EAGER}&scan.consistent-snapshot=false")).await;
    while_transferring(&database, "accounts", 0.02, async {
        // Without the barrier these transfers do tear a scan, so the scans below prove something.
        wait_until("a scan without the barrier is torn", async || separate.rows(TOTAL).await != ["100000"]).await;
        let mut parallel_scans = 0;
        while parallel_scans < 150 {
            let (total, plan) = shared.analyze(TOTAL).await;
            assert_eq!(total, ["100000"]);
            parallel_scans += usize::from(metric(&plan, "connections") > 1);
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_total_never_changes_with_gtids() {
    the_total_never_changes(&["--gtid-mode=ON", "--enforce-gtid-consistency=ON"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_total_never_changes_without_gtids() {
    the_total_never_changes(&["--gtid-mode=OFF"]).await;
}

/// A commit that is logged but held back from InnoDB is the state in which equal positions prove nothing.
#[tokio::test(flavor = "multi_thread")]
async fn no_snapshot_is_shared_while_a_commit_is_in_flight() {
    for gtids in ["--gtid-mode=ON", "--gtid-mode=OFF"] {
        let semisync = ["--plugin-load-add=semisync_source.so", "--rpl-semi-sync-source-timeout=3600000"];
        let server =
            Server::private(DEFAULT_VERSION, &[&semisync[..], &[gtids, "--enforce-gtid-consistency=ON"]].concat());
        let database = Database::on(&server, "in_flight").await;
        create_accounts(&database).await;
        let (context, mut writer) = (database.plain(EAGER).await, database.connection().await);
        database.run("SET GLOBAL rpl_semi_sync_source_enabled = ON").await;
        let commit = async { writer.query_drop("UPDATE accounts SET balance = 0").await.unwrap() };
        let scan = async {
            wait_until("the commit waits for a replica", async || {
                database.status("Rpl_semi_sync_source_wait_sessions").await == 1
            })
            .await;
            let (total, plan) = context.analyze(TOTAL).await;
            database.run("SET GLOBAL rpl_semi_sync_source_enabled = OFF").await;
            assert_eq!((total, metric(&plan, "one_connection_because_table_is_busy")), (vec!["100000".to_owned()], 1));
        };
        tokio::join!(commit, scan);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn commits_to_other_tables_do_not_stop_a_parallel_scan() {
    let database = Database::on(&Server::private(DEFAULT_VERSION, &[]), "busy_neighbour").await;
    create_accounts(&database).await;
    let context = database.plain(EAGER).await;
    while_transferring(&database, "other", 0.001, async {
        wait_until("one look at the binlog lets a scan run in parallel", async || {
            let before = database.statements("show_binlog_events").await;
            let (_, plan) = context.analyze(TOTAL).await;
            let looked_at_keys = "SELECT COUNT(*) FROM performance_schema.events_statements_summary_by_digest WHERE DIGEST_TEXT LIKE '%KEY_COLUMN_USAGE%'";
            metric(&plan, "connections") == 4 && database.statements("show_binlog_events").await == before + 1 && database.value::<u64>(looked_at_keys).await > 0
        })
        .await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_sound_barrier_one_connection_reads_and_says_why() {
    let replica = "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1'";
    for (option, statement, reason) in [
        ("--skip-log-bin", "DO 0", "no_mysql_binlog"),
        ("--binlog-ignore-db=elsewhere", "DO 0", "binlog_is_filtered"),
        ("--log-replica-updates=OFF", replica, "replica_does_not_log_updates"),
        ("--server-id=1", "ALTER TABLE accounts ENGINE = MyISAM", "not_an_innodb_table"),
        ("--server-id=1", "REVOKE REPLICATION CLIENT ON *.* FROM dfm_obstacles", "no_replication_client_privilege"),
    ] {
        let database = Database::on(&Server::private(DEFAULT_VERSION, &[option]), "obstacles").await;
        create_accounts(&database).await;
        let url = database.create_account("", "pw", &["SELECT, REPLICATION CLIENT ON *.*"]).await;
        database.run(statement).await;
        let (total, plan) = database.plain_at(&format!("{url}&{EAGER}")).await.analyze(TOTAL).await;
        assert_eq!(total, ["100000"]);
        assert_eq!(
            (metric(&plan, "connections"), metric(&plan, &format!("one_connection_because_{reason}"))),
            (1, 1),
            "{reason}"
        );
    }
}

//! The snapshot phase of streams and live tables, on uneven rows and under locks.

use std::io::{BufRead, BufReader};

use mysql_async::prelude::Queryable;

use crate::support::{DEADLINE, DEFAULT_VERSION, Database, Queries, Server, Shell, wait_until};

#[tokio::test(flavor = "multi_thread")]
async fn snapshot_memory_is_bounded_for_uneven_rows() {
    const MAX_GROWTH_BYTES: u64 = 250 << 20;
    let database = Database::on(&Server::private(DEFAULT_VERSION, &[]), "uneven_rows").await;
    database.create_numbers(70_000).await;
    // The statistics describe only the narrow rows.
    database
        .run(
            "SET sql_log_bin = 0;
             CREATE TABLE t (id INT PRIMARY KEY, body LONGBLOB) STATS_AUTO_RECALC = 0 SELECT n AS id, 'x' AS body FROM numbers;
             ANALYZE TABLE t; INSERT INTO t SELECT n + 70000, REPEAT('y', 1 << 20) FROM numbers WHERE n < 400",
        )
        .await;
    let measure_peak_memory = |columns: &str| {
        let shell = Shell::new();
        let sql = format!("SELECT {columns} FROM `t$changes`");
        let mut process = shell.spawn(&["--url", &database.url(""), "--format", "csv", "-c", &sql], "");
        let mut lines = BufReader::new(process.child().stdout.take().unwrap()).lines().skip(1);
        for id in 0..70_400 {
            assert_eq!(lines.next().unwrap().unwrap().split(',').next(), Some(id.to_string().as_str()));
        }
        process.get_peak_memory()
    };
    let without_body = measure_peak_memory("id");
    let with_body = measure_peak_memory("id, body IS NULL");
    assert!(with_body < without_body + MAX_GROWTH_BYTES, "{with_body} bytes with the column, {without_body} without");
}

/// Semi-synchronous replication after the commit holds an insert between its logging and its visibility.
#[tokio::test(flavor = "multi_thread")]
async fn snapshot_waits_for_logged_myisam_insert() {
    let options = [
        "--plugin-load-add=semisync_source.so",
        "--rpl-semi-sync-source-timeout=3600000",
        "--rpl-semi-sync-source-wait-point=AFTER_COMMIT",
    ];
    let database = Database::on(&Server::private(DEFAULT_VERSION, &options), "myisam_insert").await;
    for (table, key) in [("keyed", "PRIMARY KEY"), ("keyless", "")] {
        database
            .run(&format!("CREATE TABLE {table} (id INT {key}) ENGINE = MyISAM; INSERT INTO {table} VALUES (1)"))
            .await;
        let session = database.session("").await;
        let mut writer = database.connection().await;
        database.run("SET GLOBAL rpl_semi_sync_source_enabled = ON").await;
        let insert = async { writer.query_drop(format!("INSERT INTO {table} VALUES (2)")).await.unwrap() };
        let load = async {
            wait_until("the insert is logged", async || {
                database.status("Rpl_semi_sync_source_wait_sessions").await == 1
            })
            .await;
            let sql = format!("SELECT id FROM `{table}$live` ORDER BY id");
            let release_insert = async {
                wait_for_lock_waiter(&database).await;
                database.run("SET GLOBAL rpl_semi_sync_source_enabled = OFF").await;
            };
            tokio::join!(session.rows(&sql), release_insert).0
        };
        assert_eq!(tokio::join!(load, insert).0, ["1", "2"], "{table}");
    }
}

async fn wait_for_lock_waiter(database: &Database) {
    let sql = format!(
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE LIKE 'Waiting for table%lock' AND INFO LIKE '%{}%'",
        database.name
    );
    wait_until("a statement waits for a table lock", async || database.value::<u64>(&sql).await > 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn locked_table_does_not_block_other_live_tables() {
    let database = Database::new("live_lock").await;
    database
        .run(
            "CREATE TABLE loaded (id INT PRIMARY KEY); CREATE TABLE locked (id INT PRIMARY KEY);
             CREATE TABLE reloaded (id INT PRIMARY KEY, v INT); CREATE TABLE later (id INT PRIMARY KEY);
             INSERT INTO locked VALUES (7)",
        )
        .await;
    let session = database.session("").await;
    let query = async |table: &str| {
        let sql = format!("SELECT id FROM `{table}$live` ORDER BY id");
        tokio::time::timeout(DEADLINE, session.rows(&sql)).await.unwrap_or_else(|_| panic!("{table} hangs"))
    };
    assert!(query("loaded").await.is_empty());
    let mut locker = database.connection().await;
    locker.query_drop("LOCK TABLES locked WRITE").await.unwrap();
    let query_others = async {
        wait_for_lock_waiter(&database).await;
        database.run("INSERT INTO loaded VALUES (1); INSERT INTO later VALUES (2)").await;
        assert_eq!(query("loaded").await, ["1"]);
        assert_eq!(query("later").await, ["2"]);
        locker.query_drop("UNLOCK TABLES").await.unwrap();
    };
    assert_eq!(tokio::join!(query("locked"), query_others).0, ["7"]);

    // Here the shared reader itself needs the locked table, to load it again after the DDL.
    assert!(query("reloaded").await.is_empty());
    let alter = "LOCK TABLES reloaded WRITE; INSERT INTO reloaded VALUES (3, 3); ALTER TABLE reloaded MODIFY v TEXT";
    locker.query_drop(alter).await.unwrap();
    wait_for_lock_waiter(&database).await;
    database.run("INSERT INTO loaded VALUES (4)").await;
    assert_eq!(query("loaded").await, ["1", "4"]);
    locker.query_drop("UNLOCK TABLES").await.unwrap();
    assert_eq!(query("reloaded").await, ["3"]);
}

//! Writes that are large, that fail, or that are interrupted. `tests/sql` has the meaning of each statement.

use std::process::{Command, Stdio};

use datafusion::prelude::SessionContext;

use crate::support::{
    BOUNDED, DEADLINE, DEFAULT_VERSION, Database, Pair, Queries, Server, Shell, Sink, assert_contains,
    on_every_version, wait_until,
};

on_every_version!(a_bad_last_row_leaves_the_table_as_it_was);

async fn a_bad_last_row_leaves_the_table_as_it_was(version: &str) {
    let database =
        Database::on(&Server::private(version, &["--sql-mode=", "--max-allowed-packet=4M"]), "bad_rows").await;
    database.create_numbers(1).await;
    database
        .run(
            "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(3) CHARSET latin1, m MEDIUMINT NOT NULL, f DOUBLE, e ENUM('a'), j JSON, body LONGBLOB,
               at TIMESTAMP NULL, parent INT, FOREIGN KEY (parent) REFERENCES numbers (n));
             INSERT INTO t (id, m) VALUES (-1, 0)",
        )
        .await;
    for local_infile in ["ON", "OFF"] {
        database.run(&format!("SET GLOBAL local_infile = {local_infile}")).await;
        let context = database.plain("").await;
        for (column, good, bad, message) in [
            ("id", "value", "-1", "REPLACE INTO"),
            ("s", "'abc'", "'lengthy'", "column 's'"),
            ("s", "'é'", "'😀'", "column 's'"),
            ("m", "1", "9000000", "column 'm'"),
            ("m", "1", "NULL", "'m'"),
            ("f", "1.0", "CAST('NaN' AS DOUBLE)", "column `f`"),
            ("e", "'a'", "'b'", "column 'e'"),
            ("j", "'1'", "'{'", "Invalid JSON"),
            ("at", "'2020-01-01'", "'2050-01-01'", "column 'at'"),
            ("parent", "0", "5", "foreign key"),
            ("body", "''", "repeat('x', 5000000)", "max_allowed_packet"),
        ] {
            let others = [("id", "value"), ("m", "0")].into_iter().filter(|(name, _)| *name != column);
            let (names, values): (String, String) =
                others.map(|(name, value)| (format!(", {name}"), format!(", {value}"))).unzip();
            let rows = format!(
                "SELECT CASE WHEN value < 9000 THEN {good} ELSE {bad} END{values} FROM generate_series(1, 9000)"
            );
            assert_contains(context.error(&format!("INSERT INTO t ({column}{names}) {rows}")).await, message);
            assert_eq!(database.value::<u64>("SELECT COUNT(*) FROM t").await, 1, "{column}, {local_infile}");
        }
        assert_contains(context.error("INSERT INTO t (id) SELECT value FROM generate_series(1, 500)").await, "'m'");

        // More values than a statement can have parameters, and more bytes than a packet holds.
        assert_eq!(
            context
                .rows("INSERT INTO t SELECT value, 'b', 1, 2, 'a', '1', 'x', NULL, 0 FROM generate_series(1, 8192)")
                .await,
            ["8192"]
        );
        let large =
            "INSERT INTO t (id, m, body) SELECT 9000 + value, 0, repeat('x', 1048576) FROM generate_series(1, 100)";
        assert_eq!(context.rows(large).await, ["100"]);
        assert_eq!(database.value::<u64>("SELECT SUM(LENGTH(body)) FROM t").await, 8192 + (100 << 20));
        database.run("DELETE FROM t WHERE id > 0").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_context_inserts_but_neither_updates_nor_deletes() {
    let database = Database::new("plain_writes").await;
    database
        .run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, a INT DEFAULT 7, b INT DEFAULT 8, g INT AS (a + 1))")
        .await;
    let context = database.plain("").await;
    assert_eq!(context.rows("INSERT INTO t (b) VALUES (NULL), (2)").await, ["2"]);
    assert_eq!(context.rows("REPLACE INTO t (id, a) VALUES (2, 0)").await, ["1"]);
    for sql in ["DELETE FROM t WHERE 1 = 0", "UPDATE t SET a = 1 WHERE id = 1"] {
        assert_contains(context.error(sql).await, "MySqlSession::new");
    }
    assert_eq!(context.rows("SELECT * FROM t ORDER BY id").await, ["1|7|NULL|8", "2|0|2|1"]);

    // The extension serves the context's own `sql` too.
    datafusion_mysql::MySqlSession::new(SessionContext::clone(&context));
    assert_eq!(context.rows("DELETE FROM t WHERE id = 1").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_without_rollback_says_how_much_was_written() {
    let database = Database::new("myisam").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY) ENGINE = MyISAM; INSERT INTO t VALUES (0)").await;
    let context = database.plain("").await;
    let error = context.error("INSERT INTO t SELECT value % 9000 FROM generate_series(1, 9000)").await;
    // The two batches may arrive in either order.
    let rows = database.value::<u64>("SELECT COUNT(*) FROM t").await;
    assert!(rows > 1);
    assert_contains(error, &format!("and {} row(s) were written", rows - 1));
    assert_contains(context.error("INSERT OVERWRITE t VALUES (1)").await, "only an InnoDB table");
    assert_eq!(database.value::<u64>("SELECT COUNT(*) FROM t").await, rows);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_can_be_filled_from_itself_on_any_pool() {
    let database = Database::new("from_itself").await;
    database.create_numbers(60_000).await;
    for (engine, pool) in [("InnoDB", 1), ("InnoDB", 2), ("MyISAM", 1)] {
        // Wide enough that the socket's buffers cannot take the whole scan.
        let create = format!(
            "CREATE TABLE t (id INT PRIMARY KEY, pad VARCHAR(999)) ENGINE = {engine} SELECT n AS id, REPEAT('x', 999) AS pad FROM numbers"
        );
        database.run(&format!("DROP TABLE IF EXISTS t; {create}; DELETE FROM t WHERE id = 0")).await;
        let context = database.plain(&format!("connection.pool.size={pool}")).await;
        let inserts = [1, 2].map(|n| format!("INSERT INTO t SELECT id + {n}00000, pad FROM t WHERE id < 100000"));
        let both = futures::future::join_all(inserts.iter().map(|sql| context.rows(sql)));
        assert_eq!(tokio::time::timeout(DEADLINE, both).await.expect("deadlock"), [["59999"]; 2]);
    }
}

const ENDLESS: &str = "SELECT value AS id FROM generate_series(1, 2000000000)";

/// Waits until a transaction has written rows, and returns the id of its connection.
async fn writing_connection(database: &Database) -> u64 {
    let writers = "SELECT t.PROCESSLIST_ID FROM performance_schema.threads t JOIN performance_schema.events_statements_summary_by_thread_by_event_name s \
                   USING (THREAD_ID) WHERE s.EVENT_NAME = 'statement/sql/insert' AND s.SUM_ROWS_AFFECTED > 1000";
    wait_until("rows are written", async || !database.values::<u64>(writers).await.is_empty()).await;
    database.value(writers).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_connection_or_ctrl_c_leaves_nothing() {
    let (database, shell) =
        (Database::on(&Server::private(DEFAULT_VERSION, &[]), "stopped_writes").await, Shell::new());
    database.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (0)").await;
    let left = async || {
        (database.values::<String>("SHOW TABLES").await, database.values::<u64>("SELECT id FROM t FOR UPDATE").await)
    };

    for statement in ["INSERT OVERWRITE t", "CREATE TABLE copy AS"] {
        let (session, sql) = (database.session("").await, format!("{statement} {ENDLESS}"));
        let kill = async {
            let id = writing_connection(&database).await;
            database.run(&format!("KILL {id}")).await;
        };
        assert_contains(tokio::join!(session.error(&sql), kill).0, "lost the connection");
        assert_eq!(left().await, (vec!["t".to_owned()], vec![0]));

        let mut child = shell.command(&["--url", &database.url(""), "-c", &sql]).stderr(Stdio::null()).spawn().unwrap();
        writing_connection(&database).await;
        assert!(Command::new("sh").args(["-c", "kill -s INT $0", &child.id().to_string()]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert_eq!(left().await, (vec!["t".to_owned()], vec![0]));
    }
}

#[tokio::test]
async fn a_parquet_file_loads_in_one_statement() {
    let (database, shell) = (Database::new("parquet_load").await, Shell::new());
    database.run(r#"CREATE TABLE t (id INT PRIMARY KEY, j JSON, at TIMESTAMP(3), span TIME); INSERT INTO t VALUES (1, '{"a": 1}', NOW(3), '-30:00:00')"#).await;
    let sql = "COPY t TO 't.parquet'; CREATE TABLE back (PRIMARY KEY (id)) AS SELECT * FROM 't.parquet'";
    assert_eq!(shell.csv(&database.url(""), sql), "count\n1\ncount\n1\n");
    assert_eq!(shell.csv(&database.url(""), "SELECT * FROM back"), shell.csv(&database.url(""), "SELECT * FROM t"));
}

on_every_version!(overwrite_fails_if_it_would_change_a_hidden_child);

async fn overwrite_fails_if_it_would_change_a_hidden_child(version: &str) {
    // InnoDB's row counters are global, so no other test may write.
    let database = Database::on(&Server::private(version, &[]), "hidden_children").await;
    for other_key in ["", ", UNIQUE (code)"] {
        let create = format!("CREATE TABLE t (id INT PRIMARY KEY, code INT{other_key}); INSERT INTO t VALUES (1, 1)");
        database.run(&format!("DROP TABLE IF EXISTS t; {create}")).await;
        let url = database.create_account("", "pw", &["SELECT, INSERT, DELETE ON t"]).await;
        let context = database.plain_at(url.as_str()).await;
        assert_eq!(context.rows("INSERT OVERWRITE t VALUES (2, 2)").await, ["1"]);

        for (action, message) in [("CASCADE", "cannot see"), ("SET NULL", "cannot see"), ("RESTRICT", "foreign key")] {
            let create = format!("CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id) ON DELETE {action})");
            database.run(&format!("{create}; INSERT INTO child VALUES (2)")).await;
            assert_contains(context.error("INSERT OVERWRITE t VALUES (3, 3)").await, message);
            assert_eq!(database.values::<i32>("SELECT id FROM t JOIN child USING (id)").await, [2]);
            database.run("DROP TABLE child").await;
        }
    }
    database.run("CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)").await;
    let url = database.create_account("", "pw", &["SELECT, INSERT, DELETE ON t", "REFERENCES ON *.*"]).await;
    let error = database.plain_at(url.as_str()).await.error("INSERT OVERWRITE t VALUES (3, 3)").await;
    assert_contains(error, "would cascade to `dfm_hidden_children`.`child`");
}

#[tokio::test(flavor = "multi_thread")]
async fn snapshot_operation_time_is_written_as_the_first_timestamp() {
    let pair = Pair::new(Sink::MySql, "operation_time").await;
    pair.source.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let session = pair.session(BOUNDED).await;
    session.rows("CREATE TABLE history AS SELECT id, _op_ts AS at FROM `t$changes`").await;
    assert_eq!(session.rows("SELECT at FROM history").await, ["1970-01-01T00:00:01Z"]);
    assert_contains(session.error("INSERT INTO history VALUES (2, '1970-01-01T00:00:00Z')").await, "1970-01-01");

    pair.on_target("CREATE DATABASE @; CREATE TABLE @.history (id INT, at TIMESTAMP)").await;
    pair.catch_up("INSERT INTO t.@.history SELECT id, _op_ts FROM `t$changes`").await;
    pair.catch_up("CREATE TABLE t.@.synced AS TABLE t ADD COLUMN (at AS op_ts)").await;
    for table in ["history", "synced"] {
        assert_eq!(pair.on_target(&format!("SELECT FLOOR(UNIX_TIMESTAMP(at)) FROM @.{table}")).await, ["1"]);
    }
}

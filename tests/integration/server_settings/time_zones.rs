//! Expressions that the server evaluates use its own time zone and `sql_mode`.

use mysql_async::Row;
use mysql_async::prelude::Queryable;

use crate::support::{DEFAULT_VERSION, Database, Pair, Queries, Server, Sink, assert_contains};

pub(super) async fn assert_indexes_are_intact(database: &Database, table: &str) {
    let rows: Vec<Row> = database.connection().await.query(format!("CHECK TABLE {table}")).await.unwrap();
    let messages: Vec<String> = rows.iter().map(|row| row.get("Msg_text").unwrap()).collect();
    assert_eq!(messages, ["OK"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn server_expressions_use_the_default_zone() {
    let server = Server::private(DEFAULT_VERSION, &["--default-time-zone=+08:00"]);
    let database = Database::on(&server, "fixed_zone").await;
    database
        .run(
            "CREATE TABLE t (id INT PRIMARY KEY, x INT, created DATETIME DEFAULT CURRENT_TIMESTAMP,
               updated DATETIME DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP, triggered DATETIME);
             CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW SET NEW.triggered = NOW();
             CREATE VIEW due AS SELECT id FROM t WHERE created <= NOW(); INSERT INTO t (id) VALUES (1), (3);
             CREATE TABLE g (id INT PRIMARY KEY, at TIMESTAMP, day DATE AS (DATE(at)) VIRTUAL, KEY (day));
             CREATE TABLE f (id INT PRIMARY KEY, at TIMESTAMP, KEY ((DATE(at))));
             INSERT INTO g (id, at) VALUES (1, '2024-01-02 03:00'); INSERT INTO f SELECT id, at FROM g",
        )
        .await;
    let session = database.session("").await;
    assert_eq!(session.rows("SELECT count(*) FROM due").await, ["2"]);
    session.rows("INSERT INTO t (id) VALUES (2)").await;
    session.rows("UPDATE t SET x = 1").await;
    let recent = "SELECT COUNT(*) FROM t WHERE LEAST(created, updated, triggered) > NOW() - INTERVAL 1 HOUR";
    assert_eq!(database.value::<u64>(recent).await, 3);
    assert_eq!(session.rows("SELECT at, day FROM g").await, ["2024-01-01T19:00:00Z|2024-01-02"]);
    assert_eq!(session.rows("SELECT day FROM `g$live`").await, ["2024-01-02"]);

    // This server has no time zone tables.
    for (zone, day) in [("UTC", "01"), ("UTC%2B5", "02"), ("Asia/Shanghai", "02"), ("Asia/Dubai", "01")] {
        let context = database.plain(&format!("server-time-zone={zone}")).await;
        let expected = format!("1|2024-01-01T19:00:00Z|2024-01-{day}");
        assert_eq!(context.rows("SELECT * FROM g WHERE id = 1").await, [expected], "{zone}");
    }
    let unknown =
        datafusion_mysql::MySqlCatalog::connect(database.url("server-time-zone=Europe/Paris").parse().unwrap());
    assert_contains(unknown.await.unwrap_err().to_string(), "does not know the time zone 'Europe/Paris'");

    for table in ["g", "f"] {
        assert_eq!(session.rows(&format!("DELETE FROM {table} WHERE at = '2024-01-01T19:00:00Z'")).await, ["1"]);
        assert_indexes_are_intact(&database, table).await;
    }

    // A job alters and empties a target to which the user has added an indexed virtual column.
    let pair = Pair::between(&server, Sink::MySql, &server, "fixed_zone").await;
    let sync = "CREATE DATABASE t.@ AS DATABASE # INCLUDING ALL TABLES";
    pair.source
        .run("CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP); INSERT INTO t VALUES (1, '2024-01-02 03:00')")
        .await;
    pair.catch_up(sync).await;
    pair.on_target("ALTER TABLE @.t ADD KEY local_day ((DATE(at)))").await;
    pair.source
        .run("ALTER TABLE t MODIFY id BIGINT; ALTER TABLE t ADD due TIMESTAMP NULL DEFAULT '2030-01-01 00:00:00'")
        .await;
    pair.catch_up(sync).await;
    assert_indexes_are_intact(&database, &pair.expand("@.t")).await;
    assert_eq!(pair.on_target("SELECT DEFAULT(due), due FROM @.t").await, ["2030-01-01 00:00:00|2030-01-01 00:00:00"]);

    database
        .run(
            "SET GLOBAL sql_mode = CONCAT(@@global.sql_mode, ',NO_UNSIGNED_SUBTRACTION,TIME_TRUNCATE_FRACTIONAL'); SET sql_mode = DEFAULT;
             CREATE TABLE m (n INT UNSIGNED, at DATETIME(3), s TEXT, whole DATETIME AS (CAST(at AS DATETIME)) VIRTUAL, KEY (whole));
             INSERT INTO m (n, at, s) VALUES (1, '2024-01-01 00:00:00.7', '2024-02-30');
             CREATE VIEW derived AS SELECT n - 2 AS difference, CAST(s AS DATE) AS day, whole FROM m",
        )
        .await;
    let session = database.session("").await;
    assert_eq!(session.rows("SELECT * FROM derived").await, ["-1|NULL|2024-01-01T00:00:00"]);
    session.rows("DELETE FROM m").await;
    assert_indexes_are_intact(&database, "m").await;
}

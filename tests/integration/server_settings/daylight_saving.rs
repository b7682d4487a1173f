//! A server in America/New_York, where 01:00 to 02:00 on 2024-11-03 is both 05:00 to 06:00 and 06:00 to 07:00 UTC.

use std::sync::Arc;

use chrono::{NaiveDate, Weekday};
use datafusion::arrow::array::{ArrayRef, RecordBatch, TimestampMicrosecondArray};
use datafusion_mysql::{MySqlSession, MySqlTable, RowKind};

use crate::support::{BOUNDED, Database, Pair, Queries, Server, Sink, assert_contains, metric, on_every_version};

on_every_version!(timestamps_stay_exact);

/// 2024-11-03 04:00:00 UTC, an hour before the repeated hour first begins.
const START: i64 = 1_730_606_400;
/// The two instants whose local time is 01:30.
const FIRST: &str = "2024-11-03T05:30:00Z";
const SECOND: &str = "2024-11-03T06:30:00Z";
const SECOND_UNIX_TIME: i64 = START + 9_000;

/// Starts a private server whose default zone has New York's rules for 2007 to 2037.
pub(crate) async fn start_daylight_saving_server(version: &str) -> Arc<Server> {
    let server = Server::private(version, &["--local-infile=1"]);
    let transition = |year, month, week, hour, kind| {
        let date = NaiveDate::from_weekday_of_month_opt(year, month, Weekday::Sun, week).unwrap();
        format!("(1, {}, {kind})", date.and_hms_opt(hour, 0, 0).unwrap().and_utc().timestamp())
    };
    let transitions: Vec<_> =
        (2007..=2037).flat_map(|year| [transition(year, 3, 2, 7, 1), transition(year, 11, 1, 6, 0)]).collect();
    let sql = format!(
        "INSERT INTO mysql.time_zone VALUES (1, 'N'); INSERT INTO mysql.time_zone_name VALUES ('America/New_York', 1);
         INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, -18000, 0, 'EST'), (1, 1, -14400, 1, 'EDT');
         INSERT INTO mysql.time_zone_transition VALUES {}; SET GLOBAL time_zone = 'America/New_York'",
        transitions.join(", ")
    );
    Database::on(&server, "zone_setup").await.run(&sql).await;
    server
}

async fn timestamps_stay_exact(version: &str) {
    let server = start_daylight_saving_server(version).await;
    let database = Database::on(&server, "daylight_saving").await;
    database.create_numbers(240).await;
    // A row each minute, and the zero value. `plain` is read in UTC, and the other two in the server's zone.
    database
        .run(&format!(
            "SET time_zone = '+00:00', sql_mode = '';
             CREATE TABLE plain (n INT NOT NULL, at TIMESTAMP(3) NOT NULL DEFAULT 0 PRIMARY KEY, copy TIMESTAMP(3) NULL);
             INSERT INTO plain SELECT n, FROM_UNIXTIME({START} + 60 * n), FROM_UNIXTIME({START} + 60 * n) FROM numbers;
             INSERT INTO plain VALUES (-1, 0, NULL);
             SET time_zone = DEFAULT;
             CREATE TABLE computed LIKE plain; ALTER TABLE computed ADD day DATE AS (DATE(copy)) VIRTUAL, ADD KEY (day);
             INSERT INTO computed (n, at, copy) SELECT * FROM plain;
             CREATE VIEW merged AS SELECT * FROM plain; ANALYZE TABLE plain, computed"
        ))
        .await;
    let session = database.session("").await;
    check_reads(&session, version).await;
    check_key_ranges(&database).await;
    check_inserts(&database, &session).await;
    check_mutations(&database, &session, version).await;
    check_retractions(&database).await;
    check_account_without_temporary_tables(&database, version).await;
    check_sync_job(&server).await;
}

async fn check_reads(session: &MySqlSession, version: &str) {
    let tables = if version == "8.0" {
        assert_contains(session.error("SELECT at FROM merged").await, "cannot read exactly through a view");
        ["computed"].as_slice()
    } else {
        &["computed", "merged"]
    };
    assert_eq!(session.rows("SELECT at FROM plain WHERE n IN (90, 150) ORDER BY n").await, [FIRST, SECOND]);
    let queries = [
        "SELECT n, at, copy FROM # ORDER BY n",
        "SELECT n FROM # WHERE $ = '2024-11-03T05:30:00Z'",
        "SELECT n FROM # WHERE $ = '2024-11-03T06:30:00Z'",
        "SELECT n FROM # WHERE $ <> '2024-11-03T05:30:00Z' ORDER BY n",
        "SELECT n FROM # WHERE $ > '2024-11-03T05:30:00Z' ORDER BY n",
        "SELECT n FROM # WHERE $ >= '2024-11-03T06:30:00Z' ORDER BY n",
        "SELECT n FROM # WHERE $ < '2024-11-03T06:10:00Z' ORDER BY n",
        "SELECT n FROM # WHERE ($ <= '2024-11-03T05:10:00Z') IS NOT TRUE ORDER BY n",
        "SELECT n FROM # WHERE $ IN ('2024-11-03T05:01:00Z', '2024-11-03T06:02:00Z', '2024-11-03T06:03:00Z', '2024-11-03T07:00:00Z') ORDER BY n",
        "SELECT n FROM # WHERE $ IS NULL",
        "SELECT count(*) FROM # WHERE at = copy",
        "SELECT min($), max($), count($) FROM # WHERE n BETWEEN 100 AND 130",
        "SELECT $, count(*) FROM # GROUP BY $ ORDER BY $",
        "SELECT n, $ FROM # WHERE n BETWEEN 100 AND 130 ORDER BY $ LIMIT 3",
        "SELECT n, $ FROM # WHERE n BETWEEN 100 AND 130 ORDER BY $ DESC LIMIT 3",
        "SELECT m.n FROM plain p JOIN # m ON m.$ = p.at WHERE p.n IN (91, 152) ORDER BY m.n",
    ];
    for (query, column) in queries.iter().flat_map(|query| [(query, "at"), (query, "copy")]) {
        let build_sql = |table| query.replace('#', table).replace('$', column);
        let expected = session.rows(&build_sql("plain")).await;
        assert!(!expected.is_empty(), "{query}");
        for &table in tables {
            assert_eq!(session.rows(&build_sql(table)).await, expected, "{}", build_sql(table));
        }
    }
    assert_eq!(session.rows("SELECT day FROM computed WHERE n = 0").await, ["2024-11-03"]);
    let (_, plan) = session.analyze("SELECT at FROM merged WHERE at < '2024-11-03T04:10:00Z'").await;
    assert!(metric(&plan, "rows_received") <= 11);
}

async fn check_key_ranges(database: &Database) {
    let expected = database.plain("").await.rows("SELECT n, at FROM plain ORDER BY n").await;
    let context = database.plain("scan.split.min-rows=5").await;
    let (rows, plan) = context.analyze("SELECT n, at FROM computed ORDER BY n").await;
    assert_eq!(rows, expected);
    assert!(metric(&plan, "queries") > 4);
    for chunk_size in [1, 7] {
        let options = format!("{BOUNDED}&scan.incremental.snapshot.chunk.size={chunk_size}");
        let mut rows = database.session(&options).await.rows("SELECT n, at FROM `computed$changes`").await;
        rows.sort_by_key(|row| row.split('|').next().unwrap().parse::<i32>().unwrap());
        assert_eq!(rows, expected);
    }
}

async fn check_inserts(database: &Database, session: &MySqlSession) {
    database
        .run(
            "CREATE TABLE written (n INT NOT NULL UNIQUE, at TIMESTAMP(3) NOT NULL DEFAULT 0 PRIMARY KEY, copy TIMESTAMP NULL,
               hour INT AS (HOUR(copy)) VIRTUAL, created DATETIME DEFAULT CURRENT_TIMESTAMP, seen INT, KEY (hour));
             CREATE TRIGGER mark BEFORE INSERT ON written FOR EACH ROW SET NEW.seen = HOUR(NEW.at)",
        )
        .await;
    // The first 120 rows have no ambiguous instant, and are enough for `LOAD DATA`.
    session.rows("INSERT INTO written (n, at, copy) SELECT * FROM plain WHERE n BETWEEN 0 AND 119").await;
    session.rows("INSERT INTO written (n, at) SELECT n, at FROM plain WHERE n BETWEEN 120 AND 219").await;
    session.rows("REPLACE INTO written (n, at, copy) SELECT * FROM plain WHERE n >= 100").await;
    let exact = format!(
        "SELECT COUNT(*) FROM written WHERE UNIX_TIMESTAMP(at) = {START} + 60 * n AND UNIX_TIMESTAMP(copy) = {START} + 60 * n
         AND seen = HOUR(at) AND hour = seen AND ABS(TIMESTAMPDIFF(MINUTE, created, NOW())) < 30"
    );
    assert_eq!(database.value::<u64>(&exact).await, 240);

    // Rounding to the column's digits crosses the change of the offset.
    session
        .rows("REPLACE INTO written (n, at, copy) VALUES (0, '2024-11-03T04:00:00Z', '2024-11-03T05:59:59.7Z')")
        .await;
    assert_eq!(session.rows("SELECT copy FROM written WHERE n = 0").await, ["2024-11-03T06:00:00Z"]);
    for outside in ["1970-01-01T00:00:00Z", "2038-01-19T03:14:08Z"] {
        let sql = format!("INSERT INTO written (n, at, copy) VALUES (999, '2000-01-01T00:00:00Z', '{outside}')");
        assert_contains(session.error(&sql).await, "outside the range of a TIMESTAMP");
    }
    let duplicate = session.error(&format!("INSERT INTO written (n, at) VALUES (999, '{SECOND}')")).await;
    assert!(duplicate.contains("Duplicate entry") && !duplicate.contains("may have changed"), "{duplicate}");
}

async fn check_mutations(database: &Database, session: &MySqlSession, version: &str) {
    database
        .run(
            "CREATE TABLE simple (n INT PRIMARY KEY, at TIMESTAMP NULL, copy TIMESTAMP(3) NULL, updated DATETIME ON UPDATE CURRENT_TIMESTAMP);
             INSERT INTO simple (n) VALUES (1), (2)",
        )
        .await;
    session.rows(&format!("UPDATE simple SET at = '{SECOND}' WHERE n = 1")).await;
    session.rows("UPDATE simple SET copy = at").await;
    assert_eq!(session.rows("SELECT copy FROM simple ORDER BY n").await, [SECOND, "NULL"]);
    let is_local = "SELECT ABS(TIMESTAMPDIFF(MINUTE, updated, NOW())) < 30 FROM simple WHERE n = 1";
    assert!(database.value::<bool>(is_local).await);

    let update = format!("UPDATE written SET copy = '{SECOND}' WHERE n = 1");
    let expected = if version < "8.4" {
        assert_contains(session.error(&update).await, "the hour that repeats");
        "2024-11-03T04:01:00Z"
    } else {
        session.rows(&update).await;
        SECOND
    };
    assert_eq!(session.rows("SELECT copy FROM written WHERE n = 1").await, [expected]);

    assert_eq!(session.rows(&format!("DELETE FROM written WHERE at = '{SECOND}'")).await, ["1"]);
    assert_eq!(session.rows("SELECT n FROM written WHERE n IN (90, 150)").await, ["90"]);
    super::time_zones::assert_indexes_are_intact(database, "written").await;
}

async fn check_retractions(database: &Database) {
    for key in ["PRIMARY KEY", ", KEY (at)", ""] {
        let create = format!("CREATE TABLE retracted (at TIMESTAMP NOT NULL DEFAULT 0 {key})");
        database.run(&format!("DROP TABLE IF EXISTS retracted; {create}")).await;
        let context = database.plain("").await;
        let table = context.table_provider("retracted").await.unwrap();
        let micros = [SECOND_UNIX_TIME - 3_600, SECOND_UNIX_TIME].map(|seconds| seconds * 1_000_000);
        let instants: ArrayRef = Arc::new(TimestampMicrosecondArray::from(micros.to_vec()).with_timezone("UTC"));
        let batch = RecordBatch::try_from_iter([("at", instants)]).unwrap();
        let mut writer = table.downcast_ref::<MySqlTable>().unwrap().writer(&batch.schema()).await.unwrap();
        writer.insert(&batch).await.unwrap();
        writer.apply(&batch.slice(1, 1), &[RowKind::Delete]).await.unwrap();
        writer.commit().await.unwrap();
        assert_eq!(context.rows("SELECT at FROM retracted").await, [FIRST], "{key}");
    }
}

async fn check_account_without_temporary_tables(database: &Database, version: &str) {
    let url = database.create_account("", "pw", &["SELECT, INSERT ON *"]).await;
    let context = database.plain_at(url.as_str()).await;
    context.rows(&format!("INSERT INTO simple (n, at) VALUES (3, '{SECOND}')")).await;
    assert_eq!(database.value::<i64>("SELECT UNIX_TIMESTAMP(at) FROM simple WHERE n = 3").await, SECOND_UNIX_TIME);

    let outcome = context.try_batches(&format!("INSERT INTO written (n, at) VALUES (150, '{SECOND}')")).await;
    let stored = context.rows("SELECT at FROM written WHERE n = 150").await;
    if version < "8.4" {
        assert_contains(outcome.unwrap_err().to_string(), "CREATE TEMPORARY TABLES");
        assert!(stored.is_empty());
    } else {
        assert_eq!(stored, [SECOND]);
    }
}

async fn check_sync_job(server: &Arc<Server>) {
    let pair = Pair::between(server, Sink::MySql, server, "daylight_saving").await;
    pair.source
        .run(
            "CREATE TABLE t (at TIMESTAMP NOT NULL DEFAULT '2024-07-01 12:00:00' PRIMARY KEY, x INT, day DATE AS (DATE(at)) VIRTUAL);
             CREATE TABLE empty_table (at TIMESTAMP(3) NOT NULL DEFAULT '2024-01-01 12:00:00.5' PRIMARY KEY);
             INSERT INTO t (at) VALUES ('2024-11-02 23:00:00'), ('2024-11-03 01:30:00');
             SET time_zone = '+00:00'; INSERT INTO t (at) VALUES ('2024-11-03 06:30:00'), ('2024-11-03 06:40:00')",
        )
        .await;
    let sync = "CREATE DATABASE t.@ AS DATABASE # INCLUDING ALL TABLES";
    let assert_equal =
        async |sql: &str| assert_eq!(pair.on_target(&format!("USE @; {sql}")).await, pair.on_source(sql).await);
    pair.catch_up(sync).await;
    assert_equal("SELECT UNIX_TIMESTAMP(at), x, day FROM t").await;
    pair.source
        .run("UPDATE t SET x = 1 WHERE at = '2024-11-03 06:40:00'; DELETE FROM t WHERE at = '2024-11-03 06:30:00'")
        .await;
    pair.catch_up(sync).await;
    assert_equal("SELECT UNIX_TIMESTAMP(at), x, day FROM t").await;
    assert_equal("SELECT DEFAULT(at) FROM t").await;
    assert_equal("INSERT INTO empty_table VALUES (); SELECT UNIX_TIMESTAMP(at) FROM empty_table").await;
}

//! An `INSERT` job fails before its target's key merges distinct rows.

use super::{STREAMING, WIDE, create_shop};
use crate::support::{Pair, Queries, Sink, assert_contains, on_every_sink, start_job};

on_every_sink!(widened_source_key_stops_job);

/// Returns the row count or the error of a job between two tables that have these definitions of `k` and the key.
async fn sync_keys(pair: &Pair, table: &str, source: &str, target: &str, values: &str) -> Result<u64, String> {
    pair.source.run(&format!("CREATE TABLE {table} (k {source}); INSERT INTO {table} VALUES {values}")).await;
    pair.on_target(&format!("CREATE SCHEMA IF NOT EXISTS @; CREATE TABLE @.{table} (k {target})")).await;
    pair.try_catch_up(&[STREAMING, &format!("INSERT INTO t.@.{table} SELECT k FROM {table}")]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn target_key_that_merges_values_is_an_error() {
    let times = "('2024-01-01 00:00:00.1'), ('2024-01-01 00:00:00.2')";
    let names = "('Strauss'), ('Strauß')";
    let spaces = "('a'), ('a ')";
    let uuid = "('ABCDEF00-0000-0000-0000-000000000000')";
    let general = "VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY";
    let varchar = "VARCHAR(9) PRIMARY KEY";
    let mysql = Pair::new(Sink::MySql, "merging_keys").await;
    let postgres = Pair::new(Sink::Postgres, "merging_keys").await;
    let cases = [
        (&mysql, "DATETIME(3) PRIMARY KEY", "DATETIME PRIMARY KEY", times, Err("rounds")),
        (&mysql, "DATETIME(3) PRIMARY KEY", "DATETIME(6) PRIMARY KEY", times, Ok(2)),
        (&mysql, "TIME(1) PRIMARY KEY", "TIME PRIMARY KEY", "('1:00:00.1'), ('1:00:00.2')", Err("rounds")),
        (&mysql, "DECIMAL(5,2) PRIMARY KEY", "DECIMAL(5,1) PRIMARY KEY", "(1.01), (1.02)", Err("must hold the key")),
        (&mysql, "DECIMAL(5,1) PRIMARY KEY", "DECIMAL(7,2) PRIMARY KEY", "(1.1), (1.2)", Ok(2)),
        (&mysql, "BIGINT PRIMARY KEY", "FLOAT PRIMARY KEY", "(16777216), (16777217)", Err("must hold the key")),
        (&mysql, "DOUBLE PRIMARY KEY", "DOUBLE(5,1) PRIMARY KEY", "(1.01), (1.02)", Err("rounds")),
        (&mysql, "VARBINARY(2) PRIMARY KEY", "BINARY(2) PRIMARY KEY", "(x'01'), (x'0100')", Err("pads")),
        (&mysql, general, varchar, names, Err("its collation is utf8mb4_0900_ai_ci")),
        (&mysql, general, "VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY", names, Ok(2)),
        (&mysql, varchar, "VARCHAR(9), PRIMARY KEY (k(2))", "('abc'), ('abd')", Err("prefix")),
        (&mysql, varchar, "CHAR(9) PRIMARY KEY", spaces, Err("row (k = 'a ')")),
        (&mysql, varchar, "CHAR(9) PRIMARY KEY", "('a'), ('b')", Ok(2)),
        (&mysql, varchar, "VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY", spaces, Err("ends with a space")),
        (&postgres, "DATETIME(3) PRIMARY KEY", "timestamp(0) PRIMARY KEY", times, Err("rounds")),
        (&postgres, varchar, "char(9) PRIMARY KEY", spaces, Err("ends with a space")),
        (&postgres, varchar, "text PRIMARY KEY", spaces, Ok(2)),
        (&postgres, "CHAR(36) PRIMARY KEY", "uuid PRIMARY KEY", uuid, Ok(1)),
        (&postgres, "CHAR(36) COLLATE utf8mb4_bin PRIMARY KEY", "uuid PRIMARY KEY", uuid, Err("lowercase UUID")),
    ];
    let mut failures = Vec::new();
    for (index, (pair, source, target, values, expected)) in cases.into_iter().enumerate() {
        let outcome = sync_keys(pair, &format!("t{index}"), source, target, values).await;
        let is_expected = match (&outcome, expected) {
            (Err(error), Err(part)) => error.contains(part),
            (outcome, expected) => outcome.as_ref().ok() == expected.as_ref().ok(),
        };
        if !is_expected {
            failures.push(format!("{source} to {target}: {outcome:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

async fn widened_source_key_stops_job(sink: Sink) {
    let pair = Pair::new(sink, "widened_key").await;
    pair.source.run("CREATE TABLE t (id INT PRIMARY KEY, tenant INT NOT NULL); INSERT INTO t VALUES (1, 1)").await;
    let session = pair.session("").await;
    for sql in ["CREATE DATABASE t.@", "CREATE TABLE t.@.t (id INT, tenant INT, PRIMARY KEY (id))", STREAMING] {
        session.rows(&pair.expand(sql)).await;
    }
    let job = start_job(&session, &pair.expand("INSERT INTO t.@.t SELECT id, tenant FROM t")).await;
    pair.wait_for(&job, "SELECT count(*) FROM t.@.t", &["1"]).await;
    // No row changes while the table has no key.
    pair.source
        .run("ALTER TABLE t DROP PRIMARY KEY; ALTER TABLE t ADD PRIMARY KEY (id); INSERT INTO t VALUES (2, 1)")
        .await;
    pair.wait_for(&job, "SELECT count(*) FROM t.@.t", &["2"]).await;
    pair.source
        .run("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, tenant); INSERT INTO t VALUES (1, 2); DELETE FROM t WHERE tenant = 2")
        .await;
    assert_contains(Pair::wait_for_error(&job).await, "key is now (id, tenant)");
    assert_eq!(pair.stored("@.t", "id, tenant").await, ["1|1", "2|1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn lookup_table_that_loses_its_key_stops_job() {
    let pair = Pair::new(Sink::MySql, "lookup_key").await;
    create_shop(&pair, 1).await;
    let job = pair.start(WIDE).await;
    pair.wait_for(&job, "SELECT count(*) FROM t.@.wide", &["1"]).await;
    pair.source
        .run("ALTER TABLE users DROP PRIMARY KEY, ADD KEY (id); INSERT INTO users VALUES (2, 'di'); INSERT INTO orders VALUES (5, 2, 0)")
        .await;
    let error = Pair::wait_for_error(&job).await;
    assert_contains(&error, "row (id = 5)");
    assert_contains(&error, "matches several rows");
}

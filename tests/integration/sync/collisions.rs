//! Keys and names that are distinct in the source and could collide in the target.

use super::COPY_ALL;
use crate::support::{Pair, Server, Sink, assert_contains, on_every_sink};

on_every_sink!(names_that_sinks_use_internally_are_synced);

async fn names_that_sinks_use_internally_are_synced(sink: Sink) {
    let pair = Pair::new(sink, "internal_names").await;
    let tables = ["t", "t_pkey", "_t", "excluded", "given", "_delta_log"];
    pair.source
        .run("CREATE TABLE found (body INT, n INT, `rank` INT, t INT, k INT); INSERT INTO found (n) VALUES (1)")
        .await;
    for table in tables {
        pair.source
            .run(&format!("CREATE TABLE {table} (id INT PRIMARY KEY, t INT); INSERT INTO {table} VALUES (1, 1)"))
            .await;
    }
    pair.catch_up(COPY_ALL).await;
    for table in tables.iter().chain(&["found"]) {
        pair.source.run(&format!("UPDATE {table} SET t = 2")).await;
    }
    assert_eq!(pair.catch_up(COPY_ALL).await, 7);
    let comparisons = pair.session("").await.verify(&pair.source.name, &pair.expand("t.@")).await.unwrap();
    assert!(comparisons.len() == 7 && comparisons.iter().all(|table| table.is_equal()), "{comparisons:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn existing_target_must_keep_keys_distinct() {
    let pair = Pair::new(Sink::MySql, "existing_key").await;
    pair.source.run("CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY); INSERT INTO t VALUES ('Strauss'), ('Strauß')").await;
    pair.on_target("CREATE DATABASE @; CREATE TABLE @.t (k VARCHAR(9) COLLATE utf8mb4_0900_ai_ci PRIMARY KEY)").await;
    for (expected, correction) in [
        (
            "its collation is utf8mb4_0900_ai_ci",
            "MODIFY k VARCHAR(9) COLLATE utf8mb4_bin, DROP PRIMARY KEY, ADD PRIMARY KEY (k(3))",
        ),
        ("prefix of length 3", "DROP PRIMARY KEY, ADD PRIMARY KEY (k)"),
    ] {
        assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), expected);
        pair.on_target(&format!("ALTER TABLE @.t {correction}")).await;
    }
    pair.catch_up(COPY_ALL).await;
    pair.assert_copied("@", "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn trailing_space_in_key_is_an_error_on_5_7() {
    let pair = Pair::between(&Server::shared("8.4"), Sink::MySql, &Server::shared("5.7"), "pad_space").await;
    pair.source.run("CREATE TABLE t (k VARCHAR(9) PRIMARY KEY, v INT); INSERT INTO t VALUES ('a', 1)").await;
    pair.catch_up(COPY_ALL).await;
    pair.source.run("INSERT INTO t VALUES ('a ', 2)").await;
    let error = pair.try_catch_up(&[COPY_ALL]).await.unwrap_err();
    assert_contains(&error, "row (k = 'a ')");
    assert_contains(&error, "ends with a space");
    pair.source.run("UPDATE t SET k = 'b' WHERE v = 2").await;
    pair.catch_up(COPY_ALL).await;
    pair.assert_copied("@", "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn table_created_with_only_charset_keeps_keys_distinct() {
    let pair = Pair::between(&Server::shared("5.7"), Sink::MySql, &Server::shared("8.4"), "default_collation").await;
    pair.source.create_numbers(1).await;
    pair.catch_up(COPY_ALL).await;
    pair.source
        .run("CREATE TABLE t (k VARCHAR(9) PRIMARY KEY) CHARSET utf8mb4; INSERT INTO t VALUES ('Strauss'), ('Strauß')")
        .await;
    pair.catch_up(COPY_ALL).await;
    pair.assert_copied("@", "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn table_names_that_target_folds_are_an_error() {
    let target = Server::private("5.7", &["--lower-case-table-names=1"]);
    let pair = Pair::between(&Server::shared("8.4"), Sink::MySql, &target, "folded_names").await;
    pair.source.run("CREATE TABLE Item (id INT PRIMARY KEY); INSERT INTO Item VALUES (1)").await;
    pair.catch_up(COPY_ALL).await;
    pair.source.run("CREATE TABLE item LIKE Item; INSERT INTO item VALUES (9)").await;
    assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), "ignores letter case");
    let second_job = ["SET 'pipeline.name' = 'second'", "CREATE TABLE t.@.item AS TABLE `item`"];
    assert_contains(pair.try_catch_up(&second_job).await.unwrap_err(), "written by the job");
    assert_eq!(pair.stored("@.item", "id").await, ["1"]);
}

//! What a checkpoint admits, and when it moves.

use datafusion_mysql::JobPhase;

use super::{HISTORY, WIDE, assert_history_is_right, create_shop};
use crate::support::{
    Link, Pair, Queries, Server, Sink, assert_contains, on_every_sink, start_job, wait_for_phase, wait_until,
};

on_every_sink!(a_second_copy_is_locked_out);

const STORED: &str = "SELECT * FROM @._datafusion_mysql_jobs";

async fn a_second_copy_is_locked_out(sink: Sink) {
    let pair = Pair::new(sink, "locked").await;
    create_shop(&pair, 5).await;
    let job = pair.start(HISTORY).await;
    assert_contains(pair.try_catch_up(&[HISTORY]).await.unwrap_err(), "another copy of it is running");
    job.stop().await.unwrap();
    pair.catch_up(HISTORY).await;
    assert_history_is_right(&pair).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lock_that_the_server_keeps_for_a_lost_connection_is_taken_over() {
    let outlive_cut = async |sink| {
        let pair = Pair::new(sink, "abandoned").await;
        create_shop(&pair, 5).await;
        let (session, link) = (pair.source.session("").await, Link::to(&pair.server).await);
        session.rows(&format!("CREATE CATALOG t WITH ({})", pair.target_options_at(link.port))).await;
        let job = start_job(&session, &pair.expand(HISTORY)).await;
        pair.wait_for(&job, "SELECT count(*) FROM t.@.history", &["5"]).await;
        link.cut_unnoticed_by_server();
        pair.source.run("DELETE FROM orders WHERE id = 1").await;
        pair.wait_for(&job, "SELECT count(*) FROM t.@.history", &["6"]).await;
    };
    tokio::join!(outlive_cut(Sink::MySql), outlive_cut(Sink::Postgres));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_that_does_not_fit_is_left_alone() {
    let pair = Pair::new(Sink::MySql, "unfit").await;
    create_shop(&pair, 5).await;
    pair.catch_up(WIDE).await;
    let refused = async |sql: &str, reason: &str| {
        let before = pair.on_target(STORED).await;
        assert_contains(pair.try_catch_up(&[sql]).await.unwrap_err(), reason);
        assert_eq!(pair.on_target(STORED).await, before);
    };
    refused(&WIDE.replace(">= 0", ">= 1"), "different query").await;
    pair.source.run("CREATE TABLE others LIKE orders").await;
    refused(&WIDE.replace("`orders`", "others"), "different source").await;
    assert_eq!(pair.catch_up(&WIDE.replace("SELECT", "select\n").replace("`mysql`.`#`.", "")).await, 0);
    let replace = |from: &str, to: &str| {
        format!("UPDATE @._datafusion_mysql_jobs SET checkpoint = REPLACE(checkpoint, '{from}', '{to}')")
    };
    pair.on_target(&replace("\"version\":2", "\"version\":3")).await;
    refused(WIDE, "format version 3").await;
    pair.on_target(&replace("\"version\":3", "")).await;
    refused(WIDE, "damaged").await;
    assert_eq!(pair.try_catch_up(&["SET 'pipeline.start-over' = 'true'", WIDE]).await.unwrap(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_job_keeps_up_with_the_binlog_and_then_rests() {
    let server = Server::private("8.4", &[]);
    let pair = Pair::between(&server, Sink::MySql, &server, "idle").await;
    create_shop(&pair, 5).await;
    let job = pair.start(HISTORY).await;
    wait_for_phase(&job, JobPhase::Streaming).await;
    pair.source.run("FLUSH BINARY LOGS; DELETE FROM numbers; FLUSH BINARY LOGS").await;
    let file = pair.source.position().await.split(':').next().unwrap().to_owned();
    let has_moved = async || pair.on_target(&format!("{STORED} WHERE part = 'place'")).await[0].contains(&file);
    wait_until("the checkpoint is in the last file", has_moved).await;
    job.stop().await.unwrap();
    pair.source.run(&format!("PURGE BINARY LOGS TO '{file}'; DELETE FROM orders WHERE id = 1")).await;
    assert_eq!(pair.catch_up(HISTORY).await, 1);

    // Its own commits are in the binlog too. If each called for another, there would be hundreds.
    let commits = pair.on_target("SELECT MAX(sequence) FROM @._datafusion_mysql_jobs").await;
    assert!(commits[0].parse::<u32>().unwrap() < 15, "{commits:?}");

    pair.source.run("DELETE FROM orders; FLUSH BINARY LOGS").await;
    let file = pair.source.position().await.split(':').next().unwrap().to_owned();
    wait_until("the old file is purged", async || {
        pair.on_source(&format!("PURGE BINARY LOGS TO '{file}'; SHOW BINARY LOGS")).await.len() == 1
    })
    .await;
    assert_contains(pair.try_catch_up(&[HISTORY]).await.unwrap_err(), "--start-over");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_checkpoint_of_version_1_is_resumed() {
    let pair = Pair::new(Sink::MySql, "released").await;
    pair.source.run(include_str!("version_1.sql")).await;
    let position = pair.source.position().await;
    let (file, offset) = position.split_once(':').unwrap();
    let here = format!(
        "'$.identity', CONCAT(@@server_id, ':', @@server_uuid), '$.position.file', '{file}', '$.position.offset', {offset}"
    );
    let table = pair.expand("@._datafusion_mysql_jobs");
    pair.source
        .run(&format!("UPDATE {table} SET checkpoint = JSON_SET(checkpoint, {here}) WHERE part = 'place'"))
        .await;
    pair.source.run("DELETE FROM a WHERE id = 1").await;
    // The delete, the child that goes with it, and the rest of the snapshot.
    assert_eq!(pair.catch_up("CREATE DATABASE @ AS DATABASE # INCLUDING ALL TABLES").await, 4);
    pair.assert_copied("@", "a").await;
    pair.assert_copied("@", "b").await;
    pair.catch_up("INSERT INTO @.log SELECT _op_type, id FROM `a$changes` WHERE id > 0").await;
    assert_eq!(pair.stored("@.log", "op, id").await, ["+I|1", "+I|2", "-D|1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn renamed_job_cannot_write_same_target() {
    let pair = Pair::new(Sink::MySql, "renamed_job").await;
    create_shop(&pair, 5).await;
    pair.catch_up(WIDE).await;
    assert_contains(
        pair.try_catch_up(&["SET 'pipeline.name' = 'twin'", WIDE]).await.unwrap_err(),
        "written by the job",
    );
}

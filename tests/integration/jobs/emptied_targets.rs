//! The target of an `INSERT` job that another program has emptied gets a new snapshot.

use super::{HISTORY, WIDE, assert_history_is_right, assert_wide_is_right, create_shop};
use crate::support::{Pair, Sink, assert_contains, on_every_sink};

on_every_sink!(emptied_target_is_refilled, other_targets_of_statement_set_resume);

async fn emptied_target_is_refilled(sink: Sink) {
    let pair = Pair::new(sink, "insert_refill").await;
    create_shop(&pair, 3).await;
    pair.catch_up(WIDE).await;
    pair.catch_up(HISTORY).await;
    pair.truncate_target("@.wide").await;
    pair.truncate_target("@.history").await;
    pair.source.run("UPDATE orders SET total = 7 WHERE id = 1").await;
    let jobs = [(pair.start(WIDE).await, "wide"), (pair.start(HISTORY).await, "history")];
    for (row_count, method) in (3..).zip(Pair::EMPTYING_METHODS) {
        for (job, table) in &jobs {
            pair.wait_for(job, &format!("SELECT count(*) FROM t.@.{table}"), &[&row_count.to_string()]).await;
            pair.empty_target(&format!("@.{table}"), method).await;
        }
        pair.source.run(&format!("INSERT INTO orders VALUES ({row_count}, 0, 0)")).await;
    }
    for (job, table) in &jobs {
        pair.wait_for(job, &format!("SELECT count(*) FROM t.@.{table}"), &["6"]).await;
    }
    assert_wide_is_right(&pair).await;
    assert_history_is_right(&pair).await;
}

async fn other_targets_of_statement_set_resume(sink: Sink) {
    let pair = Pair::new(sink, "set_refill").await;
    create_shop(&pair, 3).await;
    let both = format!("BEGIN STATEMENT SET; {WIDE}; {HISTORY}; END");
    pair.catch_up(&both).await;
    pair.truncate_target("@.wide").await;
    pair.source.run("DELETE FROM orders WHERE id = 1").await;
    pair.catch_up(&both).await;
    assert_wide_is_right(&pair).await;
    assert_eq!(pair.stored("@.history", "op, id").await, ["+I|0", "+I|1", "+I|2", "-D|1"]);
    assert_eq!(pair.catch_up(&both).await, 0);

    pair.truncate_target("@.history").await;
    let error = pair.try_catch_up(&[&both]).await.unwrap_err();
    assert_contains(&error, "cannot be rebuilt");
    assert_contains(&error, "--start-over");
}

#[tokio::test(flavor = "multi_thread")]
async fn emptied_history_without_snapshot_is_an_error() {
    let pair = Pair::new(Sink::MySql, "no_snapshot").await;
    create_shop(&pair, 3).await;
    let sql = format!("{HISTORY} /*+ OPTIONS('scan.startup.mode' = 'latest-offset') */");
    pair.catch_up(&sql).await;
    pair.source.run("DELETE FROM orders").await;
    assert_eq!(pair.catch_up(&sql).await, 3);
    pair.truncate_target("@.history").await;
    assert_contains(pair.try_catch_up(&[&sql]).await.unwrap_err(), "takes no snapshot");
}

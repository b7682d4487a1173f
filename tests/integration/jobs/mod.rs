//! `INSERT` from a stream.

mod checkpoints;
mod emptied_targets;
mod failures;
mod keys;
mod queries;

use crate::support::Pair;

const WIDE: &str = "INSERT INTO t.@.wide SELECT e.id, e.total, w.name FROM `mysql`.`#`.`orders` /*+ OPTIONS('scan.startup.mode' = 'initial') */ AS e
                    JOIN `mysql`.`#`.`users` FOR SYSTEM_TIME AS OF e.proctime AS w ON e.user_id = w.id WHERE e.total >= 0";
const HISTORY: &str = "INSERT INTO t.@.history SELECT _op_type, id, total FROM `orders$changes`";
const STREAMING: &str = "SET 'execution.runtime-mode' = 'streaming'";

/// Orders and their users, and the targets of the statements above.
async fn create_shop(pair: &Pair, orders: u64) {
    pair.source.create_numbers(orders).await;
    pair.source
        .run(
            "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(9)); INSERT INTO users VALUES (0, 'ann'), (1, 'bo'), (2, 'cy');
             CREATE TABLE orders (id INT PRIMARY KEY, user_id INT, total INT); INSERT INTO orders SELECT n, n % 4, n FROM numbers",
        )
        .await;
    let tables = [
        "CREATE DATABASE t.@",
        "CREATE TABLE t.@.wide (id INT, total INT, name VARCHAR(9), PRIMARY KEY (id))",
        "CREATE TABLE t.@.history (op VARCHAR(2), id INT, total INT)",
    ];
    let session = pair.session("").await;
    for sql in tables {
        crate::support::Queries::rows(&session, &pair.expand(sql)).await;
    }
}

async fn assert_wide_is_right(pair: &Pair) {
    let batch = "SELECT e.id, e.total, w.name FROM orders e JOIN users w ON e.user_id = w.id WHERE e.total >= 0";
    assert_eq!(pair.stored("@.wide", "id, total, name").await, pair.on_source(batch).await);
}

/// Each change must be there once for the additions less the retractions to give the table.
async fn assert_history_is_right(pair: &Pair) {
    let mut counts = std::collections::BTreeMap::<String, i32>::new();
    for change in pair.stored("@.history", "op, id, total").await {
        *counts.entry(change[3..].to_owned()).or_default() += if change.starts_with('+') { 1 } else { -1 };
    }
    counts.retain(|_, count| *count != 0);
    assert_eq!(counts, pair.on_source("SELECT id, total FROM orders").await.into_iter().map(|row| (row, 1)).collect());
}

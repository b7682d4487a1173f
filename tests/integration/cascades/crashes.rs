//! An `INSERT` job on a child table commits its retained rows atomically with its checkpoint.

use super::replay_history;
use crate::support::{BOUNDED, Pair, Queries, Sink, on_every_sink};

on_every_sink!(retained_rows_survive_crashes);

const HISTORY: &str = "INSERT INTO t.@.history SELECT _op_type, id, parent FROM `child$changes`";

async fn retained_rows_survive_crashes(sink: Sink) {
    let pair = Pair::new(sink, "cascade_crashes").await;
    pair.source.create_numbers(40).await;
    pair.source
        .run(
            "CREATE TABLE parent (id INT PRIMARY KEY) SELECT n AS id FROM numbers WHERE n < 20;
             CREATE TABLE child (id INT PRIMARY KEY, parent INT,
                                 FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE);
             INSERT INTO child SELECT n, n DIV 2 FROM numbers",
        )
        .await;
    let session = pair.session("").await;
    for sql in ["CREATE DATABASE t.@", "CREATE TABLE t.@.history (op VARCHAR(2), id INT, parent INT)"] {
        session.rows(&pair.expand(sql)).await;
    }
    pair.store_target();
    let url = pair.source.url(&format!("{BOUNDED}&scan.incremental.snapshot.chunk.size=7"));
    let mut crash_points =
        vec!["after-commit:2", "before-commit:1", "after-commit:1", "before-commit:1", "after-commit:1"];
    crash_points.extend((sink == Sink::Delta).then_some("before-delta-commit:1"));
    for (round, crash_point) in crash_points.into_iter().enumerate() {
        let changes = format!(
            "DELETE FROM parent WHERE id = {round}; UPDATE parent SET id = id + 100 WHERE id % 100 = 19;
             INSERT INTO child VALUES (100 + {round}, {round} + 1)"
        );
        pair.source.run(&changes).await;
        let outcome = pair.shell.spawn(&["--url", &url, "-c", &pair.expand(HISTORY)], crash_point).finish().await;
        assert_eq!(outcome.status, None, "no crash at {crash_point}: {}", outcome.stderr);
    }
    pair.source.run("DELETE FROM parent WHERE id < 10").await;
    pair.catch_up(HISTORY).await;
    let history = pair.stored("@.history", "op, id, parent").await;
    assert_eq!(replay_history(&history), pair.on_source("SELECT id, parent FROM child").await);
}

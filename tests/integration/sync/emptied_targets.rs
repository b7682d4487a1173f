//! A target that another program has emptied gets a new snapshot.

use super::COPY_ALL;
use crate::support::{Pair, Sink, on_every_sink};

on_every_sink!(
    target_emptied_between_runs_is_refilled,
    target_emptied_under_running_job_is_refilled,
    each_job_refills_its_shards,
    target_emptied_by_source_gets_no_snapshot,
);

async fn target_emptied_between_runs_is_refilled(sink: Sink) {
    let pair = Pair::new(sink, "refill").await;
    pair.source.create_numbers(51).await;
    pair.source
        .run("CREATE TABLE keyless AS SELECT n % 2 AS parity FROM numbers; CREATE TABLE intact AS SELECT 1 AS n")
        .await;
    pair.catch_up(COPY_ALL).await;
    for method in Pair::EMPTYING_METHODS {
        pair.empty_target("@.numbers", method).await;
        pair.empty_target("@.keyless", method).await;
        pair.source
            .run("UPDATE numbers SET n = n + 100 ORDER BY n LIMIT 2; UPDATE keyless SET parity = parity + 2 LIMIT 1")
            .await;
        assert_eq!(pair.catch_up(COPY_ALL).await, 2 * 51, "{method:?}");
    }
    pair.assert_copied("@", "numbers").await;
    pair.assert_copied("@", "keyless").await;
    assert_eq!(pair.catch_up(COPY_ALL).await, 0);
}

async fn target_emptied_under_running_job_is_refilled(sink: Sink) {
    let pair = Pair::new(sink, "refill_running").await;
    pair.source.create_numbers(51).await;
    let job = pair.start(COPY_ALL).await;
    let count = "SELECT count(*) FROM t.@.numbers";
    let mut row_count = 51;
    pair.wait_for(&job, count, &["51"]).await;
    for method in Pair::EMPTYING_METHODS {
        pair.empty_target("@.numbers", method).await;
        pair.source.run(&format!("INSERT INTO numbers VALUES ({row_count})")).await;
        row_count += 1;
        pair.wait_for(&job, count, &[&row_count.to_string()]).await;
    }
    // The job also detects it while the source is idle.
    pair.truncate_target("@.numbers").await;
    pair.wait_for(&job, count, &[&row_count.to_string()]).await;
    assert_eq!(job.stop().await.unwrap().errors, 0);
    pair.assert_copied("@", "numbers").await;
}

async fn each_job_refills_its_shards(sink: Sink) {
    let pair = Pair::new(sink, "refill_shards").await;
    for shard in ["a1", "a2", "b1"] {
        pair.source
            .run(&format!("CREATE TABLE {shard} (id INT PRIMARY KEY); INSERT INTO {shard} VALUES (1), (2)"))
            .await;
    }
    let run_job = async |name: &str| {
        let merge = format!("CREATE TABLE t.@.merged AS TABLE `{name}[0-9]`");
        pair.try_catch_up(&[&format!("SET 'pipeline.name' = '{name}'"), &merge]).await.unwrap()
    };
    assert_eq!([run_job("a").await, run_job("b").await], [4, 2]);
    pair.truncate_target("@.merged").await;
    pair.source.run("INSERT INTO b1 VALUES (3)").await;
    assert_eq!([run_job("a").await, run_job("b").await, run_job("a").await], [4, 3, 0]);
    let expected = ["a1|1", "a1|2", "a2|1", "a2|2", "b1|1", "b1|2", "b1|3"];
    assert_eq!(pair.stored("@.merged", "_table_name, id").await, expected);
}

async fn target_emptied_by_source_gets_no_snapshot(sink: Sink) {
    let pair = Pair::new(sink, "source_emptied").await;
    pair.source.create_numbers(3).await;
    pair.catch_up(COPY_ALL).await;
    for statement in ["DELETE FROM numbers", "TRUNCATE numbers"] {
        pair.source.run(statement).await;
        pair.catch_up(COPY_ALL).await;
        // A snapshot would have one row, and the binlog has three changes.
        pair.source.run("INSERT INTO numbers VALUES (1), (2); DELETE FROM numbers WHERE n = 1").await;
        assert_eq!(pair.catch_up(COPY_ALL).await, 3, "{statement}");
    }
}

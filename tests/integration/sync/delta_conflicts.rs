//! Other writers commit to a Delta table that a job writes.

use std::path::PathBuf;

use super::COPY_ALL;
use crate::support::{BOUNDED, Pair, Sink, assert_contains, start_job};

const OPTIMIZE: &str = "table.optimize.compact()";
const VACUUM: &str = "table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)";
const CREATE: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0), (2, 0)";

/// Runs the statements until the process aborts between a journal entry and the table's commit.
async fn crash_before_table_commit(pair: &Pair, sql: &str) {
    let arguments = ["--url", &pair.source.url(BOUNDED), "-c", &pair.expand(sql)];
    let outcome = pair.shell.spawn(&arguments, "before-delta-commit:1").finish().await;
    assert_eq!(outcome.status, None, "{}", outcome.stderr);
}

#[tokio::test(flavor = "multi_thread")]
async fn running_job_follows_maintenance_and_restore() {
    let pair = Pair::new(Sink::Delta, "maintenance").await;
    pair.source.run(CREATE).await;
    let job = pair.start(COPY_ALL).await;
    let totals = "SELECT count(*), sum(v) FROM t.@.t";
    pair.wait_for(&job, totals, &["2|0"]).await;
    let vacuum = format!("{OPTIMIZE}; {VACUUM}");
    for (id, operation) in (3..).zip([OPTIMIZE, &vacuum, "table.restore(table.version() - 1)"]) {
        pair.source.run(&format!("INSERT INTO t VALUES ({id}, 0)")).await;
        pair.wait_for(&job, totals, &[&format!("{id}|{}", id - 3)]).await;
        pair.run_on_delta_table("@.t", operation);
        pair.source.run("UPDATE t SET v = v + 1 WHERE id = 1").await;
        pair.wait_for(&job, totals, &[&format!("{id}|{}", id - 2)]).await;
    }
    assert_eq!(job.stop().await.unwrap().errors, 0);
    assert_eq!(pair.catch_up(COPY_ALL).await, 0);
    pair.assert_copied("@", "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn interrupted_commit_is_rebased() {
    let vacuum = format!("{OPTIMIZE}; {VACUUM}");
    // The last element is the row count of a new snapshot, where the commit cannot be rebased.
    let cases = [
        ("optimize", CREATE, OPTIMIZE, 0),
        ("keyless", "CREATE TABLE t (id INT, v INT); INSERT INTO t VALUES (1, 0), (1, 0)", OPTIMIZE, 0),
        ("update", CREATE, "table.update({'v': '9'}, predicate='id = 1')", 0),
        ("vacuum", CREATE, &vacuum, 3),
        ("restore", CREATE, "table.restore(table.version() - 1)", 3),
        ("truncate", CREATE, "table.delete()", 3),
    ];
    for (name, create, operation, expected_row_count) in cases {
        let pair = Pair::new(Sink::Delta, &format!("rebase_{name}")).await;
        pair.store_target();
        for sql in [create, "INSERT INTO t VALUES (3, 0)"] {
            pair.source.run(sql).await;
            pair.catch_up(COPY_ALL).await;
        }
        pair.source.run("UPDATE t SET v = 1 WHERE id = 1 LIMIT 1").await;
        crash_before_table_commit(&pair, COPY_ALL).await;
        pair.run_on_delta_table("@.t", operation);
        assert_eq!(pair.catch_up(COPY_ALL).await, expected_row_count, "{name}");
        pair.assert_copied("@", "t").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rebase_keeps_deletes_and_repeats_steps() {
    let pair = Pair::new(Sink::Delta, "rebase_steps").await;
    pair.store_target();
    pair.source.run(&format!("{CREATE}, (3, 0)")).await;
    pair.catch_up(COPY_ALL).await;
    for (change, deleted_id) in [("UPDATE t SET v = 1 WHERE id = 1", 2), ("ALTER TABLE t RENAME COLUMN v TO w", 3)] {
        pair.source.run(change).await;
        crash_before_table_commit(&pair, COPY_ALL).await;
        pair.run_on_delta_table("@.t", &format!("table.delete('id = {deleted_id}')"));
        assert_eq!(pair.catch_up(COPY_ALL).await, 0, "{change}");
    }
    assert_eq!(pair.stored("@.t", "id, w").await, ["1|1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_jobs_merge_into_one_table() {
    let pair = Pair::new(Sink::Delta, "two_jobs").await;
    let mut jobs = Vec::new();
    for name in ["a", "b"] {
        pair.source
            .run(&format!("CREATE TABLE {name}1 (id INT PRIMARY KEY, v INT); INSERT INTO {name}1 VALUES (0, 0)"))
            .await;
        let session = pair.session("").await;
        session.sql(&format!("SET 'pipeline.name' = '{name}'")).await.unwrap();
        let merge = pair.expand(&format!("CREATE TABLE t.@.merged AS TABLE `{name}[0-9]`"));
        jobs.push((start_job(&session, &merge).await, session));
    }
    let totals = "SELECT count(*), sum(v) FROM t.@.merged";
    pair.wait_for(&jobs[0].0, totals, &["2|0"]).await;
    for round in 1..=4 {
        // Both jobs then rewrite the same file for the same source transaction.
        pair.run_on_delta_table("@.merged", OPTIMIZE);
        pair.source.run("BEGIN; UPDATE a1 SET v = v + 1; UPDATE b1 SET v = v + 1; COMMIT").await;
        pair.wait_for(&jobs[round % 2].0, totals, &[&format!("2|{}", 2 * round)]).await;
    }
    for (job, _) in &jobs {
        assert_eq!(job.stop().await.unwrap().errors, 0);
    }
    assert_eq!(pair.stored("@.merged", "_table_name, v").await, ["a1|4", "b1|4"]);
}

fn list_journal_entries(pair: &Pair) -> Vec<PathBuf> {
    let list = |directory| std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let journal = list(pair.get_delta_path("@._datafusion_mysql_jobs")).next().unwrap();
    let mut entries: Vec<_> =
        list(journal).filter(|path| path.extension().is_some_and(|name| name == "json")).collect();
    entries.sort();
    entries
}

#[tokio::test(flavor = "multi_thread")]
async fn empty_journal_entry_is_recovered() {
    let pair = Pair::new(Sink::Delta, "empty_entry").await;
    for sql in ["CREATE TABLE t (v INT); INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (2)"] {
        pair.source.run(sql).await;
        pair.catch_up(COPY_ALL).await;
    }
    std::fs::write(list_journal_entries(&pair).last().unwrap(), "").unwrap();
    pair.catch_up(COPY_ALL).await;
    pair.assert_copied("@", "t").await;

    list_journal_entries(&pair).iter().for_each(|path| std::fs::write(path, "").unwrap());
    assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), "--start-over");
    assert_eq!(pair.try_catch_up(&["SET 'pipeline.start-over' = 'true'", COPY_ALL]).await, Ok(2));
    assert_eq!(pair.catch_up(COPY_ALL).await, 0);
    pair.assert_copied("@", "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn protocol_lists_invariants_feature() {
    let pair = Pair::new(Sink::Delta, "protocol").await;
    pair.source.run("CREATE TABLE t (id INT PRIMARY KEY, at DATETIME)").await;
    pair.catch_up(COPY_ALL).await;
    assert_contains(pair.run_on_delta_table("@.t", "print(table.protocol().writer_features)"), "invariants");
}

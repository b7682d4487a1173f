//! `EXPLAIN` of a job and `run --dry-run`, which fail where the start of the job would.

use datafusion_mysql::JobPhase;

use crate::support::{Pair, Queries, Sink, assert_contains, on_every_sink, wait_for_phase};

on_every_sink!(explain_fails_as_start_does_and_writes_nothing);

async fn explain_fails_as_start_does_and_writes_nothing(sink: Sink) {
    let pair = Pair::new(sink, "dry_run").await;
    pair.source
        .run("CREATE TABLE a (id INT PRIMARY KEY, x INT); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1, 1)")
        .await;
    let session = pair.session("").await;
    let sync = "CREATE TABLE t.@.a AS TABLE a";
    let explain = pair.expand(&format!("EXPLAIN {sync}"));
    assert_contains(&session.rows(&explain).await[0], &pair.expand("#.a -> @.a"));
    assert!(session.rows(&pair.expand("SHOW DATABASES FROM t LIKE '@'")).await.is_empty());

    let job = pair.start(sync).await;
    wait_for_phase(&job, JobPhase::Streaming).await;
    session.rows(&explain).await;
    job.stop().await.unwrap();
    pair.source.run("INSERT INTO a VALUES (2, 2)").await;
    session.rows(&explain).await;
    session.rows("SET 'pipeline.start-over' = 'true'").await;
    session.rows(&explain).await;
    assert_eq!(pair.stored("@.a", "id").await, ["1"]);

    session.rows(&pair.expand("CREATE TABLE t.@.narrow (id INT PRIMARY KEY)")).await;
    for failing in ["CREATE TABLE t.@.narrow AS TABLE a", "CREATE TABLE t.@.a AS TABLE b"] {
        let expected = pair.try_catch_up(&[failing]).await.unwrap_err();
        assert_eq!(pair.try_catch_up(&[&format!("EXPLAIN {failing}")]).await, Err(expected));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn dry_run_fails_on_read_only_sink_and_on_own_target() {
    let pair = Pair::new(Sink::MySql, "dry_run_shell").await;
    pair.source.run("CREATE TABLE a (id INT PRIMARY KEY)").await;
    pair.store_target();
    std::fs::write(pair.shell.path("p.yaml"), pair.pipeline("'#.a'")).unwrap();
    pair.run_in_shell("", &["run", "p.yaml", "--dry-run"]).failure("its own writes");
    pair.shell.run(&["-c", "ALTER CATALOG t SET ('read-only' = 'true')"]).success();
    pair.run_in_shell("", &["run", "p.yaml", "--dry-run"]).failure("read-only");
}

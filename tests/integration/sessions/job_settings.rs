//! The scope of `pipeline.start-over` and `pipeline.name`.

use datafusion_mysql::{MySqlSession, Submitted};

use crate::support::{BOUNDED, Pair, Queries, Sink, assert_contains};

const START_OVER: &str = "SET 'pipeline.start-over' = 'true'";
const SET_NAME: &str = "SET 'pipeline.name' = 'leftover'";
const SYNC: &str = "CREATE TABLE t.@.a AS TABLE a";

/// Runs [`SYNC`] once, so that a later run writes rows only if it starts over.
async fn create_synced_pair(name: &str) -> Pair {
    let pair = Pair::new(Sink::MySql, name).await;
    pair.source.run("CREATE TABLE a (id INT PRIMARY KEY); INSERT INTO a VALUES (1), (2); CREATE TABLE b LIKE a").await;
    pair.catch_up(SYNC).await;
    pair
}

async fn assert_resumes(pair: &Pair, session: &MySqlSession) {
    let Submitted::Job(job) = session.submit(&pair.expand(SYNC)).await.unwrap() else { panic!("expected a job") };
    let status = job.wait().await.unwrap();
    assert_eq!((status.name, status.rows), (pair.expand("@.a"), 0));
}

async fn set_both(session: &MySqlSession) {
    session.rows(START_OVER).await;
    session.rows(SET_NAME).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn settings_end_with_failure_job_or_script() {
    let pair = create_synced_pair("job_settings").await;
    let session = pair.session(BOUNDED).await;
    for failing in ["CREATE TABLE t.@.y AS TABLE typo", "CREATE TABLE AS TABLE", "SET 'pipeline.nam' = 'x'"] {
        set_both(&session).await;
        session.error(&pair.expand(failing)).await;
        assert_resumes(&pair, &session).await;
    }

    set_both(&session).await;
    session.submit_pipeline("source: [").await.unwrap_err();
    assert_resumes(&pair, &session).await;

    set_both(&session).await;
    session.rows(&pair.expand("CREATE TABLE t.@.b AS TABLE b")).await;
    assert_resumes(&pair, &session).await;

    let script = session.begin_script();
    set_both(script.session()).await;
    assert_resumes(&pair, &session).await;
    assert_eq!(script.finish([START_OVER, SET_NAME, "SELECT 1"]), ["pipeline.name", "pipeline.start-over"]);
    assert_resumes(&pair, &session).await;

    set_both(&session).await;
    assert_resumes(&pair, &session.new_client()).await;
    drop(session.begin_script());
    assert_resumes(&pair, &session).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn shell_scopes_settings_to_scripts() {
    let pair = create_synced_pair("shell_job_settings").await;
    pair.store_target();
    let run_shell = |arguments: &[&str]| pair.run_in_shell(BOUNDED, &[&["--format", "csv"], arguments].concat());
    let unused = format!("{START_OVER}; {SET_NAME}; USE #");
    std::fs::write(pair.shell.path("unused.sql"), pair.expand(&unused)).unwrap();
    for arguments in [["-c", &unused], ["-f", "unused.sql"], ["-c", "\\i unused.sql"]] {
        let finished = run_shell(&[&arguments[..], &["-c", SYNC]].concat());
        assert_contains(&finished.stderr, "No job used 'pipeline.name' and 'pipeline.start-over'");
        assert_eq!(finished.success(), "count\n0\n");
    }
    assert_eq!(run_shell(&["-c", START_OVER, "-c", SYNC, "-c", SYNC]).success(), "count\n2\ncount\n0\n");
    assert_eq!(run_shell(&["--start-over", "-c", "USE #", "-c", SYNC]).success(), "count\n2\n");

    pair.on_target("INSERT INTO @.a VALUES (9)").await;
    std::fs::write(pair.shell.path("second.sql"), "CREATE TABLE t.x.b AS TABLE b").unwrap();
    for second_job in [
        "CREATE TABLE t.@.b AS TABLE b",
        "INSERT INTO t.@.b SELECT id FROM `b$changes`",
        "SET 'execution.runtime-mode' = 'streaming'; INSERT INTO t.@.b SELECT id FROM b",
        "\\i second.sql",
    ] {
        run_shell(&["--start-over", "-c", SYNC, "-c", second_job]).failure("the statements have 2");
    }
    assert_eq!(pair.stored("@.a", "id").await, ["1", "2", "9"]);
    run_shell(&["--start-over", "-c", "INSERT INTO b SELECT id FROM a", "-c", SYNC]).success();
    assert_eq!(pair.stored("@.a", "id").await, ["1", "2"]);
    assert_eq!(run_shell(&["--start-over", "console", "--port", "0"]).status, Some(2));
}

//! The lag of jobs and live tables grows while they cannot make progress.

use std::time::Duration;

use datafusion_mysql::{Job, JobPhase};
use mysql_async::prelude::Queryable;

use crate::support::{Database, Link, Pair, Queries, Sink, assert_contains, start_job, wait_for_phase, wait_until};

const SYNC: &str = "CREATE TABLE t.@.items AS TABLE items";

async fn wait_until_caught_up(job: &Job) {
    wait_until("the job has no lag", async || {
        let status = job.status();
        status.phase == JobPhase::Streaming && status.lag.is_zero()
    })
    .await;
}

async fn assert_becomes_blocked(job: &Job, expected_reason: &str) {
    wait_for_phase(job, JobPhase::Blocked).await;
    let status = job.status();
    assert!(status.lag >= Duration::from_secs(10), "{status:?}");
    assert_contains(status.blocked_reason.unwrap(), expected_reason);
}

#[tokio::test(flavor = "multi_thread")]
async fn job_reports_locked_target() {
    let pair = Pair::new(Sink::MySql, "lag_locked").await;
    pair.source.run("CREATE TABLE items (id INT PRIMARY KEY)").await;
    let job = pair.start(SYNC).await;
    wait_until_caught_up(&job).await;
    let mut locker = pair.source.connection().await;
    locker.query_drop(pair.expand("LOCK TABLES @.items WRITE")).await.unwrap();
    pair.source.run("INSERT INTO items VALUES (1)").await;
    assert_becomes_blocked(&job, "the target has not finished").await;
    locker.query_drop("UNLOCK TABLES").await.unwrap();
    pair.wait_for(&job, "SELECT id FROM t.@.items", &["1"]).await;
    wait_until_caught_up(&job).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn job_and_live_table_report_frozen_source() {
    let pair = Pair::new(Sink::Delta, "lag_frozen").await;
    pair.source.run("CREATE TABLE items (id INT PRIMARY KEY)").await;
    let link = Link::to(&pair.source.server).await;
    let session = connect_through(&pair.source, &link).await;
    session.rows(&format!("CREATE CATALOG t WITH ({})", pair.target_options())).await;
    let job = start_job(&session, &pair.expand(SYNC)).await;
    session.rows("SELECT * FROM `items$live`").await;
    wait_until_caught_up(&job).await;
    link.set_stalled(true);
    assert_becomes_blocked(&job, "no change has arrived").await;
    let live_status = session.rows("SHOW LIVE TABLES").await.remove(0);
    let live_lag: f64 = live_status.rsplit('|').next().unwrap().parse().unwrap();
    assert!(live_lag > 5.0, "{live_status}");
    link.set_stalled(false);
    wait_until_caught_up(&job).await;
}

async fn connect_through(database: &Database, link: &Link) -> datafusion_mysql::MySqlSession {
    let session = database.session("").await;
    let mut url: url::Url = database.url("connect.timeout=2min").parse().unwrap();
    url.set_port(Some(link.port)).unwrap();
    session.add_catalog("linked", url.as_str()).unwrap();
    session.rows("USE CATALOG linked").await;
    session
}

//! Servers, databases and ways to look at results.

mod command;
mod database;
mod follower;
mod link;
mod pair;
mod results;
mod server;

use std::time::{Duration, Instant};

pub(crate) use command::{Finished, Running, Shell};
pub(crate) use database::{Database, try_connect};
pub(crate) use follower::{Follower, since};
pub(crate) use link::Link;
pub(crate) use pair::{BOUNDED, Emptying, Pair, Sink, start_job, wait_for_phase};
pub(crate) use results::{Queries, metric, render};
pub(crate) use server::{DEFAULT_VERSION, Server};

/// Generous, since it only bounds a test that is failing.
pub(crate) const DEADLINE: Duration = Duration::from_secs(120);

/// What random tests start from.
pub(crate) fn seed() -> u64 {
    std::env::var("DATAFUSION_MYSQL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

pub(crate) async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    while !holds().await {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        ticks.tick().await;
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}

/// Makes a test of `async fn name(version)` for each version of the server.
macro_rules! on_every_version {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            $crate::support::on_every_version!(@ $name: v5_7 "5.7", v8_0 "8.0", v8_4 "8.4", v9_6 "9.6");
        }
    )+};
    (@ $name:ident: $($test:ident $version:literal),+) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $test() {
            super::$name($version).await;
        }
    )+};
}
pub(crate) use on_every_version;

/// Makes a test of `async fn name(sink)` for each sink that keeps tables.
macro_rules! on_every_sink {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            $crate::support::on_every_sink!(@ $name: mysql MySql, postgres Postgres, delta Delta);
        }
    )+};
    (@ $name:ident: $($test:ident $sink:ident),+) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $test() {
            super::$name($crate::support::Sink::$sink).await;
        }
    )+};
}
pub(crate) use on_every_sink;

//! A job that copies the database to one sink, in a process of its own.

use std::fs::File;

use super::servers::{DATABASE, DURABLE, Servers};
use super::tally::{Accounts, Progress, Tally, has_reached, pairs};
use crate::support::{Emptying, Link, Pair, Running, Server, Sink, assert_contains, wait_until};

pub(super) struct Copy {
    pub(super) pair: Pair,
    /// To the target's server.
    pub(super) link: Link,
    arguments: [String; 6],
    process: Option<Running>,
    /// Whether a target has been emptied, so that its rows may be incomplete until the job has filled it again.
    is_refilling: bool,
}

impl Copy {
    pub(super) async fn new(sink: Sink, servers: &Servers) -> Self {
        let target = match sink {
            Sink::MySql => Server::private("8.4", &[DURABLE, "--local-infile=ON"]),
            Sink::Postgres => Server::private(sink.version(), &[]),
            Sink::Delta => servers.primary().clone(),
        };
        let (pair, link) = (Pair::between(servers.primary(), sink, &target, "faults").await, Link::to(&target).await);
        let timeout = if sink != Sink::MySql { "" } else { ", 'connect.timeout' = '1s'" };
        let catalog = format!("CREATE TEMPORARY CATALOG t WITH ({}{timeout})", pair.target_options_at(link.port));
        let job = format!("CREATE DATABASE t.{} AS DATABASE {DATABASE} INCLUDING ALL TABLES", pair.name);
        let arguments = ["--url", &servers.url(super::OPTIONS), "-c", &catalog, "-c", &job].map(str::to_owned);
        Self { pair, link, arguments, process: None, is_refilling: false }
    }

    pub(super) fn kill(&mut self) {
        self.keep_running();
        self.process = None;
    }

    /// A job that cannot reach its servers does not start. Once it has started, nothing but a kill may end it.
    pub(super) fn keep_running(&mut self) {
        if self.process.take_if(|process| process.has_ended()).is_some() {
            let log = self.log();
            let is_outage = ["cannot connect", "lost the connection", "PostgreSQL at", "another server"]
                .iter()
                .any(|cause| log.contains(cause));
            assert!(is_outage && !log.contains("Job '"), "the job to {:?} has ended:\n{log}", self.pair.sink);
        }
        if self.process.is_none() {
            self.start(&[]);
        }
    }

    fn start(&mut self, flags: &[&str]) {
        let mut command = self.pair.shell.command(&self.arguments.each_ref().map(String::as_str));
        let log = File::create(self.pair.shell.path("log")).unwrap();
        self.process = Some(Running::of(command.args(flags).stderr(log)));
    }

    /// Starts the job if it is not running, waits until it rejects the binlog, and then starts it over.
    pub(super) async fn recover_from_binlog_reset(&mut self) {
        if self.process.is_none() {
            self.start(&[]);
        }
        let status = self.process.take().unwrap().finish().await.status;
        assert_eq!(status, Some(1), "{}", self.log());
        assert_contains(self.log(), "--start-over");
        self.is_refilling = true;
        self.start(&["--start-over"]);
        wait_until("the job has started over", async || self.is_streaming()).await;
    }

    /// Removes all rows of a target table, as another program would.
    pub(super) async fn empty_target(&mut self, table: &str, method: Emptying) {
        self.is_refilling = true;
        self.pair.empty_target(&format!("@.{table}"), method).await;
    }

    pub(super) fn process_id(&mut self) -> u32 {
        self.process.as_mut().unwrap().child().id()
    }

    /// Fails on a wrong row, once it has reached the goal. Before the first, it may be in its snapshot.
    pub(super) async fn has_reached(&mut self, goal: Progress, tally: &Tally) -> bool {
        self.keep_running();
        match self.validate_targets(goal, tally).await {
            Ok(has_reached) => {
                self.is_refilling &= !has_reached;
                has_reached
            }
            Err(_) if self.is_refilling => false,
            Err(error) => panic!("{:?} {error}", self.pair.sink),
        }
    }

    async fn validate_targets(&self, goal: Progress, tally: &Tally) -> Result<bool, String> {
        let accounts: Accounts = pairs(&self.pair.stored("@.accounts", "id, v").await).into_iter().collect();
        if !has_reached(Tally::progress(&accounts), goal) {
            return Ok(false);
        }
        tally.validate_accounts(&accounts)?;
        Ok(has_reached(Tally::validate_log(pairs(&self.pair.stored("@.log", "writer, n").await))?, goal))
    }

    pub(super) fn is_streaming(&mut self) -> bool {
        self.keep_running();
        self.log().ends_with("streaming\n")
    }

    pub(super) fn log(&self) -> String {
        std::fs::read_to_string(self.pair.shell.path("log")).unwrap_or_default()
    }
}

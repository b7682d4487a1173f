//! A primary and its replica, behind one address.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use crate::support::{DEADLINE, Link, Server, try_connect};

pub(super) const DATABASE: &str = "faults";
/// With it, a commit outlives the server's process.
pub(super) const DURABLE: &str = "--innodb-flush-log-at-trx-commit=2";

pub(super) struct Servers {
    both: [Arc<Server>; 2],
    primary: AtomicUsize,
    pub(super) link: Link,
}

impl Servers {
    pub(super) async fn start() -> Self {
        let options = |id| [DURABLE, "--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--relay-log-recovery=ON", id];
        let both = ["--server-id=1", "--server-id=2"].map(|id| Server::private("8.4", &options(id)));
        let servers = Self { link: Link::to(&both[0]).await, both, primary: AtomicUsize::new(0) };
        servers.follow().await;
        run(servers.primary(), &format!("CREATE DATABASE {DATABASE}")).await;
        servers
    }

    pub(super) fn primary(&self) -> &Arc<Server> {
        &self.both[self.primary.load(Ordering::SeqCst)]
    }

    fn replica(&self) -> &Server {
        &self.both[1 - self.primary.load(Ordering::SeqCst)]
    }

    /// The URL that the product is given.
    pub(super) fn url(&self, options: &str) -> String {
        format!("mysql://root@127.0.0.1:{}/{DATABASE}?{options}", self.link.port)
    }

    pub(super) async fn connect_to_primary(&self) -> mysql_async::Result<Conn> {
        let mut connection = try_connect(&self.primary().url).await?;
        connection.query_drop(format!("USE {DATABASE}")).await.map(|()| connection)
    }

    async fn follow(&self) {
        let source = format!(
            "SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1, \
             SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 1000",
            self.primary().port()
        );
        run(
            self.replica(),
            &format!("SET GLOBAL super_read_only = ON; CHANGE REPLICATION SOURCE TO {source}; START REPLICA"),
        )
        .await;
    }

    async fn wait_for_replica(&self) {
        let mut primary = self.connect_to_primary().await.unwrap();
        let executed: String = primary.query_first("SELECT @@global.gtid_executed").await.unwrap().unwrap();
        let wait = format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed}', {})", DEADLINE.as_secs());
        let timed_out = try_connect(&self.replica().url).await.unwrap().query_first(wait).await.unwrap();
        assert_eq!(timed_out, Some(0), "the replica is stuck");
    }

    /// The two change places, with no transaction lost.
    pub(super) async fn fail_over(&self) {
        run(self.primary(), "SET GLOBAL super_read_only = ON").await;
        self.wait_for_replica().await;
        run(self.replica(), "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF").await;
        self.link.lead_to(self.replica());
        self.link.cut();
        self.primary.fetch_xor(1, Ordering::SeqCst);
        self.follow().await;
    }

    /// Deletes the binlogs and the GTIDs of both servers, and starts replication again.
    pub(super) async fn reset_binlogs(&self) {
        run(self.primary(), "SET GLOBAL super_read_only = ON").await;
        self.wait_for_replica().await;
        run(self.replica(), "STOP REPLICA; RESET REPLICA ALL; RESET BINARY LOGS AND GTIDS").await;
        run(self.primary(), "RESET BINARY LOGS AND GTIDS; SET GLOBAL read_only = OFF").await;
        self.follow().await;
    }

    pub(super) async fn rotate(&self) {
        for server in &self.both {
            run(server, "FLUSH BINARY LOGS").await;
        }
    }

    /// The file that each is writing. Both have all that came before it.
    pub(super) async fn current_files(&self) -> Vec<String> {
        let mut files = Vec::new();
        for server in &self.both {
            let status: Option<Row> =
                try_connect(&server.url).await.unwrap().query_first("SHOW BINARY LOG STATUS").await.unwrap();
            files.push(status.unwrap().get(0).unwrap());
        }
        self.wait_for_replica().await;
        files
    }

    pub(super) async fn purge_up_to(&self, files: &[String]) {
        for (server, file) in self.both.iter().zip(files) {
            run(server, &format!("PURGE BINARY LOGS TO '{file}'")).await;
        }
    }
}

async fn run(server: &Server, sql: &str) {
    try_connect(&server.url).await.unwrap().query_drop(sql).await.unwrap_or_else(|error| panic!("{error} in: {sql}"));
}

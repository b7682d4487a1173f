//! Puts several connections on one snapshot, with no lock and no write.
//!
//! 1. Read the binlog position.
//! 2. Wait for a moment when no commit is in flight. The position runs ahead of what InnoDB shows, and after
//!    this moment all that lies before the position is visible.
//! 3. Start a snapshot on every connection.
//! 4. Read the position again. A commit is logged before it becomes visible, so any commit that some snapshots
//!    see and others do not lies between the two positions.
//!
//! The snapshots agree on our tables if nothing between the positions touches them. All of this holds only if
//! the binlog shows every commit and all connections reach one server.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::future::join_all;

use super::{Connection, Position, TextRow, quote};
use crate::error::{Error, Result};

/// How long a busy table may delay a scan, before it is read on one connection instead.
const PATIENCE: Duration = Duration::from_millis(250);
/// Attempts that are made however slow the link is.
const MIN_ATTEMPTS: u32 = 3;
/// The most binlog events that are examined between two positions.
const MAX_EVENTS: usize = 10_000;

/// It also ends the snapshot of an earlier attempt.
pub(super) const START_SNAPSHOT: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";

/// Why connections cannot share a snapshot.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Obstacle {
    NoBinlog,
    NoPrivilege,
    BinlogFilter,
    UnloggedReplication,
    SharedStorageReader,
    SeveralServers,
    NotInnoDb,
    BusyTable,
    NoSpareConnection,
}

impl Obstacle {
    /// The name of the metric that reports it.
    pub(crate) fn metric(self) -> &'static str {
        match self {
            Self::NoBinlog => "one_connection_because_no_mysql_binlog",
            Self::NoPrivilege => "one_connection_because_no_replication_client_privilege",
            Self::BinlogFilter => "one_connection_because_binlog_is_filtered",
            Self::UnloggedReplication => "one_connection_because_replica_does_not_log_updates",
            Self::SharedStorageReader => "one_connection_because_innodb_is_read_only",
            Self::SeveralServers => "one_connection_because_address_leads_to_several_servers",
            Self::NotInnoDb => "one_connection_because_not_an_innodb_table",
            Self::BusyTable => "one_connection_because_table_is_busy",
            Self::NoSpareConnection => "one_connection_because_no_other_was_free",
        }
    }
}

pub(crate) struct SnapshotTable<'a> {
    pub(crate) database: &'a str,
    pub(crate) name: &'a str,
    /// Whether more than one connection will read it.
    pub(crate) is_split: bool,
}

impl Connection {
    pub(crate) async fn start_snapshot(&mut self) -> Result<()> {
        self.begin(START_SNAPSHOT).await.map(drop)
    }
}

/// Starts the same snapshot of InnoDB tables on all connections, or says what is in the way.
pub(crate) async fn share_snapshot(
    connections: &mut [Connection],
    tables: &[SnapshotTable<'_>],
) -> Result<Option<Obstacle>> {
    let [first, _, ..] = connections else { return Ok(Some(Obstacle::NoSpareConnection)) };
    if let Some(obstacle) = server_obstacle(first).await? {
        return Ok(Some(obstacle));
    }
    // A table that is open in a transaction cannot be swapped for another between two of its chunks. A waiting
    // ALTER blocks whoever opens the table next, which must not hold up those that have it open already.
    let split = tables.iter().filter(|table| table.is_split);
    let open: String = split.map(|table| quote::to_open_statement(&quote::table(table.database, table.name))).collect();
    let start = format!("{START_SNAPSHOT}; SET lock_wait_timeout = 1; {open}SELECT @@server_uuid");

    let (deadline, mut attempts) = (Instant::now() + PATIENCE, 0);
    let mut proof = Proof::new(tables);
    while attempts < MIN_ATTEMPTS || Instant::now() < deadline {
        attempts += 1;
        let before = connections[0].position().await?;
        if connections[0].unfinished_commits().await? > 0 {
            continue;
        }
        let mut servers = HashSet::new();
        for started in join_all(connections.iter_mut().map(|connection| start_and_identify(connection, &start))).await {
            match started {
                Err(error) if error.is_lock_timeout() => {
                    return Ok(Some(Obstacle::BusyTable));
                }
                server => servers.insert(server?),
            };
        }
        if servers.len() > 1 {
            return Ok(Some(Obstacle::SeveralServers));
        }
        let after = connections[0].position().await?;
        if before == after || proof.tables_untouched(&mut connections[0], &before, &after).await? {
            return Ok(None);
        }
    }
    Ok(Some(Obstacle::BusyTable))
}

async fn start_and_identify(connection: &mut Connection, start: &str) -> Result<String> {
    const RESTORE: &str = "SET lock_wait_timeout = DEFAULT";
    match connection.begin(&format!("{start}; {RESTORE}")).await {
        Ok(results) => Ok(results.iter().flatten().map(|row| row.text(0)).collect()),
        Err(error) => connection.query(RESTORE).await.and(Err(error)),
    }
}

/// What keeps the server's binlog from showing every commit, if anything does.
pub(crate) async fn server_obstacle(connection: &mut Connection) -> Result<Option<Obstacle>> {
    if connection.facts().is_mariadb() {
        return Ok(Some(Obstacle::NoBinlog));
    }
    let status = match connection.binlog_status().await {
        Ok(Some(status)) => status,
        Ok(None) => return Ok(Some(Obstacle::NoBinlog)),
        Err(Error::Server { .. }) => return Ok(Some(Obstacle::NoPrivilege)),
        Err(error) => return Err(error),
    };
    if ["Binlog_Do_DB", "Binlog_Ignore_DB"].iter().any(|filter| !status.text(status.column(filter)).is_empty()) {
        return Ok(Some(Obstacle::BinlogFilter));
    }
    let replica = if connection.facts().is_mysql_from((8, 0, 26)) { "replica" } else { "slave" };
    let sql = format!("SELECT @@innodb_read_only, @@log_{replica}_updates; SHOW {replica} STATUS");
    let results = connection.query(&sql).await?;
    let is_on = |index| results.iter().flatten().next().and_then(|row| row.number(index)) == Some(1);
    let is_replica = results.last().is_some_and(|channels| !channels.is_empty());
    Ok(if is_on(0) {
        Some(Obstacle::SharedStorageReader)
    } else {
        (is_replica && !is_on(1)).then_some(Obstacle::UnloggedReplication)
    })
}

/// Shows from the binlog that the commits between two positions left our tables alone.
struct Proof<'a> {
    tables: &'a [SnapshotTable<'a>],
    /// Cleared once it is known that no proof can be had.
    possible: bool,
}

impl<'a> Proof<'a> {
    fn new(tables: &'a [SnapshotTable<'a>]) -> Self {
        Self { tables, possible: true }
    }

    async fn tables_untouched(&mut self, connection: &mut Connection, from: &Position, to: &Position) -> Result<bool> {
        if !self.possible || from.file != to.file {
            return Ok(false);
        }
        let sql = format!("SHOW BINLOG EVENTS IN {} FROM {} LIMIT {MAX_EVENTS}", quote::text(&from.file), from.offset);
        let events = match connection.rows(&sql).await {
            // It takes the privilege REPLICATION SLAVE.
            Err(Error::Server { .. }) => {
                self.possible = false;
                return Ok(false);
            }
            events => events?,
        };
        let within = |event: &&TextRow| event.number(1).is_some_and(|start: u64| start < to.offset);
        let is_complete = events.len() < MAX_EVENTS || !events.iter().all(|event| within(&event));
        let ours: HashSet<_> =
            self.tables.iter().map(|table| format!("{}.{})", table.database, table.name).to_lowercase()).collect();
        if !is_complete || !events.iter().take_while(within).all(|event| is_harmless(event, &ours)) {
            return Ok(false);
        }
        self.possible = !self.any_cascade(connection).await?;
        Ok(self.possible)
    }

    /// Before 9.6 the rows that a foreign key's action changes are not logged.
    async fn any_cascade(&self, connection: &mut Connection) -> Result<bool> {
        let databases: HashSet<_> = self.tables.iter().map(|table| quote::text(table.database)).collect();
        let names: HashSet<_> = self.tables.iter().map(|table| quote::text(table.name)).collect();
        // REFERENTIAL_CONSTRAINTS names the actions, but hides its rows from an account that can only read.
        let sql = format!(
            "SELECT 1 FROM information_schema.KEY_COLUMN_USAGE \
             WHERE TABLE_SCHEMA IN ({}) AND TABLE_NAME IN ({}) AND REFERENCED_TABLE_NAME IS NOT NULL LIMIT 1",
            quote::list(databases),
            quote::list(names)
        );
        Ok(!connection.rows(&sql).await?.is_empty())
    }
}

/// Whatever is not known to be harmless counts as a change: DDL, statement-format writes, `XA COMMIT`.
fn is_harmless(event: &TextRow, our_tables: &HashSet<String>) -> bool {
    let info = event.text(5);
    match event.text(2).as_str() {
        "Gtid"
        | "Anonymous_Gtid"
        | "Xid"
        | "Rows_query"
        | "Write_rows"
        | "Update_rows"
        | "Delete_rows"
        | "Update_rows_partial" => true,
        "Query" => info == "BEGIN" || info == "COMMIT",
        // "table_id: 90 (shop.orders)"
        "Table_map" => info.split_once('(').is_some_and(|(_, name)| !our_tables.contains(&name.to_lowercase())),
        _ => false,
    }
}

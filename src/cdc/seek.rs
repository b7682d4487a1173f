//! Finds the position at which a feed starts.

use std::sync::Arc;

use futures::TryStreamExt;

use super::capture::Capture;
use super::continuity::{SNAPSHOT_REQUIRED, history_mismatch_error, is_purged};
use super::engines::require_followable;
use super::fingerprint::{Fingerprint, OriginalCommit};
use super::gtid::GtidSet;
use super::log::Entry;
use super::start::Planned;
use super::state::{Mark, Place};
use super::transactions::{Binlog, EventReader, PASSING_READER};
use crate::client::{Connection, FirstStep, Position, quote};
use crate::error::{Error, Result};
use crate::options::Startup;

/// A value of `_position`, or a file and an offset.
struct SavedPosition {
    position: Position,
    /// The rows of the transaction at `position` that the consumer has already.
    row_count: u64,
    fingerprint: Option<Fingerprint>,
}

impl SavedPosition {
    /// Parses `file:offset[:rows[:fingerprint]]`.
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(4, ':');
        let file = parts.next()?;
        let offset = parts.next()?.parse::<u64>().ok()?.max(Position::FIRST_OFFSET);
        let row_count = parts.next().map_or(Ok(0), str::parse).ok()?;
        let fingerprint = match parts.next() {
            Some(fingerprint) => Some(Fingerprint::parse(file, fingerprint)?),
            None => None,
        };
        Some(Self { position: Position { file: file.into(), offset }, row_count, fingerprint })
    }
}

pub(super) fn purged_timestamp_error() -> Error {
    Error::binlog(
        "the binlog of that time is purged, or was never on this server",
        "start from earliest-offset, or with a new snapshot",
    )
}

/// Whether the GTID set `subset` is contained in `set`. Both are SQL expressions.
async fn is_gtid_subset(connection: &mut Connection, subset: &str, set: &str) -> Result<bool> {
    let rows = connection.rows(&format!("SELECT GTID_SUBSET({subset}, {set})")).await?;
    Ok(rows.iter().any(|row| row.number(0) == Some(1)))
}

/// The `Previous_gtids` of `file` as an SQL literal.
async fn read_previous_gtids(connection: &mut Connection, file: &str) -> Result<Option<String>> {
    let header = connection.rows(&format!("SHOW BINLOG EVENTS IN {} LIMIT 2", quote::text(file))).await?;
    Ok(header.iter().find(|event| event.text(2) == "Previous_gtids").map(|event| quote::text(&event.text(5))))
}

/// `gtid_purged` also has the transactions that the server never logged, such as those of a dump that it loaded.
async fn require_no_purged_gtids(connection: &mut Connection, consumed: &GtidSet) -> Result<()> {
    let sql = format!("SELECT GTID_SUBTRACT(@@global.gtid_purged, {})", quote::text(&consumed.to_string()));
    match connection.rows(&sql).await?.pop().map(|row| row.text(0)).filter(|missing| !missing.is_empty()) {
        Some(missing) => Err(Error::binlog(
            format!("the transactions {} are purged, or were never in this server's binlog", missing.replace('\n', "")),
            SNAPSHOT_REQUIRED,
        )),
        None => Ok(()),
    }
}

impl Binlog {
    /// A connection of the pool to this very server.
    pub(super) async fn connection(&self) -> Result<Connection> {
        let connection = self.client.connection().await?;
        connection.facts().require_identity(&self.identity)?;
        Ok(connection)
    }

    /// One connection, and as many more of those wanted as are free.
    pub(super) async fn connections(&self, wanted: usize) -> Result<Vec<Connection>> {
        let mut connections = vec![self.client.connection().await?];
        connections.extend(self.client.spare_connections(wanted - 1).await);
        connections.iter().try_for_each(|connection| connection.facts().require_identity(&self.identity))?;
        Ok(connections)
    }

    /// A connection to this very server, and the outcome of a first step on it, in one round trip.
    pub(super) async fn start<T>(&self, step: FirstStep<T>) -> Result<(Connection, T)> {
        let (connection, outcome) = self.client.start("", step).await?;
        connection.facts().require_identity(&self.identity).map(|()| (connection, outcome))
    }

    pub(super) async fn position(&self) -> Result<Position> {
        Ok(self.start(|connection, _| Box::pin(connection.position())).await?.1)
    }

    /// Where the options say to start, unless that is with a snapshot, and how many rows to skip there.
    pub(super) async fn startup(
        &mut self,
        capture: &Capture,
        planned: &Planned,
        files: &[String],
        end: &Position,
    ) -> Result<(Option<Position>, u64)> {
        let mut rows_to_skip = 0;
        let start = match &capture.options.startup {
            Startup::Initial => None,
            Startup::Latest => Some(planned.position.clone()),
            Startup::Earliest => files.first().map(|file| Position::start_of(file)),
            Startup::Position(text) => {
                let saved = SavedPosition::parse(text).ok_or_else(|| {
                    let message = "must be a value of `_position`, or a file and an offset such as binlog.000002:158";
                    Error::option("scan.startup.specific-offset.position", message)
                })?;
                self.fingerprints.transaction = saved.fingerprint;
                rows_to_skip = saved.row_count;
                Some(saved.position)
            }
            Startup::GtidSet(text) => {
                let set = GtidSet::parse(text).ok_or_else(|| {
                    Error::option("scan.startup.specific-offset.gtid-set", "must be a GTID set, such as UUID:1-20")
                })?;
                let from = self.skip_gtids(&set, files).await?;
                Some(self.first_transaction(from, end, i64::MIN, capture).await?)
            }
            Startup::Timestamp(millis) => Some(self.find_timestamp(*millis, files, end, capture).await?),
        };
        self.verify_start(start.as_ref().unwrap_or(&planned.position)).await?;
        Ok((start, rows_to_skip))
    }

    /// Where to go on after a mark. On another server, or once its file is purged, only GTIDs can tell.
    pub(super) async fn resume(
        &mut self,
        mark: &Mark,
        files: &[String],
        end: &Position,
        capture: &Capture,
    ) -> Result<Position> {
        for state in mark.tables.iter().filter(|state| capture.selects(&state.name)) {
            state.schema.iter().try_for_each(|schema| require_followable(capture, &state.name, &schema.engine))?;
        }
        let Place { identity, position, gtids, fingerprints } = &mark.place;
        let is_same_server = *identity == self.identity;
        match gtids {
            Some(gtids) if !is_same_server || is_purged(&position.file, files.first().map(String::as_str)) => {
                let from = self.skip_gtids(gtids, files).await.map_err(|error| error.at(position))?;
                if let Some(commit) = &fingerprints.commit {
                    self.verify_commit(commit, files, end).await.map_err(|error| error.at(position))?;
                }
                self.fingerprints.commit.clone_from(&fingerprints.commit);
                let start = self.first_transaction(from, end, i64::MIN, capture).await?;
                self.verify_start(&start).await?;
                Ok(start)
            }
            None if !is_same_server => Err(Error::binlog(
                "the source is another server than that of the checkpoint, which has no GTIDs to find its place by",
                "point the job to the old server; failover takes gtid_mode = ON",
            )),
            _ => {
                self.fingerprints = fingerprints.clone();
                self.verify_start(position).await?;
                if let Some(gtids) = gtids {
                    let mut connection = self.connection().await?;
                    require_no_purged_gtids(&mut connection, gtids).await.map_err(|error| error.at(position))?;
                }
                // After a failover, some that the consumer has may still lie ahead.
                self.seen = gtids.clone().map(Arc::new);
                Ok(position.clone())
            }
        }
    }

    /// Verifies the fingerprints that came with `start`, and adds that of its file.
    async fn verify_start(&mut self, start: &Position) -> Result<()> {
        self.verify_history(start, &self.fingerprints).await.map_err(|error| error.at(start))?;
        if self.fingerprints.file_header.is_none() {
            let header = self.read_fingerprint(&Position::start_of(&start.file), start.offset).await?;
            self.fingerprints.file_header = Some(header);
        }
        Ok(())
    }

    /// Fails if the binlog has another transaction under the GTID of `commit`.
    async fn verify_commit(&self, commit: &OriginalCommit, files: &[String], end: &Position) -> Result<()> {
        let gtid = quote::text(&GtidSet::from(commit.gtid.clone()).to_string());
        let mut connection = self.connection().await?;
        if is_gtid_subset(&mut connection, &gtid, "@@global.gtid_purged").await? {
            return Ok(());
        }
        for file in files.iter().rev() {
            let Some(previous) = read_previous_gtids(&mut connection, file).await? else { continue };
            if is_gtid_subset(&mut connection, &gtid, &previous).await? {
                continue;
            }
            let mut events = EventReader::open(self, &Position::start_of(file), PASSING_READER).await?;
            while *events.position.file == **file && events.position < *end {
                let transaction = events.transaction(None).await?;
                if let Some(found) = transaction.filter(|found| found.gtid.as_ref() == Some(&commit.gtid)) {
                    // The timestamp is 0 if the transaction was replicated through MySQL 5.7.
                    let is_same = [0, commit.micros].contains(&found.original_micros);
                    return if is_same { Ok(()) } else { Err(history_mismatch_error()) };
                }
            }
            break;
        }
        Ok(())
    }

    /// The GTIDs of all transactions so far, if the server has any, and a position that none of them lies after.
    pub(super) async fn executed_gtids(&self) -> Result<(Option<GtidSet>, Position)> {
        let mut connection = self.connection().await?;
        let state = connection.rows("SELECT @@global.gtid_owned FROM DUAL WHERE @@gtid_mode = 'ON'").await?.pop();
        let Some(owned) = state.map(|row| row.text(0)) else { return Ok((None, connection.position().await?)) };
        // Those in flight are logged but not yet in the set. Each is written number#thread.
        let without_thread = |part: &str| {
            let (gtid, rest) = part.split_once('#').unwrap_or((part, ""));
            format!("{gtid}{}", rest.trim_start_matches(|c: char| c.is_ascii_digit()))
        };
        let owned = quote::text(&owned.split(':').map(without_thread).collect::<Vec<_>>().join(":"));
        let executed = connection
            .rows(&format!("DO WAIT_FOR_EXECUTED_GTID_SET({owned}, 5); SELECT @@global.gtid_executed"))
            .await?;
        Ok((executed.first().and_then(|row| GtidSet::parse(&row.text(0))), connection.position().await?))
    }

    /// From now on the set's transactions are skipped. Returns the start of the last file before which are no others.
    async fn skip_gtids(&mut self, set: &GtidSet, files: &[String]) -> Result<Position> {
        let mut connection = self.connection().await?;
        let given = quote::text(&set.to_string());
        if connection.rows("SELECT 1 FROM DUAL WHERE @@gtid_mode = 'ON'").await?.is_empty() {
            return Err(Error::binlog("gtid_mode is not ON", "start from a file and a position instead"));
        }
        if !is_gtid_subset(&mut connection, &given, "@@global.gtid_executed").await? {
            return Err(Error::binlog(
                "the GTID set has transactions that this server lacks",
                format!("check the server, or let it catch up; if it has lost them, {SNAPSHOT_REQUIRED}"),
            ));
        }
        require_no_purged_gtids(&mut connection, set).await?;
        self.seen = Some(Arc::new(set.clone()));
        for file in files.iter().rev() {
            if let Some(previous) = read_previous_gtids(&mut connection, file).await?
                && is_gtid_subset(&mut connection, &previous, &given).await?
            {
                return Ok(Position::start_of(file));
            }
        }
        Err(Error::binlog("transactions that are not in the GTID set are purged", SNAPSHOT_REQUIRED))
    }

    /// The position of the first commit at or after `millis`.
    async fn find_timestamp(
        &mut self,
        millis: i64,
        files: &[String],
        end: &Position,
        capture: &Capture,
    ) -> Result<Position> {
        let from = self.file_at(millis, files).await?;
        let start = self.first_transaction(from, end, millis.saturating_mul(1_000), capture).await?;
        let Some(oldest) = files.first() else { return Ok(start) };
        let mut connection = self.connection().await?;
        let previous = read_previous_gtids(&mut connection, oldest).await?.unwrap_or_else(|| quote::text(""));
        // Transactions that were loaded from a dump have no time. Only an older logged one shows that they precede `millis`.
        if !is_gtid_subset(&mut connection, "@@global.gtid_purged", &previous).await?
            && self.first_transaction(Position::start_of(oldest), end, i64::MIN, capture).await? == start
        {
            return Err(purged_timestamp_error());
        }
        Ok(start)
    }

    /// The start of the last file that was begun before this time.
    async fn file_at(&mut self, millis: i64, files: &[String]) -> Result<Position> {
        for start in files.iter().rev().map(|file| Position::start_of(file)) {
            let (_, header) = EventReader::open(self, &start, PASSING_READER).await?.next().await?;
            // The header has whole seconds.
            let created_millis = i64::from(header.header().timestamp()) * 1_000;
            if created_millis + 1_000 <= millis {
                return Ok(start);
            }
            // The first file has the whole history of the tables that were created after it.
            if start.file.ends_with(".000001") {
                self.starts_before_first_file = true;
                return Ok(start);
            }
        }
        Err(purged_timestamp_error())
    }

    /// Where the first transaction begins that counts and is not older than this, or else the end.
    async fn first_transaction(
        &self,
        from: Position,
        end: &Position,
        micros: i64,
        capture: &Capture,
    ) -> Result<Position> {
        let mut log = self.read(from, end.clone(), capture.options.reconnect_timeout);
        while let Some(entry) = log.try_next().await? {
            match entry {
                Entry::Begin { start, micros: committed, .. } if committed >= micros => return Ok(start),
                _ => {}
            }
        }
        Ok(end.clone())
    }
}

//! Groups the events of one connection into transactions.
//!
//! A transaction is known to count only at its end: the binlog can hold a `ROLLBACK`, a `ROLLBACK TO` a savepoint,
//! and the rows of an XA transaction that is merely prepared. So its events are held until then. If they are too
//! many, they are dropped and read again afterwards.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use mysql_async::binlog::events::{Event, GtidEvent};

use super::bytes::{Malformed, take, take_byte};
use super::event::{Kind, Query, is_server_start, kind};
use super::fingerprint::{Fingerprint, Fingerprints, OriginalCommit};
use super::gtid::{Gtid, GtidSet};
use crate::client::{Client, Dump, Position};
use crate::error::{Error, Result};

const MAX_HELD_BYTES: usize = 16 << 20;
/// What a held event takes beside its data.
const EVENT_BYTES: usize = 300;
/// The server takes a reader with this id for no replica, and lets any number of them in.
pub(super) const PASSING_READER: u32 = 0;

/// One server's binlog.
#[derive(Clone)]
pub(super) struct Binlog {
    pub(super) client: Arc<Client>,
    pub(super) identity: Arc<str>,
    /// Transactions that the consumer has already.
    pub(super) seen: Option<Arc<GtidSet>>,
    /// Identify the history up to the start position.
    pub(super) fingerprints: Fingerprints,
    /// Whether the requested start time precedes the first binlog file.
    pub(super) starts_before_first_file: bool,
}

impl Binlog {
    pub(super) fn new(client: Arc<Client>, identity: Arc<str>) -> Self {
        Self { client, identity, seen: None, fingerprints: Fingerprints::default(), starts_before_first_file: false }
    }
}

/// The events of a connection, and the position after the last.
pub(super) struct EventReader {
    dump: Dump,
    pub(super) position: Position,
    /// The connection may have begun earlier than this.
    from: Position,
    /// Of the events since the last call of [`Self::transaction`] began.
    pub(super) fingerprint: Fingerprint,
    /// Whether the last event between two transactions shows a start of the server.
    pub(super) is_after_server_start: bool,
}

impl EventReader {
    pub(super) async fn open(binlog: &Binlog, from: &Position, server_id: u32) -> Result<Self> {
        let dump = Dump::open(&binlog.client, &binlog.identity, from, server_id).await?;
        let position = if u32::try_from(from.offset).is_ok() { from.clone() } else { Position::start_of(&from.file) };
        Ok(Self {
            dump,
            position,
            from: from.clone(),
            fingerprint: Fingerprint::new(from.clone()),
            is_after_server_start: false,
        })
    }

    pub(super) async fn next(&mut self) -> Result<(Kind, Event)> {
        loop {
            let event = self.dump.next().await.map_err(|error| error.at(&self.position))?;
            let (kind, end) = (kind(&event).map_err(|error| error.at(&self.position))?, event.header().log_pos());
            match kind {
                Kind::Rotate => self.rotate(&event)?,
                Kind::Heartbeat => {}
                // An event's position has 32 bits, and a file can be larger.
                _ if end != 0 => self.position.offset += u64::from(end.wrapping_sub(self.position.offset as u32)),
                _ => {}
            }
            if self.position.offset > self.from.offset
                || self.position.file != self.from.file
                || matches!(kind, Kind::Heartbeat)
            {
                if end != 0 && !matches!(kind, Kind::Rotate | Kind::Heartbeat) {
                    self.fingerprint.add_event(&event, self.position.offset);
                }
                return Ok((kind, event));
            }
        }
    }

    fn rotate(&mut self, event: &Event) -> Result<(), Malformed> {
        let mut name = event.data();
        take(&mut name, 8)?;
        // The event that opens a connection names the file that was asked for.
        if !name.starts_with(self.position.file.as_bytes()) {
            self.position = Position::start_of(std::str::from_utf8(name).map_err(|_| Malformed)?);
        }
        Ok(())
    }

    /// The next transaction, or `None` after an event that lies between two.
    pub(super) async fn transaction(&mut self, seen: Option<&GtidSet>) -> Result<Option<Transaction>> {
        // In a file over 4 GiB the events before ours are skipped.
        let start = (&self.position).max(&self.from).clone();
        self.fingerprint = Fingerprint::new(start.clone());
        let (first_kind, first) = self.next().await?;
        match first_kind {
            Kind::Gtid => {}
            Kind::Rotate | Kind::Heartbeat | Kind::Other => {
                self.is_after_server_start = is_server_start(&first);
                return Ok(None);
            }
            _ => {
                return Err(Error::binlog(
                    "the position is inside a transaction",
                    "start at one that the server or `_position` has given",
                )
                .at(&start));
            }
        }
        let header = first.read_event::<GtidEvent>().ok();
        let gtid = header.as_ref().and_then(Gtid::of);
        let mut transaction = Transaction {
            start,
            fingerprint: self.fingerprint.clone(),
            original_micros: header.as_ref().map_or(0, GtidEvent::original_commit_timestamp),
            micros: commit_time(&first, header.as_ref()),
            is_seen: seen.zip(gtid.as_ref()).is_some_and(|(seen, gtid)| seen.contains(gtid)),
            gtid,
            tables: Some(HashSet::new()),
            events: Some(Vec::new()),
            count: 0,
            held_bytes: 0,
            undone: Vec::new(),
            outcome: Outcome::Committed,
        };
        self.read_body(&mut transaction).await?;
        transaction.fingerprint.clone_from(&self.fingerprint);
        Ok(Some(transaction))
    }

    async fn read_body(&mut self, transaction: &mut Transaction) -> Result<()> {
        let (mut has_begun, mut savepoints) = (false, Vec::<(Vec<u8>, usize)>::new());
        loop {
            let (kind, event) = self.next().await?;
            match kind {
                Kind::Xid => return Ok(()),
                Kind::XaPrepare => {
                    // One phase is a commit.
                    if take_byte(&mut event.data())? == 1 {
                        transaction.outcome = Outcome::Committed;
                    }
                    return Ok(());
                }
                Kind::Gtid | Kind::Rotate => {
                    return Err(Error::binlog(
                        "a transaction has no end, or could not be decompressed",
                        "start from a new snapshot",
                    )
                    .at(&transaction.start));
                }
                Kind::Heartbeat | Kind::Other => continue,
                Kind::TableMap | Kind::Rows => {}
                Kind::Query => match control(Query::of(&event)?.text) {
                    Control::Begin => has_begun = true,
                    Control::XaStart(id) => (has_begun, transaction.outcome) = (true, Outcome::Prepared(id.to_vec())),
                    Control::Savepoint(name) => savepoints.push((name, transaction.count)),
                    Control::RollbackTo(name) => {
                        let (_, from) = savepoints.iter().rfind(|(known, _)| *known == name).ok_or(Malformed)?;
                        transaction.undone.push(*from..transaction.count);
                    }
                    Control::Rollback => {
                        transaction.undone.push(0..transaction.count);
                        return Ok(());
                    }
                    Control::End(outcome) => {
                        transaction.outcome = outcome;
                        return Ok(());
                    }
                    // Without BEGIN, a statement is a transaction by itself.
                    Control::None if !has_begun => {
                        transaction.hold(event);
                        return Ok(());
                    }
                    Control::XaEnd | Control::None => {}
                },
            }
            transaction.hold(event);
        }
    }
}

pub(super) struct Transaction {
    pub(super) start: Position,
    /// When it was committed.
    pub(super) micros: i64,
    /// When its original source committed it, or 0 if that is not logged.
    pub(super) original_micros: u64,
    pub(super) fingerprint: Fingerprint,
    pub(super) is_seen: bool,
    pub(super) gtid: Option<Gtid>,
    /// Once its events are too many: the table maps among them, unless there is a statement too.
    pub(super) tables: Option<HashSet<Vec<u8>>>,
    /// Its queries, table maps and row events, unless they were too many.
    pub(super) events: Option<Vec<Event>>,
    pub(super) count: usize,
    pub(super) held_bytes: usize,
    undone: Vec<Range<usize>>,
    pub(super) outcome: Outcome,
}

/// An XA transaction is named by its id as the server prints it.
pub(super) enum Outcome {
    Committed,
    Prepared(Vec<u8>),
    CommitsPrepared(Vec<u8>),
    RollsBackPrepared(Vec<u8>),
}

impl Transaction {
    /// `None` also for a transaction without rows, such as a view change, which each server may log at its own time.
    pub(super) fn to_original_commit(&self) -> Option<OriginalCommit> {
        let gtid = self.gtid.clone().filter(|_| self.count > 1 && self.original_micros > 0)?;
        Some(OriginalCommit { gtid, micros: self.original_micros })
    }

    fn hold(&mut self, event: Event) {
        self.count += 1;
        self.held_bytes += event.data().len() + EVENT_BYTES;
        if self.held_bytes > MAX_HELD_BYTES && self.count > 1 {
            self.release();
        }
        match &mut self.events {
            Some(events) => events.push(event),
            None => self.note(&event),
        }
    }

    pub(super) fn release(&mut self) {
        self.events.take().iter().flatten().for_each(|event| self.note(event));
    }

    fn note(&mut self, event: &Event) {
        match kind(event) {
            Ok(Kind::TableMap) => self.tables.iter_mut().for_each(|tables| _ = tables.insert(event.data().to_vec())),
            Ok(Kind::Query) if !is_control(event) => self.tables = None,
            _ => {}
        }
    }

    /// Whether the event with this number counts. A statement does also after a rollback, which the server logs
    /// when the transaction has changed a table that cannot be rolled back.
    pub(super) fn counts(&self, number: usize, event: &Event) -> bool {
        match kind(event) {
            Ok(Kind::Query) => !is_control(event),
            _ => !self.undone.iter().any(|range| range.contains(&number)),
        }
    }
}

fn is_control(event: &Event) -> bool {
    matches!(kind(event), Ok(Kind::Query))
        && Query::of(event).is_ok_and(|query| !matches!(control(query.text), Control::None))
}

enum Control<'a> {
    Begin,
    XaStart(&'a [u8]),
    XaEnd,
    Savepoint(Vec<u8>),
    RollbackTo(Vec<u8>),
    Rollback,
    End(Outcome),
    None,
}

/// The server writes these statements itself, always in this spelling.
fn control(text: &[u8]) -> Control<'_> {
    let name = |name: &[u8]| String::from_utf8_lossy(name).trim_matches(['`', '"']).to_lowercase().into_bytes();
    let after = |prefix: &str| text.strip_prefix(prefix.as_bytes());
    match text {
        b"BEGIN" => Control::Begin,
        b"COMMIT" => Control::End(Outcome::Committed),
        b"ROLLBACK" => Control::Rollback,
        _ => None
            .or_else(|| after("XA START ").map(Control::XaStart))
            .or_else(|| after("XA END ").map(|_| Control::XaEnd))
            .or_else(|| after("XA COMMIT ").map(|id| Control::End(Outcome::CommitsPrepared(id.to_vec()))))
            .or_else(|| after("XA ROLLBACK ").map(|id| Control::End(Outcome::RollsBackPrepared(id.to_vec()))))
            .or_else(|| after("SAVEPOINT ").map(|savepoint| Control::Savepoint(name(savepoint))))
            .or_else(|| after("ROLLBACK TO ").map(|savepoint| Control::RollbackTo(name(savepoint))))
            .unwrap_or(Control::None),
    }
}

/// MySQL 8 logs the microsecond, and 5.7 the second.
fn commit_time(gtid: &Event, parsed: Option<&GtidEvent>) -> i64 {
    let exact = parsed.map_or(0, GtidEvent::immediate_commit_timestamp);
    if exact > 0 { exact.cast_signed() } else { i64::from(gtid.header().timestamp()) * 1_000_000 }
}

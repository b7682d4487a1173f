//! The committed events of the binlog, in order and each once, across lost connections and restarts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_stream::try_stream;
use futures::stream::BoxStream;
use mysql_async::binlog::events::Event;

use super::continuity::{ResetMonitor, history_mismatch_error};
use super::event::Kind;
use super::fingerprint::{Fingerprint, Fingerprints};
use super::gtid::Gtid;
use super::retry::Retry;
use super::transactions::{Binlog, EventReader, Outcome, PASSING_READER, Transaction};
use crate::client::Position;
use crate::error::{Error, Result};

/// A larger prepared transaction is read again when it commits.
const MAX_PREPARED_BYTES: usize = 64 << 10;

pub(super) enum Entry {
    /// The events of a transaction follow. `is_alone` if there is only one.
    Begin { start: Position, micros: i64, is_alone: bool, fingerprint: Fingerprint },
    /// They were too many to hold, and have these table maps. Unless the flag is then set, they are read again.
    Large(HashSet<Vec<u8>>, Arc<AtomicBool>),
    /// A statement, a table map or rows.
    Event(Event),
    /// The server was restarted.
    Restart,
    /// All before this position has been passed on.
    Boundary { position: Position, ends_transaction: bool, gtid: Option<Gtid>, fingerprints: Fingerprints },
}

pub(super) type Log = BoxStream<'static, Result<Entry>>;

/// The state of reading the log, which survives a lost connection.
struct LogReader {
    events: Option<EventReader>,
    server_id: u32,
    /// Of the history up to the last transaction that was read.
    fingerprints: Fingerprints,
    reset_monitor: ResetMonitor,
}

impl Binlog {
    /// Follows the binlog for ever, as a replica with this id.
    pub(super) fn follow(&self, from: Position, server_id: u32, patience: Duration) -> Log {
        self.clone().entries(from, None, server_id, patience)
    }

    /// Reads a part of the binlog that exists already.
    pub(super) fn read(&self, from: Position, to: Position, patience: Duration) -> Log {
        self.clone().entries(from, Some(to), PASSING_READER, patience)
    }

    fn entries(self, mut position: Position, end: Option<Position>, server_id: u32, patience: Duration) -> Log {
        Box::pin(try_stream! {
            let (mut retry, mut prepared) = (Retry::new(patience), HashMap::new());
            let origin = position.clone();
            let fingerprints = self.fingerprints.clone();
            let mut reader = LogReader { events: None, server_id, fingerprints, reset_monitor: ResetMonitor::new() };
            while end.as_ref().is_none_or(|end| position < *end) {
                let (transaction, after) = match self.next_transaction(&mut reader, &position).await {
                    Ok(next) => next,
                    // A transaction is passed on only once it is whole, so going back to its start repeats nothing.
                    Err(error) => {
                        reader.events = None;
                        retry.after(error.at(&position)).await?;
                        continue;
                    }
                };
                retry.succeeded();
                let (ends_transaction, gtid) = (transaction.is_some(), transaction.as_ref().and_then(|found| found.gtid.clone()));
                if let Some(transaction) = transaction {
                    let (start, micros) = (transaction.start.clone(), transaction.micros);
                    let fingerprint = transaction.fingerprint.clone();
                    if let Some(mut committed) = self.committed(transaction, &mut prepared, patience).await? {
                        yield Entry::Begin { start, micros, is_alone: committed.count == 1, fingerprint };
                        if let Some(tables) = committed.tables.take().filter(|_| committed.events.is_none()) {
                            let is_unwanted = Arc::<AtomicBool>::default();
                            yield Entry::Large(tables, Arc::clone(&is_unwanted));
                            committed.count = if is_unwanted.load(Ordering::Relaxed) { 0 } else { committed.count };
                        }
                        let (mut held, mut again) = (committed.events.take().map(Vec::into_iter), None);
                        for number in 0..committed.count {
                            let event = match held.as_mut().and_then(Iterator::next) {
                                Some(event) => event,
                                None => self.event_again(&mut again, &committed.fingerprint, number, &mut retry).await?,
                            };
                            if committed.counts(number, &event) {
                                yield Entry::Event(event);
                            }
                        }
                    }
                }
                if after > position {
                    let is_new_file = position.offset == Position::FIRST_OFFSET && position != origin;
                    if is_new_file && reader.events.as_ref().is_some_and(|events| events.is_after_server_start) {
                        yield Entry::Restart;
                    }
                    position = after;
                    // A new file has no fingerprint until its first event is read.
                    if position.offset > Position::FIRST_OFFSET {
                        let fingerprints = reader.fingerprints.clone();
                        yield Entry::Boundary { position: position.clone(), ends_transaction, gtid, fingerprints };
                    }
                }
            }
        })
    }

    async fn next_transaction(
        &self,
        reader: &mut LogReader,
        from: &Position,
    ) -> Result<(Option<Transaction>, Position)> {
        let is_new_connection = reader.events.is_none();
        let events = match &mut reader.events {
            Some(events) => events,
            None => reader.events.insert(Box::pin(EventReader::open(self, from, reader.server_id)).await?),
        };
        let is_following = reader.server_id != PASSING_READER;
        // Verifying after the server has opened the file leaves no interval in which a reset is missed.
        if is_following && is_new_connection {
            Box::pin(self.verify_history(from, &reader.fingerprints)).await?;
        }
        let transaction = events.transaction(self.seen.as_deref()).await?;
        let fingerprints = &mut reader.fingerprints;
        if let Some(transaction) = &transaction {
            fingerprints.transaction = Some(transaction.fingerprint.clone());
            fingerprints.commit = transaction.to_original_commit().or_else(|| fingerprints.commit.take());
        } else if events.position == *from {
            if is_following && Box::pin(reader.reset_monitor.poll_reset(self)).await? {
                Box::pin(self.verify_history(from, fingerprints)).await?;
            }
        } else if is_following && from.offset == Position::FIRST_OFFSET {
            Box::pin(self.verify_history(from, fingerprints)).await?;
            fingerprints.file_header = Some(events.fingerprint.clone());
        }
        Ok((transaction, events.position.clone()))
    }

    /// The transaction whose events take effect with this one, if any do. XA rows are logged at `PREPARE`.
    async fn committed(
        &self,
        mut transaction: Transaction,
        prepared: &mut HashMap<Vec<u8>, Transaction>,
        patience: Duration,
    ) -> Result<Option<Transaction>> {
        let is_new = !transaction.is_seen;
        Ok(match std::mem::replace(&mut transaction.outcome, Outcome::Committed) {
            Outcome::Committed => is_new.then_some(transaction),
            Outcome::Prepared(id) => {
                if transaction.held_bytes > MAX_PREPARED_BYTES {
                    transaction.release();
                }
                prepared.insert(id, transaction);
                None
            }
            Outcome::RollsBackPrepared(id) => prepared.remove(&id).and(None),
            Outcome::CommitsPrepared(id) => match prepared.remove(&id) {
                _ if !is_new => None,
                Some(found) => Some(found),
                None => Some(Box::pin(self.find_prepared(&id, &transaction.start, patience)).await?),
            },
        })
    }

    /// Searches backwards, file by file, for a `PREPARE` from before the stream began.
    async fn find_prepared(&self, id: &[u8], commit: &Position, patience: Duration) -> Result<Transaction> {
        let mut retry = Retry::new(patience);
        loop {
            match self.search_prepared(id, commit).await {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => {
                    let problem = "an XA transaction commits whose rows were logged in a binlog that is purged";
                    return Err(Error::binlog(problem, "a new snapshot is needed").at(commit));
                }
                Err(error) => retry.after(error).await?,
            }
        }
    }

    async fn search_prepared(&self, id: &[u8], commit: &Position) -> Result<Option<Transaction>> {
        let files = self.client.connection().await?.binlog_files().await?;
        for start in files.iter().rev().map(|file| Position::start_of(file)).filter(|start| start < commit) {
            let (mut events, mut found) = (EventReader::open(self, &start, PASSING_READER).await?, None);
            while events.position.file == start.file && events.position < *commit {
                let next = events.transaction(None).await?;
                found = next.filter(|next| matches!(&next.outcome, Outcome::Prepared(known) if known == id)).or(found);
            }
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The event with this number of a transaction that was too large to hold. `reader` counts what it has read.
    async fn event_again(
        &self,
        reader: &mut Option<(EventReader, usize)>,
        fingerprint: &Fingerprint,
        number: usize,
        retry: &mut Retry,
    ) -> Result<Event> {
        loop {
            let reading = async {
                let (events, read) = match reader {
                    Some(reader) => reader,
                    None => {
                        let events = Box::pin(EventReader::open(self, &fingerprint.start, PASSING_READER)).await?;
                        if !Box::pin(self.has_events(fingerprint)).await? {
                            return Err(history_mismatch_error().at(&fingerprint.start));
                        }
                        reader.insert((events, 0))
                    }
                };
                loop {
                    if let (Kind::Query | Kind::TableMap | Kind::Rows, event) = events.next().await? {
                        *read += 1;
                        if *read > number {
                            return Ok(event);
                        }
                    }
                }
            };
            match reading.await {
                Ok(event) => {
                    retry.succeeded();
                    return Ok(event);
                }
                Err(error) => {
                    *reader = None;
                    retry.after(error).await?;
                }
            }
        }
    }
}

//! The snapshot: the table in chunks, with no lock, no write and no long transaction.
//!
//! The binlog is followed all along. Each table is read in the order of its key, so what is done of it is the keys
//! up to a boundary.
//!
//! # Invariant
//! Between rounds, the rows emitted are the table's rows in the ranges that are done, as they were at the
//! follower's position. A change in those ranges is emitted. One in the ranges of the round is merged into their
//! chunks. Any other is dropped, since a later chunk will be read after it has become visible.
//!
//! So after the last round the stream is simply at a position, and needs no memory of chunks. A round that fails
//! has emitted nothing, and is tried again.
//!
//! What a foreign key does to a chunk cannot be merged into it. Such a chunk is emitted as it was read, and all
//! changes since the low watermark are replayed over it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::exec_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use futures::future::try_join_all;

use super::cascade::Cascade;
use super::changes::Changes;
use super::feed::Feed;
use super::follower::Step;
use super::round::{CHUNK_BYTES, ChunkRange, TableReader, merge};
use super::state::Progress;
use super::tracker::START_AGAIN;
use crate::client::{Connection, Position};
use crate::error::{Error, Result};

/// With more changes between its watermarks, a round is given up and tried again after them.
const MAX_WINDOW_BYTES: usize = 64 << 20;
/// How long a table may stay too busy for a round to get through.
const PATIENCE: Duration = Duration::from_secs(120);

const SMALL_TABLES_AT_ONCE: usize = 64;
const SMALL_TABLES_PER_CONNECTION: usize = 16;

/// The rows read of a table in one round, and how far that gets it.
struct Piece {
    reader: Arc<TableReader>,
    rows: Vec<Changes>,
    reaches: Progress,
}

/// Joins consecutive chunks into one piece for each table. It stops at the first chunk that was too large to hold,
/// since progress cannot have gaps.
fn join_chunks(chunks: Vec<Option<Piece>>) -> Vec<Piece> {
    let is_complete = chunks.iter().all(Option::is_some);
    let mut pieces: Vec<Piece> = Vec::new();
    for chunk in chunks.into_iter().map_while(|chunk| chunk) {
        if is_complete {
            chunk.reader.adapt_ranges(&chunk.rows);
        }
        match pieces.last_mut().filter(|piece| piece.reader.table == chunk.reader.table) {
            Some(piece) => {
                piece.rows.extend(chunk.rows);
                piece.reaches = chunk.reaches;
            }
            None => pieces.push(chunk),
        }
    }
    pieces
}

enum Round {
    Chunks(Vec<Piece>),
    /// A table that cannot be read in ranges, and a connection that sees it exactly at the follower's position.
    Whole(Arc<TableReader>, Box<Connection>),
    Disturbed,
}

impl Feed {
    pub(super) fn next_to_copy(&self) -> Option<usize> {
        let tracker = &self.follower.tracker;
        let mut unfinished =
            (0..tracker.tables.len()).filter(|table| tracker.tables[*table].progress != Progress::Done);
        let waits = |cascade: &&Arc<Cascade>| {
            let parent =
                cascade.parent.filter(|parent| *parent != cascade.child && tracker.cascades.is_indirect(cascade));
            parent.is_some_and(|parent| tracker.tables[parent].is_copying() && !tracker.tables[parent].is_refreshed)
        };
        let obstacle = |table: usize| tracker.cascades.of_table(table).iter().find(waits);
        // In a cycle, each table waits for another.
        unfinished.clone().find(|table| obstacle(*table).is_none()).or_else(|| unfinished.next())
    }

    /// Runs one round, unless the table changes in a way that needs looking into first.
    pub(super) async fn copy_more(&mut self, table: usize) -> Result<()> {
        let (start, state) = (Instant::now(), Arc::clone(&self.follower.tracker.tables[table]));
        for disturbed in 0_u32.. {
            self.catch_up().await?;
            if !Arc::ptr_eq(&state, &self.follower.tracker.tables[table]) || self.must_examine() {
                return Ok(());
            }
            match self.read_round(table, disturbed).await {
                Ok(Round::Chunks(pieces)) => self.finish_round(pieces).await?,
                Ok(Round::Whole(reader, connection)) => self.read_whole(&reader, *connection).await?,
                Ok(Round::Disturbed) if start.elapsed() < PATIENCE => continue,
                Ok(Round::Disturbed) => break,
                // The caller follows the binlog before the next attempt, so the other tables stay current.
                Err(error) if error.is_lock_timeout() => return Ok(()),
                // DDL may have taken a column from under the query. The binlog then says what to do.
                Err(error @ (Error::Server { .. } | Error::Column { .. })) if !error.may_pass() => {
                    let versions = self.follower.tracker.versions.clone();
                    self.catch_up().await?;
                    return if self.follower.tracker.versions == versions { Err(error) } else { Ok(()) };
                }
                Err(error) => {
                    self.retry.after(error).await?;
                    continue;
                }
            }
            self.retry.succeeded();
            self.readers.retain(|table, _| self.follower.tracker.tables[*table].is_copying());
            self.note_progress();
            return self.mark().await;
        }
        let problem = format!("{} never rests long enough to be read at a known position", state.name.quoted());
        Err(Error::binlog(
            problem,
            "start while it is not written, or give it a primary key and no foreign key with an action on itself",
        ))
    }

    /// Follows the binlog into the window. Returns whether that had room, and no table was redefined.
    async fn fill_window_to(&mut self, position: &Position) -> Result<bool> {
        let mut bytes: usize = self.window.iter().map(Changes::bytes).sum();
        while bytes <= MAX_WINDOW_BYTES {
            match self.follower.next(Some(position)).await? {
                Step::Rows(changes) => {
                    bytes += changes.bytes();
                    self.window.push(changes);
                }
                Step::Statement(effects) => {
                    self.empty_window().await?;
                    return self.follow(effects).await.map(|()| false);
                }
                Step::Rest if self.follower.position >= *position => return Ok(true),
                Step::Rest => {}
            }
        }
        Ok(false)
    }

    async fn fill_window(&mut self) -> Result<bool> {
        let now = self.binlog.position().await?;
        self.fill_window_to(&now).await
    }

    pub(super) async fn empty_window(&mut self) -> Result<()> {
        for changes in std::mem::take(&mut self.window) {
            self.pass(changes).await?;
        }
        Ok(())
    }

    /// Waits until all before the follower's position is visible, which makes that a low watermark.
    ///
    /// Commits become visible in the order of the binlog. So if at most n are in flight, all but its last n are.
    async fn settle(&mut self) -> Result<bool> {
        let (low, start) = (self.follower.transactions, Instant::now());
        while start.elapsed() < PATIENCE {
            let (mut connection, in_flight) =
                self.binlog.start(|connection, _| Box::pin(connection.unfinished_commits())).await?;
            let is_passed = in_flight > 0 && in_flight <= self.follower.transactions - low;
            if in_flight == 0
                || (is_passed && connection.rows("SELECT 1 FROM DUAL WHERE @@binlog_order_commits").await?.len() == 1)
            {
                return Ok(true);
            }
            drop(connection);
            tokio::time::sleep(start.elapsed().min(Duration::from_millis(100))).await;
            if !self.fill_window().await? {
                return Ok(false);
            }
        }
        Err(Error::binlog(
            "a commit has been in flight for minutes",
            "check for a semi-synchronous replica that does not answer; on a replica whose applier is blocked, \
             grant PROCESS so that its state is visible",
        ))
    }

    fn reader(&mut self, table: usize) -> Result<Arc<TableReader>> {
        let schema = self.follower.tracker.schema(table)?;
        if let Some(reader) = self.readers.get(&table).filter(|reader| Arc::ptr_eq(&reader.schema, schema)) {
            return Ok(Arc::clone(reader));
        }
        let reader = Arc::new(TableReader::new(&self.follower.tracker, table)?);
        self.readers.insert(table, Arc::clone(&reader));
        Ok(reader)
    }

    async fn read_round(&mut self, table: usize, disturbed: u32) -> Result<Round> {
        let reader = self.reader(table)?;
        if !self.settle().await? {
            return Ok(Round::Disturbed);
        }
        // An action that passes through the table's own rows could pass through some that are not copied yet.
        let cascades = &self.follower.tracker.cascades;
        let is_tree = cascades
            .of_table(table)
            .iter()
            .any(|cascade| cascade.parent == Some(table) && cascades.is_indirect(cascade));
        if !reader.chunks.has_ranges() || is_tree || self.recovery.has_restarted(table) {
            return self.open_whole(reader).await;
        }
        let pieces = match self.small_tables(table, disturbed).await? {
            small if small.is_empty() => self.read_chunks(reader, disturbed).await?,
            small => self.read_small_tables(small).await?,
        };
        Ok(if self.fill_window().await? && self.can_replay_window(table)? {
            Round::Chunks(pieces)
        } else {
            Round::Disturbed
        })
    }

    /// The table and those after it that have so few rows that a round for each would be all round trips.
    /// It is empty unless the table itself is one of them.
    async fn small_tables(&mut self, first: usize, disturbed: u32) -> Result<Vec<Arc<TableReader>>> {
        let (tables, mut readers) = (Arc::clone(&self.follower.tracker.tables), Vec::new());
        let pending = (first..tables.len()).filter(|table| tables[*table].progress == Progress::Pending);
        for table in pending.take(SMALL_TABLES_AT_ONCE >> disturbed.min(10)) {
            let reader =
                self.follower.tracker.cascades.of_table(table).is_empty().then(|| self.reader(table)).transpose()?;
            readers.extend(
                reader.filter(|reader| reader.chunks.has_ranges() && reader.schema.rows < Some(reader.few_rows())),
            );
        }
        let begins_well = |readers: &[Arc<TableReader>]| readers.len() > 1 && readers[0].table == first;
        if begins_well(&readers) {
            // The estimates may be stale.
            let question = |reader: &Arc<TableReader>| {
                format!("SELECT 1 FROM {} LIMIT 1 OFFSET {};", reader.definition.quoted(), reader.few_rows())
            };
            let mut answers =
                self.binlog.client.query(&readers.iter().map(question).collect::<String>()).await?.into_iter();
            readers.retain(|_| answers.next().is_some_and(|rows| rows.is_empty()));
        }
        Ok(if begins_well(&readers) { readers } else { Vec::new() })
    }

    async fn read_small_tables(&mut self, readers: Vec<Arc<TableReader>>) -> Result<Vec<Piece>> {
        let (connections, batch_size) =
            (self.binlog.connections(readers.len().div_ceil(SMALL_TABLES_PER_CONNECTION)).await?, self.pace.batch_size);
        let mut shares = Vec::new();
        for (share, mut connection) in readers.chunks(readers.len().div_ceil(connections.len())).zip(connections) {
            shares.push(async move {
                let mut pieces = Vec::new();
                let mut byte_count = 0;
                // Tables that are left out are read in a later round.
                for reader in share {
                    let Some(rows) = reader.read_range(&mut connection, &ChunkRange::default(), batch_size).await?
                    else {
                        break;
                    };
                    byte_count += rows.iter().map(Changes::bytes).sum::<usize>() as u64;
                    pieces.push(Piece { reader: Arc::clone(reader), rows, reaches: Progress::Done });
                    if byte_count > CHUNK_BYTES {
                        break;
                    }
                }
                Result::<_>::Ok(pieces)
            });
        }
        Ok(try_join_all(shares).await?.into_iter().flatten().collect())
    }

    /// Reads the next chunk on each connection that is free. Each round that was disturbed halves the chunks.
    async fn read_chunks(&mut self, first: Arc<TableReader>, disturbed: u32) -> Result<Vec<Piece>> {
        let connections = self.binlog.connections(self.pace.parallelism).await?;
        let tables = Arc::clone(&self.follower.tracker.tables);
        let batch_size = self.pace.batch_size;
        let mut progress = tables[first.table].progress.clone();
        let mut reader = first;
        let mut tasks = Vec::new();
        for mut connection in connections {
            if progress == Progress::Done {
                let Some(next) = self.find_next_reader(reader.table)? else { break };
                progress = tables[next.table].progress.clone();
                reader = next;
            }
            let after = if let Progress::UpTo(boundary) = progress { Some(boundary) } else { None };
            let planned_rows = (reader.chunk_rows() >> disturbed.min(10)).max(1);
            let up_to = reader.chunks.end_of_range(&mut connection, after.as_ref(), planned_rows).await?;
            progress = up_to.clone().map_or(Progress::Done, Progress::UpTo);
            let range = ChunkRange { after, up_to, planned_rows: Some(planned_rows) };
            let (reader, reaches) = (Arc::clone(&reader), progress.clone());
            tasks.push(SpawnedTask::spawn(async move {
                let rows = reader.read_range(&mut connection, &range, batch_size).await?;
                Result::<_>::Ok(rows.map(|rows| Piece { reader, rows, reaches }))
            }));
        }
        let outcomes = try_join_all(tasks.into_iter().map(|task| async {
            task.await.map_err(|error| exec_datafusion_err!("a reader of the snapshot stopped: {error}"))?
        }));
        Ok(join_chunks(outcomes.await?))
    }

    /// The table that can share a round with the end of `finished_table`, if there is one.
    fn find_next_reader(&mut self, finished_table: usize) -> Result<Option<Arc<TableReader>>> {
        let tracker = &self.follower.tracker;
        let is_plain = |table: usize| tracker.cascades.of_table(table).is_empty();
        let next = (finished_table + 1..tracker.tables.len())
            .find(|table| tracker.tables[*table].progress != Progress::Done)
            .filter(|next| is_plain(finished_table) && is_plain(*next));
        Ok(next.map(|next| self.reader(next)).transpose()?.filter(|reader| reader.chunks.has_ranges()))
    }

    /// Without keys nothing can be merged, so no change to the table may lie between the watermarks.
    async fn open_whole(&mut self, reader: Arc<TableReader>) -> Result<Round> {
        // It is held while the consumer takes the rows, and the consumer may need the pool.
        let mut connection = self.binlog.client.writer_connection().await?;
        connection.facts().require_identity(&self.binlog.identity)?;
        let (low, high) = if reader.definition.is_innodb() {
            connection.start_snapshot_between(&reader.definition.quoted()).await?
        } else {
            // Other engines have no snapshots, but keep writers out for as long as one query runs.
            reader.wait_for_concurrent_inserts(&mut connection).await?;
            reader.chunks.select(&mut connection, None, None).await?;
            (None, self.binlog.position().await?)
        };
        // The follower's position is a low watermark too, but several round trips older.
        let mut is_quiet = true;
        if let Some(low) = low {
            is_quiet = self.fill_window_to(&low).await?;
            self.empty_window().await?;
        }
        is_quiet = is_quiet && self.fill_window_to(&high).await?;
        let cascades = &self.follower.tracker.cascades;
        for changes in &self.window {
            is_quiet &= changes.table != reader.table
                && (cascades.of_table(reader.table).is_empty() || cascades.triggers(changes)?.is_empty());
        }
        if is_quiet {
            Ok(Round::Whole(reader, Box::new(connection)))
        } else {
            connection.commit().await.map(|()| Round::Disturbed)
        }
    }

    async fn read_whole(&mut self, reader: &TableReader, mut connection: Connection) -> Result<()> {
        self.empty_window().await?;
        let can_go_back = self.follower.tracker.capture.wants_marks;
        let reading = async {
            if reader.definition.is_innodb() {
                reader.chunks.select(&mut connection, None, None).await?;
            }
            loop {
                let (rows, more) = reader.read(&mut connection, self.pace.batch_size).await?;
                self.emit(rows).await?;
                if !more {
                    return Ok(());
                }
            }
        };
        reading.await.map_err(|error: Error| match error.may_pass() && !can_go_back {
            true => {
                let name = reader.definition.quoted();
                Error::binlog(
                    format!("the snapshot of {name}, which has no key to go on from, broke off ({error})"),
                    START_AGAIN,
                )
            }
            false => error,
        })?;
        let _ = connection.commit().await;
        self.follower.tracker.state_mut(reader.table).progress = Progress::Done;
        Ok(())
    }

    /// Emits the window's changes to what was done before, and then the pieces with the rest merged in.
    async fn finish_round(&mut self, pieces: Vec<Piece>) -> Result<()> {
        let mut merged: Vec<Vec<Changes>> = vec![Vec::new(); pieces.len()];
        let is_replayed =
            pieces.iter().any(|piece| !self.follower.tracker.cascades.of_table(piece.reader.table).is_empty());
        for changes in if is_replayed { Vec::new() } else { std::mem::take(&mut self.window) } {
            if let Some(number) = pieces.iter().position(|piece| piece.reader.table == changes.table) {
                let progress = self.follower.tracker.tables[changes.table].progress.clone();
                let is_ahead: Vec<bool> = self.are_done(&changes, &progress).await?.iter().map(|done| !done).collect();
                let ahead = changes.only(&is_ahead)?;
                merged[number].push(ahead.only(&self.are_done(&ahead, &pieces[number].reaches).await?)?);
            }
            self.pass(changes).await?;
        }
        for (piece, changes) in pieces.into_iter().zip(merged) {
            for rows in merge(&piece.reader.schema.key, piece.rows, &changes)? {
                self.emit(rows).await?;
            }
            self.follower.tracker.state_mut(piece.reader.table).progress = piece.reaches;
        }
        self.empty_window().await
    }

    /// The changes to rows that the consumer has.
    pub(super) async fn covered(&mut self, changes: Changes) -> Result<Changes> {
        let state = Arc::clone(&self.follower.tracker.tables[changes.table]);
        if state.progress == Progress::Done || state.is_refreshed {
            return Ok(changes);
        }
        changes.only(&self.are_done(&changes, &state.progress).await?)
    }

    /// For each change, whether its key is within the progress.
    async fn are_done(&mut self, changes: &Changes, progress: &Progress) -> Result<Vec<bool>> {
        let (Progress::UpTo(boundary), false) = (progress, changes.kinds.is_empty()) else {
            return Ok(vec![*progress == Progress::Done; changes.kinds.len()]);
        };
        let reader = self.reader(changes.table)?;
        let keys = changes.columns(&reader.schema.key);
        loop {
            let asking = async {
                match reader.chunks.are_integers_past(&keys, boundary) {
                    Some(are_past) => Ok(are_past),
                    None => reader.chunks.are_past(&mut self.binlog.connection().await?, &keys, boundary).await,
                }
            };
            match asking.await {
                Ok(are_past) => return Ok(are_past.into_iter().map(|is_past| !is_past).collect()),
                Err(error) => self.retry.after(error).await?,
            }
        }
    }
}

//! Turns the log into batches of changes to the captured tables.

use std::collections::{HashMap, VecDeque};
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::array::TimestampMicrosecondArray;
use futures::{FutureExt, StreamExt};
use mysql_async::binlog::events::Event;

use super::bytes::{Malformed, take_number};
use super::capture::CHECKPOINTS;
use super::cascade::Act;
use super::changes::Changes;
use super::ddl::Effect;
use super::engines::{MEMORY, MYISAM};
use super::event::{Kind, Operation, RowsEvent, TableMap, kind};
use super::fingerprint::{Fingerprint, Fingerprints};
use super::gtid::GtidSet;
use super::image::{Charsets, ImageReader};
use super::labels::{recover_labels, wait_for_commits};
use super::log::{Entry, Log};
use super::logged::LoggedStatement;
use super::resolver::{MERGE_WRITE, Resolver};
use super::retry::Retry;
use super::state::Place;
use super::statements::StatementObserver;
use super::tracker::Tracker;
use super::transactions::Binlog;
use super::view::Part;
use crate::client::Position;
use crate::error::{Error, Result};
use crate::types::TextBuilder;

const MAX_BATCH_BYTES: usize = 4 << 20;
/// A server that keeps reopening tables keeps giving them new ids.
const MAX_TABLE_MAPS: usize = 100_000;
/// With more tables, room for the next batch of each would take too much memory.
const MAX_ROOMY_READERS: usize = 16;

pub(super) enum Step {
    Rows(Changes),
    /// A statement that concerns these tables. All changes before it are out.
    Statement(Vec<(usize, Effect)>),
    /// The follower is between two transactions, and all changes before are out.
    Rest,
}

pub(super) struct Follower {
    log: Log,
    pub(super) tracker: Tracker,
    charsets: Charsets,
    resolver: Resolver,
    /// All before it has been decoded.
    pub(super) position: Position,
    /// The transactions before that, of any table.
    pub(super) transactions: u64,
    pub(super) gtids: Option<GtidSet>,
    fingerprints: Fingerprints,
    pub(super) activity: u64,
    /// Whether nothing more had arrived at the last rest.
    pub(super) is_idle: bool,
    /// While it is set, changes have no positions.
    pub(super) in_snapshot: bool,
    pub(super) transaction: Transaction,
    /// The rows of the first transaction that the consumer has already.
    pub(super) rows_to_skip: u64,
    pub(super) statements: StatementObserver,
    maps: HashMap<usize, Mapped>,
    /// The map ids of the followed MyISAM tables that the transaction has locked for writing.
    locked_myisam: Vec<usize>,
    readers: HashMap<usize, ImageReader>,
    open: Open,
    closed: VecDeque<Changes>,
    batch_size: usize,
    /// An entry that has to wait until the open batches are out.
    deferred: Option<Result<Entry>>,
    /// The rows and boundaries since the last rest.
    unrested: usize,
}

pub(super) struct Transaction {
    pub(super) start: Position,
    pub(super) micros: i64,
    pub(super) is_alone: bool,
    fingerprint: Fingerprint,
    is_open: bool,
    rows: u64,
}

/// The last map that had a table id.
struct Mapped {
    logged: Vec<u8>,
    table: Option<usize>,
    is_checkpoints: bool,
    is_myisam: bool,
    /// Whether a table has been redefined since, so that the map must be interpreted again.
    is_stale: bool,
}

#[derive(Default)]
struct Open {
    batches: HashMap<usize, OpenBatch>,
    /// The table whose changes must keep their order with those of others.
    ordered: Option<usize>,
    rows: usize,
    bytes: usize,
}

struct OpenBatch {
    micros: Option<Vec<i64>>,
    positions: Option<TextBuilder>,
    acts: Option<Vec<Act>>,
    /// Its first rows are dropped.
    skipped: usize,
}

impl Follower {
    pub(super) fn open(
        binlog: &Binlog,
        server_id: u32,
        tracker: Tracker,
        charsets: Charsets,
        position: Position,
        batch_size: usize,
    ) -> Self {
        Self {
            transaction: Transaction {
                start: position.clone(),
                micros: 0,
                is_alone: false,
                fingerprint: Fingerprint::new(position.clone()),
                is_open: false,
                rows: 0,
            },
            log: binlog.follow(position.clone(), server_id, tracker.capture.options.reconnect_timeout),
            fingerprints: binlog.fingerprints.clone(),
            tracker,
            charsets,
            position,
            transactions: 0,
            gtids: None,
            activity: 0,
            is_idle: false,
            in_snapshot: false,
            rows_to_skip: 0,
            resolver: Resolver::new(binlog.clone()),
            statements: StatementObserver::default(),
            maps: HashMap::new(),
            locked_myisam: Vec::new(),
            readers: HashMap::new(),
            open: Open::default(),
            closed: VecDeque::new(),
            batch_size,
            deferred: None,
            unrested: 0,
        }
    }

    pub(super) fn to_place(&self, binlog: &Binlog, gtids: Option<GtidSet>) -> Place {
        let fingerprints = self.fingerprints.clone();
        Place { identity: Arc::clone(&binlog.identity), position: self.position.clone(), gtids, fingerprints }
    }

    /// It rests at `until`, as soon as no more has arrived, and now and then if the capture wants marks.
    pub(super) async fn next(&mut self, until: Option<&Position>) -> Result<Step> {
        loop {
            if let Some(changes) = self.closed.pop_front() {
                return Ok(Step::Rows(changes));
            }
            let is_between = !self.transaction.is_open;
            let is_overdue = self.tracker.capture.wants_marks && self.unrested >= self.batch_size;
            let is_due = is_between && (is_overdue || until.is_some_and(|until| self.position >= *until));
            self.deferred = self.deferred.take().or_else(|| self.log.next().now_or_never().map(or_malformed));
            match self.deferred.take_if(|_| !is_due) {
                Some(Ok(entry)) => {
                    let effects = self.take_in(entry).await.map_err(|error| error.at(&self.transaction.start))?;
                    if !effects.is_empty() {
                        return Ok(Step::Statement(effects));
                    }
                }
                Some(Err(error)) => return Err(error),
                None if !self.open.batches.is_empty() => self.close_batches()?,
                None if is_due || (is_between && self.unrested > 0) => {
                    (self.unrested, self.is_idle) = (0, self.deferred.is_none());
                    return Ok(Step::Rest);
                }
                None => self.wait().await,
            }
        }
    }

    /// Waits until there is something to read. It may be cancelled.
    pub(super) async fn wait(&mut self) {
        if self.deferred.is_none() {
            self.deferred = Some(or_malformed(self.log.next().await));
        }
    }

    /// Moves past the end of a transaction whose only statement has been returned.
    pub(super) async fn end_statement(&mut self) -> Result<()> {
        self.wait().await;
        let boundary = or_malformed(self.deferred.take())?;
        self.take_in(boundary).await.map(drop)
    }

    pub(super) fn forget_maps(&mut self) {
        // Further row events of the current statement may need their maps.
        self.maps.retain(|_, mapped| {
            mapped.is_stale = true;
            self.transaction.is_open
        });
        self.readers.clear();
    }

    /// Returns what the entry does to tables, if it is a statement.
    async fn take_in(&mut self, entry: Entry) -> Result<Vec<(usize, Effect)>> {
        match entry {
            Entry::Begin { start, micros, is_alone, fingerprint } => {
                self.locked_myisam.clear();
                self.transaction = Transaction { start, micros, is_alone, fingerprint, is_open: true, rows: 0 }
            }
            Entry::Boundary { position, ends_transaction, gtid, fingerprints } => {
                self.fingerprints = fingerprints;
                (self.position, self.transaction.is_open) = (position, false);
                self.unrested += 1;
                if ends_transaction {
                    (self.transactions, self.rows_to_skip) = (self.transactions + 1, 0);
                    self.gtids.take_if(|_| gtid.is_none());
                    self.gtids.iter_mut().zip(gtid).for_each(|(gtids, gtid)| gtids.insert(gtid));
                }
            }
            Entry::Large(maps, is_unwanted) => {
                let is_wanted = |map: &Vec<u8>| TableMap::parse(map).map_or(true, |map| self.followed(&map).is_some());
                is_unwanted.store(!maps.iter().any(is_wanted), Ordering::Relaxed);
                self.activity += 1;
            }
            Entry::Restart if !self.open.batches.is_empty() => {
                self.deferred = Some(Ok(Entry::Restart));
                self.close_batches()?;
            }
            Entry::Restart => {
                let emptied = self.tracker.list_followed().filter(|state| state.has_engine(MEMORY));
                let effects =
                    emptied.map(|state| Effect::Replace(state.name.clone(), "a restart of the server")).collect();
                self.transaction.start = self.position.clone();
                self.transaction.is_alone = false;
                return self.tracker.route_effects(effects, &self.position);
            }
            Entry::Event(event) => return self.take_event(event).await,
        }
        Ok(Vec::new())
    }

    async fn take_event(&mut self, event: Event) -> Result<Vec<(usize, Effect)>> {
        let map_id = take_number(&mut event.data(), 6)?;
        let (is_clear, mapped) = (self.open.batches.is_empty(), self.maps.get(&map_id));
        match kind(&event)? {
            Kind::Rows if mapped.is_some_and(|mapped| mapped.is_stale) => {
                let logged = mapped.ok_or(Malformed)?.logged.clone();
                if is_clear {
                    Box::pin(self.map_table(&logged)).await?;
                }
            }
            Kind::Rows if !self.locked_myisam.is_empty() && mapped.is_some_and(|mapped| mapped.table.is_none()) => {
                if is_clear {
                    return Box::pin(self.find_merge_writes(map_id)).await;
                }
            }
            Kind::Rows => {
                let mapped = mapped.ok_or(Malformed)?;
                self.activity += u64::from(!mapped.is_checkpoints);
                self.statements
                    .observe(mapped.table, &RowsEvent::parse(event.header().event_type_raw(), event.data())?);
                let Some(table) = mapped.table else { return Ok(Vec::new()) };
                let is_ordered = self.tracker.capture.is_chronicle || self.tracker.cascades.involve(table);
                if self.readers.get(&table).is_some_and(|reader| reader.lacks_labels) {
                    if is_clear {
                        self.open.ordered = is_ordered.then_some(table);
                        return Box::pin(self.read_rows_finding_labels(table, &event)).await;
                    }
                } else if !is_ordered || *self.open.ordered.get_or_insert(table) == table {
                    return self.read_rows(table, &event).map(|()| Vec::new());
                }
            }
            Kind::TableMap if mapped.is_some_and(|mapped| !mapped.is_stale && mapped.logged == event.data()) => {
                self.note_lock(map_id);
                return Ok(Vec::new());
            }
            Kind::TableMap if is_clear => return Box::pin(self.map_table(event.data())).await.map(|()| Vec::new()),
            _ if is_clear => return Box::pin(self.read_statement(&event)).await,
            _ => {}
        }
        self.deferred = Some(Ok(Entry::Event(event)));
        self.close_batches().map(|()| Vec::new())
    }

    async fn read_statement(&mut self, event: &Event) -> Result<Vec<(usize, Effect)>> {
        self.activity += 1;
        let mut retry = Retry::new(self.tracker.capture.options.reconnect_timeout);
        loop {
            let resolving = async {
                let statement = LoggedStatement::parse(event, &self.tracker.capture, &mut self.charsets).await?;
                self.resolver
                    .resolve_effects(&statement, &self.transaction.start, &self.tracker, &mut self.charsets)
                    .await
            };
            match resolving.await {
                Ok(effects) => return self.tracker.route_effects(effects, &self.transaction.start),
                Err(error) => retry.after(error).await?,
            }
        }
    }

    fn note_lock(&mut self, map_id: usize) {
        if self.maps.get(&map_id).is_some_and(|mapped| mapped.is_myisam) && !self.locked_myisam.contains(&map_id) {
            self.locked_myisam.push(map_id);
        }
    }

    /// Rows that are written through a `MERGE` table are logged under its name, after a map of each underlying table.
    async fn find_merge_writes(&mut self, map_id: usize) -> Result<Vec<(usize, Effect)>> {
        self.activity += 1;
        let parse_map = |id: &usize| TableMap::parse(&self.maps.get(id).ok_or(Malformed)?.logged);
        let written = parse_map(&map_id)?;
        let mut effects = Vec::new();
        for locked in self.locked_myisam.iter().filter_map(|id| parse_map(id).ok()).collect::<Vec<_>>() {
            if (locked.types, locked.metadata) != (written.types, written.metadata) {
                continue;
            }
            let mut retry = Retry::new(self.tracker.capture.options.reconnect_timeout);
            let merged = loop {
                match self.resolver.get_merged_tables(&written.name()).await {
                    Ok(merged) => break merged,
                    Err(error) => retry.after(error).await?,
                }
            };
            if merged.is_none_or(|merged| !merged.is_empty()) && self.followed(&locked).is_some() {
                effects.push(Effect::Replace(locked.name(), MERGE_WRITE));
            }
        }
        self.tracker.route_effects(effects, &self.transaction.start)
    }

    fn followed(&self, map: &TableMap<'_>) -> Option<usize> {
        self.tracker.find(&map.name()).filter(|table| !self.tracker.tables[*table].is_lost)
    }

    async fn map_table(&mut self, logged: &[u8]) -> Result<()> {
        let (map, capture) = (TableMap::parse(logged)?, Arc::clone(&self.tracker.capture));
        let table = self.followed(&map);
        if let Some(table) = table {
            self.tracker.require_fit(table)?;
            let (name, schema, wanted) =
                (&self.tracker.tables[table].name, self.tracker.schema(table)?, self.tracker.wanted(table)?);
            let mut retry = Retry::new(capture.options.reconnect_timeout);
            let reader = loop {
                match ImageReader::new(name, schema, &map, &wanted, capture.client.options(), &mut self.charsets).await
                {
                    Ok(reader) => break reader,
                    Err(error) => retry.after(error).await?,
                }
            };
            self.readers.insert(table, reader);
        }
        // Ids rise, so those of the statement at hand are among the highest.
        if self.maps.len() >= MAX_TABLE_MAPS {
            self.maps.retain(|id, _| id.abs_diff(map.id) < MAX_TABLE_MAPS / 2);
        }
        let mapped = Mapped {
            logged: logged.to_vec(),
            table,
            is_checkpoints: map.table == CHECKPOINTS.as_bytes(),
            is_myisam: table.is_some_and(|table| self.tracker.tables[table].has_engine(MYISAM)),
            is_stale: false,
        };
        self.maps.insert(map.id, mapped);
        self.note_lock(map.id);
        Ok(())
    }

    /// A label that no row had at the start is in one by now. No batch may be open.
    async fn read_rows_finding_labels(&mut self, table: usize, event: &Event) -> Result<Vec<(usize, Effect)>> {
        match self.read_rows(table, event) {
            Err(Error::Column { .. }) => {}
            outcome => return outcome.map(|()| Vec::new()),
        }
        wait_for_commits(&self.tracker.capture).await?;
        let mut schema = self.tracker.schema(table)?.as_ref().clone();
        recover_labels(&self.tracker.capture, &self.tracker.tables[table].name, &mut schema).await?;
        self.tracker.state_mut(table).schema = Some(Arc::new(schema));
        let map = self.maps.get(&take_number(&mut event.data(), 6)?).ok_or(Malformed)?.logged.clone();
        self.map_table(&map).await?;
        match self.read_rows(table, event) {
            // No row has the label any more, so a new snapshot does not need it.
            Err(Error::Column { .. }) if self.tracker.capture.copies.is_some() => {
                let name = self.tracker.tables[table].name.clone();
                Ok(vec![(table, Effect::Replace(name, "a change with a label that the metadata garbles"))])
            }
            outcome => outcome.map(|()| Vec::new()),
        }
    }

    fn read_rows(&mut self, table: usize, event: &Event) -> Result<()> {
        let (reader, capture) = (self.readers.get_mut(&table).ok_or(Malformed)?, &self.tracker.capture);
        let (before, event) = (reader.kinds.len(), RowsEvent::parse(event.header().event_type_raw(), event.data())?);
        let corrected = self.statements.correct_images(table, &event, reader)?;
        reader.read(&RowsEvent { images: corrected.as_deref().unwrap_or(event.images), ..event })?;
        let rows = reader.kinds.len() - before;
        let batch = self.open.batches.entry(table).or_insert_with(|| OpenBatch {
            micros: capture.needs(&Part::Time).then(Vec::new),
            positions: (capture.needs(&Part::Position) && !self.in_snapshot).then(|| TextBuilder::with_capacity(0)),
            acts: (!self.tracker.cascades.referring_to(table).is_empty()).then(Vec::new),
            skipped: 0,
        });
        let act = match event.operation {
            _ if !event.has_unlogged_actions() => Act::Nothing,
            Operation::Insert => Act::Nothing,
            Operation::Delete => Act::Delete,
            Operation::Update | Operation::PartialUpdate => Act::Update,
        };
        batch.acts.iter_mut().for_each(|acts| acts.resize(before + rows, act));
        batch.micros.iter_mut().for_each(|micros| micros.resize(before + rows, self.transaction.micros));
        if let Some(positions) = &mut batch.positions {
            let mut text = String::new();
            let _ = write!(text, "{}:", self.transaction.start);
            let prefix = text.len();
            let suffix = format!(":{}", self.transaction.fingerprint);
            for row in 1..=rows as u64 {
                text.truncate(prefix);
                text.push_str(itoa::Buffer::new().format(self.transaction.rows + row));
                text.push_str(&suffix);
                positions.push(text.as_bytes()).map_err(|_| Error::from(Malformed))?;
            }
        }
        batch.skipped += self.rows_to_skip.saturating_sub(self.transaction.rows).min(rows as u64) as usize;
        self.transaction.rows += rows as u64;
        (self.unrested, self.open.rows, self.open.bytes) =
            (self.unrested + rows, self.open.rows + rows, self.open.bytes + event.images.len());
        // A rest will soon close the batches, unless the transaction is large.
        let max_rows = self.batch_size * if capture.wants_marks { 2 } else { 1 };
        if self.open.rows >= max_rows || self.open.bytes >= MAX_BATCH_BYTES { self.close_batches() } else { Ok(()) }
    }

    fn close_batches(&mut self) -> Result<()> {
        let is_roomy = self.readers.len() <= MAX_ROOMY_READERS;
        for (table, OpenBatch { micros, positions, acts, skipped }) in std::mem::take(&mut self.open).batches {
            let (kinds, columns) = self.readers.get_mut(&table).ok_or(Malformed)?.finish(is_roomy);
            let changes = Changes {
                table,
                columns,
                kinds,
                micros: micros
                    .map(|micros| Arc::new(TimestampMicrosecondArray::from(micros).with_timezone("UTC")) as _),
                positions: positions.map(|mut positions| Arc::new(positions.finish()) as _),
                acts: acts.unwrap_or_default(),
                is_snapshot: false,
            };
            self.closed.push_back(if skipped > 0 { changes.slice(skipped, changes.kinds.len())? } else { changes });
        }
        Ok(())
    }
}

fn or_malformed(entry: Option<Result<Entry>>) -> Result<Entry> {
    entry.unwrap_or_else(|| Err(Malformed.into()))
}

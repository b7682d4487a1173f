//! The task that owns a catalog's live tables. It applies the feed's events, and hands out versions between them.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::error::DataFusionError;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::table::Table;
use super::version::Version;
use crate::cdc::{
    ActionEvaluator, Capture, Cascades, Cause, Copies, Definitions, Event, Events, Mark, Origin, Pace, Place, Planned,
    Request, Reread, Role, Tables,
};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::options::Startup;
use crate::types::TableName;

/// Once the tables have not changed for this long, segments are compacted for scans' sake.
const LULL: Duration = Duration::from_millis(50);

/// An error that several queries get.
pub(super) type Failure = Arc<DataFusionError>;
pub(super) type Versions = HashMap<TableName, Result<Arc<Version>, Failure>>;

pub(super) enum Command {
    Pin(Waiter),
    Release(Vec<TableName>, oneshot::Sender<()>),
}

pub(super) struct Waiter {
    pub(super) server: Planned,
    /// Whether the server is behind what the feed had read before, which means that its binlog was reset.
    pub(super) is_reset: bool,
    pub(super) tables: Vec<TableName>,
    pub(super) versions: Versions,
    pub(super) reply: oneshot::Sender<Versions>,
}

/// What the keeper shows of its state.
#[derive(Default)]
pub(super) struct Board {
    /// The rows and the bytes of each table, and whether it is loaded.
    pub(super) tables: BTreeMap<TableName, (usize, usize, bool)>,
    pub(super) place: Option<Place>,
    pub(super) lag: Duration,
}

pub(super) struct Keeper {
    client: Arc<Client>,
    limit: usize,
    board: Arc<Mutex<Board>>,
    waiters: Vec<Waiter>,
    feed: Option<Feed>,
}

/// All that is dropped when the feed fails.
struct Feed {
    events: Events,
    states: Tables,
    places: HashMap<TableName, usize>,
    cascades: Cascades,
    evaluator: ActionEvaluator,
    requested: HashSet<TableName>,
    tables: HashMap<usize, Table>,
    /// The last mark, unless changes have come since.
    mark: Option<Mark>,
    changed_at: Instant,
    /// Whether a query has been answered. If so, a failure may be one that a new start gets past.
    has_served: bool,
}

impl Keeper {
    pub(super) fn new(client: Arc<Client>, limit: usize, board: Arc<Mutex<Board>>) -> Self {
        Self { client, limit, board, waiters: Vec::new(), feed: None }
    }

    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        loop {
            let is_untidy = self.feed.as_ref().is_some_and(|feed| feed.tables.values().any(Table::is_untidy));
            let lull = self
                .feed
                .as_ref()
                .filter(|_| is_untidy || !self.board.lock().lag.is_zero())
                .map(|feed| feed.changed_at + LULL);
            let outcome = tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(command) => { self.obey(command); Ok(()) }
                    None => return,
                },
                Some(event) = async { Some(self.feed.as_mut()?.events.next().await) } => self.take_in(event).await,
                () = tokio::time::sleep_until(lull.unwrap_or_else(Instant::now).into()), if lull.is_some() => self.tidy(),
            };
            if let Err(error) = outcome {
                log::warn!("the live tables are dropped: {error}");
                let (may_pass, failure) =
                    (self.feed.as_ref().is_some_and(|feed| feed.has_served), Arc::new(error.into()));
                self.drop_feed();
                self.fail(|_| !may_pass, &failure);
            }
            self.serve();
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Pin(waiter) => {
                let is_elsewhere =
                    self.board.lock().place.as_ref().is_some_and(|place| place.compared_to(&waiter.server).is_none());
                if waiter.is_reset || is_elsewhere {
                    self.drop_feed();
                    let failure = Arc::new(Error::ServerChanged.into());
                    self.fail(|_| true, &failure);
                }
                self.waiters.push(waiter);
            }
            Command::Release(names, done) => {
                names.iter().for_each(|name| self.release(name));
                let _ = done.send(());
            }
        }
    }

    fn drop_feed(&mut self) {
        self.feed = None;
        *self.board.lock() = Board::default();
    }

    fn fail(&mut self, is_concerned: impl Fn(&TableName) -> bool, failure: &Failure) {
        for Waiter { tables, versions, .. } in &mut self.waiters {
            versions
                .extend(tables.extract_if(.., |name| is_concerned(name)).map(|name| (name, Err(Arc::clone(failure)))));
        }
    }

    fn release(&mut self, name: &TableName) {
        let Some(feed) = &mut self.feed else { return };
        feed.requested.remove(name);
        feed.places.get(name).map(|table| feed.tables.remove(table));
        feed.events.request(Request::Release(name.clone()));
        self.board.lock().tables.remove(name);
        if feed.requested.is_empty() {
            self.drop_feed();
        }
    }

    /// Asks the feed for the tables that queries wait for, and answers those that need wait no longer.
    fn serve(&mut self) {
        for mut waiter in std::mem::take(&mut self.waiters).into_iter().filter(|waiter| !waiter.reply.is_closed()) {
            if !waiter.tables.is_empty() {
                let feed = self.feed.get_or_insert_with(|| Feed::open(&self.client, waiter.server.clone()));
                for name in
                    waiter.tables.iter().filter(|name| !feed.requested.contains(name)).cloned().collect::<Vec<_>>()
                {
                    feed.requested.insert(name.clone());
                    feed.events.request(Request::Add(name));
                }
                let Some(versions) = feed.versions(&waiter) else {
                    self.waiters.push(waiter);
                    continue;
                };
                feed.has_served = true;
                waiter.versions.extend(versions);
            }
            let _ = waiter.reply.send(waiter.versions);
        }
    }

    async fn take_in(&mut self, event: Result<Option<Event>>) -> Result<()> {
        let (Some(feed), Some(event)) = (&mut self.feed, event?) else {
            return Err(Error::binlog("the feed has ended", "run the query again"));
        };
        feed.mark = None;
        let mut changed = Vec::new();
        match event {
            Event::Mark(mark) => {
                if !Arc::ptr_eq(&mark.tables, &feed.states) {
                    feed.learn(Arc::clone(&mark.tables));
                    changed.extend(0..feed.states.len());
                }
                let mut board = self.board.lock();
                board.lag = if mark.is_idle && feed.events.is_empty() { Duration::ZERO } else { mark.age() };
                board.place = Some(mark.place.clone());
                feed.mark = Some(mark);
            }
            Event::Rows(changes) => {
                changed.push(changes.table);
                feed.evaluator.observe_changes(&changes)?;
                feed.tables.get_mut(&changes.table).map(|table| table.take_in(changes)).transpose()?;
            }
            Event::Cascade(trigger) => {
                let mut pending = VecDeque::from([trigger]);
                while let Some(trigger) = pending.pop_front() {
                    changed.push(trigger.cascade.child);
                    let Some(table) = feed.tables.get_mut(&trigger.cascade.child) else { continue };
                    pending.extend(table.cascade(&trigger, &feed.cascades, &mut feed.evaluator).await?);
                }
            }
            Event::Defined(definitions) => feed.define(definitions)?,
            Event::Viewed { .. } | Event::RowLog(_) => {}
        }
        self.account(&changed);
        Ok(())
    }

    fn evict(&mut self, name: &TableName, error: Error) {
        log::warn!("a live table is dropped: {error}");
        self.fail(|waiting| waiting == name, &Arc::new(error.into()));
        self.release(name);
    }

    /// Shows the sizes of tables that have changed. If they have grown past the limit, the first has to go.
    fn account(&mut self, changed: &[usize]) {
        let Some(feed) = self.feed.as_mut().filter(|_| !changed.is_empty()) else { return };
        feed.changed_at = Instant::now();
        let mut board = self.board.lock();
        for (state, table) in changed.iter().map(|table| (&feed.states[*table], feed.tables.get(table))) {
            match table {
                Some(table) => {
                    board.tables.insert(state.name.clone(), (table.version.rows, table.bytes(), !state.is_copying()))
                }
                None => board.tables.remove(&state.name),
            };
        }
        let is_over = board.tables.values().map(|(_, bytes, _)| bytes).sum::<usize>() > self.limit;
        drop(board);
        if let Some(table) = changed.iter().find(|table| is_over && feed.tables.contains_key(table)) {
            let name = feed.states[*table].name.clone();
            let reason = format!(
                "the live tables would take more than their memory limit of {} bytes; raise the option 'live.memory-limit', or free some with RELEASE LIVE TABLE",
                self.limit
            );
            self.evict(&name, Error::refused(format!("keep {} live", name.quoted()), reason));
        }
    }

    fn tidy(&mut self) -> Result<()> {
        let Some(feed) = &mut self.feed else { return Ok(()) };
        self.board.lock().lag = Duration::ZERO;
        let (mut untidy, mut has_worked) = (Vec::new(), false);
        for (number, table) in feed.tables.iter_mut().filter(|(_, table)| table.is_untidy()) {
            has_worked |= table.tidy(true)?;
            untidy.push(*number);
        }
        let since = feed.changed_at;
        self.account(&untidy);
        self.feed.iter_mut().for_each(|feed| feed.changed_at = if has_worked { since } else { Instant::now() });
        Ok(())
    }
}

impl Feed {
    fn open(client: &Arc<Client>, server: Planned) -> Self {
        let copies = Copies { selects: Box::new(|_| false), takes_new_tables: false, takes_ancestors: true };
        let capture = Capture {
            client: Arc::clone(client),
            options: client.options().stream.clone().with_startup(Startup::Initial).with_bounded(false),
            tables: Vec::new(),
            views: Vec::new(),
            copies: Some(copies),
            is_chronicle: false,
            wants_marks: true,
        };
        let parallelism = std::thread::available_parallelism().map_or(1, usize::from).min(8);
        let pace = Pace { batch_size: super::segment::MAX_ROWS, parallelism, events_ahead: 16 };
        Self {
            events: Events::open(Arc::new(capture), Origin::Planned(server), pace),
            states: Tables::default(),
            places: HashMap::new(),
            cascades: Cascades::default(),
            evaluator: ActionEvaluator::new(Arc::clone(client)),
            requested: HashSet::new(),
            tables: HashMap::new(),
            mark: None,
            changed_at: Instant::now(),
            has_served: false,
        }
    }

    fn learn(&mut self, states: Tables) {
        self.places = states.iter().enumerate().map(|(table, state)| (state.name.clone(), table)).collect();
        self.tables.retain(|table, _| states[*table].role == Role::Read && states[*table].schema.is_some());
        (self.cascades, self.states) = (Cascades::of(&states), states);
    }

    fn define(&mut self, Definitions { changes, tables, reply }: Definitions) -> Result<()> {
        self.learn(Arc::clone(&tables));
        let mut rereads = Vec::new();
        for (change, state) in changes.iter().map(|change| (change, &tables[change.table])) {
            let Some(schema) = state.schema.clone() else { continue };
            let keeps_rows = match (&change.cause, self.tables.get_mut(&change.table)) {
                (Cause::Altered { rewritten }, Some(table)) => {
                    rewritten.is_empty() && table.alter(Arc::clone(&schema))?
                }
                (Cause::Described, Some(table)) => {
                    table.version.schema.key == schema.key && table.alter(Arc::clone(&schema))?
                }
                (Cause::Altered { .. } | Cause::Described | Cause::Truncated, None) => continue,
                _ => false,
            };
            self.evaluator.forget_table(change.table);
            if !keeps_rows {
                self.tables.insert(change.table, Table::new(schema));
                rereads.extend(
                    matches!(change.cause, Cause::Altered { .. } | Cause::Described)
                        .then_some((change.table, Reread::Rows)),
                );
            }
        }
        let _ = reply.send(rereads);
        Ok(())
    }

    /// `None` until the feed has got far enough, with all the tables loaded.
    fn versions(&self, waiter: &Waiter) -> Option<Versions> {
        self.mark.as_ref()?.place.compared_to(&waiter.server).filter(|order| *order != Ordering::Less)?;
        let version = |name: &TableName| {
            let table = self.places.get(name)?;
            let state = Some(&self.states[*table]).filter(|state| state.role == Role::Read && !state.is_copying())?;
            let version = match state.schema {
                Some(_) => Ok(Arc::clone(&self.tables.get(table)?.version)),
                None => Err(Arc::new(Error::not_found("table", &name.to_string(), "; it has been dropped").into())),
            };
            Some((name.clone(), version))
        };
        waiter.tables.iter().map(version).collect()
    }
}

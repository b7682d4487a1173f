//! A catalog's live tables, as queries reach them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use parking_lot::Mutex;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::sync::{OnceCell, mpsc, oneshot};

use super::keeper::{Board, Command, Failure, Keeper, Versions, Waiter};
use super::version::Version;
use crate::cdc::{LagTracker, Planned, sample_source};
use crate::client::{Client, quote};
use crate::error::{Error, Result};
use crate::types::TableName;

/// One task reads all live tables, so it waits only this long for a locked table before it serves the others.
const LOCK_WAIT_SECONDS: u32 = 1;

/// A table that is in memory, or on its way there.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LiveTableStatus {
    /// The name of its database.
    pub database: String,
    /// Its name.
    pub table: String,
    /// Whether all its rows are there.
    pub is_loaded: bool,
    /// The rows so far.
    pub rows: u64,
    /// The memory that they and their index take.
    pub bytes: u64,
    /// How far the copy is behind the server. A query waits that out.
    pub lag: Duration,
}

pub(crate) struct LiveTables {
    client: Arc<Client>,
    board: Arc<Mutex<Board>>,
    lag: Arc<Mutex<LagTracker>>,
    keeper: Mutex<Option<(mpsc::UnboundedSender<Command>, SpawnedTask<()>)>>,
    /// Where the server was when it was last asked, and when the question was sent.
    server: Mutex<Option<(Instant, Planned)>>,
    /// The tables of the scans that are planned. Any of those may be part of a query that begins to run.
    demands: Mutex<Vec<Weak<[TableName]>>>,
    pins: Mutex<Vec<Weak<Pin>>>,
}

/// The versions that one query reads. The nodes of a running query know each other by their context.
pub(super) struct Pin {
    context: Weak<TaskContext>,
    made_at: Instant,
    versions: OnceCell<Result<Versions, Failure>>,
}

impl Pin {
    pub(super) fn is_for(&self, context: &Arc<TaskContext>) -> bool {
        self.context.as_ptr() == Arc::as_ptr(context)
    }
}

impl LiveTables {
    pub(crate) fn new(client: &Arc<Client>) -> Arc<Self> {
        let (board, lag, keeper, server, demands, pins) = Default::default();
        Arc::new(Self { client: Arc::clone(client), board, lag, keeper, server, demands, pins })
    }

    pub(crate) fn status(&self) -> Vec<LiveTableStatus> {
        let board = self.board.lock();
        let lag = board.lag.max(update_lag(&mut self.lag.lock(), &board));
        let status = |(name, (rows, bytes, is_loaded)): (&TableName, &(usize, usize, bool))| LiveTableStatus {
            database: name.database.clone(),
            table: name.table.clone(),
            is_loaded: *is_loaded,
            rows: *rows as u64,
            bytes: *bytes as u64,
            lag,
        };
        board.tables.iter().map(status).collect()
    }

    /// The rows and the bytes of the tables, if they are all loaded.
    pub(super) fn size(&self, tables: &[TableName]) -> Option<(usize, usize)> {
        let board = self.board.lock();
        let add = |(rows, bytes), name| {
            board.tables.get(name).filter(|table| table.2).map(|table| (rows + table.0, bytes + table.1))
        };
        tables.iter().try_fold((0, 0), add)
    }

    pub(crate) async fn release(&self, tables: Vec<TableName>) {
        let (done, is_done) = oneshot::channel();
        self.send(Command::Release(tables, done));
        let _ = is_done.await;
    }

    pub(crate) fn close(&self) {
        self.keeper.lock().take();
        *self.board.lock() = Board::default();
    }

    /// Starts the keeper if there is none, or if its runtime has ended.
    fn send(&self, command: Command) {
        let mut keeper = self.keeper.lock();
        keeper.take_if(|(commands, _)| commands.is_closed());
        let (commands, _) = keeper.get_or_insert_with(|| {
            let (commands, received) = mpsc::unbounded_channel();
            (commands, self.spawn_keeper(received))
        });
        let _ = commands.send(command);
    }

    fn spawn_keeper(&self, commands: mpsc::UnboundedReceiver<Command>) -> SpawnedTask<()> {
        let mut options = self.client.options().for_copies();
        options.lock_wait_seconds = Some(LOCK_WAIT_SECONDS);
        let memory_limit = options.live.memory_limit.unwrap_or_else(|| machine_memory() / 2);
        let client = Client::new(options);
        let board = Arc::clone(&self.board);
        let lag = Arc::clone(&self.lag);
        *board.lock() = Board::default();
        *lag.lock() = LagTracker::default();
        let keeper =
            Keeper::new(Arc::clone(&client), memory_limit.try_into().unwrap_or(usize::MAX), Arc::clone(&board));
        SpawnedTask::spawn(async move {
            let sampling = sample_source(&client, |sample| {
                let board = board.lock();
                let mut lag = lag.lock();
                lag.record_sample(sample);
                update_lag(&mut lag, &board);
            });
            tokio::select! {
                biased;
                () = keeper.run(commands) => {}
                _ = sampling => {}
            }
        })
    }

    /// Waits, on a connection of the query's own, until no table that must be loaded is locked.
    async fn wait_for_table_locks(&self, tables: &[TableName]) -> Result<()> {
        let statements: String = {
            let board = self.board.lock();
            let unloaded = tables.iter().filter(|name| !board.tables.contains_key(name));
            unloaded.map(|name| quote::to_open_statement(&name.quoted())).collect()
        };
        if statements.is_empty() {
            return Ok(());
        }
        match self.client.query(&statements).await {
            // The keeper reports a dropped table for that table alone.
            Err(error) if error.is_absent() => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// The tables as they are now, loaded first if need be.
    pub(super) async fn versions(&self, tables: Vec<TableName>) -> Result<Versions> {
        self.wait_for_table_locks(&tables).await?;
        let (asked_at, read) = (Instant::now(), self.board.lock().place.clone());
        let recent =
            self.server.lock().clone().filter(|(at, _)| at.elapsed() < self.client.options().live.max_staleness);
        let (server, is_reset) = match recent {
            Some((_, server)) => (server, false),
            None => {
                let server = Planned::now(&self.client).await?;
                *self.server.lock() = Some((asked_at, server.clone()));
                let is_reset = read.and_then(|read| read.compared_to(&server)).is_some_and(std::cmp::Ordering::is_gt);
                (server, is_reset)
            }
        };
        let (reply, versions) = oneshot::channel();
        self.send(Command::Pin(Waiter { server, is_reset, tables, versions: Versions::new(), reply }));
        versions.await.map_err(|_| Error::refused("read a live table", "its catalog has been closed"))
    }

    pub(super) fn demand(&self, tables: &Arc<[TableName]>) {
        let mut demands = self.demands.lock();
        demands.retain(|demand| demand.strong_count() > 0);
        demands.push(Arc::downgrade(tables));
    }

    /// The pin of the query that runs in this context, unless it was made before a time, or has been used before.
    pub(super) fn pin(&self, context: &Arc<TaskContext>, planned_at: Instant, used: Option<&Arc<Pin>>) -> Arc<Pin> {
        let mut pins = self.pins.lock();
        pins.retain(|pin| pin.strong_count() > 0);
        let latest = pins.iter().rev().filter_map(Weak::upgrade).find(|pin| pin.is_for(context));
        latest
            .filter(|pin| pin.made_at >= planned_at && used.is_none_or(|used| !Arc::ptr_eq(used, pin)))
            .unwrap_or_else(|| {
                let pin = Arc::new(Pin {
                    context: Arc::downgrade(context),
                    made_at: Instant::now(),
                    versions: OnceCell::new(),
                });
                pins.push(Arc::downgrade(&pin));
                pin
            })
    }

    pub(super) async fn pinned<'a>(&self, pin: &'a Pin) -> Result<&'a Versions> {
        let versions = pin.versions.get_or_init(|| {
            let demands: Vec<_> = self.demands.lock().iter().filter_map(Weak::upgrade).collect();
            let tables: BTreeSet<_> = demands.iter().flat_map(|demand| demand.iter()).cloned().collect();
            async { self.versions(tables.into_iter().collect()).await.map_err(|error| Arc::new(error.into())) }
        });
        versions.await.as_ref().map_err(shared)
    }
}

pub(super) fn version_of<'a>(versions: &'a Versions, name: &TableName) -> Result<&'a Arc<Version>> {
    versions.get(name).ok_or_else(|| Error::not_found("live table", &name.to_string(), ""))?.as_ref().map_err(shared)
}

/// Tells `lag` which position the keeper has applied, and returns the result.
fn update_lag(lag: &mut LagTracker, board: &Board) -> Duration {
    if let Some(applied) = &board.place {
        lag.record_applied(applied, None);
    }
    lag.compute_lag()
}

fn shared(failure: &Failure) -> Error {
    DataFusionError::Shared(Arc::clone(failure)).into()
}

/// A container may have less than its host.
fn machine_memory() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory())
}

impl fmt::Debug for LiveTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LiveTables").field(&self.client).finish()
    }
}

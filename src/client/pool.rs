//! The connection pool.
//!
//! It is ours and not the driver's, because that one is tied to one runtime, resets every connection that
//! comes back, drains abandoned results, and cannot offer several connections without waiting for them.
//!
//! # Invariants
//! - Nobody waits for a connection while holding one: further connections are taken only if they are free.
//! - Writers never hold all connections, since each may be waiting for a scan. A pool of one lets a writer in beside it.
//! - An idle connection has no open result and no open transaction.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, RwLock, Semaphore};

use super::connect::{Connector, Link};
use super::{Connection, SessionSettings, TextRow};
use crate::error::{Error, Result};
use crate::options::MySqlOptions;

pub(crate) struct Client {
    pub(super) connector: Connector,
    permits: Arc<Semaphore>,
    writers: Arc<Semaphore>,
    /// Held for reading by each task that tidies up after a dropped statement.
    chores: Arc<RwLock<()>>,
    idle: Mutex<Vec<Link>>,
    waiting: AtomicUsize,
}

impl Client {
    /// Opens nothing yet.
    pub(crate) fn new(options: MySqlOptions) -> Arc<Self> {
        Arc::new(Self {
            permits: Arc::new(Semaphore::new(options.pool_size)),
            writers: Arc::new(Semaphore::new(writer_limit(&options))),
            chores: Arc::default(),
            connector: Connector::new(options),
            idle: Mutex::default(),
            waiting: AtomicUsize::new(0),
        })
    }

    pub(crate) fn options(&self) -> &MySqlOptions {
        &self.connector.options
    }

    /// Runs statements that only read, and returns the rows of each one that has a result.
    pub(crate) async fn query(self: &Arc<Self>, sql: &str) -> Result<Vec<Vec<TextRow>>> {
        let (_, results) = self.start(sql, |connection, sql| Box::pin(connection.query(sql))).await?;
        Ok(results)
    }

    /// Runs one statement that only reads.
    pub(crate) async fn rows(self: &Arc<Self>, sql: &str) -> Result<Vec<TextRow>> {
        Ok(self.query(sql).await?.pop().unwrap_or_default())
    }

    /// Waits for a connection that is known to be alive.
    pub(crate) async fn connection(self: &Arc<Self>) -> Result<Connection> {
        let permit = self.wait_for_permit().await?;
        self.live_connection(permit).await
    }

    /// Waits for a connection that may be held while its holder waits for a scan.
    pub(crate) async fn writer_connection(self: &Arc<Self>) -> Result<Connection> {
        let mut permits = vec![acquire(&self.writers).await?];
        if self.options().pool_size > 1 {
            let _waiting = self.announce_waiting();
            permits.push(acquire(&self.permits).await?);
        }
        self.live_connection(permits.into()).await
    }

    /// Up to `wanted` more connections: those that are free now and that the server admits.
    pub(crate) async fn spare_connections(self: &Arc<Self>, wanted: usize) -> Vec<Connection> {
        let permits: Vec<_> = (0..wanted).map_while(|_| Arc::clone(&self.permits).try_acquire_owned().ok()).collect();
        let opened = join_all(permits.into_iter().map(|permit| self.live_connection(Arc::new([permit])))).await;
        opened
            .into_iter()
            .filter_map(|outcome| outcome.inspect_err(|error| log::info!("no spare connection: {error}")).ok())
            .collect()
    }

    /// Waits for a connection and takes a first step on it. The step must be safe to repeat: it doubles as the
    /// check that an idle connection is still alive, which saves a round trip.
    pub(crate) async fn start<T>(self: &Arc<Self>, sql: &str, step: FirstStep<T>) -> Result<(Connection, T)> {
        let permit = self.wait_for_permit().await?;
        self.start_with(permit, sql, step).await
    }

    /// As [`Self::start`], with [`Connection::select`] as the step.
    pub(crate) async fn start_select(self: &Arc<Self>, settings: &SessionSettings, sql: &str) -> Result<Connection> {
        let permit = self.wait_for_permit().await?;
        let statement = Statement { settings: settings.clone(), sql: sql.to_owned() };
        let step: FirstStep<(), Statement> =
            |connection, statement| Box::pin(connection.select(&statement.settings, &statement.sql));
        Ok(self.start_with(permit, &statement, step).await?.0)
    }

    async fn live_connection(self: &Arc<Self>, permit: Permit) -> Result<Connection> {
        Ok(self.start_with(permit, "DO 0", |connection, sql| Box::pin(connection.query(sql))).await?.0)
    }

    async fn start_with<T, A: ?Sized>(
        self: &Arc<Self>,
        permit: Permit,
        argument: &A,
        step: FirstStep<T, A>,
    ) -> Result<(Connection, T)> {
        if let Some(link) = self.take_idle() {
            let mut connection = Connection::new(Arc::clone(self), link, Arc::clone(&permit));
            match step(&mut connection, argument).await {
                Err(error @ Error::ConnectionLost { .. }) => log::debug!("replacing a dead connection: {error}"),
                outcome => return outcome.map(|value| (connection, value)),
            }
        }
        let mut connection = Connection::new(Arc::clone(self), self.connector.open().await?, permit);
        let value = step(&mut connection, argument).await?;
        Ok((connection, value))
    }

    async fn wait_for_permit(&self) -> Result<Permit> {
        let _waiting = self.announce_waiting();
        Ok(Arc::new([acquire(&self.permits).await?]))
    }

    /// Tells stalled scans, until the guard drops, that somebody needs what they hold.
    pub(crate) fn announce_waiting(&self) -> Waiting<'_> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        Waiting(&self.waiting)
    }

    pub(crate) fn is_contended(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    fn take_idle(&self) -> Option<Link> {
        let runtime = Handle::current().id();
        let mut idle = self.idle.lock();
        match idle.iter().rposition(|link| link.runtime.id() == runtime) {
            Some(position) => Some(idle.remove(position)),
            None => {
                // One of another runtime makes way for the connection about to be opened.
                idle.pop();
                None
            }
        }
    }

    pub(super) fn put_idle(&self, link: Link) {
        self.idle.lock().push(link);
    }

    /// Runs a task that tidies up after something dropped, and that [`Self::close`] waits for.
    pub(crate) fn tidy_up(&self, runtime: &Handle, chore: impl Future<Output = ()> + Send + 'static) {
        let pending = Arc::clone(&self.chores).try_read_owned();
        #[expect(clippy::disallowed_methods, reason = "it must outlive what was dropped")]
        runtime.spawn(async move {
            chore.await;
            drop(pending);
        });
    }

    /// Waits until all connections are back and all is tidied up, then disconnects for good.
    pub(crate) async fn close(&self) {
        drop(self.chores.write().await);
        for (semaphore, all) in
            [(&self.writers, writer_limit(self.options())), (&self.permits, self.options().pool_size)]
        {
            let _all = semaphore.acquire_many(all.try_into().unwrap_or(u32::MAX)).await;
            semaphore.close();
        }
        while let Some(link) = self.take_idle() {
            let _ = link.conn.disconnect().await;
        }
    }
}

fn writer_limit(options: &MySqlOptions) -> usize {
    options.pool_size.saturating_sub(1).max(1)
}

async fn acquire(semaphore: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    Arc::clone(semaphore).acquire_owned().await.map_err(|_| Error::refused("use the catalog", "it has been closed"))
}

/// A place in the pool. It is shared with the task that ends an abandoned session.
pub(super) type Permit = Arc<[OwnedSemaphorePermit]>;

pub(crate) type FirstStep<T, A = str> = for<'a> fn(&'a mut Connection, &'a A) -> BoxFuture<'a, Result<T>>;

struct Statement {
    settings: SessionSettings,
    sql: String,
}

pub(crate) struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.options().username, self.options().address())
    }
}

//! Gets a stream ready: where it starts, with which schemas, and under which replica id.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::capture::Capture;
use super::defaults::Defaults;
use super::follower::Follower;
use super::history;
use super::image::Charsets;
use super::state::{Mark, Progress, Role};
use super::tracker::{Server, Tracker};
use super::transactions::Binlog;
use crate::client::{Client, Connection, Position};
use crate::error::{Error, Result};
use crate::options::Startup;
use crate::types::TableName;

/// The server holds the id of a reader that is gone for up to two heartbeats.
const ID_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) enum Origin {
    /// As the capture's options say.
    Planned(Planned),
    /// The tables at these places are to be copied again.
    Mark(Box<Mark>, Vec<usize>),
}

/// The server and its position when the tables were listed.
#[derive(Debug, Clone)]
pub(crate) struct Planned {
    pub(crate) identity: Arc<str>,
    pub(super) position: Position,
}

impl Planned {
    pub(crate) async fn now(client: &Arc<Client>) -> Result<Self> {
        let (connection, position) = client.start("", |connection, _| Box::pin(connection.position())).await?;
        Ok(Self { identity: connection.facts().identity.as_str().into(), position })
    }
}

pub(super) struct Started {
    pub(super) binlog: Binlog,
    pub(super) follower: Follower,
    /// The server's position at the start.
    pub(super) end: Position,
    pub(super) gtids_from: Position,
    pub(super) unlisted: Vec<TableName>,
    /// Set if the checkpoint follows actions that the server logs by now: the last position that may lack them.
    pub(super) backlog_end: Option<Position>,
}

pub(super) async fn start(capture: &Arc<Capture>, origin: &Origin, batch_size: usize) -> Result<Started> {
    let mut connection = capture.client.connection().await?;
    let identity = connection.facts().identity.as_str().into();
    let mut binlog = Binlog::new(Arc::clone(&capture.client), identity);
    let (server, end, files) =
        (server(&mut connection).await?, connection.position().await?, connection.binlog_files().await?);
    let server_id = server_id(capture, &mut connection).await?;
    let mut charsets = Charsets::new(&capture.client, &mut connection).await?;
    drop(connection);
    let logs_cascades = server.logs_cascades;
    let (tracker, position, rows_to_skip) = match origin {
        Origin::Mark(mark, lost) => {
            let position = binlog.resume(mark, &files, &end, capture).await?;
            let mut tracker = restored(capture, server, mark, &position);
            lost.iter().for_each(|table| tracker.lose(*table));
            tracker.reconcile_keys().await?;
            (tracker, position, 0)
        }
        Origin::Planned(planned) if planned.identity != binlog.identity => return Err(Error::ServerChanged),
        Origin::Planned(planned) => {
            let mut tracker = Tracker::new(Arc::clone(capture), server, planned.position.clone());
            let (given, rows_to_skip) = binlog.startup(capture, planned, &files, &end).await?;
            let position = match given {
                None if capture.copies.is_some() => planned.position.clone(),
                given => rewound(&mut tracker, &binlog, given, planned, &mut charsets).await?,
            };
            (tracker, position, rows_to_skip)
        }
    };
    let backlog_end = (logs_cascades && !tracker.server.logs_cascades).then(|| end.clone());
    let is_unlisted =
        |name: &&TableName| tracker.find(name).is_none_or(|table| tracker.tables[table].role != Role::Read);
    let unlisted = capture.tables.iter().filter(is_unlisted).cloned().collect();
    let (gtids, gtids_from) = match origin {
        Origin::Mark(mark, _) if mark.place.gtids.is_some() => (mark.place.gtids.clone(), position.clone()),
        _ if capture.wants_marks => binlog.executed_gtids().await?,
        _ => (None, position.clone()),
    };
    let mut follower = Follower::open(&binlog, server_id, tracker, charsets, position, batch_size);
    (follower.gtids, follower.rows_to_skip) = (gtids, rows_to_skip);
    Ok(Started { binlog, follower, end, gtids_from, unlisted, backlog_end })
}

fn restored(capture: &Arc<Capture>, mut server: Server, mark: &Mark, position: &Position) -> Tracker {
    server.defaults.of_databases = Arc::clone(&mark.defaults);
    server.logs_cascades &=
        mark.tables.iter().filter_map(|state| state.schema.as_ref()).all(|schema| schema.cascades.is_empty());
    let mut tracker = Tracker::new(Arc::clone(capture), server, position.clone());
    mark.tables.iter().for_each(|state| _ = tracker.restore(Arc::clone(state)));
    tracker.link();
    tracker.release_unused_tables();
    tracker
}

/// Gives the tracker today's tables with the schemas of the start, and returns that. Without one it is now.
async fn rewound(
    tracker: &mut Tracker,
    binlog: &Binlog,
    start: Option<Position>,
    planned: &Planned,
    charsets: &mut Charsets,
) -> Result<Position> {
    let (capture, has_snapshot) = (Arc::clone(&tracker.capture), start.is_none());
    for name in &capture.tables {
        tracker.add(name.clone(), Role::Read);
    }
    let keys = tracker.add_ancestors().await?;
    let table_count = tracker.tables.len();
    // A shard that was created since the query was planned would be missed by a snapshot that began after that.
    let start =
        start.or_else(|| capture.views.iter().any(|view| view.pattern.is_some()).then(|| planned.position.clone()));
    let position = history::rewind(tracker, binlog, start.as_ref(), charsets).await?;
    tracker.attach_ancestor_keys(&keys)?;
    for table in (0..table_count).filter(|_| has_snapshot) {
        let state = tracker.state_mut(table);
        let has_rows = state.schema.is_some() && state.role == Role::Read;
        state.progress = if has_rows { Progress::Pending } else { Progress::Done };
    }
    if capture.options.startup == Startup::Latest && capture.copies.is_none() {
        tracker.snapshot_retained_tables();
    }
    Ok(position)
}

async fn server(connection: &mut Connection) -> Result<Server> {
    let sql = "SELECT @@lower_case_table_names, @@global.collation_server /*!90600 , @@innodb_native_foreign_keys */; \
               SELECT SCHEMA_NAME, DEFAULT_COLLATION_NAME FROM information_schema.SCHEMATA";
    let results = connection.query(sql).await?;
    let setting = |index| results.first()?.first()?.number::<u8>(index);
    let of_databases = results.last().into_iter().flatten().map(|row| (row.text(0), row.text(1))).collect();
    let of_server = results.iter().flatten().next().map(|row| row.text(1)).unwrap_or_default();
    // A replica applies the events of an older source through InnoDB, which logs no actions.
    let logs_cascades = setting(2) == Some(0) && connection.rows("SHOW REPLICA STATUS").await?.is_empty();
    Ok(Server { folds_names: setting(0) != Some(0), logs_cascades, defaults: Defaults::new(of_server, of_databases) })
}

/// A second reader with an id would evict the first.
async fn server_id(capture: &Capture, connection: &mut Connection) -> Result<u32> {
    let random = RandomState::new().hash_one(()) as u32;
    let Some(range) = capture.options.server_ids.clone() else { return Ok(random | 1 << 31) };
    let sql = if connection.facts().is_mysql_from((8, 0, 22)) { "SHOW REPLICAS" } else { "SHOW SLAVE HOSTS" };
    let deadline = Instant::now() + ID_PATIENCE;
    loop {
        let taken: HashSet<u32> = connection.rows(sql).await?.iter().filter_map(|row| row.number(0)).collect();
        if let Some(id) = claim(&connection.facts().identity, range.clone().filter(|id| !taken.contains(id)), random) {
            return Ok(id);
        }
        if Instant::now() > deadline {
            let ids = if range.start() == range.end() {
                range.start().to_string()
            } else {
                format!("{}-{}", range.start(), range.end())
            };
            return Err(Error::binlog(
                format!("the server-id {ids} is in use by another reader"),
                "give each its own, or leave the option out",
            ));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Streams of one query start together, before the server lists any of them. So they tell each other.
fn claim(server: &str, unlisted: impl Iterator<Item = u32>, random: u32) -> Option<u32> {
    static CLAIMS: Mutex<Vec<(String, u32, Instant)>> = Mutex::new(Vec::new());
    let mut claims = CLAIMS.lock();
    claims.retain(|(_, _, since)| since.elapsed() < ID_PATIENCE / 2);
    let free: Vec<u32> =
        unlisted.filter(|id| !claims.iter().any(|claim| claim.0 == server && claim.1 == *id)).take(1_000).collect();
    let id = *free.get(random as usize % free.len().max(1))?;
    claims.push((server.to_owned(), id, Instant::now()));
    Some(id)
}

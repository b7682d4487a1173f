//! The only module that opens connections: the pool, TLS, quoting, server facts and snapshots.

mod appliers;
mod binlog;
mod connect;
mod connection;
mod grants;
mod pool;
pub(crate) mod position;
pub(crate) mod quote;
mod row;
mod settings;
mod snapshot;
mod supervise;
mod time_zone;

pub(crate) use binlog::Dump;
pub(crate) use connect::ServerFacts;
pub(crate) use connection::{Connection, ResultRows};
pub(crate) use grants::Grants;
pub(crate) use pool::{Client, FirstStep};
pub(crate) use position::Position;
pub(crate) use row::TextRow;
pub(crate) use settings::SessionSettings;
pub(crate) use snapshot::{Obstacle, SnapshotTable, server_obstacle, share_snapshot};
pub(crate) use supervise::ER_TABLEACCESS_DENIED;
pub(crate) use time_zone::TimeZone;

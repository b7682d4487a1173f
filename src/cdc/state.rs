//! All that a feed must remember in order to go on. Checkpoints store it, so a change here is one of their format.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprints;
use super::gtid::GtidSet;
use super::schema::TableSchema;
use super::start::Planned;
use crate::client::Position;
use crate::scan::{Boundary, is_key_literal};
use crate::types::TableName;

/// A point between two transactions, at which the consumer has been given all that came before.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(crate) place: Place,
    pub(crate) tables: Tables,
    /// The default collation of each database.
    pub(crate) defaults: Arc<BTreeMap<String, String>>,
    /// When the last transaction was committed.
    pub(crate) micros: i64,
    /// It grows with every transaction, except those that only write checkpoints.
    pub(crate) activity: u64,
    /// Whether nothing more had arrived.
    pub(crate) is_idle: bool,
    /// Whether a statement on one of the tables comes next, which may stop the feed or its consumer.
    pub(crate) precedes_ddl: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Place {
    /// Of the server.
    pub(super) identity: Arc<str>,
    pub(crate) position: Position,
    /// The transactions before the position, if they are known.
    pub(super) gtids: Option<GtidSet>,
    #[serde(default)]
    pub(super) fingerprints: Fingerprints,
}

/// A table keeps its place for good, and its `Arc` for as long as its state is the same.
pub(crate) type Tables = Arc<Vec<Arc<TableState>>>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TableState {
    pub(crate) name: TableName,
    pub(crate) role: Role,
    /// `None` while the table does not exist, or is lost.
    pub(crate) schema: Option<Arc<TableSchema>>,
    /// Whether its changes are passed over until the feed has caught up, and can ask the server what it is like.
    pub(crate) is_lost: bool,
    pub(crate) progress: Progress,
    /// Whether the consumer has all its rows already, so that the snapshot only brings their values up to date.
    pub(crate) is_refreshed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    Read,
    /// Only for what its changes do to other tables, through foreign keys.
    Watched,
    Ignored,
}

/// How far a table's snapshot has got.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Progress {
    Pending,
    UpTo(Boundary),
    Done,
}

impl TableState {
    pub(super) fn has_engine(&self, engine: &str) -> bool {
        self.schema.as_ref().is_some_and(|schema| schema.engine == engine)
    }

    /// Whether the consumer lacks some of it.
    pub(crate) fn is_copying(&self) -> bool {
        self.is_lost || self.progress != Progress::Done
    }
}

impl Place {
    /// The `_position` value that resumes here.
    pub(super) fn to_resume_position(&self) -> String {
        match self.fingerprints.iter().rfind(|fingerprint| fingerprint.start.file == self.position.file) {
            Some(fingerprint) => format!("{}:0:{fingerprint}", self.position),
            None => format!("{}:0", self.position),
        }
    }

    /// How it lies to where a server was. `None` if that is another server.
    pub(crate) fn compared_to(&self, server: &Planned) -> Option<Ordering> {
        (self.identity == server.identity).then(|| self.position.cmp(&server.position))
    }
}

impl Mark {
    /// Whether it could have come from a feed. Boundaries go into SQL, and one that was stored may have been edited.
    pub(crate) fn is_sound(&self) -> bool {
        let cascades = self.tables.iter().filter_map(|table| table.schema.as_ref()).flat_map(|schema| &schema.cascades);
        let has_sound_progress = |table: &Arc<TableState>| match &table.progress {
            Progress::UpTo(boundary) => boundary.iter().all(|literal| is_key_literal(literal)),
            _ => true,
        };
        cascades
            .flat_map(|cascade| cascade.parent.into_iter().chain([cascade.child]))
            .all(|table| table < self.tables.len())
            && self.tables.iter().all(has_sound_progress)
    }

    /// How long ago its last transaction was committed.
    pub(crate) fn age(&self) -> Duration {
        let committed = SystemTime::UNIX_EPOCH + Duration::from_micros(self.micros.unsigned_abs());
        committed.elapsed().ok().filter(|_| self.micros > 0).unwrap_or_default()
    }

    pub(crate) fn is_copying(&self) -> bool {
        self.tables.iter().any(|table| table.is_copying())
    }
}

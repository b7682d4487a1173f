//! What a feed follows.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use super::view::{Part, View};
use crate::client::Client;
use crate::options::StreamOptions;
use crate::types::TableName;

/// The table in which jobs keep their checkpoints.
pub(crate) const CHECKPOINTS: &str = "_datafusion_mysql_jobs";

pub(crate) struct Capture {
    pub(crate) client: Arc<Client>,
    pub(crate) options: StreamOptions,
    /// Those that exist now.
    pub(crate) tables: Vec<TableName>,
    /// A feed serves either views or copies.
    pub(crate) views: Vec<View>,
    pub(crate) copies: Option<Copies>,
    /// Whether changes keep their order across tables, and have their times. It makes for shorter batches.
    pub(crate) is_chronicle: bool,
    /// Whether the consumer acts on marks, and so needs them also while there is a backlog.
    pub(crate) wants_marks: bool,
}

/// Whole tables, with their schema changes and the actions of their foreign keys.
pub(crate) struct Copies {
    pub(crate) selects: Box<dyn Fn(&TableName) -> bool + Send + Sync>,
    /// Whether a table that is selected is followed from when it is created.
    pub(crate) takes_new_tables: bool,
    /// Whether the consumer also keeps each table that a foreign key's action passes through. If not, the feed does.
    pub(crate) takes_ancestors: bool,
}

impl Capture {
    pub(crate) fn of_views(client: Arc<Client>, options: StreamOptions, views: Vec<View>, wants_marks: bool) -> Self {
        let tables: BTreeSet<_> = views.iter().flat_map(|view| &view.tables).cloned().collect();
        // The rows of shards go on in one stream.
        let is_chronicle = views.iter().any(|view| view.pattern.is_some() || view.parts.contains(&Part::Position));
        Self { client, options, tables: tables.into_iter().collect(), views, copies: None, is_chronicle, wants_marks }
    }

    pub(crate) fn selects(&self, name: &TableName) -> bool {
        self.views.iter().any(|view| view.covers(name))
            || self.copies.as_ref().is_some_and(|copies| (copies.selects)(name))
    }

    /// Whether the consumer requests its tables one by one, and keeps a copy of each that an action passes through.
    pub(super) fn serves_requests(&self) -> bool {
        self.copies.as_ref().is_some_and(|copies| copies.takes_ancestors)
    }

    pub(super) fn needs(&self, part: &Part) -> bool {
        let is_timed = *part == Part::Time && self.is_chronicle && self.copies.is_some();
        is_timed || self.views.iter().any(|view| view.parts.contains(part))
    }

    pub(super) fn reads(&self, column: &str) -> bool {
        self.copies.is_some() || self.views.iter().any(|view| view.schema.column_with_name(column).is_some())
    }
}

/// Whether it is one of our own tables, or one that gh-ost or pt-online-schema-change makes beside a table that exists.
pub(crate) fn is_working_table(name: &TableName, exists: impl Fn(&TableName) -> bool) -> bool {
    let stem = name.table.strip_prefix('_').and_then(|rest| rest.rsplit_once('_'));
    let stem =
        stem.filter(|(_, suffix)| matches!(*suffix, "new" | "old" | "gho" | "ghc" | "del")).map(|(stem, _)| stem);
    let exists = |table: &str| exists(&TableName::new(&name.database, table));
    name.table.starts_with("_datafusion_mysql_")
        || stem.is_some_and(|stem| exists(stem) || exists(stem.trim_start_matches('_')))
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Capture").field("client", &self.client).field("tables", &self.tables).finish_non_exhaustive()
    }
}

//! A target table in MySQL's terms, which each sink puts into its own, and the steps that change one.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::types::{MySqlColumn, TableName, same_name};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) name: TableName,
    pub(crate) columns: Vec<MySqlColumn>,
    pub(crate) key: Vec<IndexColumn>,
    pub(crate) comment: String,
    /// The default for columns that others may add. It can be empty, or a character set.
    pub(crate) collation: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexColumn {
    pub(crate) name: String,
    pub(crate) prefix: Option<u32>,
    pub(crate) descending: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TargetIndex {
    pub(crate) name: String,
    pub(crate) unique: bool,
    pub(crate) method: String,
    pub(crate) columns: Vec<IndexColumn>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Step {
    /// With its database, and with no index but its key.
    Create,
    /// The rows that exist get the value, which is text for a number, a date or a text.
    Add {
        column: MySqlColumn,
        fill: Option<String>,
    },
    /// Unless it keeps its values, which then fit, they become NULL.
    Change {
        column: MySqlColumn,
        keeps_values: bool,
    },
    Rename {
        from: String,
        to: String,
    },
    Remove(String),
    /// Gives it the shape's comment and, where that can be done, its order of columns.
    Arrange,
    /// Deletes all rows, or those of one shard.
    Clear(Option<TableName>),
    Drop,
    AddIndexes(Vec<TargetIndex>),
    DropIndex(String),
}

/// What a job knows of one of its tables.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Target {
    /// As it is once the steps are done. A table that was there before the job may have more, or wider, columns.
    pub(super) shape: Arc<Shape>,
    pub(super) indexes: Vec<TargetIndex>,
    pub(super) steps: VecDeque<Step>,
    /// The tables whose rows it has, each with a digest of how they were made.
    pub(super) sources: Vec<(TableName, String)>,
    /// Columns that some shard has dropped, and whose old values are still there.
    pub(super) vacated: Vec<String>,
    pub(super) is_merged: bool,
    /// Whether the job created it.
    pub(super) is_ours: bool,
    /// Whether it may have rows of its sources from before the job was started over.
    pub(super) is_stale: bool,
    /// Whether the table had rows at the checkpoint. `None` in a checkpoint that does not record it.
    #[serde(default)]
    pub(super) has_rows: Option<bool>,
    /// The sources that had rows in a merged table at the checkpoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) populated_shards: Vec<TableName>,
    /// In a checkpoint without `has_rows`: whether the last change of a query's changelog added a row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) last_added: Option<bool>,
}

impl IndexColumn {
    pub(crate) fn whole(name: &str) -> Self {
        Self { name: name.to_owned(), prefix: None, descending: false }
    }
}

impl Shape {
    pub(crate) fn unknown(name: TableName) -> Self {
        Self { name, columns: Vec::new(), key: Vec::new(), comment: String::new(), collation: String::new() }
    }

    pub(crate) fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|known| same_name(&known.name, column))
    }

    pub(crate) fn is_key(&self, column: &str) -> bool {
        self.key.iter().any(|part| same_name(&part.name, column))
    }
}

impl Target {
    pub(super) fn new(shape: Shape, is_merged: bool) -> Self {
        let (indexes, steps, sources, vacated) = Default::default();
        Self {
            shape: Arc::new(shape),
            indexes,
            steps,
            sources,
            vacated,
            is_merged,
            is_ours: false,
            is_stale: false,
            has_rows: Some(false),
            populated_shards: Vec::new(),
            last_added: None,
        }
    }
}

//! Commits to several Delta tables as one.
//!
//! A Delta commit covers one table, and a job has many. So the job first writes one entry that holds its checkpoint
//! and the actions for each table. That is its commit, and it succeeds only if no entry of that number exists. Then
//! each table takes its actions, stamped with the number. After a crash, those that lack the stamp take them again.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Delta;
use super::staged::Staged;
use crate::cdc::CHECKPOINTS;
use crate::error::Result;
use crate::sync::checkpoint::digest;
use crate::sync::shape::{Shape, Step};
use crate::sync::sink::{Commit, HEADER, JobId};
use crate::types::TableName;

/// The entry before the last is kept in case a power loss leaves the last one empty.
const RETAINED_ENTRIES: usize = 2;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) job: String,
    pub(super) sequence: i64,
    pub(super) checkpoint: BTreeMap<String, String>,
    commits: Vec<(TableName, Vec<Value>)>,
    /// One for each of `commits`.
    #[serde(default)]
    contexts: Vec<CommitContext>,
    /// Whether the entry of this sequence number is empty, and `checkpoint` is that of the one before.
    #[serde(skip)]
    pub(super) is_fallback: bool,
}

/// The part of an entry for one table.
pub(super) struct TableCommit {
    pub(super) table: TableName,
    pub(super) actions: Vec<Value>,
    pub(super) context: CommitContext,
    pub(super) is_rebased: bool,
}

/// What is needed to rebase a commit.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CommitContext {
    /// The version to which the actions apply. `None` if they create the table.
    pub(super) base: Option<TableVersion>,
    /// The columns by which the changes find their rows.
    pub(super) key: Vec<String>,
    /// Whether a probe of the whole table found rows before the first write.
    pub(super) had_rows: bool,
    /// The shards in which a probe found rows before the first write.
    pub(super) populated_shards: Vec<TableName>,
    /// The table's shape, if the actions result from `steps`.
    pub(super) shape: Option<Shape>,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TableVersion {
    pub(super) table_id: String,
    pub(super) version: u64,
    /// Of the schema and the protocol.
    pub(super) definition_digest: String,
}

/// Identifies the entry that a table's commit belongs to.
#[derive(Clone, Copy)]
pub(super) struct Stamp<'a> {
    pub(super) job: &'a JobId,
    pub(super) sequence: i64,
}

impl Entry {
    pub(super) fn new(stamp: Stamp<'_>, checkpoint: BTreeMap<String, String>, commits: &[TableCommit]) -> Self {
        Self {
            job: stamp.job.name.clone(),
            sequence: stamp.sequence,
            checkpoint,
            commits: commits.iter().map(|commit| (commit.table.clone(), commit.actions.clone())).collect(),
            contexts: commits.iter().map(|commit| commit.context.clone()).collect(),
            is_fallback: false,
        }
    }

    pub(super) fn take_commits(&mut self) -> Vec<TableCommit> {
        let mut contexts = std::mem::take(&mut self.contexts).into_iter();
        let to_commit = |(table, actions)| TableCommit::new(table, actions, contexts.next().unwrap_or_default());
        std::mem::take(&mut self.commits).into_iter().map(to_commit).collect()
    }
}

impl TableCommit {
    pub(super) fn new(table: TableName, actions: Vec<Value>, context: CommitContext) -> Self {
        Self { table, actions, context, is_rebased: false }
    }

    pub(super) fn has_action(&self, kind: &str) -> bool {
        self.actions.iter().any(|action| action.get(kind).is_some())
    }
}

impl TableVersion {
    /// The committed version, without staged changes. `None` if the table is not created yet.
    pub(super) fn of(staged: &Staged) -> Option<Self> {
        let state = staged.table.snapshot().ok()?;
        let protocol = serde_json::json!(state.protocol());
        let feature_count = protocol["writerFeatures"].as_array().map_or(0, Vec::len);
        Some(Self {
            table_id: staged.get_table_id().to_owned(),
            version: state.version(),
            definition_digest: digest(&[state.metadata().schema_string(), &feature_count.to_string()]),
        })
    }
}

pub(super) struct Journal<'a> {
    delta: &'a Delta,
    folder: Path,
}

pub(super) fn folder_name(job: &JobId) -> String {
    digest(&[&job.name])
}

impl<'a> Journal<'a> {
    pub(super) fn new(delta: &'a Delta, database: &str, folder: &str) -> Result<Self> {
        Ok(Self { delta, folder: delta.path(&[database, CHECKPOINTS, folder])? })
    }

    /// Oldest first.
    async fn entries(&self) -> Result<Vec<Path>> {
        let listed = self.delta.store.list(Some(&self.folder)).map_ok(|file| file.location).try_collect().await;
        let mut entries: Vec<Path> = listed.map_err(|error| self.delta.failure(error))?;
        entries.retain(|path| path.extension() == Some("json"));
        entries.sort();
        Ok(entries)
    }

    /// An unreadable entry is returned with an invalid checkpoint, so that the job can still be started over.
    pub(super) async fn last(&self) -> Result<Option<Entry>> {
        loop {
            let mut paths = self.entries().await?;
            let Some(path) = paths.pop() else { return Ok(None) };
            // If it is missing, a running job has moved on.
            let Some(text) = self.read(&path).await? else { continue };
            if let Ok(entry) = serde_json::from_slice(&text) {
                return Ok(Some(entry));
            }
            let sequence = path.filename().and_then(|name| name.trim_end_matches(".json").parse().ok()).unwrap_or(0);
            let previous = match paths.last() {
                Some(path) => self.read(path).await?.and_then(|text| serde_json::from_slice::<Entry>(&text).ok()),
                None => None,
            };
            return Ok(Some(match previous {
                Some(previous) if text.is_empty() && previous.sequence + 1 == sequence => {
                    Entry { sequence, is_fallback: true, commits: Vec::new(), ..previous }
                }
                previous => Entry {
                    job: previous.map(|previous| previous.job).unwrap_or_default(),
                    sequence,
                    checkpoint: BTreeMap::from([(HEADER.to_owned(), String::new())]),
                    ..Entry::default()
                },
            }));
        }
    }

    async fn read(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { self.delta.store.get(path).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            text => text.map(Some).map_err(|error| self.delta.failure(error)),
        }
    }

    pub(super) async fn append(&self, entry: &Entry, commit: &Commit<'_>) -> Result<()> {
        let (store, path) = (&self.delta.store, self.folder.clone().join(format!("{:020}.json", entry.sequence)));
        let text = serde_json::to_vec(entry).unwrap_or_default();
        match store.put_opts(&path, text.into(), PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => return Err(commit.overtaken()),
            outcome => outcome.map_err(|error| self.delta.failure(error))?,
        };
        // The number may have been free only because its entry was old, and deleted.
        let mut entries = self.entries().await?;
        let is_last = entries.pop().as_ref() == Some(&path) && (commit.follows == 0 || !entries.is_empty());
        entries.truncate(entries.len().saturating_sub(RETAINED_ENTRIES - 1));
        for unwanted in if is_last { entries } else { vec![path] } {
            store.delete(&unwanted).await.map_err(|error| self.delta.failure(error))?;
        }
        if is_last { Ok(()) } else { Err(commit.overtaken()) }
    }
}

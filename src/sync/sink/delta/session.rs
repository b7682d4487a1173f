//! A job's work on Delta tables.

use std::collections::{HashMap, HashSet};
use std::fs::{File, TryLockError};

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::Delta;
use super::alter::{apply_step, create_table, describe_table};
use super::journal::{CommitContext, Entry, Journal, Stamp, TableCommit, TableVersion, folder_name};
use super::publish::publish;
use super::rebase::{Rebased, rebase};
use super::sought::Sought;
use super::staged::Staged;
use crate::cdc::CHECKPOINTS;
use crate::error::{Error, Result};
use crate::sync::crash;
use crate::sync::shape::{Shape, Step};
use crate::sync::sink::{Commit, Described, HEADER, JobId, ProbeMode, Rows, Scope, Sink, Stored, missing_table};
use crate::types::TableName;
use crate::write::Folded;

pub(super) struct Session {
    delta: Delta,
    tables: HashMap<TableName, Staged>,
    /// For the tables that the open transaction has probed or changed.
    contexts: HashMap<TableName, CommitContext>,
    /// The tables whose history, up to the loaded version, has been searched for a replacement.
    inspected: HashSet<TableName>,
    /// The tables that get a commit even without changes, from which the next search of their history starts.
    unstamped: HashSet<TableName>,
    /// The tables to which the last journal entry cannot be applied.
    diverged: HashSet<TableName>,
    /// The sequence number of an empty last entry. A table that has committed it is ahead of the checkpoint.
    lost_sequence: Option<i64>,
    stored: Stored,
    /// The job whose lock the session holds.
    job: Option<JobId>,
    lock: Option<File>,
}

impl Session {
    pub(super) fn new(delta: Delta) -> Self {
        Self {
            delta,
            tables: HashMap::new(),
            contexts: HashMap::new(),
            inspected: HashSet::new(),
            unstamped: HashSet::new(),
            diverged: HashSet::new(),
            lost_sequence: None,
            stored: Stored::default(),
            job: None,
            lock: None,
        }
    }

    async fn find(&mut self, name: &TableName) -> Result<Option<&mut Staged>> {
        if !self.tables.contains_key(name)
            && let Some(table) = Staged::load(&self.delta, name).await?
        {
            self.tables.insert(name.clone(), table);
        }
        Ok(self.tables.get_mut(name))
    }

    async fn require(&mut self, name: &TableName) -> Result<&mut Staged> {
        self.find(name).await?.ok_or_else(|| Error::not_found("table", &name.to_string(), " in the target"))
    }

    /// Completes the commits of an entry whose job was interrupted.
    async fn recover(&mut self, entry: &mut Entry, job: &JobId) -> Result<()> {
        let stamp = Some(Stamp { job, sequence: entry.sequence });
        for mut commit in entry.take_commits() {
            let table = match rebase(&self.delta, &mut commit, stamp, None).await? {
                Rebased::Ready(latest) => publish(latest, &mut commit, stamp).await?,
                Rebased::AlreadyCommitted(latest) => Some(latest),
                Rebased::Impossible => None,
            };
            match table {
                Some(table) => drop(self.tables.insert(commit.table, table)),
                None => drop(self.diverged.insert(commit.table)),
            }
        }
        Ok(())
    }

    /// Takes the staged changes, each rebased on the latest version of its table. A conflict that cannot be resolved
    /// fails here, before the journal entry, so the job can replay its changes from the binlog.
    async fn prepare_commits(&mut self, stamp: Option<Stamp<'_>>) -> Result<Vec<TableCommit>> {
        let mut contexts = std::mem::take(&mut self.contexts);
        let mut commits = Vec::new();
        for (name, table) in &mut self.tables {
            if !(self.unstamped.remove(name) | table.has_changes()) {
                continue;
            }
            let context = CommitContext { base: TableVersion::of(table), ..contexts.remove(name).unwrap_or_default() };
            let mut commit = TableCommit::new(name.clone(), table.take_actions(), context);
            if !table.is_current().await? {
                *table = match rebase(&self.delta, &mut commit, stamp, Some(table)).await? {
                    Rebased::Ready(latest) => latest,
                    Rebased::AlreadyCommitted(_) | Rebased::Impossible => return Err(unresolvable_conflict(name)),
                };
            }
            commits.push(commit);
        }
        Ok(commits)
    }

    /// A local folder is moved away first, so that no reader finds half a table.
    async fn drop_table(&mut self, name: &TableName) -> Result<()> {
        self.tables.remove(name);
        self.inspected.remove(name);
        self.diverged.remove(name);
        if let Some(folder) = self.delta.make_folder(&[&name.database, &name.table])? {
            let doomed = folder.with_file_name(format!(".dropped-{}", name.table));
            let _ = std::fs::remove_dir_all(&doomed);
            return std::fs::rename(&folder, &doomed)
                .and_then(|()| std::fs::remove_dir_all(&doomed))
                .map_err(|error| self.delta.failure(error));
        }
        let (store, folder) = (&self.delta.store, self.delta.path(&[&name.database, &name.table])?);
        let files = store.list(Some(&folder)).map_ok(|file| file.location).boxed();
        store.delete_stream(files).try_for_each(|_| async { Ok(()) }).await.map_err(|error| self.delta.failure(error))
    }
}

fn unresolvable_conflict(table: &TableName) -> Error {
    Error::target_changed(format!("{} was dropped, emptied, replaced or vacuumed during a commit", table.quoted()))
}

#[async_trait]
impl Sink for Session {
    /// The default file systems of macOS and Windows are case-insensitive.
    fn ignores_name_case(&self) -> bool {
        cfg!(any(target_os = "macos", windows)) && self.delta.root.scheme() == "file"
    }

    async fn jobs(&mut self, database: &str) -> Result<Vec<(String, String)>> {
        let mut jobs = Vec::new();
        for folder in self.delta.folders(&[database, CHECKPOINTS]).await? {
            let last = Journal::new(&self.delta, database, &folder)?.last().await?;
            jobs.extend(last.map(|mut entry| (entry.job, entry.checkpoint.remove(HEADER).unwrap_or_default())));
        }
        Ok(jobs)
    }

    /// An object store has no locks. There, the second of two copies to commit is stopped.
    async fn try_lock(&mut self, job: &JobId) -> Result<bool> {
        self.job = Some(job.clone());
        let Some(folder) = self.delta.make_folder(&[&job.database, CHECKPOINTS, &folder_name(job)])? else {
            return Ok(true);
        };
        let file = File::create(folder.join("lock")).map_err(|error| self.delta.failure(error))?;
        match file.try_lock() {
            Ok(()) => self.lock = Some(file),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => return Err(self.delta.failure(error)),
        }
        Ok(self.lock.is_some())
    }

    async fn load(&mut self, job: &JobId) -> Result<Stored> {
        let Some(mut entry) = Journal::new(&self.delta, &job.database, &folder_name(job))?.last().await? else {
            return Ok(Stored::default());
        };
        let stored = Stored { sequence: entry.sequence, parts: std::mem::take(&mut entry.checkpoint) };
        if self.job.as_ref() == Some(job) {
            self.recover(&mut entry, job).await?;
            self.lost_sequence = entry.is_fallback.then_some(entry.sequence);
            self.stored = stored.clone();
        }
        Ok(stored)
    }

    async fn commit(&mut self, checkpoint: Option<&Commit<'_>>) -> Result<()> {
        let stamp = checkpoint.map(|commit| Stamp { job: commit.job, sequence: commit.follows + 1 });
        let commits = self.prepare_commits(stamp).await?;
        if let Some((commit, stamp)) = checkpoint.zip(stamp) {
            commit.apply_to(&mut self.stored);
            let entry = Entry::new(stamp, self.stored.parts.clone(), &commits);
            Journal::new(&self.delta, &commit.job.database, &folder_name(commit.job))?.append(&entry, commit).await?;
        }
        for mut commit in commits {
            crash::point("before-delta-commit");
            let Some(table) = self.tables.remove(&commit.table) else { continue };
            let table =
                publish(table, &mut commit, stamp).await?.ok_or_else(|| unresolvable_conflict(&commit.table))?;
            self.tables.insert(commit.table, table);
        }
        Ok(())
    }

    async fn create_database(&mut self, database: &str) -> Result<()> {
        self.delta.make_folder(&[database]).map(drop)
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Described>> {
        Ok(self.find(table).await?.map(|table| describe_table(table)))
    }

    async fn has_rows(&mut self, scopes: &[Scope], mode: ProbeMode) -> Result<Vec<Option<bool>>> {
        let mut results = Vec::new();
        for scope in scopes {
            let table = self.find(&scope.table).await?.ok_or_else(|| missing_table(&scope.table))?;
            let has_rows = match &scope.shard {
                Some(shard) => table.has_shard(shard).await?,
                None => table.has_rows(),
            };
            if has_rows && mode == ProbeMode::BeforeWrite {
                let context = self.contexts.entry(scope.table.clone()).or_default();
                context.had_rows = true;
                context.populated_shards.extend(scope.shard.clone());
            }
            results.push(Some(has_rows));
        }
        Ok(results)
    }

    /// It also loads the latest version, so that few commits have to be rebased.
    async fn is_replaced(&mut self, name: &TableName, expects_rows: bool) -> Result<bool> {
        let Some(job) = self.job.clone() else { return Ok(false) };
        let delta = self.delta.clone();
        let was_inspected = !self.inspected.insert(name.clone());
        let is_diverged = self.diverged.remove(name);
        let lost_sequence = self.lost_sequence;
        let table = self.find(name).await?.ok_or_else(|| missing_table(name))?;
        let loaded_version = table.table.version();
        // The commit rebases a table that has staged changes.
        if !table.has_changes() && !table.is_current().await? {
            let latest =
                Staged::load(&delta, name).await?.filter(|latest| latest.get_table_id() == table.get_table_id());
            let previous = std::mem::replace(table, latest.ok_or_else(|| unresolvable_conflict(name))?);
            table.inherit_file_cache(&previous);
        }
        if was_inspected {
            return table.has_replacement(&job, loaded_version).await;
        }
        let sequence = table.get_job_sequence(&job).await?;
        let is_replaced = match sequence {
            _ if is_diverged => true,
            None => expects_rows,
            Some(_) => sequence == lost_sequence || table.has_replacement(&job, None).await?,
        };
        if is_replaced || sequence.is_none() {
            self.unstamped.insert(name.clone());
        }
        Ok(is_replaced)
    }

    async fn alter(&mut self, shape: &Shape, step: &Step) -> Result<()> {
        match step {
            Step::Drop => return self.drop_table(&shape.name).await,
            Step::Create => {
                self.diverged.remove(&shape.name);
                self.tables.insert(shape.name.clone(), create_table(&self.delta, shape).await?);
            }
            _ => apply_step(self.require(&shape.name).await?, shape, step).await?,
        }
        let context = self.contexts.entry(shape.name.clone()).or_default();
        context.shape.get_or_insert_with(|| shape.clone());
        context.steps.push(step.clone());
        Ok(())
    }

    async fn write(&mut self, rows: &Rows) -> Result<()> {
        let key = &rows.identity.key;
        let Some(schema) = rows.changes.schema() else { return Ok(()) };
        self.contexts.entry(rows.table.clone()).or_default().key =
            key.iter().map(|field| schema.field(*field).name().clone()).collect();
        let table = self.require(&rows.table).await?;
        if let Some(field) = schema.fields().iter().find(|field| table.schema.index_of(field.name()).is_err()) {
            return Err(Error::not_found("column", field.name(), format!(" in {}", rows.table.quoted())));
        }
        let (Folded { removed, added }, found_by) = match rows.changes.only_inserts()?.filter(|_| key.is_empty()) {
            Some(added) => (Folded { removed: added.slice(0, 0), added }, vec![0]),
            None => rows.folded()?,
        };
        let values = |rows: &RecordBatch, fields: &[usize]| {
            let rows = rows.project(fields)?;
            table.conformed(&rows, &table.fields(rows.schema_ref().fields().iter().map(|field| field.name()))?)
        };
        let sought = match key.as_slice() {
            [] => vec![Sought::new(&[values(&removed, &found_by)?], true)?],
            _ if found_by == *key => vec![Sought::new(&[values(&removed, key)?, values(&added, key)?], false)?],
            _ => {
                vec![Sought::new(&[values(&removed, &found_by)?], false)?, Sought::new(&[values(&added, key)?], false)?]
            }
        };
        let added = table.conformed(&added, table.schema.fields())?;
        for mut sought in sought {
            table.delete(&mut sought).await?;
        }
        table.append(vec![added]).await?;
        table.join_small_files().await
    }

    async fn matching(
        &mut self,
        table: &TableName,
        keys: &RecordBatch,
        limit: Option<usize>,
    ) -> Result<Vec<RecordBatch>> {
        let table = self.require(table).await?;
        let keys =
            table.conformed(keys, &table.fields(keys.schema_ref().fields().iter().map(|field| field.name()))?)?;
        table.matching(Sought::new(&[keys], false)?, limit.unwrap_or(usize::MAX)).await
    }

    async fn scan_text_column<'a>(
        &'a mut self,
        table: &TableName,
        column: &str,
    ) -> Result<BoxStream<'a, Result<ArrayRef>>> {
        let table = self.require(table).await?;
        let fields = table.fields([column.to_owned()].iter())?;
        Ok(Box::pin(table.scan(fields).map_ok(|mut batch| batch.remove_column(0))))
    }
}

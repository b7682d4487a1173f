//! Recomputes a commit for the latest version of a table, after another writer has committed to it.
//!
//! A commit holds either steps or row changes. Steps are applied again. The row changes are the difference between
//! the files that the commit adds and those that it removes, so rows that it merely rewrote keep whatever the other
//! writer did to them.
//!
//! # Invariant
//! The files that a commit names are never deleted here, so a journal entry can be rebased again after a crash.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Schema;
use object_store::path::Path;
use serde_json::Value;

use super::Delta;
use super::alter::{apply_step, describe_table};
use super::journal::{Stamp, TableCommit, TableVersion};
use super::sought::Sought;
use super::staged::Staged;
use crate::error::Result;
use crate::sync::shape::Step;
use crate::types::comparable_rows;

pub(super) enum Rebased {
    /// The commit's actions now apply to this version.
    Ready(Staged),
    AlreadyCommitted(Staged),
    /// The table was dropped, emptied or replaced, or files that the commit needs were vacuumed.
    Impossible,
}

/// `previous` is an earlier version of the table whose file cache can be reused.
pub(super) async fn rebase(
    delta: &Delta,
    commit: &mut TableCommit,
    stamp: Option<Stamp<'_>>,
    previous: Option<&Staged>,
) -> Result<Rebased> {
    commit.is_rebased = true;
    let Some(mut latest) = Staged::load(delta, &commit.table).await? else {
        return rebase_on_missing_table(delta, commit).await;
    };
    if let Some(previous) = previous {
        latest.inherit_file_cache(previous);
    }
    if let Some(stamp) = stamp
        && latest.get_job_sequence(stamp.job).await? == Some(stamp.sequence)
    {
        return Ok(Rebased::AlreadyCommitted(latest));
    }
    if is_invalidated(&mut latest, commit, stamp).await? {
        return Ok(Rebased::Impossible);
    }
    let base = TableVersion::of(&latest);
    if let Some(shape) = &commit.context.shape {
        for step in &commit.context.steps {
            if matches!(step, Step::Create) || !describe_table(&latest).reflects(step) {
                apply_step(&mut latest, shape, step).await?;
            }
        }
        commit.actions = latest.take_actions();
    } else if !rebase_rows(&mut latest, commit).await? {
        return Ok(Rebased::Impossible);
    }
    commit.context.base = base;
    Ok(Rebased::Ready(latest))
}

async fn rebase_on_missing_table(delta: &Delta, commit: &mut TableCommit) -> Result<Rebased> {
    if commit.context.base.is_some() || !commit.has_action("protocol") || commit.has_action("add") {
        return Ok(Rebased::Impossible);
    }
    delta.make_folder(&[&commit.table.database, &commit.table.table])?;
    // If another writer creates the table first, the commit conflicts and is rebased again.
    let table = delta.build_table(&commit.table)?;
    Ok(Rebased::Ready(Staged::create(delta, &commit.table, table, Schema::empty())))
}

/// Whether the table has lost rows that the job wrote before this commit.
async fn is_invalidated(latest: &mut Staged, commit: &TableCommit, stamp: Option<Stamp<'_>>) -> Result<bool> {
    let (Some(base), Some(stamp)) = (&commit.context.base, stamp) else { return Ok(false) };
    if base.table_id != latest.get_table_id() || latest.has_replacement(stamp.job, Some(base.version)).await? {
        return Ok(true);
    }
    for shard in &commit.context.populated_shards {
        if !latest.has_shard(shard).await? {
            return Ok(true);
        }
    }
    Ok(commit.context.had_rows && !latest.has_rows())
}

/// Returns whether the commit could be rebased.
async fn rebase_rows(latest: &mut Staged, commit: &mut TableCommit) -> Result<bool> {
    let added = get_action_paths(&commit.actions, "add");
    let live_paths = latest.get_paths();
    let (still_live, rewritten): (HashSet<Path>, HashSet<Path>) =
        get_action_paths(&commit.actions, "remove").into_iter().partition(|path| live_paths.contains(path));
    for path in added.iter().chain(&rewritten) {
        if latest.find_file(path).await?.is_none() {
            return Ok(false);
        }
    }
    let latest_digest = TableVersion::of(latest).map(|version| version.definition_digest);
    let is_redefined =
        commit.context.base.as_ref().is_some_and(|base| Some(&base.definition_digest) != latest_digest.as_ref());
    if rewritten.is_empty() && !is_redefined {
        return Ok(true);
    }
    // An entry without a context does not have the steps that changed the schema.
    if commit.has_action("metaData") {
        return Ok(false);
    }

    let key = if commit.context.key.is_empty() { latest.key() } else { commit.context.key.clone() };
    let schema = Arc::clone(&latest.schema);
    let mut new_rows = Staged::create(&latest.delta, &latest.name, latest.table.clone(), schema.as_ref().clone());
    new_rows.set_files(&added);
    latest.remove_files(&still_live).await?;
    for path in &rewritten {
        let old_rows = latest.read(path, schema.fields()).await?;
        let mut unmatched = Sought::new(&old_rows, true)?;
        new_rows.delete(&mut unmatched).await?;
        let deleted_rows = old_rows.iter().map(|rows| take_rows(rows, &mut unmatched)).collect::<Result<Vec<_>>>()?;
        delete_rows(latest, &deleted_rows, &key).await?;
    }
    for path in new_rows.get_paths() {
        let rows = new_rows.read(&path, schema.fields()).await?;
        if !key.is_empty() {
            delete_rows(latest, &rows, &key).await?;
        }
        latest.append(rows).await?;
    }
    new_rows.clear().await?;
    commit.actions = latest.take_actions();
    Ok(true)
}

/// Deletes the rows that have these keys. Without a key, deletes one equal row for each.
async fn delete_rows(table: &mut Staged, rows: &[RecordBatch], key: &[String]) -> Result<()> {
    if key.is_empty() {
        return table.delete(&mut Sought::new(rows, true)?).await;
    }
    let key_fields = table.fields(key.iter())?;
    let keys = rows.iter().map(|rows| table.conformed(rows, &key_fields)).collect::<Result<Vec<_>>>()?;
    table.delete(&mut Sought::new(&keys, false)?).await
}

fn take_rows(rows: &RecordBatch, sought: &mut Sought) -> Result<RecordBatch> {
    let mask: BooleanArray =
        comparable_rows(rows.columns())?.iter().map(|row| Some(sought.takes(row.data()))).collect();
    Ok(filter_record_batch(rows, &mask)?)
}

fn get_action_paths(actions: &[Value], kind: &str) -> Vec<Path> {
    let encoded_paths = actions.iter().filter_map(|action| action[kind]["path"].as_str());
    encoded_paths.map(|path| Path::from_url_path(path).unwrap_or_else(|_| Path::from(path))).collect()
}

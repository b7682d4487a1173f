//! Commits a job's changes to one table, with optimistic concurrency.
//!
//! # Invariants
//! - Actions are committed only on top of the version for which they were computed or rebased. delta-rs never retries.
//! - The commit has a `txn` action with the journal's sequence number, so it is applied at most once.

use deltalake_core::kernel::transaction::{CommitBuilder, CommitProperties};
use deltalake_core::kernel::{Action, Transaction};
use deltalake_core::protocol::{DeltaOperation, OutputMode};
use serde_json::Value;

use super::history::get_application_id;
use super::journal::{Stamp, TableCommit};
use super::rebase::{Rebased, rebase};
use super::staged::Staged;
use crate::error::Result;

const COMMITS_PER_CLEANUP: u64 = 100;

/// Commits on top of `table`, and rebases after each conflict. Returns the table after the commit, or `None` if the
/// commit can no longer be applied to it.
pub(super) async fn publish(
    mut table: Staged,
    commit: &mut TableCommit,
    stamp: Option<Stamp<'_>>,
) -> Result<Option<Staged>> {
    loop {
        match try_commit(&mut table, &commit.actions, stamp).await {
            Ok(()) => break,
            Err(error) if table.is_current().await? => return Err(error),
            Err(_) => log::debug!("rebasing a commit to {} after a conflict", commit.table.quoted()),
        }
        table = match rebase(&table.delta, commit, stamp, Some(&table)).await? {
            Rebased::Ready(latest) => latest,
            Rebased::AlreadyCommitted(latest) => return Ok(Some(latest)),
            Rebased::Impossible => return Ok(None),
        };
    }
    if !commit.is_rebased {
        table.commit_file = table.find_commit_file(table.table.version()).await?;
        return Ok(Some(table));
    }
    // The list of files does not reflect actions that were carried over unchanged.
    let mut reopened = Staged::from_version(&table.delta, &table.name, table.table.clone()).await?;
    reopened.inherit_file_cache(&table);
    Ok(Some(reopened))
}

async fn try_commit(staged: &mut Staged, actions: &[Value], stamp: Option<Stamp<'_>>) -> Result<()> {
    let Staged { delta, table, .. } = staged;
    let actions: Vec<Action> = serde_json::from_value(Value::from(actions)).map_err(|error| delta.failure(error))?;
    let query_id = stamp.map(|stamp| get_application_id(stamp.job)).unwrap_or_default();
    let epoch_id = stamp.map_or(0, |stamp| stamp.sequence);
    let transactions = stamp.iter().map(|_| Transaction::new(&query_id, epoch_id)).collect();
    let operation = DeltaOperation::StreamingUpdate { output_mode: OutputMode::Update, query_id, epoch_id };
    // Looking for expired entries lists the whole log, so only some commits do.
    let may_clean_up = table.version().is_some_and(|version| version.is_multiple_of(COMMITS_PER_CLEANUP));
    let properties = CommitProperties::default()
        .with_cleanup_expired_logs((!may_clean_up).then_some(false))
        .with_application_transactions(transactions)
        .with_max_retries(0);
    let builder = CommitBuilder::from(properties).with_actions(actions);
    let committed = builder.build(table.snapshot().ok().map(|state| state as _), table.log_store(), operation).await;
    table.state = Some(committed.map_err(|error| delta.failure(error))?.snapshot());
    Ok(())
}

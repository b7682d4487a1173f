//! Gives a new snapshot to the targets of an `INSERT` job that have lost their rows.
//!
//! If no other target has rows, the checkpoint is discarded. Otherwise the job resumes from it, so that those targets
//! miss no change, and reads the source tables of the lost ones again.

use std::sync::Arc;

use super::Queries;
use crate::cdc::{Progress, Role};
use crate::error::{Error, Result};
use crate::options::Startup;
use crate::sync::attempts::misfit;
use crate::sync::checkpoint::Checkpoint;
use crate::sync::key_fit::KeyColumn;
use crate::sync::outlet::Outlet;
use crate::sync::shape::{Step, Target};
use crate::sync::sink::{Described, JobId};
use crate::sync::target_probe::Loss;
use crate::types::TableName;

impl Queries<'_> {
    /// Fails unless each target exists, with the keys for which its query was planned.
    pub(super) async fn require_planned_targets(&self, outlet: &mut Outlet) -> Result<()> {
        let get_keys =
            |table: &Described| table.keys.iter().map(|key| KeyColumn::from_key(table, key)).collect::<Vec<_>>();
        for (query, _) in &self.slots {
            let target = query.target.quoted();
            let Some(table) = outlet.sink.describe(&query.target).await? else {
                // The error is transient, since the table may be between DROP TABLE and CREATE TABLE.
                let problem = "the target table does not exist; create it again".to_owned();
                return Err(Error::Sink { target, problem, may_pass: true });
            };
            let current_keys = get_keys(&table);
            if !get_keys(&query.described).first().is_none_or(|key| current_keys.contains(key)) {
                let reason = "its key has changed since the job started; run the statement again";
                return Err(Error::refused(format!("write to {target}"), reason));
            }
        }
        Ok(())
    }

    pub(super) async fn recover_targets(
        &self,
        job: &JobId,
        saved: &mut Option<Checkpoint>,
        targets: &mut [Arc<Target>],
        outlet: &mut Outlet,
    ) -> Result<()> {
        let has_snapshot = self.plan.stream.startup == Startup::Initial;
        let unrecoverable = |target: &TableName, reason: &str| {
            misfit(job, &format!("{} has lost the rows that the job gave it, and {reason}", target.quoted()))
        };
        let assumes_rows = |target: &Target| target.last_added.is_some_and(|is_addition| is_addition || has_snapshot);
        let mut losses = outlet.find_losses(&Vec::from_iter(targets.iter().map(Arc::as_ref)), assumes_rows).await?;
        let mut lost = Vec::new();
        let mut has_intact_rows = false;
        for target in targets.iter_mut() {
            let Some(loss) = losses.remove(&target.shape.name) else {
                has_intact_rows |= target.has_rows != Some(false);
                continue;
            };
            let name = target.shape.name.clone();
            if !has_snapshot {
                return Err(unrecoverable(&name, "its 'scan.startup.mode' takes no snapshot to rebuild them from"));
            }
            if loss == Loss::Replaced {
                if self.is_history(&name) {
                    return Err(unrecoverable(&name, "the history of changes cannot be rebuilt"));
                }
                Arc::make_mut(target).steps.push_back(Step::Clear(None));
            }
            lost.push(name);
        }
        let Some(first_lost) = lost.first() else { return Ok(()) };
        let Some(checkpoint) = saved.as_mut().filter(|_| has_intact_rows) else {
            *saved = None;
            return Ok(());
        };
        if let Some(history) = lost.iter().find(|name| self.is_history(name)) {
            return Err(unrecoverable(
                history,
                "a history of changes cannot be rebuilt while the job's other targets resume",
            ));
        }
        for table in Arc::make_mut(&mut checkpoint.mark.tables) {
            let mut readers =
                self.slots.iter().filter(|(_, slot)| slot.view.covers(&table.name)).map(|(query, _)| query);
            if table.role != Role::Read
                || table.schema.is_none()
                || !readers.clone().any(|query| lost.contains(&query.target))
            {
                continue;
            }
            if table.is_copying() && !table.is_refreshed && readers.any(|query| !query.is_changelog) {
                return Err(unrecoverable(first_lost, "another target's snapshot of the same source is incomplete"));
            }
            let table = Arc::make_mut(table);
            table.progress = Progress::Pending;
            table.is_refreshed = true;
        }
        Ok(())
    }

    /// Whether a query appends rows of `$changes` to the target.
    fn is_history(&self, target: &TableName) -> bool {
        self.slots.iter().any(|(query, _)| query.target == *target && !query.is_changelog)
    }
}

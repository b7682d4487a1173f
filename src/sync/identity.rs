//! Finds which job a plan is, and takes its lock. A job is known by its name, or else by a table that it writes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::checkpoint::{Checkpoint, Header};
use super::shape::Target;
use super::sink::{JobId, Sink};
use crate::cdc::{Capture, Planned};
use crate::error::{Error, Result};
use crate::types::{TableName, same_name};

/// The lock of a process that was killed lingers until its server notices.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const MAX_NAME_CHARS: usize = 150;

pub(super) fn is_same_table(first: &TableName, second: &TableName, ignores_case: bool) -> bool {
    first == second
        || (ignores_case && same_name(&first.database, &second.database) && same_name(&first.table, &second.table))
}

/// A target whose table is `*` stands for the tables that its database may yet get. Also returns the other jobs
/// that write one of the targets.
pub(super) async fn identify(
    sink: &mut dyn Sink,
    name: Option<&str>,
    targets: &[TableName],
) -> Result<(JobId, Vec<JobId>)> {
    let first = targets.first().cloned().unwrap_or_else(|| TableName::new("", "*"));
    if name.is_some_and(|name| !(1..=MAX_NAME_CHARS).contains(&name.chars().count())) {
        return Err(Error::refused("name the job", format!("a name has 1 to {MAX_NAME_CHARS} characters")));
    }
    let (wanted, mut found, mut neighbours): (BTreeSet<&TableName>, _, _) =
        (targets.iter().collect(), Vec::new(), Vec::new());
    let ignores_case = sink.ignores_name_case();
    let names: BTreeSet<String> = targets.iter().map(TableName::to_string).collect();
    for database in targets.iter().map(|target| &target.database).collect::<BTreeSet<_>>() {
        for (job, header) in sink.jobs(database).await? {
            let header = Header::read(&header).ok();
            let is_target = |table: &TableName| {
                wanted.contains(table) || (ignores_case && targets.iter().any(|own| is_same_table(own, table, true)))
            };
            let overlaps = header.iter().flat_map(|header| &header.targets).any(is_target);
            let is_ours = match name {
                Some(name) => job == name,
                None => header.is_none_or(|header| !header.is_named) && (overlaps || names.contains(&job)),
            };
            let job = JobId { database: database.clone(), name: job };
            if is_ours { found.push(job) } else { neighbours.extend(overlaps.then_some(job)) }
        }
    }
    match found.as_slice() {
        [] => Ok((
            JobId { name: name.map_or_else(|| first.to_string(), str::to_owned), database: first.database },
            neighbours,
        )),
        [only] => Ok((only.clone(), neighbours)),
        [one, other, ..] => Err(Error::refused(
            "start the job",
            format!(
                "its tables belong to two jobs, '{}' and '{}'; run those apart, or give this one a name with 'pipeline.name'",
                one.name, other.name
            ),
        )),
    }
}

/// Jobs may share a target, as those of different shards do. Fails if a new one would repeat or overwrite another's rows.
pub(super) async fn require_no_rival(
    sink: &mut dyn Sink,
    neighbours: &[JobId],
    (capture, server): (&Capture, &Planned),
    recipe: Option<&str>,
    targets: &[TableName],
) -> Result<()> {
    let ignores_case = sink.ignores_name_case();
    for job in neighbours {
        let Ok(Checkpoint { header, mark, targets: theirs }) = Checkpoint::read(&sink.load(job).await?.parts) else {
            continue;
        };
        let is_twin = header.recipe.as_deref() == recipe
            && mark.place.compared_to(server).is_some()
            && mark.tables.iter().any(|table| capture.selects(&table.name));
        let clashes = |target: &&Arc<Target>| {
            targets.iter().any(|own| is_same_table(own, &target.shape.name, ignores_case))
                && match (recipe, &header.recipe) {
                    (Some(_), Some(_)) => is_twin,
                    _ => !target.is_merged || target.sources.iter().any(|(source, _)| capture.selects(source)),
                }
        };
        if let Some(target) = theirs.iter().find(clashes) {
            let naming = if header.is_named { "under that name" } else { "without a name" };
            let reason = format!(
                "{} is written by the job '{}'; run this {naming} to go on with that, or use --start-over to take its place",
                target.shape.name.quoted(),
                job.name
            );
            return Err(Error::refused("start the job", reason));
        }
    }
    Ok(())
}

/// Returns whether it got the lock in time.
pub(super) async fn lock(sink: &mut dyn Sink, job: &JobId) -> Result<bool> {
    let start = Instant::now();
    while !sink.try_lock(job).await? {
        if start.elapsed() > LOCK_PATIENCE {
            return Ok(false);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(true)
}

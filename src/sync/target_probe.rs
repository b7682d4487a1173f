//! Detects that another program has emptied, dropped or replaced a target table.
//!
//! # Invariants
//! - A checkpoint records a scope as populated only after a probe in the job's transaction has found a row in it.
//!   So a target that hides or discards rows is never taken for an emptied one.
//! - A scope is probed before its first write in each transaction, so the job's own rows never hide a loss.
//! - A running job only fails with [`Error::TargetChanged`]. The next attempt finds the loss again in
//!   [`TargetProbe::find_losses`], and decides what to read.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::ScalarValue;

use super::shape::{Step, Target};
use super::sink::{ProbeMode, Scope, Sink};
use crate::catalog::SHARD_COLUMNS;
use crate::error::{Error, Result};
use crate::types::{RowKind, TableName};

const SCOPES_PER_PROBE: usize = 100;

#[derive(Default)]
pub(super) struct TargetProbe {
    /// The job's targets, each with whether its scopes are shards.
    is_sharded: HashMap<TableName, bool>,
    populated: BTreeSet<Scope>,
    /// The scopes that the open transaction writes.
    written: BTreeMap<Scope, Write>,
    /// The tables whose populated scopes may differ from the checkpoint's.
    changed_tables: HashSet<TableName>,
    /// The last scope that an idle job has probed.
    idle_cursor: Option<Scope>,
}

#[derive(Default)]
struct Write {
    is_verified: bool,
    /// If the last change adds a row, the scope cannot be empty.
    ends_with_addition: bool,
}

#[derive(PartialEq)]
pub(super) enum Loss {
    /// The table has none of the job's rows.
    Emptied,
    /// A merged table has no rows of these sources.
    ShardsEmptied(Vec<TableName>),
    /// The table has other rows than the job wrote, as after Delta Lake's `RESTORE`.
    Replaced,
}

impl TargetProbe {
    pub(super) fn register(&mut self, target: &Target) {
        // Without the key's index, a probe for one shard would scan the table.
        let key_prefix = target.shape.key.iter().map(|part| part.name.as_str()).take(SHARD_COLUMNS.len());
        self.is_sharded.insert(target.shape.name.clone(), target.is_merged && key_prefix.eq(SHARD_COLUMNS));
    }

    /// Loads the state of a checkpoint's targets, which must exist, and compares it with their tables.
    ///
    /// `assumes_rows` applies to a target whose checkpoint does not record whether it has rows.
    pub(super) async fn find_losses(
        &mut self,
        sink: &mut dyn Sink,
        targets: &[&Target],
        assumes_rows: impl Fn(&Target) -> bool,
    ) -> Result<HashMap<TableName, Loss>> {
        let mut losses = HashMap::new();
        let mut expected = Vec::new();
        for target in targets {
            self.register(target);
            let table = &target.shape.name;
            let scopes = self.get_expected_scopes(target);
            if sink.is_replaced(table, target.has_rows.is_some() && !scopes.is_empty()).await?
                && sink.has_rows(&[Scope::of_table(table)], ProbeMode::Plain).await? != [Some(false)]
            {
                losses.insert(table.clone(), Loss::Replaced);
            } else {
                expected.extend(scopes);
            }
        }
        let mut emptied: HashMap<TableName, Vec<TableName>> = HashMap::new();
        let results = probe(sink, &expected, ProbeMode::Plain).await?;
        for (scope, has_rows) in expected.into_iter().zip(results) {
            if has_rows == Some(false) {
                emptied.entry(scope.table).or_default().extend(scope.shard);
            } else {
                self.populated.insert(scope);
            }
        }
        for target in targets {
            let table = &target.shape.name;
            if let Some(shards) = emptied.remove(table).filter(|_| target.has_rows.is_some() || assumes_rows(target)) {
                let is_partial = self.get_populated(table).next().is_some();
                losses.insert(table.clone(), if is_partial { Loss::ShardsEmptied(shards) } else { Loss::Emptied });
            }
            if losses.contains_key(table) {
                log::warn!("the target {} no longer has the rows that the job wrote", table.quoted());
            }
            if losses.contains_key(table) || target.has_rows.is_none() {
                self.changed_tables.insert(table.clone());
            }
        }
        Ok(losses)
    }

    /// The scopes that had rows at the checkpoint, or may have had, and that no pending step empties.
    fn get_expected_scopes(&self, target: &Target) -> Vec<Scope> {
        let table = &target.shape.name;
        let shard_scope = |shard: &TableName| Scope { table: table.clone(), shard: Some(shard.clone()) };
        let mut scopes: Vec<Scope> = match (target.has_rows, self.is_sharded[table]) {
            (Some(false), _) => Vec::new(),
            (Some(true), true) => target.populated_shards.iter().map(shard_scope).collect(),
            (None, true) => target.sources.iter().map(|(source, _)| shard_scope(source)).collect(),
            (_, false) => vec![Scope::of_table(table)],
        };
        scopes.retain(|scope| !target.steps.iter().any(|step| may_empty(step, scope)));
        scopes
    }

    /// The batch must not be empty. In a merged table all its rows are of one shard.
    pub(super) fn record_write(&mut self, table: &TableName, batch: &RecordBatch, kinds: &[RowKind]) {
        let Some(is_sharded) = self.is_sharded.get(table) else { return };
        let get_name = |column| Some(ScalarValue::try_from_array(batch.column_by_name(column)?, 0).ok()?.to_string());
        let get_shard = || Some(TableName::new(get_name(SHARD_COLUMNS[0])?, get_name(SHARD_COLUMNS[1])?));
        let scope = Scope { table: table.clone(), shard: is_sharded.then(get_shard).flatten() };
        self.written.entry(scope).or_default().ends_with_addition = kinds.last().is_some_and(|kind| kind.adds());
    }

    pub(super) fn record_step(&mut self, table: &TableName, step: &Step) {
        let emptied: Vec<Scope> = self.get_populated(table).filter(|scope| may_empty(step, scope)).cloned().collect();
        for scope in emptied {
            self.populated.remove(&scope);
            self.changed_tables.insert(table.clone());
            // The rows of other shards may remain.
            if scope.shard.is_none() && matches!(step, Step::Clear(Some(_))) {
                self.written.insert(scope, Write { is_verified: true, ends_with_addition: false });
            }
        }
    }

    /// Fails if a scope that is about to get the transaction's first write has lost its rows.
    pub(super) async fn verify_before_write(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let mut scopes = Vec::new();
        for (scope, write) in &mut self.written {
            if !std::mem::replace(&mut write.is_verified, true) {
                scopes.push(scope.clone());
            }
        }
        self.verify(sink, &scopes, ProbeMode::BeforeWrite).await
    }

    /// Verifies the next few populated scopes, unless a transaction is open. Returns whether it used the sink.
    pub(super) async fn verify_idle(&mut self, sink: &mut dyn Sink) -> Result<bool> {
        if !self.written.is_empty() {
            return Ok(false);
        }
        let start = self.idle_cursor.take().map_or(Bound::Unbounded, Bound::Excluded);
        let scopes: Vec<Scope> =
            self.populated.range((start, Bound::Unbounded)).take(SCOPES_PER_PROBE).cloned().collect();
        self.idle_cursor = scopes.last().filter(|scope| self.populated.last() != Some(scope)).cloned();
        self.verify(sink, &scopes, ProbeMode::Idle).await?;
        Ok(!scopes.is_empty())
    }

    async fn verify(&self, sink: &mut dyn Sink, scopes: &[Scope], mode: ProbeMode) -> Result<()> {
        for table in scopes.iter().map(|scope| &scope.table).collect::<BTreeSet<_>>() {
            let expects_rows = self.get_populated(table).next().is_some();
            if sink.is_replaced(table, expects_rows).await? {
                return Err(Error::target_changed(format!("the rows of {} were replaced", table.quoted())));
            }
        }
        for (scope, has_rows) in scopes.iter().zip(probe(sink, scopes, mode).await?) {
            if has_rows == Some(false) && self.populated.contains(scope) {
                return Err(Error::target_changed(format!("{} was emptied", scope.table.quoted())));
            }
        }
        Ok(())
    }

    /// Records in the targets which scopes have rows. All writes of the transaction must have reached the sink.
    pub(super) async fn update_targets(&mut self, sink: &mut dyn Sink, targets: &mut [Arc<Target>]) -> Result<()> {
        let uncertain: Vec<Scope> = std::mem::take(&mut self.written)
            .into_iter()
            .filter(|(scope, write)| !(write.ends_with_addition && self.populated.contains(scope)))
            .map(|(scope, _)| scope)
            .collect();
        for (scope, has_rows) in uncertain.iter().zip(probe(sink, &uncertain, ProbeMode::Plain).await?) {
            let is_changed = if has_rows == Some(true) {
                self.populated.insert(scope.clone())
            } else {
                self.populated.remove(scope)
            };
            if is_changed {
                self.changed_tables.insert(scope.table.clone());
            }
        }
        if self.changed_tables.is_empty() {
            return Ok(());
        }
        for target in targets.iter_mut().filter(|target| self.changed_tables.contains(&target.shape.name)) {
            let target = Arc::make_mut(target);
            let scopes: Vec<&Scope> = self.get_populated(&target.shape.name).collect();
            target.has_rows = Some(!scopes.is_empty());
            target.populated_shards = scopes.iter().filter_map(|scope| scope.shard.clone()).collect();
        }
        self.changed_tables.clear();
        Ok(())
    }

    fn get_populated(&self, table: &TableName) -> impl Iterator<Item = &Scope> + use<'_> {
        let table = table.clone();
        self.populated.range(Scope::of_table(&table)..).take_while(move |scope| scope.table == table)
    }
}

fn may_empty(step: &Step, scope: &Scope) -> bool {
    match step {
        Step::Create | Step::Drop | Step::Clear(None) => true,
        Step::Clear(shard) => scope.shard.is_none() || scope.shard == *shard,
        _ => false,
    }
}

async fn probe(sink: &mut dyn Sink, scopes: &[Scope], mode: ProbeMode) -> Result<Vec<Option<bool>>> {
    let mut results = Vec::new();
    for chunk in scopes.chunks(SCOPES_PER_PROBE) {
        results.extend(sink.has_rows(chunk, mode).await?);
    }
    Ok(results)
}

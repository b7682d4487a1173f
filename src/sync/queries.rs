//! Runs the `INSERT`s of a job. A plan is run once for each batch of the feed, so that at a mark all of its rows are out.

mod keys;
mod recovery;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float32Array, RecordBatch};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::collect;
use datafusion::physical_plan::execution_plan::reset_plan_states;

use self::keys::{SourceKeyState, require_distinct_keys};
use super::attempts::misfit;
use super::checkpoint::{Checkpoint, digest};
use super::hints::add_write_hint;
use super::outlet::Outlet;
use super::parking::Parking;
use super::plan::Plan;
use super::query::{Query, Slot};
use super::row_error::add_batch_key;
use super::shape::{Shape, Step, Target};
use super::sink::JobId;
use crate::catalog::{KIND_COLUMN, MySqlCatalog};
use crate::cdc::{Capture, Cascades, Mark, Role, Tables, View};
use crate::error::{Error, Result};
use crate::types::{RowKind, TableName, named_columns};
use crate::write::{clamp_operation_times, reads_operation_time};

pub(super) struct Queries<'a> {
    plan: &'a Plan,
    /// For each view of the feed.
    slots: Vec<(&'a Query, &'a Slot)>,
    /// For each view of the feed.
    source_keys: Vec<SourceKeyState>,
    /// The source tables at the last mark.
    tables: Tables,
    targets: Vec<TableName>,
    context: Arc<TaskContext>,
    pub(super) recipe: String,
}

impl<'a> Queries<'a> {
    /// Also returns the tables that the job is known by.
    pub(super) fn new(plan: &'a Plan, queries: &'a [Query], shares_server: bool) -> Result<(Self, Vec<TableName>)> {
        let slots: Vec<_> =
            queries.iter().flat_map(|query| query.slots.iter().map(move |slot| (query, slot.as_ref()))).collect();
        let mut targets: Vec<_> = queries.iter().map(|query| query.target.clone()).collect();
        if let Some(target) =
            targets.iter().find(|target| shares_server && slots.iter().any(|(_, slot)| slot.view.covers(target)))
        {
            return Err(Error::refused(
                format!("run a job into {}", target.quoted()),
                "the job reads that table too, and would feed on its own writes",
            ));
        }
        targets.sort();
        targets.dedup();
        // A pattern can be widened only if no other view may have the new tables already.
        let recipe = |query: &Query| {
            let sources = query.slots.iter().filter(|_| slots.len() > 1).map(|slot| &slot.source);
            digest(&[query.target.quoted()].iter().chain(&query.words).chain(sources).collect::<Vec<_>>())
        };
        let mut recipes: Vec<String> = queries.iter().map(recipe).collect();
        recipes.sort();
        let queries = Self {
            plan,
            source_keys: slots.iter().map(|_| SourceKeyState::default()).collect(),
            slots,
            tables: Tables::default(),
            targets: targets.clone(),
            context: plan.state.task_ctx(),
            recipe: digest(&recipes),
        };
        Ok((queries, targets))
    }

    /// If targets have lost their rows, `saved` is changed or discarded so that they get a new snapshot.
    pub(super) async fn begin(
        &self,
        source: &MySqlCatalog,
        job: &JobId,
        saved: &mut Option<Checkpoint>,
        targets: &mut Vec<Arc<Target>>,
        outlet: &mut Outlet,
    ) -> Result<Capture> {
        let views: Vec<View> = self.slots.iter().map(|(_, slot)| slot.view.clone()).collect();
        self.require_planned_targets(outlet).await?;
        if let Some(checkpoint) = saved {
            if checkpoint.header.recipe.as_ref() != Some(&self.recipe) {
                return Err(misfit(job, "its checkpoint was made by a different query"));
            }
            // A table that a foreign key's action passes through is read without a view.
            let cascades = Cascades::of(&checkpoint.mark.tables);
            let sources =
                checkpoint.mark.tables.iter().enumerate().filter(|(index, _)| !cascades.is_intermediate(*index));
            let mut read =
                sources.map(|(_, table)| table).filter(|table| table.role == Role::Read && table.schema.is_some());
            if let Some(table) = read.find(|table| !views.iter().any(|view| view.covers(&table.name))) {
                return Err(misfit(job, &format!("its checkpoint has a different source, {}", table.name.quoted())));
            }
            self.recover_targets(job, saved, targets, outlet).await?;
        } else {
            for name in &self.targets {
                let mut target = Target::new(Shape::unknown(name.clone()), false);
                target.steps.extend(self.plan.starts_over.then_some(Step::Clear(None)));
                outlet.register_target(&target);
                targets.push(Arc::new(target));
            }
        }
        Ok(Capture::of_views(Arc::clone(&source.client), self.plan.stream.clone(), views, true))
    }

    /// Returns whether a table is being copied.
    pub(super) async fn reach(&mut self, mark: &Mark, source: &MySqlCatalog, parking: &mut Parking) -> Result<bool> {
        let is_changed = !Arc::ptr_eq(&self.tables, &mark.tables);
        self.tables = Arc::clone(&mark.tables);
        for (state, (query, slot)) in self.source_keys.iter_mut().zip(&self.slots) {
            if is_changed {
                state.update(query, slot, &self.tables);
            }
            state.require_valid()?;
        }
        parking.reach(mark, source).await?;
        Ok(mark.is_copying())
    }

    /// Runs the query of a view on a batch of one of its source tables.
    pub(super) async fn write_batch(
        &mut self,
        view: usize,
        table: usize,
        batch: RecordBatch,
        is_snapshot: bool,
        outlet: &mut Outlet,
    ) -> Result<()> {
        let query = self.slots[view].0;
        // The snapshot is for another target, and this one already has each of its rows once.
        if is_snapshot && !query.is_changelog && self.tables.get(table).is_some_and(|table| table.is_refreshed) {
            return Ok(());
        }
        self.source_keys[view].record_changes(table);
        let outputs = match outlet.during(self.run(view, batch.clone())).await? {
            Err(error) if !error.may_pass() => self.run_by_row(view, &batch, is_snapshot, outlet).await?,
            outputs => outputs?,
        };
        for (batch, kinds) in outputs {
            outlet.push(&query.target, &query.identity, batch, &kinds, None).await?;
        }
        Ok(())
    }

    /// Isolates the rows on which the query fails. Those of a changelog are parked, since a later change may retract them.
    async fn run_by_row(
        &self,
        view: usize,
        batch: &RecordBatch,
        is_snapshot: bool,
        outlet: &mut Outlet,
    ) -> Result<Vec<(RecordBatch, Vec<RowKind>)>> {
        let schema = batch.schema_ref();
        let key = self.slots[view].1.key.iter().map(|name| schema.index_of(name).ok());
        let key_fields = key.collect::<Option<Vec<_>>>().unwrap_or_default();
        let mut outputs = Vec::new();
        for mut row in (0..batch.num_rows()).map(|row| batch.slice(row, 1)) {
            let error = match outlet.during(self.run(view, row.clone())).await? {
                Ok(more) => {
                    outputs.extend(more);
                    continue;
                }
                Err(error) if error.may_pass() => return Err(error),
                Err(error) => add_batch_key(error, &row, &key_fields),
            };
            match schema.index_of(KIND_COLUMN) {
                Ok(kind) if !is_snapshot => {
                    let kind = kinds_of(&row.remove_column(kind))[0];
                    outlet.parking.park((view, 0), row.columns(), kind, error)?;
                }
                _ if is_snapshot => return Err(error),
                _ => return Err(add_write_hint(error)),
            }
        }
        Ok(outputs)
    }

    /// The changes for the target that a batch of one view makes.
    async fn run(&self, view: usize, batch: RecordBatch) -> Result<Vec<(RecordBatch, Vec<RowKind>)>> {
        let (query, slot) = self.slots[view];
        *slot.batch.lock() = Some(batch);
        // New nodes have new metrics, which would otherwise pile up.
        let batches = collect(reset_plan_states(Arc::clone(&query.plan))?, Arc::clone(&self.context)).await?;
        let changes = |mut batch: RecordBatch| {
            let (rows, kinds) =
                (batch.num_rows(), query.is_changelog.then(|| batch.remove_column(batch.num_columns() - 1)));
            let kinds = kinds.map_or_else(|| vec![RowKind::Insert; rows], |kinds| kinds_of(&kinds));
            let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
            let columns: Vec<_> = names.zip(batch.columns().iter().cloned()).collect();
            // MySQL has no infinity, so the cast to the column's type has made it.
            let overflows = |values: &Float32Array| values.iter().flatten().any(f32::is_infinite);
            if let Some((name, _)) = columns.iter().find(|(_, array)| array.as_primitive_opt().is_some_and(overflows)) {
                let problem = "a value is too large for a float; make the column a double".to_owned();
                return Err(Error::Column { table: query.target.quoted(), column: (*name).to_owned(), problem });
            }
            let mut batch = named_columns(columns, rows)?;
            if self.plan.destination.traits().is_mysql && reads_operation_time(query.plan.as_ref()) {
                batch = clamp_operation_times(&batch)?;
            }
            let batch = self.plan.destination.prepare(&query.target, batch)?;
            self.source_keys[view].guards.iter().try_for_each(|guard| guard.check(&query.target, &batch))?;
            Ok((batch, kinds))
        };
        let outputs = batches.into_iter().map(changes).collect::<Result<Vec<_>>>()?;
        if query.key_plan.has_lookups {
            require_distinct_keys(query, &outputs)?;
        }
        Ok(outputs)
    }
}

fn kinds_of(symbols: &ArrayRef) -> Vec<RowKind> {
    symbols
        .as_string_view()
        .iter()
        .map(|symbol| symbol.and_then(RowKind::of_symbol).unwrap_or(RowKind::Insert))
        .collect()
}

//! Runs the actions of foreign keys on the targets. Where a target cannot show the children, the feed retains them.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

use super::{Copier, Link, Targets};
use crate::catalog::SHARD_COLUMNS;
use crate::cdc::{
    ActionEvaluator, Cascade, Changes, ChildCopy, Outcome, RetentionRequests, StoredColumn, TableSchema, Trigger,
};
use crate::error::Result;
use crate::sync::fit::is_retyped;
use crate::sync::outlet::Outlet;
use crate::sync::plan::Plan;
use crate::sync::shape::Shape;
use crate::types::{TableName, named_columns};

/// Children are read in pages, which grow until they reach one of the limits.
const FIRST_PAGE_ROWS: usize = 128;
const PAGE_GROWTH_FACTOR: usize = 16;
const MAX_PAGE_ROWS: usize = 50_000;
const MAX_PAGE_BYTES: usize = 16 << 20;

pub(super) struct CascadeState {
    retention_requests: RetentionRequests,
    /// Its tables are the indexes of targets, and its columns are positions in their shapes.
    evaluator: ActionEvaluator,
    /// By target: the shape in which the evaluator knows it.
    shapes: Vec<Option<Arc<Shape>>>,
}

impl CascadeState {
    pub(super) fn new(plan: &Plan) -> Self {
        let evaluator = ActionEvaluator::new(Arc::clone(&plan.source_catalog().client));
        Self { retention_requests: RetentionRequests::default(), evaluator, shapes: Vec::new() }
    }

    fn get_evaluator(&mut self, target: usize, shape: &Arc<Shape>) -> &mut ActionEvaluator {
        self.shapes.resize(self.shapes.len().max(target + 1), None);
        if !self.shapes[target].as_ref().is_some_and(|known| Arc::ptr_eq(known, shape)) {
            self.shapes[target] = Some(Arc::clone(shape));
            self.evaluator.forget_table(target);
        }
        &mut self.evaluator
    }
}

impl Link<'_> {
    /// The target's column that is a plain copy of the source's with this id.
    fn copy_of(&self, id: usize, shape: &Shape) -> Option<usize> {
        let mapped = self.mapping.columns.iter().find(|mapped| mapped.id() == Some(id))?;
        shape.position(&mapped.column.name).filter(|position| {
            mapped.column.charset().is_none() || !is_retyped(&shape.columns[*position], &mapped.column)
        })
    }

    /// Whether the target has every row of the source, with these columns.
    fn is_complete(&self, ids: &[usize], shape: &Shape) -> bool {
        self.mapping.filter.is_none()
            && self.mapping.keeps_rows_apart
            && ids.iter().all(|id| self.copy_of(*id, shape).is_some())
    }

    /// Whether the children can be found in the target, and changed there without running the transform.
    fn can_run_action(&self, cascade: &Cascade, schema: &TableSchema, shape: &Shape) -> bool {
        let generated: Vec<usize> = cascade.list_generated_columns(schema).iter().map(|column| column.id).collect();
        let has_column = |id: &usize| self.copy_of(*id, shape).is_some();
        let has_generated =
            self.mapping.columns.iter().any(|mapped| mapped.id().is_some_and(|id| generated.contains(&id)));
        let is_transformed = cascade.columns.iter().chain(&generated).any(|id| self.mapping.computes_from(*id));
        cascade.columns.iter().all(has_column)
            && (!has_generated || cascade.list_generated_inputs(schema).iter().all(has_column))
            && !self.mapping.deletes_softly
            && !(cascade.updates() && is_transformed)
    }
}

struct TargetCopy<'a> {
    link: &'a Link<'a>,
    shape: &'a Shape,
    outlet: &'a mut Outlet,
}

#[async_trait]
impl ChildCopy for TargetCopy<'_> {
    fn locate_column(&self, id: usize) -> Result<StoredColumn> {
        let missing = || internal_datafusion_err!("{} lacks a column of a foreign key", self.shape.name.quoted());
        Ok(StoredColumn { table: self.link.target, column: self.link.copy_of(id, self.shape).ok_or_else(missing)? })
    }

    async fn scan_column<'a>(&'a mut self, id: usize) -> Result<BoxStream<'a, Result<ArrayRef>>> {
        let name = &self.shape.columns[self.locate_column(id)?.column].name;
        self.outlet.flush().await?;
        self.outlet.sink.scan_text_column(&self.shape.name, name).await
    }
}

/// How to find the children of a trigger in one target.
struct ChildLookup {
    keys: RecordBatch,
    compares_bytes: bool,
}

impl Copier<'_> {
    pub(in crate::sync) fn get_retention_requests(&self) -> RetentionRequests {
        Arc::clone(&self.cascade_state.retention_requests)
    }

    /// Requests retention for the table and its parents, where their targets cannot serve the actions.
    pub(super) fn request_retention(&self, table: usize, targets: &Targets) {
        let parents = self.cascades.of_table(table).iter().filter_map(|cascade| cascade.parent);
        let mut requests = self.cascade_state.retention_requests.lock();
        for table in parents.chain([table]) {
            if self.can_run_actions(table, targets) {
                requests.remove(&table)
            } else {
                requests.insert(table)
            };
        }
    }

    fn can_run_actions(&self, table: usize, targets: &Targets) -> bool {
        let (Some(schema), Some(links)) = (&self.tables[table].schema, self.links.get(&table)) else { return true };
        let can_run = |cascade: &Arc<Cascade>| {
            links.iter().all(|link| link.can_run_action(cascade, schema, &targets[link.target].shape))
        };
        let can_pass_on = |next: &Arc<Cascade>| {
            !self.cascades.is_indirect(next)
                || links.iter().any(|link| link.is_complete(&next.referenced, &targets[link.target].shape))
        };
        self.plan.destination.traits().is_stored
            && self.cascades.of_table(table).iter().all(can_run)
            && self.cascades.referring_to(table).iter().all(can_pass_on)
    }

    /// Must be called with all changes that go to the targets.
    pub(super) fn observe_child_keys(&mut self, changes: &Changes, targets: &Targets) -> Result<()> {
        for id in self.cascades.of_table(changes.table).iter().flat_map(|cascade| &cascade.columns) {
            for link in self.links.get(&changes.table).into_iter().flatten() {
                let shape = &targets[link.target].shape;
                if let Some((column, values)) = link.copy_of(*id, shape).zip(changes.column(*id)) {
                    let evaluator = self.cascade_state.get_evaluator(link.target, shape);
                    evaluator.observe_values(StoredColumn { table: link.target, column }, &values)?;
                }
            }
        }
        Ok(())
    }

    /// Finds the children in each of their targets, and changes them there.
    pub(in crate::sync) fn cascade<'b>(
        &'b mut self,
        trigger: Trigger,
        targets: &'b Targets,
        outlet: &'b mut Outlet,
    ) -> BoxFuture<'b, Result<()>> {
        async move {
            for link_index in 0..self.links.get(&trigger.cascade.child).map_or(0, Vec::len) {
                let Some(lookup) = self.plan_lookup(&trigger, link_index, targets, outlet).await? else { continue };
                let mut page_size = Some(FIRST_PAGE_ROWS);
                // A child that has been changed is not found again.
                while let Some(limit) = page_size {
                    let name = &targets[self.links[&trigger.cascade.child][link_index].target].shape.name;
                    let page = lookup.read_page(name, limit, outlet).await?;
                    page_size = get_next_page_size(&page, limit);
                    for next in self.change_children(&trigger, link_index, page, targets, outlet).await? {
                        self.cascade(next, targets, outlet).await?;
                    }
                }
            }
            Ok(())
        }
        .boxed()
    }

    /// Returns `None` if the target has no children.
    async fn plan_lookup(
        &mut self,
        trigger: &Trigger,
        link_index: usize,
        targets: &Targets,
        outlet: &mut Outlet,
    ) -> Result<Option<ChildLookup>> {
        let cascade = &trigger.cascade;
        let link = &self.links[&cascade.child][link_index];
        let target = &targets[link.target];
        let get_name =
            |id: usize| link.copy_of(id, &target.shape).map(|position| target.shape.columns[position].name.as_str());
        // Otherwise the table is retained, unless its key is being ignored.
        let Some(names) = cascade.columns.iter().map(|id| get_name(*id)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };

        // A new value may equal the old one under the collation, and would then be found again.
        let may_use_collation = self.plan.destination.traits().is_mysql && !matches!(trigger.outcome, Outcome::Set(_));
        let described = if may_use_collation { outlet.sink.describe(&target.shape.name).await? } else { None };
        let get_collation = |id| described.as_ref()?.column(get_name(id)?)?.collation.clone();
        let uses_collation = may_use_collation && self.cascades.matches_by_equality(cascade, get_collation);
        let values = if uses_collation {
            trigger.old.clone()
        } else {
            let evaluator = self.cascade_state.get_evaluator(link.target, &target.shape);
            evaluator
                .list_child_keys(&self.cascades, trigger, &mut TargetCopy { link, shape: &target.shape, outlet })
                .await?
        };

        let row_count = values.first().map_or(0, |values| values.len());
        let mut columns: Vec<_> = names.into_iter().zip(values).collect();
        let child = &self.tables[cascade.child].name;
        for (name, value) in SHARD_COLUMNS.into_iter().zip([&child.database, &child.table]).filter(|_| target.is_merged)
        {
            columns.push((name, ScalarValue::from(value.as_str()).to_array_of_size(row_count)?));
        }
        let lookup = ChildLookup { keys: named_columns(columns, row_count)?, compares_bytes: !uses_collation };
        Ok((row_count > 0).then_some(lookup))
    }

    /// Returns the actions that the changes cause.
    async fn change_children(
        &mut self,
        trigger: &Trigger,
        link_index: usize,
        page: Vec<RecordBatch>,
        targets: &Targets,
        outlet: &mut Outlet,
    ) -> Result<Vec<Trigger>> {
        let mut next_triggers = Vec::new();
        let Some(link) = self.links.get_mut(&trigger.cascade.child).and_then(|links| links.get_mut(link_index)) else {
            return Ok(next_triggers);
        };
        let (mapping, layout) = link.laid_out(targets);
        let ids: Vec<_> = layout.columns.iter().map(|column| mapping.columns[*column].id()).collect();
        for rows in page {
            let children = layout.restored(&rows)?;
            let result = self.cascade_state.evaluator.run_action(&self.cascades, trigger, &children, &ids).await?;
            let batch = RecordBatch::try_new(Arc::clone(&layout.schema), result.batch.columns().to_vec())?;
            outlet.push(&layout.shape.name, &layout.identity, batch, &result.kinds, None).await?;
            next_triggers.extend(result.next_triggers.into_iter().filter(|_| mapping.filter.is_none()));
        }
        Ok(next_triggers)
    }
}

impl ChildLookup {
    async fn read_page(&self, table: &TableName, limit: usize, outlet: &mut Outlet) -> Result<Vec<RecordBatch>> {
        let is_text = |values: &ArrayRef| values.data_type().is_string();
        if self.compares_bytes && self.keys.columns().iter().any(is_text) {
            outlet.flush().await?;
            return outlet.sink.matching_bytes(table, &self.keys, Some(limit)).await;
        }
        outlet.matching(table, &self.keys, Some(limit)).await
    }
}

/// Returns `None` if `page`, which was read with this limit, is the last.
fn get_next_page_size(page: &[RecordBatch], limit: usize) -> Option<usize> {
    let row_count: usize = page.iter().map(RecordBatch::num_rows).sum();
    let byte_count: usize = page.iter().map(RecordBatch::get_array_memory_size).sum();
    let row_bytes = byte_count / row_count.max(1);
    let size = (MAX_PAGE_BYTES / row_bytes.max(1)).clamp(1, MAX_PAGE_ROWS).min(limit * PAGE_GROWTH_FACTOR);
    (row_count >= limit).then_some(size)
}

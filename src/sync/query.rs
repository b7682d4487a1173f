//! Plans an `INSERT` from a stream, with a slot in the place of each stream that it reads.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, displayable};
use parking_lot::Mutex;

use super::key_fit::KeyColumn;
use super::lineage::{KeyPlan, keys, natural_key, plan_key};
use super::shape::IndexColumn;
use super::sink::{Described, Destination, Identity};
use crate::catalog::{KIND_COLUMN, LookupTable, StreamTable, plan_lookups};
use crate::cdc::View;
use crate::error::{Error, Result};
use crate::types::TableName;

pub(crate) struct Query {
    pub(super) target: TableName,
    /// Its words, apart from the names of its streams.
    pub(super) words: Vec<String>,
    pub(super) plan: Arc<dyn ExecutionPlan>,
    pub(super) slots: Vec<Arc<Slot>>,
    pub(super) identity: Identity,
    /// If so, the plan's last column is the row kind.
    pub(super) is_changelog: bool,
    /// Empty unless it reads a changelog.
    pub(super) key_plan: KeyPlan,
    /// The target as it was when the query was planned.
    pub(super) described: Described,
}

/// Where the plan finds the batch of one stream.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) view: View,
    pub(super) source: String,
    /// The names of the columns that identify a row of the stream in an error.
    pub(super) key: Vec<String>,
    pub(super) batch: Mutex<Option<RecordBatch>>,
}

impl PartitionStream for Slot {
    fn schema(&self) -> &SchemaRef {
        &self.view.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.view.schema),
            futures::stream::iter(self.batch.lock().take().map(Ok)),
        ))
    }
}

/// Stands in for a stream while the query is planned.
#[derive(Debug)]
struct Slotted {
    stream: Arc<dyn TableProvider>,
    slots: Arc<Mutex<Vec<Arc<Slot>>>>,
}

#[async_trait]
impl TableProvider for Slotted {
    fn schema(&self) -> SchemaRef {
        self.stream.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let stream = self
            .stream
            .downcast_ref::<StreamTable>()
            .ok_or_else(|| Error::refused("run the job", "it reads no stream"))?;
        let view = stream.view(&projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect()))?;
        let key = keys(&stream.table).into_iter().next().unwrap_or_default();
        let slot = Arc::new(Slot { view, source: stream.table.quoted_name(), key, batch: Mutex::default() });
        self.slots.lock().push(Arc::clone(&slot));
        Ok(Arc::new(StreamingTableExec::try_new(Arc::clone(&slot.view.schema), vec![slot], None, [], false, None)?))
    }
}

fn stream_of(scan: &TableScan) -> Option<Arc<dyn TableProvider>> {
    source_as_provider(&scan.source).ok().filter(|provider| provider.is::<StreamTable>())
}

/// Of this one node.
pub(crate) fn has_subquery(plan: &LogicalPlan) -> bool {
    let is_subquery = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_)))
    };
    plan.expressions().iter().any(|expr| expr.exists(is_subquery).unwrap_or(true))
}

/// Whether each row that it gives comes from one row of a stream. Anything else has a state, which no checkpoint holds.
pub(crate) fn is_row_by_row(plan: &LogicalPlan) -> bool {
    match plan {
        _ if has_subquery(plan) => false,
        LogicalPlan::TableScan(scan) => stream_of(scan).is_some(),
        LogicalPlan::Join(join) => LookupTable::of(join).is_some() && is_row_by_row(&join.left),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Unnest(_) => plan.inputs().into_iter().all(is_row_by_row),
        _ => false,
    }
}

impl Query {
    /// The plan's columns have the names of the target's. If it reads a changelog, the row kind follows them.
    pub(crate) async fn new(
        plan: LogicalPlan,
        target: TableName,
        words: Vec<String>,
        destination: &dyn Destination,
        state: &SessionState,
    ) -> Result<Self> {
        let refusal = |reason: String| Error::refused(format!("apply a changelog to {}", target.quoted()), reason);
        let described = destination.open(false).await?.describe(&target).await?;
        let described = described.ok_or_else(|| Error::not_found("table", &target.to_string(), ""))?;
        let (schema, is_changelog) =
            (plan.schema().as_arrow(), plan.schema().has_column_with_unqualified_name(KIND_COLUMN));
        if let Some(column) =
            described.columns.iter().find(|column| column.is_required && schema.index_of(&column.name).is_err())
        {
            return Err(Error::Column {
                table: target.quoted(),
                column: column.name.clone(),
                problem: "it has no default, so a job must give it a value".to_owned(),
            });
        }
        let find_fields =
            |key: &[IndexColumn]| key.iter().map(|part| schema.index_of(&part.name).ok()).collect::<Option<Vec<_>>>();
        let target_key = if is_changelog && described.keys.is_empty() && destination.traits().takes_any_key {
            natural_key(&plan).into_iter().map(|field| IndexColumn::whole(schema.field(field).name())).collect()
        } else {
            described.keys.iter().find(|key| find_fields(key).is_some()).cloned().unwrap_or_default()
        };
        let key = find_fields(&target_key).unwrap_or_default();
        let key_plan = match is_changelog {
            true if key.is_empty() => {
                return Err(refusal("it has no primary key that the statement writes; give it one, or insert the rows of the source's $changes".to_owned()));
            }
            true => {
                let columns = key.iter().copied().zip(KeyColumn::from_key(&described, &target_key));
                plan_key(&plan, &columns.collect::<Vec<_>>()).map_err(refusal)?
            }
            false => KeyPlan::default(),
        };
        let group = Some(key_plan.retraction_fields.clone()).filter(|group| is_changelog && *group != key);
        let slots = Arc::<Mutex<Vec<Arc<Slot>>>>::default();
        let slotted = plan.transform_up(|node| match node {
            LogicalPlan::TableScan(scan) => Ok(match stream_of(&scan) {
                Some(stream) => {
                    let source = provider_as_source(Arc::new(Slotted { stream, slots: Arc::clone(&slots) }));
                    Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan }))
                }
                None => Transformed::no(LogicalPlan::TableScan(scan)),
            }),
            other => Ok(Transformed::no(other)),
        });
        let mut state = state.clone();
        state.config_mut().options_mut().execution.target_partitions = 1;
        let plan = state.create_physical_plan(&plan_lookups(slotted.data()?, &state)?).await?;
        let slots = std::mem::take(&mut *slots.lock());
        Ok(Self { target, words, plan, slots, identity: Identity { key, group }, is_changelog, key_plan, described })
    }

    pub(super) fn explain(&self) -> String {
        let sources: String =
            self.slots.iter().map(|slot| format!("-- {} -> {}\n", slot.source, self.target.quoted())).collect();
        format!("{sources}{}", displayable(self.plan.as_ref()).indent(false))
    }
}

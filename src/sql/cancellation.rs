//! Runs a plan so that dropping its stream stops it, also inside a CPU-bound operator.
//!
//! DataFusion's operators yield only when they poll a leaf, and a join can compute for minutes between two such polls.
//!
//! # Invariants
//! - The plan runs in a task of its own, so the caller can drop the stream at any time. That sets the token.
//! - Each operator checks the token before each batch, and each join before each evaluation of its filter.
//! - No operator or join filter holds a runtime worker for much longer than [`TIME_SLICE`].
//! - The wrappers are transparent: a plan is displayed, measured and downcast as it is without them.

use std::cell::Cell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, Statistics, exec_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{ColumnarValue, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream};
use datafusion::prelude::{DataFrame, SessionContext};
use futures::{StreamExt, TryStreamExt};

use crate::catalog::any_node;

const TIME_SLICE: Duration = Duration::from_millis(50);

thread_local! {
    /// When an operator was last polled on this thread, or a join filter last released the thread's worker.
    static SLICE_START: Cell<Instant> = Cell::new(Instant::now());
}

type Plan = Arc<dyn ExecutionPlan>;

/// As DataFusion's `execute_stream`, but dropping the stream also stops a join that is computing and yields no rows.
pub fn execute_cancellable(plan: Plan, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
    let token = CancellationToken::default();
    let schema = plan.schema();
    let plan = add_checks(plan, &token)?;
    let mut builder = RecordBatchReceiverStreamBuilder::new(Arc::clone(&schema), 1);
    let sender = builder.tx();
    builder.spawn(async move {
        let mut batches = execute_stream(plan, context)?;
        while let Some(batch) = batches.next().await {
            let has_failed = batch.is_err();
            if sender.send(batch).await.is_err() || has_failed {
                break;
            }
        }
        Ok(())
    });
    let guard = CancelOnDrop(token);
    let mut batches = builder.build();
    let batches = futures::stream::poll_fn(move |task| {
        let _guard = &guard;
        batches.poll_next_unpin(task)
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
}

/// As `DataFrame::collect`, by way of [`execute_cancellable`].
pub(super) async fn collect_cancellable(frame: DataFrame) -> Result<Vec<RecordBatch>> {
    let context = Arc::new(frame.task_ctx());
    execute_cancellable(frame.create_physical_plan().await?, context)?.try_collect().await
}

/// Runs `plan` if it has a join, and returns a plan of its rows. It is for a statement that DataFusion runs itself.
pub(super) async fn materialize_joins(context: &SessionContext, plan: Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    if !any_node(&plan, |node| matches!(node, LogicalPlan::Join(_) | LogicalPlan::Subquery(_)))? {
        return Ok(plan);
    }
    let frame = DataFrame::new(context.state(), Arc::unwrap_or_clone(plan));
    let batches = collect_cancellable(frame.clone()).await?;
    let rows = if batches.is_empty() { frame.limit(0, Some(0))? } else { context.read_batches(batches)? };
    Ok(Arc::new(rows.into_unoptimized_plan()))
}

#[derive(Debug, Clone, Default)]
struct CancellationToken(Arc<AtomicBool>);

impl CancellationToken {
    fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { exec_err!("the query was cancelled") } else { Ok(()) }
    }
}

struct CancelOnDrop(CancellationToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

fn add_checks(plan: Plan, token: &CancellationToken) -> Result<Plan> {
    let children = plan.children().into_iter().map(|child| add_checks(Arc::clone(child), token));
    let children = children.collect::<Result<_>>()?;
    let inner = add_filter_check(replace_children_if_necessary(plan, children)?, token)?;
    Ok(Arc::new(CancellableExec { inner, token: token.clone() }))
}

/// The filter is the only code of ours that a join calls while it finds no rows to return.
fn add_filter_check(plan: Plan, token: &CancellationToken) -> Result<Plan> {
    let wrap = |filter: Option<&JoinFilter>| {
        let always_true = JoinFilter::new(lit(true), Vec::new(), Arc::new(Schema::empty()));
        let filter = filter.unwrap_or(&always_true);
        let expression = CancellableExpr { inner: Arc::clone(filter.expression()), token: token.clone() };
        Some(JoinFilter::new(Arc::new(expression), filter.column_indices().to_vec(), Arc::clone(filter.schema())))
    };
    // These return each matching pair, so without a filter they cannot compute for long and return nothing.
    let returns_pairs = |join_type: &JoinType| *join_type == JoinType::Inner || join_type.is_outer();
    if let Some(join) = plan.downcast_ref::<HashJoinExec>()
        && (join.filter().is_some() || !returns_pairs(join.join_type()))
    {
        return join.builder().with_filter(wrap(join.filter())).build_exec();
    }
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>()
        && (join.filter().is_some() || !returns_pairs(join.join_type()))
    {
        return Ok(Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(wrap(join.filter())).build()?));
    }
    if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>()
        && join.filter().is_some()
    {
        return Ok(Arc::new(SortMergeJoinExec::try_new(
            Arc::clone(join.left()),
            Arc::clone(join.right()),
            join.on().to_vec(),
            wrap(join.filter().as_ref()),
            join.join_type(),
            join.sort_options().to_vec(),
            join.null_equality(),
        )?));
    }
    Ok(plan)
}

/// Stands in for `inner`, with the same children.
#[derive(Debug)]
struct CancellableExec {
    inner: Plan,
    token: CancellationToken,
}

impl CancellableExec {
    fn with_inner(&self, inner: Plan) -> Plan {
        Arc::new(Self { inner, token: self.token.clone() })
    }
}

impl DisplayAs for CancellableExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

/// A recursive query calls the methods that rebuild a plan, for each iteration.
impl ExecutionPlan for CancellableExec {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.inner.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.inner.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(self.with_inner(replace_children_if_necessary(Arc::clone(&self.inner), children)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.with_inner(Arc::clone(&self.inner).reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn std::any::Any + Send + Sync>) -> Option<Plan> {
        self.inner.with_new_state(state).map(|inner| self.with_inner(inner))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.inner.metrics()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.inner.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.inner.statistics_from_inputs(inputs, arguments)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut input = self.inner.execute(partition, context)?;
        let schema = input.schema();
        let token = self.token.clone();
        let mut busy_since = None;
        let batches = futures::stream::poll_fn(move |task| {
            token.check()?;
            let now = Instant::now();
            SLICE_START.set(now);
            if now - *busy_since.get_or_insert(now) > TIME_SLICE {
                busy_since = None;
                task.waker().wake_by_ref();
                return Poll::Pending;
            }
            let poll = input.poll_next_unpin(task);
            busy_since.take_if(|_| poll.is_pending());
            poll
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}

/// Stands in for a join's filter.
#[derive(Debug)]
struct CancellableExpr {
    inner: Arc<dyn PhysicalExpr>,
    token: CancellationToken,
}

impl PhysicalExpr for CancellableExpr {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.inner.data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.inner.nullable(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.token.check()?;
        if SLICE_START.get().elapsed() > TIME_SLICE {
            release_worker();
            SLICE_START.set(Instant::now());
        }
        self.inner.evaluate(batch)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.inner.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { inner: Arc::clone(&self.inner).with_new_children(children)?, token: self.token.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_sql(f)
    }
}

impl fmt::Display for CancellableExpr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl PartialEq for CancellableExpr {
    fn eq(&self, other: &Self) -> bool {
        self.inner.eq(&other.inner)
    }
}

impl Eq for CancellableExpr {}

impl Hash for CancellableExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}

/// Moves the other tasks of this worker to another thread, since synchronous code cannot yield to them.
fn release_worker() {
    #[cfg(feature = "cli")]
    if tokio::runtime::Handle::try_current()
        .is_ok_and(|runtime| runtime.runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread)
    {
        // This thread takes the worker back unless the other thread has claimed it by the end of the sleep.
        tokio::task::block_in_place(|| std::thread::sleep(Duration::from_micros(500)));
    }
}

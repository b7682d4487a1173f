//! Joins an unbounded stream with a table, and emits each row as it arrives.
//!
//! DataFusion's joins buffer their output until a batch is full or their input ends. This node runs such a join so that
//! it retains no row, and keeps the order of the stream. The table is read once, when the query starts.

use std::fmt;
use std::sync::Arc;

use async_stream::try_stream;
use datafusion::arrow::compute::BatchCoalescer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinSide, JoinType, Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{EmissionType, replace_children_if_necessary};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream,
};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::error::Error;

type Plan = Arc<dyn ExecutionPlan>;

/// Replaces each join of a stream and a table. It must run before DataFusion reorders and partitions joins.
#[derive(Debug)]
pub(super) struct PlanStreamJoins;

impl PhysicalOptimizerRule for PlanStreamJoins {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| replace_join(node, config.execution.target_partitions)).data()
    }

    fn name(&self) -> &str {
        "plan_stream_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn replace_join(node: Plan, partition_count: usize) -> Result<Transformed<Plan>> {
    let Some(join_type) = get_join_type(&node) else { return Ok(Transformed::no(node)) };
    let is_unbounded = node.boundedness().is_unbounded();
    // DataFusion pushes a LIMIT below an outer join, which makes the stream bounded but no less slow to end.
    let is_stream =
        |input: &&Plan| if is_unbounded { input.boundedness().is_unbounded() } else { forwards_stream(input) };
    let stream_side = match node.children().iter().map(is_stream).collect::<Vec<_>>()[..] {
        [true, false] if is_driven_by_right(join_type.swap()) => JoinSide::Left,
        [false, true] if is_driven_by_right(join_type) => JoinSide::Right,
        // For two streams, DataFusion's symmetric hash join emits each match at once.
        _ if !is_unbounded || join_type == JoinType::Inner => return Ok(Transformed::no(node)),
        _ => return Err(requires_end_of_stream(join_type).into()),
    };
    let (join, strategy) = match node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        Some(join) if stream_side == JoinSide::Left => (join.swap_inputs(PartitionMode::CollectLeft)?, Strategy::Probe),
        Some(join) => (join.builder().with_partition_mode(PartitionMode::CollectLeft).build_exec()?, Strategy::Probe),
        None => (node, Strategy::PerBatch(stream_side)),
    };
    let wrap_join = |join: Plan| match get_join_type(&join) {
        Some(_) => {
            let inputs = join.children().into_iter().cloned().collect();
            let exec = StreamJoinExec::new(join, inputs, strategy, partition_count);
            Ok(Transformed::new(Arc::new(exec) as Plan, true, TreeNodeRecursion::Stop))
        }
        // The projection that restores the order of the columns after a swap.
        None => Ok(Transformed::no(join)),
    };
    join.transform_down(wrap_join).data().map(Transformed::yes)
}

/// Whether each output row is known once its row of the right input has arrived.
fn is_driven_by_right(join_type: JoinType) -> bool {
    matches!(
        join_type,
        JoinType::Inner | JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark
    )
}

/// Whether `plan` passes on the rows of an unbounded stream as they arrive, if only up to a limit.
fn forwards_stream(plan: &Plan) -> bool {
    plan.boundedness().is_unbounded()
        || (plan.pipeline_behavior() == EmissionType::Incremental && plan.children().into_iter().any(forwards_stream))
}

fn get_join_type(node: &Plan) -> Option<JoinType> {
    let hash_join = node.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type);
    let nested_loop_join = node.downcast_ref::<NestedLoopJoinExec>().map(NestedLoopJoinExec::join_type);
    hash_join.or(nested_loop_join).copied().or_else(|| node.is::<CrossJoinExec>().then_some(JoinType::Inner))
}

fn requires_end_of_stream(join_type: JoinType) -> Error {
    let join = match join_type {
        JoinType::Left | JoinType::Right | JoinType::Full => "an outer join that keeps rows without a match in",
        _ => "a subquery, semi join or anti join that searches",
    };
    let hint = "the result is complete only at the end of the stream; select from the stream and join the table to it, \
                query the table's $live, or set 'scan.bounded.mode' to latest-offset";
    Error::refused(format!("run {join} an unbounded stream"), hint)
}

#[derive(Debug, Clone, Copy)]
enum Strategy {
    /// The stream probes a hash table in one run of the join, whose output buffer has one row.
    Probe,
    /// The join runs once for each batch of the stream, which is on this side.
    PerBatch(JoinSide),
}

#[derive(Debug, Clone)]
struct StreamJoinExec {
    /// A template: each run replaces its inputs.
    join: Plan,
    inputs: Vec<Plan>,
    strategy: Strategy,
    properties: Arc<PlanProperties>,
}

impl StreamJoinExec {
    /// All rows are in the first partition. With fewer than `partition_count`, DataFusion would repartition them.
    fn new(join: Plan, inputs: Vec<Plan>, strategy: Strategy, partition_count: usize) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(join.schema()),
            Partitioning::UnknownPartitioning(partition_count),
            EmissionType::Incremental,
            join.boundedness(),
        );
        Self { join, inputs, strategy, properties: Arc::new(properties) }
    }

    fn run_join(&self, inputs: Vec<Plan>, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        execute_stream(replace_children_if_necessary(Arc::clone(&self.join), inputs)?.reset_state()?, context)
    }

    fn run_probe(&self, context: &Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let bind_context = |input: &Plan| {
            let bound = BoundInput { schema: input.schema(), plan: Arc::clone(input), context: Arc::clone(context) };
            let exec = StreamingTableExec::try_new(input.schema(), vec![Arc::new(bound)], None, [], false, None)?;
            Ok(Arc::new(exec) as Plan)
        };
        let join_context = TaskContext::default()
            .with_session_config(context.session_config().clone().with_batch_size(1))
            .with_runtime(context.runtime_env());
        let inputs = self.inputs.iter().map(bind_context).collect::<Result<_>>()?;
        let rows = self.run_join(inputs, Arc::new(join_context))?;
        Ok(coalesce_ready_rows(rows, context.session_config().batch_size()))
    }

    fn run_per_batch(self, stream_side: JoinSide, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema();
        let stream_index = usize::from(stream_side == JoinSide::Right);
        let batches = try_stream! {
            let (stream, table) = (&self.inputs[stream_index], &self.inputs[1 - stream_index]);
            let reservation = MemoryConsumer::new(self.name()).register(context.memory_pool());
            let mut table_batches = Vec::new();
            for await batch in execute_stream(Arc::clone(table), Arc::clone(&context))? {
                let batch = batch?;
                reservation.try_grow(batch.get_array_memory_size())?;
                table_batches.push(batch);
            }
            let table: Plan = MemorySourceConfig::try_new_exec(&[table_batches], table.schema(), None)?;
            for await batch in execute_stream(Arc::clone(stream), Arc::clone(&context))? {
                let batch = batch?;
                let mut inputs = vec![Arc::clone(&table)];
                inputs.insert(stream_index, MemorySourceConfig::try_new_exec(&[vec![batch]], stream.schema(), None)?);
                for await joined in self.run_join(inputs, Arc::clone(&context))? {
                    yield joined?;
                }
            }
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }
}

/// Combines the rows that are available without waiting into batches of up to `batch_size`.
fn coalesce_ready_rows(mut rows: SendableRecordBatchStream, batch_size: usize) -> SendableRecordBatchStream {
    let schema = rows.schema();
    let mut coalescer = BatchCoalescer::new(rows.schema(), batch_size);
    let batches = try_stream! {
        loop {
            let ready = rows.next().now_or_never();
            match &ready {
                Some(Some(Ok(batch))) => coalescer.push_batch(batch.clone())?,
                _ => coalescer.finish_buffered_batch()?,
            }
            while let Some(batch) = coalescer.next_completed_batch() {
                yield batch;
            }
            match ready {
                Some(Some(result)) => drop(result?),
                Some(None) => break,
                None => match rows.next().await {
                    Some(batch) => coalescer.push_batch(batch?)?,
                    None => break,
                },
            }
        }
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

/// An input that runs in the query's context, whatever context the join passes to it.
#[derive(Debug)]
struct BoundInput {
    schema: SchemaRef,
    plan: Plan,
    context: Arc<TaskContext>,
}

impl PartitionStream for BoundInput {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = stream::iter([execute_stream(Arc::clone(&self.plan), Arc::clone(&self.context))]).try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}

impl ExecutionPlan for StreamJoinExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        (inputs.len() == self.inputs.len())
            .then(|| Arc::new(Self { inputs, ..Arc::unwrap_or_clone(self) }) as Plan)
            .ok_or_else(|| internal_datafusion_err!("{} requires two inputs", Self::static_name()))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.apply_expressions(visit)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        match self.strategy {
            _ if partition > 0 => Ok(Box::pin(EmptyRecordBatchStream::new(self.schema()))),
            Strategy::Probe => self.run_probe(&context),
            Strategy::PerBatch(stream_side) => Ok(self.clone().run_per_batch(stream_side, context)),
        }
    }
}

impl DisplayAs for StreamJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name())?;
        self.join.fmt_as(format, f)
    }
}

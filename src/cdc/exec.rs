//! The plan node of a change stream.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter::{FilterExec, batch_filter};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;

use super::capture::Capture;
use super::feed::{Event, Events, Pace, consumer_is_gone};
use super::foreign_keys::may_have_cascades;
use super::start::{Origin, Planned};
use crate::options::Startup;

/// A consumer that falls further behind stops the reader.
const BATCHES_AHEAD: usize = 2;

#[derive(Debug)]
pub(crate) struct MySqlChangesExec {
    capture: Arc<Capture>,
    planned: Planned,
    /// A feed that had to start during planning. The first execution takes it.
    started_feed: Mutex<Option<Events>>,
    /// DataFusion's own filter would hold a row back until a batch is full.
    filter: Option<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl MySqlChangesExec {
    /// The plan has the first `width` fields of the capture's one view.
    ///
    /// All rows are in its first partition. With fewer partitions than it wants, DataFusion would deal the batches
    /// out to several, and their order would be lost.
    pub(crate) async fn try_new(
        capture: Capture,
        width: usize,
        filter: Option<Arc<dyn PhysicalExpr>>,
        config: &SessionConfig,
    ) -> Result<Self> {
        let schema = Arc::new(capture.views[0].schema.project(&(0..width).collect::<Vec<_>>())?);
        let boundedness = if capture.options.bounded {
            Boundedness::Bounded
        } else {
            Boundedness::Unbounded { requires_infinite_memory: false }
        };
        let partitioning = Partitioning::UnknownPartitioning(config.target_partitions());
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Incremental,
            boundedness,
        ));
        let capture = Arc::new(capture);
        let planned = Planned::now(&capture.client).await?;
        // An action after this call must find the child's rows, so they are loaded before it returns.
        let mut started_feed = None;
        if capture.options.startup == Startup::Latest && !capture.options.bounded && may_have_cascades(&capture).await {
            let pace = create_pace(config.batch_size(), config.target_partitions());
            let events =
                started_feed.insert(Events::open(Arc::clone(&capture), Origin::Planned(planned.clone()), pace));
            events.next().await?;
        }
        Ok(Self {
            planned,
            started_feed: Mutex::new(started_feed),
            capture,
            filter,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

fn create_pace(batch_size: usize, parallelism: usize) -> Pace {
    Pace { batch_size, parallelism, events_ahead: BATCHES_AHEAD }
}

/// Where the batches of a running stream go.
struct Output {
    sender: Sender<Result<RecordBatch>>,
    filter: Option<Arc<dyn PhysicalExpr>>,
    projection: Vec<usize>,
    baseline: BaselineMetrics,
    received: Count,
}

impl Output {
    async fn send(&mut self, mut batch: RecordBatch) -> crate::Result<()> {
        self.received.add(batch.num_rows());
        if let Some(filter) = &self.filter {
            batch = batch_filter(&batch, filter)?;
        }
        if batch.num_rows() > 0 {
            let batch = batch.project(&self.projection)?.record_output(&self.baseline);
            self.sender.send(Ok(batch)).await.map_err(|_| consumer_is_gone())?;
        }
        Ok(())
    }
}

async fn run(capture: Arc<Capture>, mut events: Events, mut output: Output) -> crate::Result<()> {
    // The last batch of the snapshot gets the position from which a consumer can resume.
    let (mut in_snapshot, mut held) = (capture.options.startup == Startup::Initial, None);
    while let Some(event) = events.next().await? {
        let due = match event {
            Event::Viewed { batch, .. } if in_snapshot => held.replace(batch),
            Event::Viewed { batch, .. } => Some(batch),
            Event::Mark(mark) if in_snapshot && !mark.is_copying() => {
                in_snapshot = false;
                let position = mark.place.to_resume_position();
                held.take().map(|last| capture.views[0].with_last_position(&last, &position)).transpose()?
            }
            _ => None,
        };
        if let Some(batch) = due {
            output.send(batch).await?;
        }
    }
    Ok(())
}

impl ExecutionPlan for MySqlChangesExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.filter.as_ref().map_or(Ok(TreeNodeRecursion::Continue), visit)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if partition > 0 {
            return Ok(Box::pin(EmptyRecordBatchStream::new(self.schema())));
        }
        let mut stream = RecordBatchReceiverStream::builder(self.schema(), BATCHES_AHEAD);
        let output = Output {
            sender: stream.tx(),
            filter: self.filter.clone(),
            projection: (0..self.schema().fields().len()).collect(),
            baseline: BaselineMetrics::new(&self.metrics, partition),
            received: MetricBuilder::new(&self.metrics).global_counter("rows_received"),
        };
        let parallelism = self.properties.partitioning.partition_count();
        let pace = create_pace(context.session_config().batch_size(), parallelism);
        let started_feed = self.started_feed.lock().take();
        let (capture, origin) = (Arc::clone(&self.capture), Origin::Planned(self.planned.clone()));
        // Through the channel, an error comes after the rows that were read before it.
        let sender = stream.tx();
        stream.spawn(async move {
            let events = started_feed.unwrap_or_else(|| Events::open(Arc::clone(&capture), origin, pace));
            if let Err(error) = run(capture, events, output).await {
                let _ = sender.send(Err(error.into())).await;
            }
            Ok(())
        });
        Ok(stream.build())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for MySqlChangesExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Capture { tables, options, .. } = &*self.capture;
        let first = tables.first().map(|table| table.quoted()).unwrap_or_default();
        write!(
            f,
            "{}: table={first}, shards={}, startup={:?}, bounded={}",
            self.name(),
            tables.len(),
            options.startup,
            options.bounded
        )?;
        self.filter.iter().try_for_each(|filter| write!(f, ", filter={filter}"))
    }
}

/// Makes a filter on a stream that the stream could not take itself pass each row on at once.
#[derive(Debug)]
pub(crate) struct PassRowsAtOnce;

impl PhysicalOptimizerRule for PassRowsAtOnce {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let hasten = |plan: Arc<dyn ExecutionPlan>| match plan.downcast_ref::<FilterExec>() {
            Some(filter) if plan.boundedness().is_unbounded() => {
                Ok(Transformed::yes(Arc::new(filter.with_batch_size(1)?) as _))
            }
            _ => Ok(Transformed::no(plan)),
        };
        plan.transform_up(hasten).data()
    }

    fn name(&self) -> &str {
        "pass_rows_at_once"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

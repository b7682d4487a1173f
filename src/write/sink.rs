//! The end of a plan that writes: one transaction, and a count.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::StreamExt;

use super::operation_time::{clamp_operation_times, reads_operation_time};
use super::target::Target;
use super::writer::MySqlWriter;
use crate::client::quote;
use crate::error::Result;

#[derive(Debug)]
pub(super) enum Action {
    Write(InsertOp),
    /// An `UPDATE` or a `DELETE`, which takes no input.
    Execute(String),
}

#[derive(Debug)]
pub(crate) struct MySqlSink {
    target: Target,
    action: Action,
    reads_operation_time: bool,
    schema: SchemaRef,
    metrics: ExecutionPlanMetricsSet,
}

impl MySqlSink {
    pub(super) fn plan(target: &Target, action: Action, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        // Whether NULL is allowed is for the server to say: it fills in an AUTO_INCREMENT column.
        let fields: Vec<_> =
            input.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        let sink = Self {
            target: target.clone(),
            action,
            reads_operation_time: reads_operation_time(input.as_ref()),
            schema: Arc::new(Schema::new(fields)),
            metrics: ExecutionPlanMetricsSet::new(),
        };
        Arc::new(DataSinkExec::new(input, Arc::new(sink), None))
    }

    async fn run(&self, mut input: SendableRecordBatchStream, sent: Count) -> Result<u64> {
        let mut writer = MySqlWriter::open(&self.target, &input.schema()).await?;
        if matches!(self.action, Action::Write(InsertOp::Overwrite)) {
            writer.delete_all_rows().await?;
        }
        let mut count = match &self.action {
            Action::Execute(sql) => writer.execute(sql).await?,
            Action::Write(_) => 0,
        };
        while let Some(batch) = input.next().await {
            let batch = match batch {
                Ok(batch) if self.reads_operation_time => clamp_operation_times(&batch)?,
                Ok(batch) => batch,
                Err(error) => return Err(writer.abort(error.into()).await),
            };
            match self.action {
                Action::Write(InsertOp::Replace) => writer.upsert(&batch).await?,
                _ => writer.insert(&batch).await?,
            }
            count += batch.num_rows() as u64;
            sent.add(batch.num_rows());
        }
        writer.commit().await?;
        Ok(count)
    }
}

#[async_trait]
impl DataSink for MySqlSink {
    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        input: SendableRecordBatchStream,
        _: &Arc<TaskContext>,
    ) -> datafusion::error::Result<u64> {
        Ok(self
            .run(input, MetricBuilder::new(&self.metrics).with_type(MetricType::Summary).global_counter("rows_sent"))
            .await?)
    }
}

impl DisplayAs for MySqlSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = quote::list(self.schema.fields().iter().map(|field| quote::identifier(field.name())));
        match &self.action {
            Action::Write(operation) => write!(f, "MySqlSink({operation} {} ({columns}))", self.target.table.quoted()),
            Action::Execute(sql) => write!(f, "MySqlSink(sql={sql})"),
        }
    }
}

//! Checks a `COPY`, and keeps a failed one from leaving a file that looks whole.
//!
//! DataFusion's file writers take an error in their input for its end: they finish the file, replacing any old
//! one, and only then report the error. Here the writer never sees the error, and is dropped unfinished instead.

use std::fmt;
use std::sync::Arc;

use async_stream::stream;
use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use datafusion::sql::parser::{CopyToStatement, Statement};
use futures::StreamExt;
use tokio::sync::oneshot;

use super::column_names::make_column_names_unique;
use super::paths::to_absolute_path;
use crate::write::MySqlSink;

/// Fails for an unknown `STORED AS`, in place of which DataFusion would use the extension of the file.
pub(super) fn check_copy_format(statement: &Statement, state: &SessionState) -> Result<()> {
    match statement {
        Statement::CopyTo(CopyToStatement { stored_as: Some(format), .. })
            if state.get_file_format_factory(format).is_none() =>
        {
            plan_err!("STORED AS {format} is not supported; use PARQUET, CSV, JSON or ARROW")
        }
        _ => Ok(()),
    }
}

/// Gives the columns that `copy` writes unique names, and expands a leading `~` in its path.
pub(super) fn normalize_copy(copy: &mut CopyTo) -> Result<()> {
    if copy.output_url.starts_with('~') {
        copy.output_url = to_absolute_path(&copy.output_url);
    }
    let schema = copy.input.schema();
    let unique = make_column_names_unique(schema.as_arrow());
    if unique != *schema.as_arrow() {
        let columns = schema.columns().into_iter().zip(unique.fields());
        let exprs = columns.map(|(column, field)| Expr::Column(column).alias(field.name())).collect();
        copy.input = Arc::new(LogicalPlan::Projection(Projection::try_new(exprs, Arc::clone(&copy.input))?));
    }
    Ok(())
}

#[derive(Debug)]
pub(super) struct AbandonFailedWrites;

impl PhysicalOptimizerRule for AbandonFailedWrites {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let guard = |plan: Arc<dyn ExecutionPlan>| {
            let Some(write) = plan.downcast_ref::<DataSinkExec>().filter(|write| !write.sink().is::<MySqlSink>())
            else {
                return Ok(Transformed::no(plan));
            };
            let guarded = DataSinkExec::new(
                Arc::clone(write.input()),
                Arc::new(Abandoning(write.clone())),
                write.sort_order().clone(),
            );
            Ok(Transformed::yes(Arc::new(guarded) as _))
        };
        plan.transform_up(guard).data()
    }

    fn name(&self) -> &str {
        "abandon_failed_writes"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct Abandoning(DataSinkExec);

#[async_trait]
impl DataSink for Abandoning {
    fn metrics(&self) -> Option<MetricsSet> {
        self.0.sink().metrics()
    }

    fn schema(&self) -> &SchemaRef {
        self.0.sink().schema()
    }

    async fn write_all(&self, mut input: SendableRecordBatchStream, context: &Arc<TaskContext>) -> Result<u64> {
        let (schema, (report, failure)) = (input.schema(), oneshot::channel());
        let until_failure = stream! {
            loop {
                match input.next().await {
                    Some(Ok(batch)) => yield Ok(batch),
                    Some(Err(error)) => break drop(report.send(error)),
                    None => return,
                }
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            Ok(error) = failure => Err(error),
            written = self.0.sink().write_all(Box::pin(RecordBatchStreamAdapter::new(schema, until_failure)), context) => written,
        }
    }
}

impl DisplayAs for Abandoning {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.sink().fmt_as(format, f)
    }
}

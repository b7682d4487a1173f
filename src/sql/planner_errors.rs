//! Replaces the errors of DataFusion's physical planner that are debug dumps of an expression.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

use super::stream_check::check_operator;
use crate::error::Error;

/// The name of a variant of `Expr` follows.
const DUMP_PREFIX: &str = "Physical plan does not support logical expression ";

#[derive(Debug)]
pub(super) struct ReadableErrorPlanner(pub(super) Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for ReadableErrorPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let physical = self.0.create_physical_plan(plan, session).await.map_err(replace_dump)?;
        // DataFusion adds the operator of EXPLAIN ANALYZE after the optimizer rules have run.
        if matches!(plan, LogicalPlan::Analyze(_)) {
            check_operator(&physical)?;
        }
        Ok(physical)
    }
}

fn replace_dump(error: DataFusionError) -> DataFusionError {
    let DataFusionError::NotImplemented(message) = error.find_root() else { return error };
    let Some(dump) = message.strip_prefix(DUMP_PREFIX) else { return error };
    let reason = match dump.split(|character: char| !character.is_alphanumeric()).next().unwrap_or_default() {
        "WindowFunction" => "a window function is not allowed in this clause; filter on it with QUALIFY".to_owned(),
        "AggregateFunction" => "an aggregate is not allowed in this clause; filter on it with HAVING".to_owned(),
        "Exists" | "InSubquery" | "ScalarSubquery" | "SetComparison" | "OuterReferenceColumn" => {
            "this form or position of a subquery is not supported; rewrite it as a join".to_owned()
        }
        variant => format!("an expression of the kind {variant} is not allowed in this clause"),
    };
    Error::refused("run the query", reason).into()
}

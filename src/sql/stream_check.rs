//! Rejects a plan that would wait for the end of an unbounded stream.
//!
//! DataFusion rejects most such plans too, but its error is a debug dump of the plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::error::Error;

/// The SQL behind an operator, by a part of the operator's name.
const OPERATIONS: [(&str, &str); 6] = [
    ("Join", "this join"),
    ("Sort", "a sort (ORDER BY, or a window with ORDER BY or PARTITION BY)"),
    ("Aggregate", "an aggregate (GROUP BY, DISTINCT, or UNION without ALL)"),
    ("Window", "a window function"),
    ("Analyze", "EXPLAIN ANALYZE"),
    ("Sink", "a write"),
];

/// It must run directly before DataFusion's `SanityCheckPlan`.
#[derive(Debug)]
pub(super) struct RejectBlockingOperators;

impl PhysicalOptimizerRule for RejectBlockingOperators {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        plan.transform_up(|node| check_operator(&node).map(|()| Transformed::no(node))).data()
    }

    fn name(&self) -> &str {
        "reject_blocking_operators"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// An operator that has absorbed a LIMIT still declares itself unbounded.
fn never_ends(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let inputs = plan.children();
    plan.boundedness().is_unbounded()
        && plan.fetch().is_none()
        && (inputs.is_empty() || inputs.into_iter().any(never_ends))
}

pub(super) fn check_operator(node: &Arc<dyn ExecutionPlan>) -> Result<()> {
    // These declare that they emit rows as their input does, but they emit only at its end.
    let consumes_input = node.is::<AnalyzeExec>() || node.is::<DataSinkExec>();
    let is_blocking = match node.boundedness() {
        Boundedness::Bounded => false,
        Boundedness::Unbounded { .. } if consumes_input => never_ends(node),
        Boundedness::Unbounded { requires_infinite_memory } => {
            requires_infinite_memory || node.pipeline_behavior() == EmissionType::Final
        }
    };
    if !is_blocking {
        return Ok(());
    }
    let operation = OPERATIONS.iter().find(|(part, _)| node.name().contains(part)).map_or(node.name(), |(_, sql)| sql);
    let hint = "it has no result until the stream ends; query the table's $live for current rows, or end the stream \
                with 'scan.bounded.mode' = 'latest-offset' or with a LIMIT in a subquery";
    Err(Error::refused(format!("run {operation} on an unbounded stream"), hint).into())
}

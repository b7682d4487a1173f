//! Gets the limit of a top-N to the scan, in a context that has none of our optimizer rules.
//!
//! DataFusion offers a scan the order without the limit, and tells the limit only to a node that has promised the
//! order. So the scan makes that promise with a node that sorts locally. If a limit follows, the node gives way to
//! a top-N on the server.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::exec::MySqlScanExec;
use super::request::{Request, Shape};
use super::top_n::SortKey;

/// The scan, cut down to rows that include its first `limit` in this order.
pub(super) fn with_top_n(scan: &MySqlScanExec, order: &[PhysicalSortExpr], limit: usize) -> Option<MySqlScanExec> {
    let fields = scan.request.plain_fields()?;
    let key = |sort: &PhysicalSortExpr| {
        Some(SortKey { field: fields[sort.expr.downcast_ref::<Column>()?.index()], options: sort.options })
    };
    let shape = Shape::Rows {
        fields: fields.to_vec(),
        order: order.iter().map(key).collect::<Option<_>>()?,
        limit: Some(limit),
    };
    scan.reshaped(Request { shape, ..scan.request.clone() })
}

/// A plan that yields each partition of the scan in this order, if a limit could then go to the server.
pub(super) fn take_sort(scan: &MySqlScanExec, order: &[PhysicalSortExpr]) -> Option<Arc<dyn ExecutionPlan>> {
    with_top_n(scan, order, 1)?;
    let sort = SortExec::new(LexOrdering::new(order.to_vec())?, Arc::new(scan.declining_sort()));
    Some(Arc::new(MySqlSortExec { sort: Arc::new(sort.with_preserve_partitioning(true)) }))
}

#[derive(Debug)]
struct MySqlSortExec {
    sort: Arc<dyn ExecutionPlan>,
}

impl ExecutionPlan for MySqlSortExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.sort.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.sort]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            sort: children.pop().ok_or_else(|| internal_datafusion_err!("{} needs a child", self.name()))?,
        }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.sort.execute(partition, context)
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        let sort = self.sort.downcast_ref::<SortExec>()?;
        let scan = sort.input().downcast_ref::<MySqlScanExec>()?;
        let scan = with_top_n(scan, sort.expr(), limit?).unwrap_or_else(|| scan.clone());
        Some(Arc::new(
            SortExec::new(sort.expr().clone(), Arc::new(scan)).with_preserve_partitioning(true).with_fetch(limit),
        ))
    }
}

impl DisplayAs for MySqlSortExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format == DisplayFormatType::TreeRender { Ok(()) } else { f.write_str(self.name()) }
    }
}

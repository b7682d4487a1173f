//! Puts a small file on the side of a join whose keys are collected, so that they can narrow a large scan.
//!
//! DataFusion chooses the sides by statistics, and a CSV or JSON file has none.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};

use super::exec::MySqlScanExec;

pub(super) fn collect_small_file(
    join: &HashJoinExec,
    config: &ConfigOptions,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let limit = config.optimizer.hash_join_single_partition_threshold as u64;
    let file = file_bytes(leaf(join.right())).filter(|bytes| *bytes < limit);
    let scan = leaf(join.left()).downcast_ref::<MySqlScanExec>().map(|scan| scan.size.bytes().unwrap_or(u64::MAX));
    let may_swap = config.optimizer.join_reordering && join.join_type().supports_swap() && !join.null_aware;
    if may_swap && file.zip(scan).is_some_and(|(file, scan)| file < scan) {
        return join.swap_inputs(PartitionMode::CollectLeft).map(Some);
    }
    Ok(None)
}

/// The first node below that does not have exactly one input.
fn leaf(plan: &Arc<dyn ExecutionPlan>) -> &Arc<dyn ExecutionPlan> {
    let mut plan = plan;
    while let [only] = plan.children().as_slice() {
        plan = only;
    }
    plan
}

fn file_bytes(plan: &Arc<dyn ExecutionPlan>) -> Option<u64> {
    let files = plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref::<FileScanConfig>()?;
    Some(files.file_groups.iter().flat_map(|group| group.iter()).map(|file| file.object_meta.size).sum())
}

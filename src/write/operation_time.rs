//! The `op_ts` of a snapshot row is the epoch, and the range of a `TIMESTAMP` begins one second later.
//!
//! A statement that reads `op_ts` therefore writes the epoch as that first value. For any other it is an error.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::physical_plan::ExecutionPlan;

use crate::error::Result;
use crate::types::timestamp_sql::MIN_TIMESTAMP;

pub(crate) fn reads_operation_time(plan: &dyn ExecutionPlan) -> bool {
    let has_field = plan.schema().fields().iter().any(|field| {
        matches!(field.name().as_str(), "op_ts" | "_op_ts") && matches!(field.data_type(), DataType::Timestamp(..))
    });
    has_field || plan.children().into_iter().any(|child| reads_operation_time(child.as_ref()))
}

/// Replaces the epoch in each column that has the Arrow type of a `TIMESTAMP`.
pub(crate) fn clamp_operation_times(batch: &RecordBatch) -> Result<RecordBatch> {
    let clamp = |array: &ArrayRef| -> ArrayRef {
        let DataType::Timestamp(TimeUnit::Microsecond, Some(zone)) = array.data_type() else {
            return Arc::clone(array);
        };
        let values = array.as_primitive::<TimestampMicrosecondType>();
        let clamped =
            values.unary::<_, TimestampMicrosecondType>(|micros| if micros == 0 { MIN_TIMESTAMP } else { micros });
        Arc::new(clamped.with_timezone(Arc::clone(zone)))
    };
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(clamp).collect())?)
}

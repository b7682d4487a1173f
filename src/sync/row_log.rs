//! Stores the log of a feed's retained rows in a table beside the job's checkpoint, in the job's transactions.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::internal_datafusion_err;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

use super::checkpoint::digest;
use super::engine::Worker;
use super::outlet::Outlet;
use super::plan::Plan;
use super::shape::{IndexColumn, Shape, Step};
use super::sink::{Identity, JobId};
use crate::cdc::{RetentionOptions, RetentionRequests, RowLogWrite, StoredRowLog, column_of_type};
use crate::error::Result;
use crate::types::{RowKind, TableName, cast_exactly, named_columns};

const SEQUENCE: &str = "sequence";
const DATA: &str = "data";
const MAX_REMOVED_PER_BATCH: i64 = 8_192;

fn get_table_name(job: &JobId) -> TableName {
    TableName::new(&job.database, format!("_datafusion_mysql_rows_{}", &digest(&[&job.name])[..16]))
}

pub(super) async fn load_retention_options(
    plan: &Plan,
    job: &JobId,
    worker: &Worker<'_>,
    outlet: &mut Outlet,
) -> Result<RetentionOptions> {
    let requests = match worker {
        Worker::Copier(copier) => copier.get_retention_requests(),
        Worker::Queries(_) => RetentionRequests::default(),
    };
    Ok(RetentionOptions { requests, stored_log: load_row_log(plan, job, outlet).await? })
}

/// Returns `None` if the destination keeps no tables.
async fn load_row_log(plan: &Plan, job: &JobId, outlet: &mut Outlet) -> Result<Option<StoredRowLog>> {
    if !plan.destination.traits().is_stored {
        return Ok(None);
    }
    let Some(provider) = plan.destination.provider(&get_table_name(job)).await? else {
        return Ok(Some(StoredRowLog::default()));
    };
    let mut log = StoredRowLog { exists: true, ..StoredRowLog::default() };
    let frame = SessionContext::new_with_state(plan.state.clone()).read_table(provider)?;
    let mut batches = frame.select_columns(&[SEQUENCE, DATA])?.execute_stream().await?;
    while let Some(batch) = outlet.during(batches.try_next()).await?? {
        let sequences = cast_exactly(batch.column(0), &DataType::Int64)?;
        let data = cast_exactly(batch.column(1), &DataType::BinaryView)?;
        let entries = data.as_binary_view().iter().map(|entry| entry.unwrap_or_default().to_vec());
        log.entries.extend(sequences.as_primitive::<Int64Type>().values().iter().copied().zip(entries));
    }
    Ok(Some(log))
}

pub(super) async fn write_row_log(plan: &Plan, job: &JobId, write: RowLogWrite, outlet: &mut Outlet) -> Result<()> {
    let table = get_table_name(job);
    match write {
        RowLogWrite::Create => outlet.during(create_table(plan, table)).await?,
        RowLogWrite::Append { sequence, data } => {
            push_entries(&table, vec![sequence], &data, RowKind::Insert, outlet).await
        }
        RowLogWrite::Remove(range) => {
            for start in range.clone().step_by(MAX_REMOVED_PER_BATCH as usize) {
                let sequences = (start..range.end.min(start.saturating_add(MAX_REMOVED_PER_BATCH))).collect();
                push_entries(&table, sequences, &[], RowKind::Delete, outlet).await?;
            }
            Ok(())
        }
    }
}

/// It uses another session, since DDL would commit the job's transaction.
async fn create_table(plan: &Plan, name: TableName) -> Result<()> {
    let columns = [(SEQUENCE, "BIGINT NOT NULL"), (DATA, "LONGBLOB")];
    let columns = columns.map(|(name, data_type)| column_of_type(name, data_type, &plan.source)).into_iter();
    let shape = Shape {
        name,
        columns: columns
            .collect::<Option<_>>()
            .ok_or_else(|| internal_datafusion_err!("a column of the row log is invalid"))?,
        key: vec![IndexColumn::whole(SEQUENCE)],
        comment: String::new(),
        collation: String::new(),
    };
    let mut sink = plan.destination.open(false).await?;
    sink.alter(&shape, &Step::Create).await?;
    sink.commit(None).await
}

async fn push_entries(
    table: &TableName,
    sequences: Vec<i64>,
    data: &[u8],
    kind: RowKind,
    outlet: &mut Outlet,
) -> Result<()> {
    let row_count = sequences.len();
    let sequences: ArrayRef = Arc::new(Int64Array::from(sequences));
    let data: ArrayRef = Arc::new(BinaryArray::from_iter_values(std::iter::repeat_n(data, row_count)));
    let batch = named_columns([(SEQUENCE, sequences), (DATA, data)], row_count)?;
    // The entries do not count as rows of the job.
    let job_row_count = outlet.rows;
    outlet.push(table, &Identity { key: vec![0], group: None }, batch, &vec![kind; row_count], None).await?;
    outlet.rows = job_row_count;
    Ok(())
}

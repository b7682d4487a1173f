//! A running query.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::DataFrame;
use datafusion_mysql::{Error, execute_cancellable};
use futures::TryStreamExt;
use tokio::sync::{mpsc, watch};

/// It has a task of its own, so that closing the connection ends it even if nobody reads.
pub(crate) struct Batches {
    pub(crate) schema: SchemaRef,
    peeked: Option<Option<RecordBatch>>,
    /// `None` is the end. A channel that closes before it has been cut short.
    received: mpsc::Receiver<Result<Option<RecordBatch>>>,
    _task: SpawnedTask<()>,
}

impl Batches {
    /// Waits for the first rows, by when a write is done, unless the query is a stream that may have none for long.
    pub(crate) async fn start(frame: DataFrame, mut is_closed: watch::Receiver<bool>) -> Result<Self> {
        let (context, plan) = (Arc::new(frame.task_ctx()), frame.create_physical_plan().await?);
        let (schema, is_endless) = (plan.schema(), plan.boundedness().is_unbounded());
        let (mut stream, (sender, received)) = (execute_cancellable(plan, context)?, mpsc::channel(1));
        let task = SpawnedTask::spawn(async move {
            let sending = async {
                loop {
                    let next = stream.try_next().await;
                    let is_last = !matches!(next, Ok(Some(_)));
                    if sender.send(next).await.is_err() || is_last {
                        break;
                    }
                }
            };
            tokio::select! {
                Ok(_) = is_closed.wait_for(|is_closed| *is_closed) => {}
                () = sending => {}
            }
        });
        let mut batches = Self { schema, peeked: None, received, _task: task };
        if !is_endless {
            batches.peeked = Some(batches.next().await?);
        }
        Ok(batches)
    }

    pub(crate) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(peeked) = self.peeked.take() {
            return Ok(peeked);
        }
        let closed = || Error::Refused {
            action: "read the rows".to_owned(),
            reason: "their connection has been closed".to_owned(),
        };
        self.received.recv().await.ok_or_else(closed)?
    }
}

use std::collections::VecDeque;

use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;

use super::{DEADLINE, Queries, render};

/// The options of a stream that reads from a position to the present.
pub(crate) fn since(position: &str) -> String {
    format!(
        "scan.startup.mode=specific-offset&scan.startup.specific-offset.position={position}&scan.bounded.mode=latest-offset"
    )
}

/// A running stream, read row by row.
pub(crate) struct Follower {
    stream: SendableRecordBatchStream,
    pending: VecDeque<Vec<String>>,
}

impl Follower {
    pub(crate) async fn start(context: &impl Queries, sql: &str) -> Self {
        let stream = context.frame(sql).await.unwrap().execute_stream().await.unwrap();
        Self { stream, pending: VecDeque::new() }
    }

    pub(crate) async fn next(&mut self) -> Result<Vec<String>> {
        loop {
            if let Some(row) = self.pending.pop_front() {
                return Ok(row);
            }
            let batch = tokio::time::timeout(DEADLINE, self.stream.next()).await.expect("no row arrived");
            self.pending.extend(render(&[batch.expect("the stream ended")?]));
        }
    }

    pub(crate) async fn expect(&mut self, rows: &[&str]) {
        for row in rows {
            assert_eq!(self.next().await.unwrap().join("|"), *row);
        }
    }

    pub(crate) async fn error(&mut self) -> String {
        self.next().await.expect_err("the stream went on").to_string()
    }
}

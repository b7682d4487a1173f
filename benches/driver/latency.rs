//! How long a committed row takes to reach the reader of a stream.

use std::time::{Duration, Instant};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use serde_json::{Value, json};
use tokio::time::{interval, timeout};

use crate::{Result, connect, load};

const SECONDS: u32 = 10;
const PATIENCE: Duration = Duration::from_secs(30);

/// Commits `rate` rows a second. Each clock starts as the `INSERT` is sent, since the row may beat the server's answer.
pub(crate) async fn measure(url: &str, rate: u32) -> Result<Value> {
    let mut writer = load::open(url).await?;
    writer.query_drop("USE bench; DROP TABLE IF EXISTS ticks; CREATE TABLE ticks (id BIGINT PRIMARY KEY)").await?;
    let context = connect(&format!("{url}&scan.startup.mode=latest-offset")).await?;
    let mut changes = context.sql("SELECT * FROM mysql.bench.`ticks$changes`").await?.execute_stream().await?;

    // The first row waits for the stream to connect, so it is not timed.
    writer.query_drop("INSERT INTO ticks VALUES (-1)").await?;
    timeout(PATIENCE, changes.try_next()).await??;

    let rows = (rate * SECONDS) as usize;
    let (commits, arrivals) = tokio::try_join!(write(&mut writer, rows, rate), read(changes, rows))?;
    writer.query_drop("DROP TABLE ticks").await?;
    Ok(json!({
        "row": percentiles_ms(commits.iter().zip(arrivals).map(|((sent, _), arrived)| arrived - *sent).collect()),
        "commit": percentiles_ms(commits.iter().map(|(_, took)| *took).collect()),
    }))
}

/// When each row was sent, and how long the server took to answer. It never waits for the reader.
async fn write(writer: &mut Conn, rows: usize, rate: u32) -> Result<Vec<(Instant, Duration)>> {
    let (mut ticks, mut commits) = (interval(Duration::from_secs(1) / rate), Vec::new());
    for id in 0..rows {
        ticks.tick().await;
        let sent = Instant::now();
        writer.query_drop(format!("INSERT INTO ticks VALUES ({id})")).await?;
        commits.push((sent, sent.elapsed()));
    }
    Ok(commits)
}

/// When each row arrived.
async fn read(mut changes: SendableRecordBatchStream, rows: usize) -> Result<Vec<Instant>> {
    let mut arrivals = Vec::new();
    while arrivals.len() < rows {
        let batch = timeout(PATIENCE, changes.try_next()).await??.ok_or("the stream ended")?;
        let now = Instant::now();
        for id in batch.column(0).as_primitive::<Int64Type>().values() {
            assert_eq!(*id, arrivals.len() as i64);
            arrivals.push(now);
        }
    }
    Ok(arrivals)
}

fn percentiles_ms(mut times: Vec<Duration>) -> [f64; 2] {
    times.sort_unstable();
    [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3)
}

//! What `EXPLAIN ANALYZE` shows of a scan.

use std::pin::pin;
use std::time::{Duration, Instant};

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricValue, SpillMetrics, Time,
};

use crate::client::Obstacle;

pub(super) struct ScanMetrics {
    set: ExecutionPlanMetricsSet,
    pub(super) connections: Count,
    pub(super) queries: Count,
    pub(super) rows_received: Count,
    pub(super) bytes_received: Count,
    server_wait: Time,
    compute: Time,
}

impl ScanMetrics {
    pub(super) fn new(set: &ExecutionPlanMetricsSet) -> Self {
        let server_wait = Time::new();
        summary(set).build(MetricValue::Time { name: "server_wait_time".into(), time: server_wait.clone() });
        Self {
            set: set.clone(),
            connections: summary(set).global_counter("connections"),
            queries: summary(set).global_counter("queries"),
            rows_received: summary(set).global_counter("rows_received"),
            bytes_received: summary(set).global_counter("bytes_received"),
            server_wait,
            compute: summary(set).elapsed_compute(0),
        }
    }

    pub(super) fn record(&self, obstacle: Obstacle) {
        log::info!("{}", obstacle.metric().replace('_', " "));
        summary(&self.set).global_counter(obstacle.metric()).add(1);
    }

    pub(super) fn spills(&self) -> SpillMetrics {
        SpillMetrics::new(&self.set, 0)
    }

    /// Counts the time inside the future as ours, and the rest as the server's.
    pub(super) async fn timed<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, start, mut busy) = (pin!(future), Instant::now(), Duration::ZERO);
        let output = std::future::poll_fn(|context| {
            let resumed = Instant::now();
            let poll = future.as_mut().poll(context);
            busy += resumed.elapsed();
            poll
        })
        .await;
        self.compute.add_duration(busy);
        self.server_wait.add_duration(start.elapsed().saturating_sub(busy));
        output
    }
}

fn summary(set: &ExecutionPlanMetricsSet) -> MetricBuilder<'_> {
    MetricBuilder::new(set).with_type(MetricType::Summary)
}

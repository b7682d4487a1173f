//! Measures how far a consumer of the binlog is behind its source.
//!
//! The lag is the time since the consumer was last known to have every commit of the source. It is computed when it is
//! read, so it grows while the consumer is blocked or the source is silent. Two facts reduce it:
//!
//! - The consumer has applied a position that the source reported at a known time.
//! - The consumer has applied a transaction with a known commit time. That time is from the source's clock, so it only
//!   refines the first fact.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::start::Planned;
use super::state::Place;
use crate::client::Client;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// A source whose last sample is older than this is not assumed to be idle.
const MAX_SAMPLE_AGE: Duration = Duration::from_secs(2);
/// Past this count, a new sample replaces the newest one.
const MAX_PENDING_SAMPLES: usize = 3_600;

/// The end of the source's binlog.
pub(crate) struct SourceSample {
    requested_at: Instant,
    source: Planned,
}

/// An upper bound of the lag at one instant.
#[derive(Clone, Copy)]
struct LagBound {
    measured_at: Instant,
    lag: Duration,
}

impl LagBound {
    fn extrapolate(self, now: Instant) -> Duration {
        self.lag + now.saturating_duration_since(self.measured_at)
    }
}

pub(crate) struct LagTracker {
    created_at: Instant,
    /// The samples that are ahead of `applied`, oldest first.
    pending_samples: VecDeque<SourceSample>,
    last_sampled_at: Option<Instant>,
    applied: Option<Place>,
    /// Whether the consumer has received changes after `applied`.
    has_unapplied_changes: bool,
    bound: Option<LagBound>,
}

impl Default for LagTracker {
    fn default() -> Self {
        Self {
            created_at: Instant::now(),
            pending_samples: VecDeque::new(),
            last_sampled_at: None,
            applied: None,
            has_unapplied_changes: false,
            bound: None,
        }
    }
}

impl LagTracker {
    pub(crate) fn record_sample(&mut self, sample: SourceSample) {
        self.last_sampled_at = Some(sample.requested_at);
        // After a failover, the positions of the former server are never reached.
        self.pending_samples.retain(|pending| pending.source.identity == sample.source.identity);
        self.pending_samples.truncate(MAX_PENDING_SAMPLES - 1);
        self.pending_samples.push_back(sample);
        self.remove_reached_samples();
    }

    pub(crate) fn record_unapplied_changes(&mut self) {
        self.has_unapplied_changes = true;
    }

    /// The consumer has every commit before `offset`. `commit_age` is the age of the last of them, if that is known.
    pub(crate) fn record_applied(&mut self, offset: &Place, commit_age: Option<Duration>) {
        self.applied = Some(offset.clone());
        self.has_unapplied_changes = false;
        if let Some(lag) = commit_age {
            self.tighten_bound(LagBound { measured_at: Instant::now(), lag });
        }
        self.remove_reached_samples();
    }

    pub(crate) fn compute_lag(&self) -> Duration {
        let now = Instant::now();
        let is_source_responsive = self.last_sampled_at.is_some_and(|sampled_at| now - sampled_at < MAX_SAMPLE_AGE);
        if is_source_responsive && self.pending_samples.is_empty() && !self.has_unapplied_changes {
            return Duration::ZERO;
        }
        self.bound.map_or(now - self.created_at, |bound| bound.extrapolate(now))
    }

    fn remove_reached_samples(&mut self) {
        while let Some(applied) = &self.applied
            && let Some(sample) = self
                .pending_samples
                .pop_front_if(|sample| applied.compared_to(&sample.source).is_some_and(Ordering::is_ge))
        {
            self.tighten_bound(LagBound { measured_at: sample.requested_at, lag: Duration::ZERO });
        }
    }

    fn tighten_bound(&mut self, new_bound: LagBound) {
        let now = Instant::now();
        if self.bound.is_none_or(|bound| new_bound.extrapolate(now) < bound.extrapolate(now)) {
            self.bound = Some(new_bound);
        }
    }
}

/// Reads the source's position at a fixed interval. A failed read yields no sample, so the lag grows.
pub(crate) async fn sample_source(client: &Arc<Client>, mut record: impl FnMut(SourceSample)) -> ! {
    loop {
        let requested_at = Instant::now();
        match Planned::now(client).await {
            Ok(source) => record(SourceSample { requested_at, source }),
            Err(error) => log::debug!("cannot read the source's position to compute the lag: {error}"),
        }
        tokio::time::sleep_until((requested_at + SAMPLE_INTERVAL).into()).await;
    }
}

//! The name, unit and description of each metric. Write-behind lists its own.

use std::sync::atomic::Ordering::Relaxed;

use metrics::{Label, Unit};

use super::{
    counters::{Counters, INVALIDATION_LAG, InstanceCounters, L2_DURATION, LOAD_DURATION},
    report::Stats,
    series::Series,
};

const HISTOGRAMS: [(&str, &str); 3] = [
    (LOAD_DURATION, "Time of a load from the origin"),
    (L2_DURATION, "Time of a request to L2 that was answered"),
    (
        INVALIDATION_LAG,
        "Time from the log to this instance, by wall clocks",
    ),
];

const fn requests(outcome: &'static str, read: fn(&Stats) -> u64) -> Series<Stats> {
    Series::counter(
        "cache_requests_total",
        "Calls, by how they were answered",
        read,
    )
    .labelled("outcome", outcome)
}

const OF_CACHE: [Series<Stats>; 19] = [
    requests("l1_hit", |stats| stats.l1_hits),
    requests("l2_hit", |stats| stats.l2_hits),
    requests("stale_hit", |stats| stats.stale_hits),
    requests("negative_hit", |stats| stats.negative_hits),
    requests("coalesced", |stats| stats.coalesced),
    requests("miss", |stats| stats.misses),
    Series::counter("cache_loads_total", "Loads from the origin", |stats| {
        stats.loads
    }),
    Series::counter("cache_load_errors_total", "Loads that failed", |stats| {
        stats.load_errors
    }),
    Series::counter(
        "cache_refreshes_total",
        "Keys reloaded behind a call",
        |stats| stats.refreshes,
    ),
    Series::counter(
        "cache_evictions_total",
        "Entries that left L1 for room",
        |stats| stats.evictions,
    ),
    Series::counter(
        "cache_l2_errors_total",
        "Requests to L2 that failed",
        |stats| stats.l2_errors,
    ),
    Series::counter(
        "cache_l2_refused_total",
        "Values that L2 could not carry",
        |stats| stats.l2_refused,
    ),
    Series::counter(
        "cache_audits_total",
        "Hits compared with the origin",
        |stats| stats.staleness.samples,
    ),
    Series::counter(
        "cache_audit_mismatches_total",
        "Audited hits that were wrong",
        |stats| stats.staleness.mismatches,
    ),
    Series::gauge("cache_entries", Unit::Count, "Entries in L1", |stats| {
        Some(stats.entries as f64)
    }),
    Series::gauge(
        "cache_size_bytes",
        Unit::Bytes,
        "Estimated size of the entries in L1",
        |stats| Some(stats.bytes as f64),
    ),
    Series::gauge(
        "cache_limiter_queue",
        Unit::Count,
        "Calls queued behind max_loads",
        |stats| Some(stats.queued as f64),
    ),
    Series::gauge(
        "cache_stale_ratio",
        Unit::Count,
        "Share of audited hits that were wrong",
        |stats| stats.staleness.stale_ratio(),
    ),
    Series::gauge(
        "cache_change_interval_seconds",
        Unit::Seconds,
        "Estimated time between changes of a value",
        |stats| Some(stats.staleness.change_interval().ok()?.as_secs_f64()),
    ),
];

/// What an instance reports besides its caches.
#[derive(Default)]
pub(crate) struct InstanceStats {
    /// The label of the link's state, if there is a second tier.
    state: Option<&'static str>,
    /// Invalidations that L2 has not acknowledged.
    pending: usize,
    sent: u64,
    received: u64,
    collapsed: u64,
}

impl InstanceStats {
    pub fn new(state: Option<&'static str>, pending: usize) -> Self {
        Self {
            state,
            pending,
            ..Self::default()
        }
    }

    fn is(&self, state: &str) -> Option<f64> {
        Some(u8::from(self.state? == state).into())
    }
}

const fn state(
    state: &'static str,
    read: fn(&InstanceStats) -> Option<f64>,
) -> Series<InstanceStats> {
    Series::gauge(
        "cache_l2_state",
        Unit::Count,
        "1 for the state that the link to L2 is in",
        read,
    )
    .labelled("state", state)
}

const OF_INSTANCE: [Series<InstanceStats>; 7] = [
    state("connected", |stats| stats.is("connected")),
    state("degraded", |stats| stats.is("degraded")),
    state("disconnected", |stats| stats.is("disconnected")),
    Series::counter(
        "cache_invalidations_sent_total",
        "Invalidations made here",
        |stats| stats.sent,
    ),
    Series::counter(
        "cache_invalidations_received_total",
        "Invalidations heard from the log",
        |stats| stats.received,
    ),
    Series::counter(
        "cache_invalidations_collapsed_total",
        "Times that too many waiting invalidations became one of everything",
        |stats| stats.collapsed,
    ),
    Series::gauge(
        "cache_invalidations_pending",
        Unit::Count,
        "Invalidations that L2 has not acknowledged",
        |stats| stats.state.map(|_| stats.pending as f64),
    ),
];

impl InstanceCounters {
    pub fn publish(&self, stats: InstanceStats) {
        let mut published = self.published.lock();
        let stats = InstanceStats {
            sent: self.sent.load(Relaxed),
            received: self.received.load(Relaxed),
            collapsed: self.collapsed.load(Relaxed),
            ..stats
        };
        if published.update(&OF_INSTANCE, &stats, None) {
            for (name, description) in HISTOGRAMS {
                metrics::describe_histogram!(name, Unit::Seconds, description);
            }
        }
    }
}

impl Counters {
    /// `entries` and `bytes` are what L1 holds.
    pub fn publish(&self, entries: u64, bytes: u64) {
        // Locked before the totals are read, so that an older reading can't follow a newer one.
        let mut published = self.published.lock();
        let owner = Label::new("cache", self.name.clone());
        published.update(&OF_CACHE, &Stats::of(self, entries, bytes), Some(&owner));
    }
}

/// A cache that is dropped hands over its last counts.
impl Drop for Counters {
    fn drop(&mut self) {
        self.publish(0, 0);
    }
}

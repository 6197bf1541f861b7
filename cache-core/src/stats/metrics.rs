//! The name, unit and description of each metric. Write-behind lists its own.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use metrics::Unit;

use super::{
    counters::{Counters, InstanceCounters},
    exporters::{Kind, Metric, for_each_exporter},
    report::Stats,
    series::Series,
};

const fn histogram(name: &'static str, description: &'static str) -> Metric {
    Metric {
        name,
        kind: Kind::Histogram,
        unit: Unit::Seconds,
        description,
    }
}

pub(super) const LOAD_DURATION: Metric = histogram(
    "cache_load_duration_seconds",
    "Time of a load from the origin",
);
pub(super) const L2_DURATION: Metric = histogram(
    "cache_l2_duration_seconds",
    "Time of a request to L2 that was answered",
);
pub(super) const INVALIDATION_LAG: Metric = histogram(
    "cache_invalidation_lag_seconds",
    "Time from the log to this instance, by wall clocks",
);

const fn requests(outcome: &'static str, read: fn(&Stats) -> u64) -> Series<Stats> {
    Series::counter(
        "cache_requests_total",
        "Calls, by how they were answered",
        read,
    )
    .labelled("outcome", outcome)
}

const OF_CACHE: [Series<Stats>; 22] = [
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
        "cache_timeouts_total",
        "Calls that reached their timeout",
        |stats| stats.timeouts,
    ),
    Series::counter(
        "cache_soft_timeouts_total",
        "Calls that took an old value at their soft timeout",
        |stats| stats.soft_timeouts,
    ),
    Series::counter(
        "cache_shared_errors_total",
        "Calls that got the error of another call's load",
        |stats| stats.shared_errors,
    ),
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
pub(crate) struct InstanceStats {
    /// The label of the link's state, if there is a second tier.
    pub state: Option<&'static str>,
    /// Invalidations that L2 has not acknowledged.
    pub pending: usize,
    pub is_enabled: bool,
    pub counters: Arc<InstanceCounters>,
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

const OF_INSTANCE: [Series<InstanceStats>; 12] = [
    state("connected", |stats| stats.is("connected")),
    state("degraded", |stats| stats.is("degraded")),
    state("disconnected", |stats| stats.is("disconnected")),
    Series::counter(
        "cache_invalidations_sent_total",
        "Invalidations made here",
        |stats| stats.counters.sent.load(Relaxed),
    ),
    Series::counter(
        "cache_invalidations_received_total",
        "Invalidations heard from the log",
        |stats| stats.counters.received.load(Relaxed),
    ),
    Series::counter(
        "cache_invalidations_collapsed_total",
        "Times that too many waiting invalidations became one of everything",
        |stats| stats.counters.collapsed.load(Relaxed),
    ),
    Series::counter(
        "cache_log_gaps_total",
        "Times that L1 was emptied because invalidations may have been missed",
        |stats| stats.counters.gaps.load(Relaxed),
    ),
    Series::counter(
        "cache_orphaned_writes_total",
        "Writes that were invalidated here because their instance went silent",
        |stats| stats.counters.orphaned_writes.load(Relaxed),
    ),
    Series::counter(
        "cache_consistent_unconfirmed_total",
        "Uses of consistent that L2 did not confirm in time",
        |stats| stats.counters.unconfirmed.load(Relaxed),
    ),
    Series::gauge(
        "cache_invalidations_pending",
        Unit::Count,
        "Invalidations that L2 has not acknowledged",
        |stats| stats.state.map(|_| stats.pending as f64),
    ),
    Series::gauge(
        "cache_enabled",
        Unit::Count,
        "0 while the cache is switched off",
        |stats| Some(u8::from(stats.is_enabled).into()),
    ),
    Series::gauge(
        "cache_memory_limit_bytes",
        Unit::Bytes,
        "The limit for all caches that have no capacity of their own",
        |stats| Some(stats.counters.memory_limit.load(Relaxed) as f64),
    ),
];

impl InstanceStats {
    fn is(&self, state: &str) -> Option<f64> {
        Some(u8::from(self.state? == state).into())
    }

    pub fn publish(&self) {
        let mut published = self.counters.published.lock();
        if published.update(&OF_INSTANCE, self, None) {
            for histogram in [LOAD_DURATION, L2_DURATION, INVALIDATION_LAG] {
                for_each_exporter(|_, exporter| exporter.describe(histogram));
            }
        }
    }
}

impl Counters {
    /// `entries` and `bytes` are what L1 holds.
    pub fn publish(&self, entries: u64, bytes: u64) {
        // Locked before the totals are read, so that an older reading can't follow a newer one.
        let mut published = self.published.lock();
        let owner = Some(("cache", &self.name));
        published.update(&OF_CACHE, &Stats::of(self, entries, bytes), owner);
    }
}

/// A cache that is dropped hands over its last counts.
impl Drop for Counters {
    fn drop(&mut self) {
        self.publish(0, 0);
    }
}

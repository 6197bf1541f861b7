//! Counting, as it happens. Totals reach `metrics` later, off the hot path.

use std::{
    fmt::Display,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, SystemTime},
};

use metrics::{Key, Label};
use parking_lot::Mutex;

use super::{
    series::{METADATA, Published, with_recorder},
    staleness::Audits,
};

pub(super) const LOAD_DURATION: &str = "cache_load_duration_seconds";
pub(super) const L2_DURATION: &str = "cache_l2_duration_seconds";
pub(super) const INVALIDATION_LAG: &str = "cache_invalidation_lag_seconds";

/// How a call was answered.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    L1Hit,
    NegativeHit,
    L2Hit,
    StaleHit,
    Coalesced,
    Miss,
}

impl Outcome {
    #[inline]
    pub fn unless_negative(self, is_negative: bool) -> Self {
        match self {
            Self::L1Hit | Self::L2Hit if is_negative => Self::NegativeHit,
            other => other,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    Loads,
    LoadErrors,
    Refreshes,
    L2Errors,
    L2Refused,
    Evictions,
}

/// Enough for a runtime's workers and some other threads.
static THREADS: LazyLock<usize> =
    LazyLock::new(|| 2 * thread::available_parallelism().map_or(1, usize::from) + 16);

/// Calls by [`Outcome`], on a cache line of their own.
#[derive(Default)]
#[repr(align(64))]
struct Requests([AtomicU64; 6]);

pub(crate) struct Counters {
    /// Hits, by the thread's number.
    by_thread: Box<[Requests]>,
    /// All other calls, and the hits of threads with higher numbers.
    shared: Requests,
    /// By [`Counter`]. Boxed, so that misses write far from what hits read.
    others: Box<[AtomicU64; 6]>,
    pub(super) name: Arc<str>,
    /// Calls that wait for a `max_loads` permit now.
    pub queued: AtomicU64,
    pub audits: Mutex<Audits>,
    load_duration: Key,
    l2_durations: [(&'static str, Key); 3],
    pub(super) published: Mutex<Published>,
}

impl Counters {
    pub fn new(name: &Arc<str>) -> Self {
        let cache = || Label::new("cache", name.clone());
        let l2 = |operation| {
            (
                operation,
                Key::from_parts(
                    L2_DURATION,
                    vec![cache(), Label::new("operation", operation)],
                ),
            )
        };
        Self {
            by_thread: (0..*THREADS).map(|_| Requests::default()).collect(),
            shared: Requests::default(),
            others: Box::default(),
            name: name.clone(),
            queued: AtomicU64::new(0),
            audits: Mutex::default(),
            load_duration: Key::from_parts(LOAD_DURATION, vec![cache()]),
            l2_durations: ["read", "claim", "store"].map(l2),
            published: Mutex::default(),
        }
    }

    /// No other live thread has the number `thread`, so its count needs no atomic addition.
    #[inline]
    pub fn hit(&self, thread: usize, outcome: Outcome) {
        let Some(requests) = self.by_thread.get(thread) else {
            return self.request(outcome);
        };
        let count = &requests.0[outcome as usize];
        count.store(count.load(Relaxed) + 1, Relaxed);
    }

    pub fn request(&self, outcome: Outcome) {
        self.shared.0[outcome as usize].fetch_add(1, Relaxed);
    }

    pub fn requests(&self, outcome: Outcome) -> u64 {
        (self.by_thread.iter().chain([&self.shared]))
            .map(|requests| requests.0[outcome as usize].load(Relaxed))
            .sum()
    }

    pub fn add(&self, counter: Counter) -> u64 {
        self.others[counter as usize].fetch_add(1, Relaxed)
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.others[counter as usize].load(Relaxed)
    }

    /// Counts a value that L2 can't carry, and logs the first.
    pub fn refuse(&self, reason: impl Display) {
        if self.add(Counter::L2Refused) == 0 {
            tracing::warn!(
                cache = &*self.name,
                "a value is kept out of L2: {reason}; any more are only counted"
            );
        }
    }

    pub fn load_took(&self, took: Duration) {
        record(&self.load_duration, took);
    }

    pub fn l2_took(&self, operation: &str, took: Duration) {
        let keys = self
            .l2_durations
            .iter()
            .filter(|(name, _)| *name == operation);
        keys.for_each(|(_, key)| record(key, took));
    }
}

/// The counts of an instance as a whole.
#[derive(Default)]
pub(crate) struct InstanceCounters {
    pub(super) sent: AtomicU64,
    pub(super) received: AtomicU64,
    pub(super) collapsed: AtomicU64,
    pub(super) published: Mutex<Published>,
}

impl InstanceCounters {
    pub fn sent(&self, invalidations: usize) {
        self.sent.fetch_add(invalidations as u64, Relaxed);
    }

    /// Counts and logs that invalidations were replaced by one of the whole namespace.
    pub fn collapsed(&self, reason: &str) {
        self.collapsed.fetch_add(1, Relaxed);
        tracing::warn!("{reason}, so every entry will be invalidated in their place");
    }

    pub fn received(&self, sent_at: SystemTime) {
        static LAG: Key = Key::from_static_name(INVALIDATION_LAG);
        self.received.fetch_add(1, Relaxed);
        record(&LAG, sent_at.elapsed().unwrap_or_default());
    }
}

/// Asks for the histogram each time, because the recorder may be installed at any moment.
fn record(key: &Key, took: Duration) {
    with_recorder(|recorder| recorder.register_histogram(key, &METADATA).record(took));
}

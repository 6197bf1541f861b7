//! Whether an instance's L1 entries can be taken at face value.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use super::feeds::Feeds;
use crate::{
    base::clock::{Time, nanos},
    l2::Settings,
};

const DISABLED: u64 = 1 << 63;

/// What every hit reads, on a cache line that is seldom written.
#[repr(align(64))]
pub(crate) struct Trust {
    /// Invalidations that are in force, but have not removed all their entries yet. The highest
    /// bit is set while the instance is disabled, so that a hit reads one word for both.
    walks: AtomicU64,
    /// When the last good heartbeat was sent. With no second tier there is nothing to miss.
    heard_at: AtomicU64,
    max_lag: AtomicU64,
    pub feeds: Feeds,
}

impl Default for Trust {
    fn default() -> Self {
        Self {
            walks: AtomicU64::new(0),
            heard_at: AtomicU64::new(Time::NEVER.0),
            max_lag: AtomicU64::new(nanos(Settings::default().max_lag)),
            feeds: Feeds::default(),
        }
    }
}

impl Trust {
    /// From now on, an entry is trusted only for `max_lag` past the last heartbeat.
    pub fn expect_heartbeats(&self, max_lag: Duration) {
        self.max_lag.store(nanos(max_lag), SeqCst);
        self.heard_at(Time(0));
    }

    pub fn heard_at(&self, at: Time) {
        self.heard_at.store(at.0, SeqCst);
    }

    /// When a value that was right at `known_good` may have missed invalidations for `max_lag`
    /// nanoseconds, unless another heartbeat comes first.
    #[inline]
    pub fn trusted_until(&self, known_good: Time, max_lag: u64) -> Time {
        let heard_at = self.heard_at.load(SeqCst);
        Time(heard_at.max(known_good.0).saturating_add(max_lag))
    }

    /// The time since which neither the log nor any feed may have been missed.
    #[inline]
    pub fn all_heard_at(&self) -> Time {
        self.last_heard().min(self.feeds.heard_at())
    }

    /// The instance's `max_lag`, in nanoseconds.
    #[inline]
    pub fn max_lag(&self) -> u64 {
        self.max_lag.load(SeqCst)
    }

    /// When the last good heartbeat was sent, or [`Time::NEVER`] if none is expected.
    #[inline]
    pub fn last_heard(&self) -> Time {
        Time(self.heard_at.load(SeqCst))
    }

    pub fn set_enabled(&self, is_enabled: bool) {
        if is_enabled {
            self.walks.fetch_and(!DISABLED, SeqCst);
        } else {
            self.walks.fetch_or(DISABLED, SeqCst);
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.walks.load(SeqCst) & DISABLED == 0
    }

    /// Also true while the instance is disabled.
    #[inline]
    pub fn is_walking(&self) -> bool {
        self.walks.load(SeqCst) != 0
    }

    pub(super) fn begin_walk(&self) {
        self.walks.fetch_add(1, SeqCst);
    }

    pub(super) fn end_walk(&self) {
        self.walks.fetch_sub(1, SeqCst);
    }
}

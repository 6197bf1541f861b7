//! A cache's numbers, and the lifetime they give a value.

use std::time::Duration;

use super::life::{CENTURY, Life};
use crate::base::{clock::Time, random::Random, runtime::backoff};

/// The most ids in one load or one request to L2.
const MOST_IDS: usize = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub ttl: Duration,
    pub jitter: Duration,
    pub stale: Duration,
    pub stale_if_error: Duration,
    pub negative_ttl: Option<Duration>,
    pub early_refresh: bool,
    pub use_l1: bool,
    pub l1_ttl: Option<Duration>,
    pub max_lag: Option<Duration>,
    pub capacity: Option<u64>,
    pub max_loads: Option<usize>,
    pub takeover_after: Duration,
    pub audit: f64,
    pub batched: bool,
    pub batch: Option<usize>,
    pub timeout: Option<Duration>,
    pub soft_timeout: Option<Duration>,
    pub detach: bool,
    pub error_ttl: Option<Duration>,
    pub window: Option<Duration>,
}

impl Options {
    pub fn new(ttl: Duration) -> Self {
        Self {
            ttl,
            jitter: Duration::ZERO,
            stale: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            negative_ttl: None,
            early_refresh: false,
            use_l1: true,
            l1_ttl: None,
            max_lag: None,
            capacity: None,
            max_loads: None,
            takeover_after: Duration::from_secs(30),
            audit: 0.0,
            batched: false,
            batch: None,
            timeout: None,
            soft_timeout: None,
            detach: false,
            error_ttl: None,
            window: None,
        }
    }

    /// Turns off what a zero turns off, and cuts each wait to what a clock can count.
    pub(super) fn normalized(mut self, uses_l2: bool) -> Self {
        if self.capacity == Some(0) {
            self.use_l1 = false;
            self.capacity = None;
            self.l1_ttl = None;
            if !uses_l2 {
                self.ttl = Duration::ZERO;
            }
        }
        if self.ttl.is_zero() {
            self.jitter = Duration::ZERO;
            self.stale = Duration::ZERO;
            self.stale_if_error = Duration::ZERO;
            self.negative_ttl = None;
            self.early_refresh = false;
            self.audit = 0.0;
        }
        if self.stale_if_error.is_zero() {
            self.soft_timeout = None;
        }
        let cut = |wait: Duration| wait.min(CENTURY);
        let is_on = |wait: &Duration| !wait.is_zero();
        Self {
            takeover_after: cut(self.takeover_after),
            timeout: self.timeout.map(cut),
            soft_timeout: self.soft_timeout.map(cut),
            error_ttl: self.error_ttl.map(cut).filter(is_on),
            window: self.window.map(cut).filter(is_on),
            ..self
        }
    }

    /// The fresh time and the whole life of a new value, before `max_age`.
    pub fn spans(&self, is_negative: bool, random: &Random) -> (Duration, Duration) {
        if is_negative {
            return (self.negative_life(), self.negative_life());
        }
        let mut fresh = self.ttl;
        if !self.jitter.is_zero() {
            fresh = fresh.saturating_add(self.jitter.min(CENTURY).mul_f64(random.fraction()));
        }
        (
            fresh,
            fresh.saturating_add(self.stale.max(self.stale_if_error)),
        )
    }

    pub fn negative_life(&self) -> Duration {
        let default = self.ttl.min(Duration::from_secs(30));
        self.negative_ttl.unwrap_or(default)
    }

    /// No value lives longer, counted from the start of a load that is not taken over.
    pub fn longest_life(&self) -> Duration {
        let window = self.stale.max(self.stale_if_error);
        let parts = [self.ttl, self.jitter, window, self.takeover_after];
        let life: Duration = parts.into_iter().map(|part| part.min(CENTURY)).sum();
        life.max(self.negative_ttl.unwrap_or_default()).min(CENTURY)
    }

    /// When a load that showed progress at `active_at` counts as stuck. From then on it keeps no
    /// other load from its key: not by its flight, its lease or its place as the key's one refresh.
    pub fn stuck_at(&self, active_at: Time) -> Time {
        active_at + self.patience(0)
    }

    /// How long a load may take before it is stuck, if `rivals` loads of its key are stuck already.
    /// It doubles with each, so that an origin which is merely slow gets few more loads.
    pub fn patience(&self, rivals: u32) -> Duration {
        match self.timeout {
            Some(timeout) => backoff(timeout * 2, self.takeover_after, rivals),
            None => self.takeover_after,
        }
    }

    /// Whether `stale_if_error` lets a value with this life stand in for a load.
    pub fn may_stand_in(&self, life: &Life, now: Time) -> bool {
        !self.stale_if_error.is_zero() && life.lasts(self.stale_if_error, now)
    }

    /// When a value that L1 got at `stored_at` has to leave it.
    pub fn leaves_l1(&self, life: &Life, stored_at: Time) -> Time {
        life.expires
            .min(self.l1_ttl.map_or(Time::NEVER, |cap| stored_at + cap))
    }

    /// Until when a hit needs no more thought than a look at the clock.
    pub fn quiet_until(&self, life: &Life, leaves_l1: Time) -> Time {
        if self.audit > 0.0 {
            return Time(0);
        }
        // Twenty scales before expiry, XFetch fires on two hits in a billion.
        let margin = life.refresh_scale() * if self.early_refresh { 20 } else { 0 };
        (life.fresh_until - margin).min(leaves_l1)
    }

    /// XFetch (Vattani, Chierichetti and Lowenstein, 2015).
    pub fn refreshes_early(&self, life: &Life, now: Time, random: &Random) -> bool {
        if !self.early_refresh {
            return false;
        }
        let scales = -(1.0 - random.fraction()).ln().min(-0.0);
        let lead = life.refresh_scale().mul_f64(scales);
        // The first half of a value's life is left alone, however hot the key.
        let half = life.fresh_until.since(life.loaded_at) / 2;
        now + lead.min(half) >= life.fresh_until
    }

    /// The most ids that one run of the body gets. A cap of zero was refused, and is no cap.
    pub fn most_ids(&self) -> usize {
        match self.batch {
            None | Some(0) => MOST_IDS,
            Some(most) => most.min(MOST_IDS),
        }
    }

    /// Whether old values outlive a load's start, so that failed loads need a backoff.
    pub fn keeps_old_values(&self) -> bool {
        self.early_refresh || !self.stale.is_zero() || !self.stale_if_error.is_zero()
    }
}

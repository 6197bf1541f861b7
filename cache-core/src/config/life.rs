//! The lifetime of one value.

use std::time::Duration;

use crate::base::clock::Time;

/// Longer lifetimes are cut to this, which every clock involved can count.
pub(super) const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// When a value was loaded and how long it lasts. It is the same in every tier.
#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub loaded_at: Time,
    pub fresh_until: Time,
    pub expires: Time,
    pub load_micros: u32,
    /// How many milliseconds after `expires` its [cap](Self::cap) is. A `Time` would add 8 bytes to
    /// every entry.
    pub cap_after: u32,
}

const NO_CAP: u32 = u32::MAX;

impl Life {
    pub fn new(loaded_at: Time, fresh: Duration, whole: Duration, load_time: Duration) -> Self {
        let whole = whole.min(CENTURY);
        Self {
            loaded_at,
            fresh_until: loaded_at + fresh.min(whole),
            expires: loaded_at + whole,
            load_micros: load_time.as_micros().try_into().unwrap_or(u32::MAX),
            cap_after: NO_CAP,
        }
    }

    pub fn capped_at(mut self, cap: Time) -> Self {
        if cap == Time::NEVER {
            return self;
        }
        self.fresh_until = self.fresh_until.min(cap);
        self.expires = self.expires.min(cap);
        let millis = cap.since(self.expires).as_millis();
        self.cap_after = u32::try_from(millis).unwrap_or(NO_CAP).min(NO_CAP - 1);
        self
    }

    /// When all that is built from the value has to expire. A `ttl` does not count.
    pub fn cap(&self) -> Time {
        match self.cap_after {
            NO_CAP => Time::NEVER,
            millis => self.expires + Duration::from_millis(millis.into()),
        }
    }

    pub fn load_time(&self) -> Duration {
        Duration::from_micros(self.load_micros.into())
    }

    /// Whether `now` is within `window` past the fresh time.
    pub fn lasts(&self, window: Duration, now: Time) -> bool {
        now < (self.fresh_until + window).min(self.expires)
    }

    /// XFetch's scale: the load time, doubled for safety, plus room for a tick and for L2.
    pub(super) fn refresh_scale(&self) -> Duration {
        let scale = self.load_time() * 2 + Duration::from_millis(10);
        // A load nearly as long as the TTL would otherwise be repeated back to back.
        scale.min(self.fresh_until.since(self.loaded_at) / 2)
    }
}

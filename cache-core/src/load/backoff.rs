//! Spaces out the loads of keys that still have an old value to serve.

use std::{sync::Arc, time::Duration};

use nohash_hasher::IntMap;
use parking_lot::Mutex;

use crate::base::{
    clock::{Clock, Time},
    runtime::backoff,
};

const MOST_KEYS: usize = 100_000;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// After a refresh that was dropped, as for lack of room.
const DROPPED_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Backoff {
    clock: Clock,
    /// Keys are known by their hash. A collision could only put off a refresh.
    keys: Mutex<IntMap<u64, Retry>>,
}

#[derive(Clone, Copy)]
struct Retry {
    failures: u32,
    not_before: Time,
    running: bool,
}

const IDLE: Retry = Retry {
    failures: 0,
    not_before: Time(0),
    running: false,
};

/// The right to be the one who reloads a key.
pub(crate) struct Attempt {
    backoff: Arc<Backoff>,
    hash: u64,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let mut keys = self.backoff.keys.lock();
        if let Some(retry) = keys.get_mut(&self.hash).filter(|retry| retry.running) {
            retry.running = false;
            retry.not_before = self.backoff.clock.now() + DROPPED_PAUSE;
        }
    }
}

impl Backoff {
    pub fn new(clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            clock,
            keys: Mutex::default(),
        })
    }

    /// Gives the key's next attempt, if it is due. Another is due at `stuck_at`.
    pub fn attempt(self: &Arc<Self>, hash: u64, now: Time, stuck_at: Time) -> Option<Attempt> {
        self.update(hash, now, |retry| {
            (retry.not_before <= now).then(|| {
                (retry.not_before, retry.running) = (stuck_at, true);
                Attempt {
                    backoff: self.clone(),
                    hash,
                }
            })
        })
    }

    pub fn is_failing(&self, hash: u64, now: Time) -> bool {
        let keys = self.keys.lock();
        keys.get(&hash)
            .is_some_and(|retry| retry.failures > 0 && retry.is_recent(now))
    }

    pub fn failed(&self, hash: u64, now: Time) {
        self.update(hash, now, |retry| {
            retry.not_before = now + backoff(FIRST_PAUSE, LONGEST_PAUSE, retry.failures);
            retry.failures = retry.failures.saturating_add(1);
            retry.running = false;
        });
    }

    pub fn forget(&self, hash: u64) {
        self.keys.lock().remove(&hash);
    }

    fn update<T>(&self, hash: u64, now: Time, change: impl FnOnce(&mut Retry) -> T) -> T {
        let mut keys = self.keys.lock();
        if keys.len() >= MOST_KEYS {
            keys.clear();
        } else if keys.len() == keys.capacity() {
            keys.retain(|_, retry| retry.is_recent(now));
            // Room for as many again, so that these sweeps stay rare.
            let kept = keys.len();
            keys.reserve(kept);
        }
        let retry = keys.entry(hash).or_insert(IDLE);
        if !retry.is_recent(now) {
            *retry = IDLE;
        }
        change(retry)
    }
}

impl Retry {
    fn is_recent(&self, now: Time) -> bool {
        now < self.not_before + LONGEST_PAUSE
    }
}

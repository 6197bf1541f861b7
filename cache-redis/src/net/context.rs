//! What the router, its nodes and their connections share.

use std::{
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use cache_core::l2::{MAX_QUEUE_TIME, Settings};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{deadline::Deadline, sizes::Sizes};

pub struct Context {
    pub budget: Duration,
    /// How long the follower waits for a message before it asks again. An L1 entry is trusted for
    /// `max_lag` from a request, and the next answer comes two of these later.
    pub heartbeat: Duration,
    /// Tells two servers apart if they have no replication id.
    pub(super) log_key: String,
    pub sizes: Sizes,
    /// Has the layout looked up again soon.
    pub(super) rediscover: Notify,
    /// Makes the follower stop waiting at a server that may be the wrong one.
    pub wake_follower: Notify,
    /// A server's history may be unknown.
    pub wake_lineage: Notify,
    /// A primary was replaced, and the follower has yet to report it.
    pub failed_over: AtomicBool,
    /// The same, and the old primary still acknowledges writes.
    pub cut_over: AtomicBool,
    /// The servers tell no replication id.
    pub(super) is_blind: AtomicBool,
    pub(super) is_cluster: AtomicBool,
    /// Times for which Redis owed a reply and sent nothing, and when each was measured. Each is
    /// shorter and later than the one before.
    silences: Mutex<Vec<(Duration, Instant)>>,
}

impl Context {
    pub fn new(settings: &Settings, log_key: String) -> Self {
        Self {
            budget: settings.time_budget.min(Deadline::LONGEST),
            heartbeat: (settings.max_lag / 4)
                .clamp(Duration::from_millis(50), Duration::from_secs(15)),
            log_key,
            sizes: Sizes::default(),
            rediscover: Notify::new(),
            wake_follower: Notify::new(),
            wake_lineage: Notify::new(),
            failed_over: false.into(),
            cut_over: false.into(),
            is_blind: false.into(),
            is_cluster: false.into(),
            silences: Mutex::default(),
        }
    }

    /// The limit on work that holds up no cached call, such as connecting.
    pub fn background_timeout(&self) -> Duration {
        (self.budget * 4).clamp(Duration::from_secs(1), Deadline::LONGEST)
    }

    /// How often a name is dialled again, to see whether it leads to another server.
    pub(super) fn redial_interval(&self) -> Duration {
        (self.heartbeat * 2).max(Duration::from_millis(250))
    }

    pub fn is_blind(&self) -> bool {
        self.is_blind.load(Relaxed)
    }

    /// Whether a server that is silent for this long counts as down.
    pub fn is_ample(&self, limit: Duration) -> bool {
        limit >= self.budget / 2
    }

    pub(super) fn note_silence(&self, silence: Duration, now: Instant) {
        let mut silences = self.silences.lock();
        silences.retain(|&(other, at)| other > silence && now - at < MAX_QUEUE_TIME);
        silences.push((silence, now));
    }

    /// The longest time for which Redis was found silent since `start`.
    pub(super) fn silence_since(&self, start: Instant) -> Duration {
        let silences = self.silences.lock();
        let longest = silences.iter().find(|&&(_, at)| at >= start);
        longest.map_or(Duration::ZERO, |&(silence, _)| silence)
    }
}

/// Endless pauses between attempts, which grow to a second at most.
pub fn backoff() -> impl FnMut() -> Duration + Send {
    let mut least = Duration::from_millis(10);
    move || {
        least = (least * 2).min(Duration::from_millis(500));
        let jitter = RandomState::new().hash_one(()) % 100;
        least + least * jitter as u32 / 100
    }
}

use std::time::Duration;

use cache_core::l2::background;
use tokio::{
    runtime::Handle,
    time::{Instant, Timeout, timeout},
};

/// A timer fires within this long, unless its runtime is blocked or overloaded.
pub(super) const TIMER_SLACK: Duration = Duration::from_millis(5);

/// How much of an operation's time Redis may take. The instance's own queues don't count.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub started: Instant,
    pub limit: Duration,
}

impl Deadline {
    pub(super) const LONGEST: Duration = Duration::from_secs(24 * 3600);

    pub fn after(limit: Duration) -> Self {
        Self {
            started: Instant::now(),
            limit: limit.min(Self::LONGEST),
        }
    }

    /// Ends `future` when the limit has passed, whoever is to blame. It works outside tokio too.
    pub fn bound<F: Future>(self, future: F) -> Timeout<F> {
        bound(self.limit.saturating_sub(self.started.elapsed()), future)
    }
}

pub(super) fn bound<F: Future>(limit: Duration, future: F) -> Timeout<F> {
    if Handle::try_current().is_ok() {
        return timeout(limit, future);
    }
    let _entered = background().enter();
    timeout(limit, future)
}

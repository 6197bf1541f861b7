use std::time::Duration;

use cache_core::l2::background;
use tokio::{
    runtime::Handle,
    time::{Instant, Timeout, timeout_at},
};

use super::{Fault, fault::Kind};

/// A timer fires within this long, unless its runtime is blocked or overloaded.
const TIMER_SLACK: Duration = Duration::from_millis(5);

/// The end of a time limit. The earlier of two is the lesser.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    at: Instant,
    pub(super) limit: Duration,
}

impl Deadline {
    pub(super) const LONGEST: Duration = Duration::from_secs(24 * 3600);

    pub fn after(limit: Duration) -> Self {
        let limit = limit.min(Self::LONGEST);
        let margin = (limit / 10).min(TIMER_SLACK);
        Self {
            at: Instant::now() + limit - margin,
            limit,
        }
    }

    /// Works outside tokio too.
    pub(super) fn bound<F: Future>(self, future: F) -> Timeout<F> {
        let _context = Handle::try_current().is_err().then(|| background().enter());
        timeout_at(self.at, future)
    }

    /// The fault of work that has just run out of time.
    pub(super) fn missed(self) -> Fault {
        if self.at.elapsed() > TIMER_SLACK {
            Fault::new(
                Kind::Overslept,
                "Redis did not answer in time, or the runtime was blocked",
            )
        } else {
            Fault::new(Kind::Down, "Redis did not answer in time")
        }
    }
}

//! What `observe` learns of the calls made inside it.

use std::{iter, sync::Arc, time::Duration};

use parking_lot::Mutex;

/// How the cached calls in an [`observe`](crate::observe) were answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    has_waited: bool,
    age: Duration,
}

impl Observed {
    /// Whether none of the calls waited for a load. A value from Redis is a hit, and so is a stale
    /// one that was returned at once.
    pub fn is_hit(&self) -> bool {
        !self.has_waited
    }

    /// The time since the oldest of the returned values was loaded, or zero if there was none.
    pub fn age(&self) -> Duration {
        self.age
    }
}

pub(crate) struct Observer {
    pub seen: Mutex<Observed>,
    /// The `observe` around this one.
    pub outer: Option<Arc<Observer>>,
}

impl Observer {
    pub fn note(&self, has_waited: bool, age: Duration) {
        for observer in iter::successors(Some(self), |observer| observer.outer.as_deref()) {
            let mut seen = observer.seen.lock();
            seen.has_waited |= has_waited;
            seen.age = seen.age.max(age);
        }
    }
}

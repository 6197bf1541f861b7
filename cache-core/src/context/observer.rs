//! What `observe` learns of the calls made inside it.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::base::clock::nanos;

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

#[derive(Default)]
pub(crate) struct Observer {
    has_waited: AtomicBool,
    age_nanos: AtomicU64,
    /// The `observe` around this one.
    outer: Option<Arc<Observer>>,
}

impl Observer {
    pub fn within(outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            outer,
            ..Self::default()
        })
    }

    /// Most hits have nothing new to tell, and write nothing.
    pub fn note(&self, has_waited: bool, age: Duration) {
        for observer in iter::successors(Some(self), |observer| observer.outer.as_deref()) {
            if has_waited {
                observer.has_waited.store(true, Relaxed);
            }
            if nanos(age) > observer.age_nanos.load(Relaxed) {
                observer.age_nanos.fetch_max(nanos(age), Relaxed);
            }
        }
    }

    pub fn seen(&self) -> Observed {
        Observed {
            has_waited: self.has_waited.load(Relaxed),
            age: Duration::from_nanos(self.age_nanos.load(Relaxed)),
        }
    }
}

//! The contract between this crate and `cache-postgres`. It may change in any release.
//!
//! A [`Feed`] is a stream of invalidations that an origin makes by itself. A query of that origin
//! tells the [`Load`] around it which of the feed's tags it has read.

use std::{
    iter,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use super::instance::Instance;
use crate::{
    base::{error::Error, key::bounded},
    context::Context,
    dependencies::{Reliance, Tracker},
    invalidate::{fleet_of, mark},
    l2::Target,
};
pub use crate::{
    dependencies::{Mark, progress_in},
    invalidate::Feed,
};

/// Instances share a feed, and the values from it, if they give the same name. It has no `@`.
pub fn open(instance: &Instance, name: &str) -> Feed {
    Feed::open(instance.invalidator(), name)
}

/// A random number that all instances with one log share. It changes when L2 may have lost anything.
/// `None` if there is no L2.
pub async fn fleet(instance: &Instance) -> Result<Option<u64>, Error> {
    fleet_of(instance.invalidator()).await
}

/// How long the instance trusts values from a feed that is silent.
pub fn max_lag(instance: &Instance) -> Duration {
    Duration::from_nanos(instance.invalidator().trust.max_lag())
}

/// The longest that a call waits for a feed.
pub fn time_budget(instance: &Instance) -> Duration {
    instance.invalidator().time_budget()
}

/// The present moment.
pub fn now(instance: &Instance) -> Mark {
    mark(instance.invalidator())
}

/// The load whose body is running.
pub struct Load {
    tracker: Arc<Tracker>,
    is_tracked: bool,
}

impl Load {
    /// `None` outside a load, and where its value is not going to be stored or shared anyway.
    pub fn current() -> Option<Self> {
        let context = Context::current();
        if context.is_bypassed {
            return None;
        }
        Some(Self {
            tracker: context.running_load()?.clone(),
            is_tracked: !context.is_untracked,
        })
    }

    /// `false` inside [`untracked`](crate::untracked).
    pub fn is_tracked(&self) -> bool {
        self.is_tracked
    }

    /// Whether it is a load of that instance.
    pub fn is_on(&self, instance: &Instance) -> bool {
        self.tracker
            .belongs_to(&instance.invalidator().dependencies)
    }

    /// Whether it began later than `mark`.
    pub fn began_after(&self, mark: Mark) -> bool {
        self.tracker.began > mark.order
    }

    /// Call it before the query runs. `snapshot` is given if the query may see the origin as it was
    /// at an earlier moment of this load.
    pub fn depend_on(&self, feed: &Feed, tags: Vec<String>, snapshot: Option<Mark>) {
        let dependencies = &feed.invalidator.dependencies;
        let tags = tags.into_iter().map(|tag| Target::Tag(bounded(tag)));
        for name in iter::once(feed.target.clone()).chain(tags) {
            match snapshot {
                Some(_) => self.tracker.tag(&name),
                None => self.tracker.depend_on_name(dependencies, &name),
            }
        }
        // After the feed's name was taken. A feed is closed and then invalidates that name, so one
        // of the two shows it.
        let Some(bit) = feed.bit() else {
            return self.tracker.invalidate();
        };
        self.tracker.rely(Reliance {
            feeds: bit,
            since: snapshot.unwrap_or_else(|| feed.mark()).time,
        });
    }

    /// For a query whose changes can't be heard. The value counts as invalidated from the start: it
    /// is not stored, and only calls from before the load share it.
    pub fn refuse(&self, instance: &Instance) {
        let counters = &instance.invalidator().counters;
        counters.uncached_queries.fetch_add(1, Relaxed);
        self.tracker.invalidate();
    }

    /// For a query that may see what others can't. The value is neither stored nor shared, and nor
    /// is any that is built from it.
    pub fn keep_private(&self) {
        for load in iter::successors(Some(&self.tracker), |load| load.nesting.parent.as_ref()) {
            load.limit(|limits| limits.is_private = true);
        }
    }
}

//! What flights need to know of the call that drives them or waits for them.

use std::{future, sync::Arc, time::Duration};

use nohash_hasher::IntSet;

use super::cache::AnyCache;
use crate::{
    base::{
        clock::{Time, next_in_order},
        key::AnyKey,
        runtime,
    },
    context::Context,
    dependencies::Nesting,
    l1::{Failure, Flight},
};

/// A batch loads its keys together, so a call inside one can end up waiting for itself although no
/// key needs itself. It waits only this long.
///
/// 1. One batch loads key 1, whose value needs key 2.
/// 2. Another loads keys 2 and 3, and the value of 3 needs key 1.
const LONGEST_WAIT_IN_BATCH: Duration = Duration::from_secs(1);

/// Why keys are fetched.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    /// A caller wants their values.
    Answer,
    /// Their values were served, and are due for a refresh or an audit.
    Job,
    /// A call inside `refresh` replaces their values on every instance.
    Replace,
}

pub(crate) struct Caller {
    pub goal: Goal,
    pub nesting: Nesting,
    /// The place in order at which the call began.
    pub began: u64,
    /// Whether it may share and store values.
    pub uses_cache: bool,
    pub needs_permit: bool,
    /// From then on it loads rather than wait for others.
    pub waits_until: Time,
    /// The hashes of a batch's keys.
    pub keys: IntSet<u64>,
    /// With `window`: the parts of the key that calls must have in common to be merged.
    pub window_key: Option<AnyKey>,
}

impl Caller {
    pub fn new(cache: &AnyCache, context: &Context) -> Self {
        let mut nesting = Nesting::default();
        if let Some(parent) = context.running_load() {
            cache.call_graph.add(parent.function, cache.number);
            nesting = Nesting {
                parent: Some(parent.clone()),
                is_tracked: !context.is_untracked,
                within_batch: parent.nesting.within_batch,
            };
        }
        let waits_until = if nesting.within_batch {
            cache.clock.now() + LONGEST_WAIT_IN_BATCH
        } else {
            Time::NEVER
        };
        let mut caller = Self {
            goal: Goal::Answer,
            nesting,
            began: next_in_order(),
            uses_cache: cache.is_used_in(context),
            // Under `bypass`, the holders of the permits may be waiting for this call's transaction.
            needs_permit: !context.is_bypassed,
            waits_until,
            keys: IntSet::default(),
            window_key: None,
        };
        if context.is_refreshing && !context.is_bypassed {
            caller.goal = Goal::Replace;
            caller.uses_cache = cache.is_on();
        }
        caller
    }

    /// Whether the function leads back to the load that made the call.
    pub(super) fn is_in_circle(&self, cache: &AnyCache) -> bool {
        let parent = self.nesting.parent.as_ref();
        parent.is_some_and(|load| cache.call_graph.leads_to(cache.number, load.function))
    }

    /// In a circle, gives the pass of the load around the call to each of `flights` in turn, so that
    /// none queues behind that load. Poll it while waiting for them. It never returns.
    pub async fn lend_pass<'a, T>(
        &self,
        cache: &AnyCache,
        flights: impl Iterator<Item = &'a Arc<Flight>>,
    ) -> T {
        if cache.limiter.is_some()
            && let Some(parent) = &self.nesting.parent
        {
            (cache
                .call_graph
                .until_leads_to(cache.number, parent.function))
            .await;
            for flight in flights {
                if flight.tracker.get().is_none()
                    && !flight.has_pass()
                    && let Ok(pass) = parent.pass().acquire_owned().await
                {
                    flight.give_pass(pass);
                }
                flight.until(|| flight.has_ended()).await;
            }
        }
        future::pending().await
    }

    /// Whether the call would have failed by itself as that load did.
    pub fn shares(&self, failure: &Failure) -> bool {
        let Some(keys) = &failure.keys else {
            return true;
        };
        keys.iter().all(|key| self.keys.contains(key))
    }

    /// When the call stops waiting for a flight that has not ended, and starts another.
    pub fn gives_up_on(&self, flight: &Flight, cache: &AnyCache, now: Time) -> Time {
        let stuck_at = flight.active_at() + cache.config.options.patience(flight.rivals);
        let latest = stuck_at.min(self.waits_until);
        if !runtime::is_blocking() {
            return latest;
        }
        if !flight.is_blocking {
            // The flight may need the very thread that this call would block.
            return now;
        }
        // So may its body, if this thread belongs to a pool:
        // 1. A load hands some of its work to rayon, and waits for that.
        // 2. Each of rayon's threads calls the function, and waits for that load.
        let load_began = match flight.tracker.get() {
            Some(_) => flight.active_at(),
            None => now,
        };
        latest.min(load_began + cache.patience_of_threads(flight.rivals))
    }
}

//! Refreshes and audits: the same read, with nobody waiting for it.

use std::{future, mem};

use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tracing::{Instrument, Span};

use super::{
    context::{self, Layer},
    freshness::Job,
    limiter::SparePermit,
    read::{Read, Values},
    slot::{Slot, State},
};
use crate::{
    base::{
        clock::Time,
        key::AnyKey,
        runtime,
        value::{AnyValue, SharedError},
    },
    stats::Counter,
};

pub(crate) type Loaded = Result<Values, Option<SharedError>>;

pub(crate) type Origin = Box<dyn FnOnce(Vec<AnyKey>) -> BoxFuture<'static, Loaded> + Send>;

/// It holds no flight and no permit until it starts: a batch keeps it while it loads more.
pub(crate) struct Background {
    read: Box<Read>,
}

impl Read {
    /// The jobs that the served slots left, if there are any.
    pub fn take_jobs(&mut self) -> Option<Background> {
        let slots: SmallVec<_> = (self.slots.iter_mut())
            .filter_map(|slot| {
                let (job, old) = (Some(slot.job.take()?), slot.old.take());
                Some(Slot {
                    job,
                    old,
                    outcome: None,
                    ..Slot::new(slot.key.clone())
                })
            })
            .collect();
        if slots.is_empty() {
            return None;
        }
        let mut read = Self::within(None, self.cache.clone(), slots);
        read.in_background = true;
        Some(Background { read })
    }
}

impl Background {
    pub fn spawn(mut self, origin: Origin) {
        // Registered before the caller returns, so that its next invalidation finds them.
        self.read.join_or_lead();
        if !self.read.any(|state| matches!(state, State::Leading(..))) {
            return;
        }
        let span = tracing::info_span!(parent: None, "cache.refresh", cache = &*self.read.cache.config.names.label);
        span.follows_from(Span::current());
        let work = Layer::Instance(context::instance()).around(self.run(origin, Time::NEVER));
        runtime::current().spawn(work.instrument(span));
    }

    /// For a caller who waits, and gets the old value if there is no new one. So it gives up while
    /// the old value may still be served.
    pub async fn run_in_place<F>(self, origin: impl FnOnce(Vec<AnyKey>) -> F) -> Option<AnyValue>
    where
        F: Future<Output = Loaded>,
    {
        let old = self.read.slots.iter().filter_map(|slot| slot.old.as_ref());
        let expires = old.map(|old| old.life.expires).min();
        self.run(origin, expires.unwrap_or(Time::NEVER)).await
    }

    /// Loads once, and returns the first key's new value if it got one before `until`.
    async fn run<F>(
        mut self,
        origin: impl FnOnce(Vec<AnyKey>) -> F,
        until: Time,
    ) -> Option<AnyValue>
    where
        F: Future<Output = Loaded>,
    {
        let cache = self.read.cache.clone();
        let options = &cache.config.options;
        let mut permit = match &cache.limiter {
            Some(limiter) => Some(limiter.spare(options)?),
            None => None,
        };
        let deadline = options.stuck_at(self.read.now());
        let read = &mut self.read;
        let loaded = tokio::select! {
            biased;
            () = wanted(&mut permit) => return None,
            loaded = async {
                if !read.next().await {
                    return None;
                }
                let keys = read.begin_jobs();
                Some(read.load(origin(keys)).await)
            } => loaded,
            () = cache.clock.sleep_until(deadline) => Some(Err(None)),
            () = cache.clock.sleep_until(until), if until < deadline => return None,
        };
        drop(permit);
        match loaded {
            Some(Ok(values)) => read.store(values).await,
            Some(Err(error)) if read.load_started.is_some() => _ = read.fail(error),
            _ => {}
        }
        read.answers().next()?.1.ok()
    }
}

impl Read {
    /// Keys that other instances are refreshing are left to them.
    fn begin_jobs(&mut self) -> Vec<AnyKey> {
        for slot in &mut self.slots {
            if !slot.is_to_load() {
                drop(mem::replace(&mut slot.state, State::Dropped));
            } else if let Some(Job::Refresh(_attempt)) = &slot.job {
                self.cache.counters.add(Counter::Refreshes);
            }
        }
        self.keys_to_load().cloned().collect()
    }
}

async fn wanted(permit: &mut Option<SparePermit>) {
    match permit {
        Some(permit) => _ = (&mut permit.wanted).await,
        None => future::pending().await,
    }
}

//! Refreshes and audits: the same read, behind the call that was served the old value.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::atomic::Ordering::Relaxed,
};

use futures_util::{FutureExt, future::BoxFuture};
use smallvec::SmallVec;
use tracing::{Instrument, Span};

use super::{
    cache::AnyCache,
    context::{self, Context},
    origin::Output,
    read::{Mode, Read},
    slot::{Slot, State},
};
use crate::base::{clock::Time, key::AnyKey, runtime};

/// A run of the body that borrows nothing.
pub(super) type OwnedBody = BoxFuture<'static, Output>;

/// Evaluates the `key(..)` parts of a call again. Another task has other task-locals, so there they
/// may come out differently, and the body would load another key's value.
pub struct KeyCheck(Option<Box<Matches>>);

type Matches = dyn FnOnce(&AnyKey) -> bool + Send;

impl KeyCheck {
    /// For a key that is made of arguments alone.
    pub fn none() -> Self {
        Self(None)
    }

    /// `matches` says whether the parts still are those of the key.
    pub fn new<K: 'static>(matches: impl FnOnce(&K) -> bool + Send + 'static) -> Self {
        Self(Some(Box::new(move |key| matches(key.get()))))
    }

    pub(super) fn passes(self, cache: &AnyCache, key: &AnyKey) -> bool {
        let check = |matches: Box<Matches>| {
            catch_unwind(AssertUnwindSafe(|| matches(key))).unwrap_or(false)
        };
        let passes = self.0.is_none_or(check);
        if !passes && !cache.loads_in_place.swap(true, Relaxed) {
            tracing::warn!(
                cache = &*cache.config.names.label,
                "the key comes out differently behind a call, so from now on a caller runs each load"
            );
        }
        passes
    }
}

/// The jobs that a call left. It holds no flight and no permit until it starts: a batch keeps it
/// while it loads more.
pub(super) struct Jobs(Box<Read>);

impl Jobs {
    pub fn spawn(self, check: KeyCheck, body: Box<dyn FnOnce(Vec<AnyKey>) -> OwnedBody + Send>) {
        let mut read = self.0;
        // Registered before the caller returns, so that its next invalidation finds them.
        read.join_or_lead();
        if !read.any(|state| matches!(state, State::Leading(..))) {
            return;
        }
        let cache = read.cache.clone();
        read.began_at = read.now();
        read.deadlines.hard = cache.config.options.stuck_at(read.began_at);
        let span =
            tracing::info_span!(parent: None, "cache.refresh", cache = &*cache.config.names.label);
        span.follows_from(Span::current());
        let work = async move {
            if check.passes(&read.cache, &read.slots[0].key) && read.next().await {
                let body = body(read.keys_to_load().cloned().collect());
                let body = read.begin_run(body).boxed();
                read.finish_run(body).await;
            }
        };
        cache.spawn(context::instance(), work.instrument(span));
    }
}

impl AnyCache {
    /// Runs `work` behind the call, where `flush` waits for it.
    pub(super) fn spawn(
        &self,
        instance: Option<context::AnyInstance>,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        let unfinished = self.unfinished.begin();
        let work = context::scoped(
            move |context| {
                *context = Context {
                    instance: instance.clone(),
                    ..Context::default()
                }
            },
            work.map(|()| drop(unfinished)),
        );
        match runtime::is_blocking() {
            // Its body blocks too, and must not hold up the thread that follows the log.
            true => drop(runtime::background().spawn_blocking(|| runtime::block_on(work))),
            false => drop(runtime::current().spawn(work)),
        }
    }
}

impl Read {
    /// Call it for a function whose body can run behind the call.
    pub fn allow_background_work(&mut self) {
        self.runs_jobs_in_place = self.cache.loads_in_place.load(Relaxed);
    }

    pub(super) fn take_jobs(&mut self) -> Option<Jobs> {
        let slots: SmallVec<[Slot; 1]> = (self.slots.iter_mut())
            .filter(|_| !self.runs_jobs_in_place)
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
        (!slots.is_empty()).then(|| Jobs(self.behind(slots)))
    }

    pub(super) fn behind(&self, slots: SmallVec<[Slot; 1]>) -> Box<Self> {
        Self::new(
            self.cache.clone(),
            &Context::default(),
            Mode::Background,
            slots,
        )
    }

    /// Turns a read that has its answers to the jobs that they left, if nothing else can run those.
    /// The caller gets the old value where a job brings no new one, so it gives up while that may
    /// still be served.
    pub(super) fn begin_jobs_in_place(&mut self) -> bool {
        let has_jobs = self.slots.iter().any(|slot| slot.job.is_some());
        if !(has_jobs && self.runs_jobs_in_place && self.mode == Mode::Call) {
            return false;
        }
        let deadlines = &mut self.deadlines;
        let stuck_at = self.cache.config.options.stuck_at(self.cache.clock.now());
        deadlines.hard = deadlines.hard.min(deadlines.soft).min(stuck_at);
        for slot in self.slots.iter_mut().filter(|slot| slot.job.is_some()) {
            let expires = slot
                .old
                .as_ref()
                .map_or(Time::NEVER, |old| old.life.expires);
            (slot.state, deadlines.hard) = (State::New, deadlines.hard.min(expires));
        }
        (self.mode, self.needs_permit) = (Mode::Background, false);
        true
    }

    /// A load that took all of `takeover_after` counts as failed.
    pub(super) fn give_up_background_work(&mut self) {
        let options = &self.cache.config.options;
        match self.run.is_some() && self.now() >= options.stuck_at(self.began_at) {
            true => _ = self.fail(None),
            false => self.abandon_run(),
        }
        self.spare_permit = None;
        let open = self.slots.iter_mut().filter(|slot| slot.is_open());
        open.for_each(|slot| slot.state = State::Dropped);
    }

    pub(super) async fn finish_run(&mut self, body: OwnedBody) {
        let timer = self.timer_at(self.deadlines.hard);
        let values = {
            let output = timer.interrupts(body).await;
            let Ok(values) = self.check(output) else {
                return;
            };
            values
        };
        self.store(values).await;
    }
}

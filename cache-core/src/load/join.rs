//! Single-flight: lead a flight, or wait for one.

use std::sync::Arc;

use super::{
    cache::AnyCache,
    freshness::Job,
    read::Read,
    slot::{FlightGuard, Slot, State, Step},
};
use crate::{
    base::clock::Time,
    l1::{Flight, FlightResult, KeyLock, Leader, Meta, Status, Waiters},
    stats::Outcome,
};

/// After this many failed loads a caller stops waiting for others.
const MOST_FAILED_WAITS: u8 = 2;

impl Read {
    /// A call inside a load may be about to trust L1, so it first hears every invalidation that
    /// returned before that load began.
    pub(super) async fn catch_up(&mut self) {
        let cache = &self.cache;
        if let (Some(client), 1..) = (cache.client(), cache.unheard_before(self.leader.parent())) {
            cache
                .follower
                .catch_up(client, &mut self.budget, &cache.counters)
                .await;
        }
    }

    pub(super) fn join_or_lead(&mut self) {
        let now = self.now();
        let caller = Caller {
            cache: &self.cache,
            leader: &self.leader,
            born_after: self.cache.unheard_before(self.leader.parent()),
            may_wait: now < self.waits_until,
            now,
        };
        self.leader.show_progress(now);
        for slot in self
            .slots
            .iter_mut()
            .filter(|slot| matches!(slot.state, State::New))
        {
            caller.join_or_lead(slot);
        }
    }

    pub(super) async fn wait(&mut self) {
        let (cache, clock) = (&self.cache, &self.cache.clock);
        for slot in &mut self.slots {
            let State::Waiting(flight) = &slot.state else {
                continue;
            };
            let takeover = cache.config.options.stuck_at(flight.leader.active_at());
            let result = tokio::select! {
                biased;
                result = flight.result() => result,
                () = clock.sleep_until(takeover.min(self.waits_until)) => FlightResult::Abandoned,
            };
            slot.state = match result {
                FlightResult::Value(value) => State::Done(Ok(value)),
                FlightResult::Fallback(value) => {
                    slot.outcome = Some(Outcome::StaleHit);
                    State::Done(Ok(value))
                }
                FlightResult::Error(error) => State::Done(Err(error)),
                FlightResult::Failed(failures) => {
                    slot.failures = failures.max(slot.failures + 1);
                    State::New
                }
                FlightResult::Abandoned => State::New,
            };
        }
    }
}

struct Caller<'a> {
    cache: &'a AnyCache,
    leader: &'a Arc<Leader>,
    /// Entries and flights from before this place in order may have been invalidated unheard.
    born_after: u64,
    may_wait: bool,
    now: Time,
}

impl Caller<'_> {
    fn join_or_lead(&self, slot: &mut Slot) {
        let key = slot.key.clone();
        let (tags, address) = self.cache.locate(&key);
        if slot.job.is_none() {
            // Before the lock, since it may drop a value.
            (slot.old, slot.old_is_from_flight) = (None, false);
        }
        let mut lock = self.cache.l1.lock(&key);
        let waiters = match slot.job {
            None => self.as_caller(slot, &lock, address.is_some()),
            Some(_) => self.as_job(slot, &lock),
        };
        let Some(waiters) = waiters else { return };
        let flight = lock.add(self.leader.clone(), waiters, tags);
        drop(lock);

        // An invalidation becomes pending and then marks flights; a flight registers and then
        // looks at what is pending. So whichever comes second sees the other.
        let step = match address {
            Some(address) if waiters != Waiters::Nobody && !self.cache.outbox.covers(&address) => {
                slot.max_failures = if slot.failures == 0 { u32::MAX } else { 0 };
                Step::Read(address)
            }
            _ => Step::Load(None),
        };
        let l1 = self.cache.l1.clone();
        slot.state = State::Leading(FlightGuard { l1, flight }, step);
    }

    /// Answers the slot, or returns who may wait for the flight that it must lead.
    fn as_caller(&self, slot: &mut Slot, lock: &KeyLock<'_>, in_l2: bool) -> Option<Waiters> {
        if self.serve_from_l1(slot) {
            return None;
        }
        if lock
            .flights()
            .iter()
            .any(|flight| self.leader.is_nested_in(&flight.leader))
        {
            slot.state = State::Unshared;
            return None;
        }
        // L2 may hold the old value that a refresh is replacing.
        let l2_may_serve = || in_l2 && self.cache.follower.is_following();
        let may_join = |flight: &&Arc<Flight>| {
            self.is_underway(flight) && (flight.waiters == Waiters::Anyone || !l2_may_serve())
        };
        let may_wait = self.may_wait && slot.failures < MOST_FAILED_WAITS;
        if let Some(flight) = lock.flights().iter().find(may_join).filter(|_| may_wait) {
            if self.leader.parent().is_some() {
                flight.leader.need();
            }
            slot.outcome = Some(Outcome::Coalesced);
            slot.state = State::Waiting(flight.clone());
            return None;
        }
        slot.outcome = Some(Outcome::Miss);
        Some(Waiters::Anyone)
    }

    /// Another flight may have stored since the caller looked.
    fn serve_from_l1(&self, slot: &mut Slot) -> bool {
        let cache = self.cache;
        let is_usable = |meta: &Meta| meta.born > self.born_after && self.is_usable(meta);
        let Some(found) = cache.l1.find(&slot.key, is_usable) else {
            return false;
        };
        match slot.judge(cache, &found, Outcome::L1Hit, self.now) {
            Some(served) => slot.serve(cache, found, served),
            None => slot.old = Some(found),
        }
        matches!(slot.state, State::Done(_))
    }

    fn as_job(&self, slot: &mut Slot, lock: &KeyLock<'_>) -> Option<Waiters> {
        let served = slot.old.as_ref().map(|old| old.life.loaded_at);
        let kept = self.cache.l1.inspect(&slot.key, |meta| {
            self.is_usable(meta).then_some(meta.life.loaded_at)
        });
        let is_replaced = kept.is_some_and(|kept| kept != served);
        slot.state = State::Dropped;
        match slot.job {
            _ if is_replaced => None,
            // It may have been invalidated since it was served.
            Some(Job::Audit) if kept.is_none() && self.cache.config.options.use_l1 => None,
            Some(Job::Audit) => Some(Waiters::Nobody),
            _ if lock.flights().iter().any(|flight| self.is_underway(flight)) => None,
            _ => Some(Waiters::LastResort),
        }
    }

    fn is_usable(&self, meta: &Meta) -> bool {
        self.cache.l1.status(meta, self.now) == Status::Usable
    }

    fn is_underway(&self, flight: &Flight) -> bool {
        flight.waiters != Waiters::Nobody
            && flight.born > self.born_after
            && self.cache.l1.is_current(flight)
            && self.now
                < self
                    .cache
                    .config
                    .options
                    .stuck_at(flight.leader.active_at())
    }
}

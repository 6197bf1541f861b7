//! Single-flight: lead a flight, or wait for one.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    cache::{AnyCache, Location},
    freshness::Job,
    read::{Mode, Read},
    slot::{FlightGuard, MOST_FAILURES, Slot, State, Step},
};
use crate::{
    base::clock::Time,
    dependencies::{Leader, Node},
    l1::{Answer, Flight, FlightResult, KeyLock, Status, Waiters},
    remote::Seen,
    stats::{Counter, Outcome},
};

impl Read {
    /// A call inside a load may be about to trust L1, so it first hears every invalidation that
    /// returned before that load began.
    pub(super) async fn catch_up(&mut self) {
        let cache = &self.cache;
        let unheard = cache.unheard_before(self.leader.parent.as_ref());
        if let Some(client) = cache.client().filter(|_| unheard > 0 && self.uses_cache)
            && cache.follower.is_following()
            && !cache
                .follower
                .catch_up(unheard, client, &mut self.budget)
                .await
        {
            cache.counters.add(Counter::L2Errors);
        }
    }

    /// With `tiers = l2`, a waiter can't get everything from L2 afterwards: neither the old value
    /// that its flight found, nor the value of a flight that skips L2. So before it waits for such
    /// an older flight, it hears the log and joins anew, which shows that one to be valid.
    pub(super) async fn confirm_older_flights(&mut self) {
        let (cache, options) = (self.cache.clone(), &self.cache.config.options);
        let needs_the_log = |slot: &Slot| match &slot.state {
            State::Waiting(flight) if !self.is_recent_enough(flight) => {
                !options.stale_if_error.is_zero() || !flight.reads_l2.load(Relaxed)
            }
            _ => false,
        };
        if self.slots.iter().any(needs_the_log)
            && let Some(client) = cache.client()
            && cache
                .follower
                .catch_up(self.began, client, &mut self.budget)
                .await
        {
            self.has_heard_log = true;
            let waiting = self
                .slots
                .iter_mut()
                .filter(|slot| matches!(slot.state, State::Waiting(_)));
            waiting.for_each(|slot| slot.state = State::New);
            self.join_or_lead();
        }
    }

    pub(super) fn join_or_lead(&mut self) {
        let now = self.now();
        self.leader.show_progress(now);
        for index in 0..self.slots.len() {
            if !matches!(self.slots[index].state, State::New) {
                continue;
            }
            let caller = Caller {
                cache: &self.cache,
                leader: &self.leader,
                mode: self.mode,
                born_after: self.cache.unheard_before(self.leader.parent.as_ref()),
                may_wait: now < self.waits_until,
                now,
            };
            let slot = &mut self.slots[index];
            let mut location = self.cache.locate(&slot.key);
            let spelling_tag = location.spelling_tag.as_ref();
            let spelling_tag = spelling_tag.map(|tag| self.cache.node(tag));
            self.audience
                .depend_on(location.tags.iter().chain(&spelling_tag));
            // A replacement invalidates that tag itself, and takes it afterwards.
            location
                .tags
                .extend(spelling_tag.filter(|_| !self.mode.replaces()));
            match self.uses_cache {
                true => caller.join_or_lead(slot, location),
                false => slot.state = State::Unshared,
            }
        }
    }

    pub(super) async fn wait(&mut self) {
        for index in 0..self.slots.len() {
            let State::Waiting(flight) = &self.slots[index].state else {
                continue;
            };
            let (flight, cache) = (flight.clone(), &self.cache);
            let stuck_at = cache.config.options.stuck_at(flight.leader.active_at());
            let was_running = !flight.is_finished();
            let result = tokio::select! {
                biased;
                result = flight.result() => result,
                () = cache.clock.sleep_until(stuck_at.min(self.waits_until)) => FlightResult::Abandoned,
            };
            let has_waited = match &result {
                FlightResult::Value(answer) => answer.was_loaded,
                _ => was_running,
            };
            if has_waited {
                self.audience.note_wait();
            }
            self.slots[index].state = match result {
                FlightResult::Value(answer) if self.may_take(&flight, &answer) => {
                    State::Done(Ok(answer))
                }
                FlightResult::Failed(failure) => {
                    let node = flight.load.get().and_then(|load| load.end());
                    if self.was_valid_at_start(&node) {
                        self.audience.depend_on(&node);
                        self.share_failure(index, failure);
                        continue;
                    }
                    State::New
                }
                FlightResult::Unshared => {
                    self.slots[index].failures = MOST_FAILURES;
                    State::New
                }
                FlightResult::Value(_) | FlightResult::Abandoned => State::New,
            };
        }
    }

    fn may_take(&self, flight: &Flight, answer: &Answer) -> bool {
        let has_no_l2 = self.cache.client().is_none();
        self.was_valid_at_start(&answer.node) && (has_no_l2 || self.is_recent_enough(flight))
    }

    /// A flight learns what its result depends on only as it goes. So it may turn out that an
    /// invalidation had covered the result before this call began.
    fn was_valid_at_start(&self, node: &Option<Arc<Node>>) -> bool {
        let trust = &self.cache.trust;
        node.iter().all(|node| node.was_valid_at(self.began, trust))
    }

    /// With `tiers = l2` a call sees every invalidation that has returned, and what an older flight
    /// learnt, from L2 or from the origin, may be from before one.
    pub(super) fn is_recent_enough(&self, flight: &Flight) -> bool {
        self.cache.config.options.use_l1 || flight.born > self.began || self.has_heard_log
    }
}

struct Caller<'a> {
    cache: &'a AnyCache,
    leader: &'a Arc<Leader>,
    mode: Mode,
    /// Entries and flights from before this place in order may have been invalidated unheard.
    born_after: u64,
    may_wait: bool,
    now: Time,
}

impl Caller<'_> {
    fn join_or_lead(&self, slot: &mut Slot, location: Location) {
        let (cache, key) = (self.cache, slot.key.clone());
        if slot.job.is_none() {
            // Before the lock, since it may drop a value.
            slot.old = None;
        }
        let mut lock = cache.l1.lock(&key);
        let waiters = match self.mode {
            Mode::Call => self.as_caller(slot, &lock, location.address.is_some()),
            Mode::Background => self.as_job(slot, &lock),
            Mode::Refresh | Mode::Write => Some(Waiters::Nobody),
        };
        let Some(waiters) = waiters else { return };
        let is_overtaking = self.is_overtaking(&lock);
        let flight = lock.add(self.leader.clone(), waiters, location.tags);
        drop(lock);
        slot.max_failures = if slot.failures == 0 && !is_overtaking {
            u32::MAX
        } else {
            0
        };

        // An invalidation enters the outbox and then marks flights; a flight registers and then
        // looks in the outbox. So whichever comes second sees the other.
        let step = match location
            .address
            .filter(|address| !cache.outbox.covers(address))
        {
            Some(address) if waiters != Waiters::Nobody => Step::Read {
                address,
                needs_versions: false,
            },
            Some(address) if self.mode.replaces() && location.spelling_tag.is_none() => {
                Step::Claim(address, Seen::default())
            }
            _ => Step::Load(None),
        };
        flight
            .reads_l2
            .store(matches!(step, Step::Read { .. }), Relaxed);
        let l1 = cache.l1.clone();
        slot.state = State::Leading(FlightGuard { l1, flight }, step);
    }

    /// Answers the slot, or returns who may wait for the flight that it must lead.
    fn as_caller(&self, slot: &mut Slot, lock: &KeyLock<'_>, in_l2: bool) -> Option<Waiters> {
        if self.serve_from_l1(slot) {
            return None;
        }
        let flights = lock.flights();
        if flights
            .iter()
            .any(|flight| self.leader.is_nested_in(flight.runner()))
        {
            slot.state = State::Unshared;
            return None;
        }
        // L2 may hold the old value that a refresh is replacing.
        let l2_may_serve = || in_l2 && self.cache.follower.is_following();
        let may_wait = self.may_wait && slot.failures < MOST_FAILURES;
        let may_join = |flight: &&Arc<Flight>| {
            (flight.is_finished() || may_wait && !self.would_block(flight))
                && self.is_underway(flight)
                && (flight.waiters == Waiters::Anyone || !l2_may_serve())
        };
        if let Some(flight) = flights.iter().find(may_join) {
            if self.leader.parent.is_some() {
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
        let (cache, status) = (self.cache, std::cell::Cell::new(Status::Dead));
        let Some(entry) = cache.l1.find(&slot.key, |meta| {
            status.set(cache.status(meta, self.born_after, self.now));
            status.get() != Status::Dead
        }) else {
            return false;
        };
        let is_served = slot.try_serve(cache, &entry, status.get(), Outcome::L1Hit, self.now);
        match is_served {
            true => slot.state = State::Done(Ok(entry.into())),
            false => slot.old = Some(entry),
        }
        is_served
    }

    fn as_job(&self, slot: &mut Slot, lock: &KeyLock<'_>) -> Option<Waiters> {
        let (l1, served) = (
            &self.cache.l1,
            slot.old.as_ref().map(|old| old.life.loaded_at),
        );
        let kept = l1.inspect(&slot.key, |meta| {
            (l1.status(meta, self.now) != Status::Dead).then_some(meta.life.loaded_at)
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

    /// Whether the flight will bring a value, or has brought an error that still stands.
    fn is_underway(&self, flight: &Flight) -> bool {
        let is_alive = match flight.is_finished() {
            true => flight.lasting_failure(self.now).is_some(),
            false => {
                self.now
                    < self
                        .cache
                        .config
                        .options
                        .stuck_at(flight.leader.active_at())
            }
        };
        is_alive
            && flight.waiters != Waiters::Nobody
            && flight.born > self.born_after
            && self.cache.l1.is_current(flight)
    }

    /// Whether the flight may need the very thread that this caller would block to wait for it.
    fn would_block(&self, flight: &Flight) -> bool {
        self.leader.is_blocking && !flight.leader.is_blocking
    }

    /// Whether a flight here holds the key's lease and is not worth waiting for. An invalidation of
    /// the key ends its lease, but one of a dependency does not.
    fn is_overtaking(&self, lock: &KeyLock<'_>) -> bool {
        let mut running = lock.flights().iter().filter(|flight| !flight.is_finished());
        running.any(|flight| {
            self.would_block(flight) || flight.load.get().is_some_and(|load| !load.is_clean())
        })
    }
}

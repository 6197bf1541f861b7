//! Single-flight: lead a flight, or wait for one.

use std::sync::Arc;

use super::{LAST_STRIKE, Led, Read, Slot, State, Step};
use crate::{
    clock::Time,
    flight::{Access, Flight, KeyLock, Landing, Lead},
    function::{Found, Function, Labels},
    observe::Outcome,
    verdict::{Errand, Verdict},
};

impl Read {
    /// A call inside a load may be about to trust L1, so it first hears every invalidation that
    /// returned before that load began.
    pub(super) async fn catch_up(&mut self) {
        let instance = &self.function.instance;
        if let (Some(link), 1..) = (instance.link(), instance.unheard_before(self.lead.parent())) {
            link.catch_up(&mut self.budget, &self.function.counters)
                .await;
        }
    }

    pub(super) fn board(&mut self) {
        let now = self.now();
        let boarding = Boarding {
            function: &self.function,
            lead: &self.lead,
            born_after: self.function.instance.unheard_before(self.lead.parent()),
            may_wait: now < self.waits_until,
            now,
        };
        self.lead.show_progress(now);
        for slot in self
            .slots
            .iter_mut()
            .filter(|slot| matches!(slot.state, State::New))
        {
            boarding.board(slot);
        }
    }

    pub(super) async fn wait(&mut self) {
        let (function, clock) = (&self.function, &self.function.instance.clock);
        for slot in &mut self.slots {
            let State::Waiting(flight) = &slot.state else {
                continue;
            };
            let takeover = flight.lead.active_at() + function.spec.policy.takeover_after;
            let landing = tokio::select! {
                biased;
                landing = flight.landing() => landing,
                () = clock.sleep_until(takeover.min(self.waits_until)) => Landing::Abandoned,
            };
            slot.state = match landing {
                Landing::Value(value) => State::Done(Ok(value)),
                Landing::Fallback(value) => {
                    slot.outcome = Some(Outcome::StaleHit);
                    State::Done(Ok(value))
                }
                Landing::Error(error) => State::Done(Err(error)),
                Landing::Failed(strikes) => {
                    slot.strikes = strikes.max(slot.strikes + 1);
                    State::New
                }
                Landing::Abandoned => State::New,
            };
        }
    }
}

struct Boarding<'a> {
    function: &'a Arc<Function>,
    lead: &'a Arc<Lead>,
    /// Entries and flights from before this place in order may have been invalidated unheard.
    born_after: u64,
    may_wait: bool,
    now: Time,
}

impl Boarding<'_> {
    fn board(&self, slot: &mut Slot) {
        let key = slot.key.clone();
        let Labels { cells, address } = self.function.labels(&key);
        if slot.errand.is_none() {
            // Before the lock, since it may drop a value.
            (slot.old, slot.old_is_from_flight) = (None, false);
        }
        let mut lock = self.function.lock(&key);
        let access = match slot.errand {
            None => self.as_caller(slot, &lock, address.is_some()),
            Some(_) => self.as_errand(slot, &lock),
        };
        let Some(access) = access else { return };
        let flight = lock.add(self.lead.clone(), access, cells);
        drop(lock);

        // An invalidation becomes pending and then marks flights; a flight registers and then
        // looks at what is pending. So whichever comes second sees the other.
        let link = self.function.instance.link();
        let step = match address.zip(link) {
            Some((address, link)) if access != Access::Nobody && !link.pending.covers(&address) => {
                slot.max_failures = if slot.strikes == 0 { u32::MAX } else { 0 };
                Step::Read(address)
            }
            _ => Step::Load(None),
        };
        let function = self.function.clone();
        slot.state = State::Leading(Led { function, flight }, step);
    }

    /// Settles the slot, or returns the access of the flight that it must lead.
    fn as_caller(&self, slot: &mut Slot, lock: &KeyLock<'_>, in_l2: bool) -> Option<Access> {
        if self.serve_from_l1(slot) {
            return None;
        }
        if lock
            .flights()
            .iter()
            .any(|flight| self.lead.is_nested_in(&flight.lead))
        {
            slot.state = State::Detached;
            return None;
        }
        // L2 may hold the old value that a refresh is replacing.
        let l2_may_serve = || {
            in_l2
                && self
                    .function
                    .instance
                    .link()
                    .is_some_and(|link| link.is_following())
        };
        let may_join = |flight: &&Arc<Flight>| {
            self.is_underway(flight) && (flight.access == Access::Anyone || !l2_may_serve())
        };
        let may_wait = self.may_wait && slot.strikes < LAST_STRIKE;
        if let Some(flight) = lock.flights().iter().find(may_join).filter(|_| may_wait) {
            if self.lead.parent().is_some() {
                flight.lead.need();
            }
            slot.outcome = Some(Outcome::Coalesced);
            slot.state = State::Waiting(flight.clone());
            return None;
        }
        slot.outcome = Some(Outcome::Miss);
        Some(Access::Anyone)
    }

    /// Another flight may have stored since the caller looked.
    fn serve_from_l1(&self, slot: &mut Slot) -> bool {
        let function = self.function;
        let mut seen = None;
        let value = function.l1.find(&slot.key, |meta| {
            seen = Some((meta.life, meta.known_good));
            meta.id.born > self.born_after && function.is_usable(meta, self.now)
        });
        let Some((value, (life, known_good))) = value.zip(seen) else {
            return false;
        };
        let found = Found {
            value,
            life,
            known_good,
        };
        match slot.verdict(function, &found, Outcome::L1Hit, self.now) {
            Some(served) => slot.serve(function, found, served),
            None => slot.old = Some(found),
        }
        matches!(slot.state, State::Done(_))
    }

    fn as_errand(&self, slot: &mut Slot, lock: &KeyLock<'_>) -> Option<Access> {
        let served = slot.old.as_ref().map(|old| old.life.loaded_at);
        let kept = self.function.l1.inspect(&slot.key, |meta| {
            self.function
                .is_usable(meta, self.now)
                .then_some(meta.life.loaded_at)
        });
        let is_replaced = kept.is_some_and(|kept| kept != served);
        slot.state = State::Dropped;
        match slot.errand {
            _ if is_replaced => None,
            // It may have been invalidated since it was served.
            Some(Errand::Audit) if kept.is_none() && self.function.spec.policy.use_l1 => None,
            Some(Errand::Audit) => Some(Access::Nobody),
            _ if lock.flights().iter().any(|flight| self.is_underway(flight)) => None,
            _ => Some(Access::LastResort),
        }
    }

    fn is_underway(&self, flight: &Flight) -> bool {
        flight.access != Access::Nobody
            && flight.born > self.born_after
            && self.function.is_current(flight)
            && self.now < flight.lead.active_at() + self.function.spec.policy.takeover_after
    }
}

impl Slot {
    /// How `found` counts and what it leaves to do, if it may be served.
    pub(super) fn verdict(
        &mut self,
        function: &Arc<Function>,
        found: &Found,
        fresh: Outcome,
        now: Time,
    ) -> Option<(Outcome, Option<Errand>)> {
        if self.attempt.is_some() && now >= found.life.fresh_until {
            return None;
        }
        let verdict = Verdict::of(function, self.key.hash, &found.life, now);
        verdict
            .served(fresh)
            .map_err(|attempt| self.attempt = attempt)
            .ok()
    }
}

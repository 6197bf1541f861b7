//! The end of a load: store what it gave, or pass on that it failed.

use std::{mem, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::{Led, Read, Slot, State, Step, Values};
use crate::{
    clock::Time,
    flight::Landing,
    function::{Found, Function},
    invalidate::Invalidation,
    link::{Lease, Operation},
    observe::{Counter, Outcome},
    shape::{AnyValue, SharedError},
    verdict::Errand,
};

/// One loaded key on its way to the tiers.
struct Loaded<'a> {
    slot: &'a mut Slot,
    led: Led,
    value: AnyValue,
    found: Option<Found>,
    lease: Option<Lease>,
}

impl Read {
    /// Takes the values of [`keys_to_load`](Self::keys_to_load), in order.
    pub fn store(&mut self, values: Values) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let (started, took) = self.end_load();
            let function = &self.function;
            let mut loads = SmallVec::<[_; 1]>::with_capacity(values.len());
            for (slot, value) in self
                .slots
                .iter_mut()
                .filter(|slot| slot.is_to_load())
                .zip(values)
            {
                let state = mem::replace(&mut slot.state, State::Done(Ok(value.clone())));
                let State::Leading(led, Step::Load(lease)) = state else {
                    continue;
                };
                if let Some(Errand::Audit) = slot.errand {
                    slot.audit(&led, &value, started);
                    continue;
                }
                let found = function.found(value.clone(), took);
                loads.push(Loaded {
                    slot,
                    led,
                    value,
                    found,
                    lease,
                });
            }

            let mut replies = None;
            if let Some(link) = function.instance.link() {
                let mut updates = Vec::new();
                for load in &mut loads {
                    // The lease fences out what Redis has acknowledged, but not what is pending.
                    load.lease
                        .take_if(|lease| link.pending.covers(&lease.address));
                    updates.extend(
                        load.lease
                            .as_ref()
                            .map(|lease| lease.store(function, load.found.as_ref())),
                    );
                }
                if !updates.is_empty() {
                    let operation = Operation::new("store", &mut self.budget, &function.counters);
                    replies = Some(
                        link.ask(operation, |limit| link.l2.update_leases(&updates, limit))
                            .await,
                    );
                }
            }
            for mut load in loads {
                let accepted = load.lease.take().and_then(|lease| {
                    let accepted = replies.as_mut()?.next().flatten()?;
                    lease.end();
                    Some(accepted)
                });
                load.land(accepted, started);
            }
        })
    }

    /// Ends a load that gave no values. Returns whether an old value stands in for every key.
    pub fn fail(&mut self, error: Option<SharedError>) -> bool {
        self.end_load();
        let (function, now) = (&self.function, self.now());
        function.counters.add(Counter::LoadErrors);
        let mut all_stood_in = true;
        for slot in self.slots.iter_mut().filter(|slot| slot.is_to_load()) {
            if let State::Leading(led, Step::Load(lease)) =
                mem::replace(&mut slot.state, State::Dropped)
            {
                lease.into_iter().for_each(Lease::fail);
                led.land(slot.failed(function, &led, error.clone(), now));
            }
            all_stood_in &= matches!(slot.state, State::Done(_));
        }
        all_stood_in
    }

    fn end_load(&mut self) -> (Time, Duration) {
        self.permit = None;
        let Some((started, precisely)) = self.load_started.take() else {
            return (self.now(), Duration::ZERO);
        };
        let took = precisely.elapsed();
        self.function.counters.load_took(took);
        (started, took)
    }
}

impl Loaded<'_> {
    /// `accepted` is L2's answer to the store, if it gave one.
    fn land(self, accepted: Option<bool>, started: Time) {
        let function = &self.led.function;
        // A refusal means that the entry was invalidated or replaced meanwhile.
        let found = self.found.filter(|_| accepted != Some(false));
        let was_current = self.led.keep(found.as_ref(), started);
        if function.spec.policy.retries() {
            function.retries.forget(self.slot.key.hash);
        }
        let policy = &function.spec.policy;
        let hidden_until = found
            .filter(|_| policy.use_l1)
            .map(|new| policy.leaves_l1(&new.life, new.known_good));
        let old = self.slot.old.take();
        if was_current
            && accepted.is_none()
            && old.is_some_and(|old| hidden_until < Some(old.life.expires))
            && function.spec.wire.is_some()
            && function.instance.link().is_some()
        {
            // L2 missed the store, and would bring the old value back.
            Invalidation::of_key(function, &self.slot.key).send_behind();
        }
        self.led.land(Landing::Value(self.value));
    }
}

impl Led {
    /// Puts the result of a load that began at `started` in place of the L1 entry, unless the key
    /// was invalidated or got a newer value meanwhile. The key's other flights then lose.
    pub(crate) fn keep(&self, found: Option<&Found>, started: Time) -> bool {
        let (function, key) = (&self.function, &self.flight.key);
        let lock = function.lock(key);
        let has_newer = function
            .l1
            .inspect(key, |meta| meta.life.loaded_at > started);
        let wins = function.is_current(&self.flight) && has_newer != Some(true);
        if wins {
            function.replace(&lock, &self.flight, found);
            lock.mark_all();
        }
        wins
    }
}

impl Slot {
    fn failed(
        &mut self,
        function: &Function,
        led: &Led,
        error: Option<SharedError>,
        now: Time,
    ) -> Landing {
        let old = self
            .old
            .take()
            .filter(|_| !matches!(self.errand, Some(Errand::Audit)));
        if let Some(old) = old.filter(|_| function.spec.policy.retries()) {
            function.retries.failed(self.key.hash, now);
            if old.life.lasts(function.spec.policy.stale_if_error, now)
                && function.trusts(old.known_good, now)
                && function.is_current(&led.flight)
            {
                self.outcome = self.outcome.map(|_| Outcome::StaleHit);
                self.state = State::Done(Ok(old.value.clone()));
                // An invalidation from before the flight did not mark it, but may cover an older
                // value. Waiters can tell by looking at L1 for themselves.
                return match self.old_is_from_flight {
                    true => Landing::Fallback(old.value),
                    false => Landing::Failed(self.strikes + 1),
                };
            }
        }
        error.map_or(Landing::Failed(self.strikes + 1), Landing::Error)
    }

    /// Compares what a hit was given with what the origin says.
    fn audit(&self, led: &Led, origin: &AnyValue, started: Time) {
        let (function, digest) = (&led.function, led.function.spec.digest);
        // A value that was invalidated meanwhile may have been right when it was served.
        let Some(old) = self
            .old
            .as_ref()
            .filter(|_| function.is_current(&led.flight))
        else {
            return;
        };
        let Some((served, origin)) = digest(&old.value).zip(digest(origin)) else {
            return;
        };
        let age = started.since(old.life.loaded_at);
        let millis = age.as_millis().try_into().unwrap_or(u32::MAX);
        let verified = function
            .l1
            .inspect(&self.key, |meta| meta.verified.fetch_max(millis, Relaxed));
        // Both ends are rounded alike, so that a hot key's short spans add up to its age.
        let unchecked_for = millis.saturating_sub(verified.unwrap_or(0));
        let unchecked_for = Duration::from_millis(unchecked_for.into());
        function
            .audits
            .lock()
            .record(unchecked_for, served != origin);
        if served != origin {
            Invalidation::of_key(function, &self.key).send_behind();
        }
    }
}

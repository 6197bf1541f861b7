//! The end of a load: store what it gave, or pass on that it failed.

use std::{mem, time::Duration};

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::{
    cache::AnyCache,
    freshness::Job,
    read::{Read, Values},
    slot::{FlightGuard, Slot, State, Step},
};
use crate::{
    base::{
        clock::Time,
        value::{AnyValue, SharedError},
    },
    l1::{Entry, FlightResult},
    l2::{Lease, Operation},
    stats::{Counter, Outcome},
};

/// One loaded key on its way to the tiers.
struct Loaded<'a> {
    slot: &'a mut Slot,
    guard: FlightGuard,
    value: AnyValue,
    found: Option<Entry>,
    lease: Option<Lease>,
}

impl Read {
    /// Takes the values of [`keys_to_load`](Self::keys_to_load), in order.
    pub fn store(&mut self, values: Values) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let (started, took) = self.end_load();
            let cache = &self.cache;
            let mut loads = SmallVec::<[_; 1]>::with_capacity(values.len());
            for (slot, value) in self
                .slots
                .iter_mut()
                .filter(|slot| slot.is_to_load())
                .zip(values)
            {
                let state = mem::replace(&mut slot.state, State::Done(Ok(value.clone())));
                let State::Leading(guard, Step::Load(lease)) = state else {
                    continue;
                };
                if let Some(Job::Audit) = slot.job {
                    slot.audit(cache, &guard, &value, started);
                    continue;
                }
                let found = cache.new_entry(value.clone(), took);
                loads.push(Loaded {
                    slot,
                    guard,
                    value,
                    found,
                    lease,
                });
            }

            let mut replies = None;
            if let Some(client) = cache.client() {
                let mut updates = Vec::new();
                for load in &mut loads {
                    // The lease fences out what Redis has acknowledged, but not what is pending.
                    load.lease
                        .take_if(|lease| cache.outbox.covers(&lease.address));
                    updates.extend(
                        load.lease
                            .as_ref()
                            .map(|lease| cache.store_request(client, lease, load.found.as_ref())),
                    );
                }
                if !updates.is_empty() {
                    let operation = Operation::new("store", &mut self.budget, &cache.counters);
                    replies = Some(
                        client
                            .ask(operation, |limit| client.l2.update_leases(&updates, limit))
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
                load.finish(cache, accepted, started);
            }
        })
    }

    /// Ends a load that gave no values. Returns whether an old value stands in for every key.
    pub fn fail(&mut self, error: Option<SharedError>) -> bool {
        self.end_load();
        let (cache, now) = (&self.cache, self.now());
        cache.counters.add(Counter::LoadErrors);
        let mut all_stood_in = true;
        for slot in self.slots.iter_mut().filter(|slot| slot.is_to_load()) {
            if let State::Leading(guard, Step::Load(lease)) =
                mem::replace(&mut slot.state, State::Dropped)
            {
                lease.into_iter().for_each(Lease::fail);
                guard.finish(slot.failed(cache, &guard, error.clone(), now));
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
        self.cache.counters.load_took(took);
        (started, took)
    }
}

impl Loaded<'_> {
    /// `accepted` is L2's answer to the store, if it gave one.
    fn finish(self, cache: &AnyCache, accepted: Option<bool>, started: Time) {
        // A refusal means that the entry was invalidated or replaced meanwhile.
        let found = self.found.filter(|_| accepted != Some(false));
        let was_current = self.guard.keep(found.as_ref(), started);
        if cache.config.options.keeps_old_values() {
            cache.backoff.forget(self.slot.key.hash);
        }
        let options = &cache.config.options;
        let hidden_until = found
            .filter(|_| options.use_l1)
            .map(|new| options.leaves_l1(&new.life, new.known_good));
        let old = self.slot.old.take();
        if was_current
            && accepted.is_none()
            && old.is_some_and(|old| hidden_until < Some(old.life.expires))
            && cache.config.serde.is_some()
            && cache.client().is_some()
        {
            // L2 missed the store, and would bring the old value back.
            cache.invalidate_behind(&self.slot.key);
        }
        self.guard.finish(FlightResult::Value(self.value));
    }
}

impl FlightGuard {
    /// Puts the result of a load that began at `started` in place of the L1 entry, unless the key
    /// was invalidated or got a newer value meanwhile. The key's other flights then lose.
    pub fn keep(&self, found: Option<&Entry>, started: Time) -> bool {
        let (l1, key) = (&self.l1, &self.flight.key);
        let row = found.and_then(|new| l1.row(&self.flight, new, new.known_good));
        let mut lock = l1.lock(key);
        let has_newer = l1.inspect(key, |meta| meta.life.loaded_at > started);
        let wins = l1.is_current(&self.flight) && has_newer != Some(true);
        if wins {
            l1.replace(&mut lock, row);
            lock.mark_all();
        }
        wins
    }
}

impl Slot {
    fn failed(
        &mut self,
        cache: &AnyCache,
        guard: &FlightGuard,
        error: Option<SharedError>,
        now: Time,
    ) -> FlightResult {
        let old = self
            .old
            .take()
            .filter(|_| !matches!(self.job, Some(Job::Audit)));
        if let Some(old) = old.filter(|_| cache.config.options.keeps_old_values()) {
            cache.backoff.failed(self.key.hash, now);
            if old.life.lasts(cache.config.options.stale_if_error, now)
                && cache.l1.is_within_lag(old.known_good, now)
                && cache.l1.is_current(&guard.flight)
            {
                self.outcome = self.outcome.map(|_| Outcome::StaleHit);
                self.state = State::Done(Ok(old.value.clone()));
                // An invalidation from before the flight did not mark it, but may cover an older
                // value. Waiters can tell by looking at L1 for themselves.
                return match self.old_is_from_flight {
                    true => FlightResult::Fallback(old.value),
                    false => FlightResult::Failed(self.failures + 1),
                };
            }
        }
        error.map_or(FlightResult::Failed(self.failures + 1), FlightResult::Error)
    }

    /// Compares what a hit was given with what the origin says.
    fn audit(&self, cache: &AnyCache, guard: &FlightGuard, origin: &AnyValue, started: Time) {
        let digest = |value| cache.config.digest(value);
        // A value that was invalidated meanwhile may have been right when it was served.
        let Some(old) = self
            .old
            .as_ref()
            .filter(|_| cache.l1.is_current(&guard.flight))
        else {
            return;
        };
        let Some((served, origin)) = digest(&old.value).zip(digest(origin)) else {
            return;
        };
        let age = started.since(old.life.loaded_at);
        let millis = age.as_millis().try_into().unwrap_or(u32::MAX);
        let verified = cache.l1.note_audit(&self.key, millis);
        // Both ends are rounded alike, so that a hot key's short spans add up to its age.
        let unchecked_for = millis.saturating_sub(verified.unwrap_or(0));
        let unchecked_for = Duration::from_millis(unchecked_for.into());
        cache
            .counters
            .audits
            .lock()
            .record(unchecked_for, served != origin);
        if served != origin {
            cache.invalidate_behind(&self.key);
        }
    }
}

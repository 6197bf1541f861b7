//! From the values that a load gave to the two tiers.

use std::{mem, sync::Arc, time::Duration};

use futures_util::future::{BoxFuture, OptionFuture};
use smallvec::SmallVec;

use super::{
    cache::AnyCache,
    freshness::Job,
    origin::{Ran, Values},
    read::{Mode, Read},
    replace::Replacement,
    slot::{FlightGuard, MOST_FAILURES, Slot, State, Step},
};
use crate::{
    base::{clock::Time, value::AnyValue},
    l1::{Answer, Entry, FlightResult},
    l2::{Budget, Lease},
};

/// One loaded key on its way to the tiers.
pub(super) struct Loaded {
    pub guard: FlightGuard,
    /// `None` if the value is not to be stored.
    pub entry: Option<Entry>,
    pub lease: Option<Lease>,
    /// L2's answer to the store, if it gave one.
    pub accepted: Option<bool>,
    /// When the value that this one replaces would have expired.
    old_expires: Option<Time>,
    /// For the flight's waiters.
    result: FlightResult,
}

/// It owns all that it needs, so that it can outlive its call.
pub(super) struct Store {
    pub cache: Arc<AnyCache>,
    pub budget: Budget,
    pub loads: SmallVec<[Loaded; 1]>,
    ran: Ran,
}

impl Read {
    /// Answers the slots that were loaded, and stores their values.
    pub fn store(&mut self, Values { values, strays }: Values) -> OptionFuture<BoxFuture<'_, ()>> {
        let ran = self.end_run();
        let (cache, now, is_merged) = (&self.cache, self.now(), self.has_guests());
        let mut replacement = self.replacement.take();
        if self.mode == Mode::Refresh {
            replacement = Some(Replacement::new(
                cache,
                self.keys_to_load().cloned().collect(),
            ));
        }
        ran.node
            .iter()
            .for_each(|node| node.share_among(values.len()));
        let mut loads = SmallVec::new();
        for (slot, value) in self
            .slots
            .iter_mut()
            .filter(|slot| slot.is_to_load())
            .zip(values)
        {
            // A stray may be this id's row, under another spelling.
            let is_doubtful = strays.is_some() && cache.config.is_negative(&value);
            let answer = Answer {
                value,
                loaded_at: now,
                node: ran.node.clone(),
                was_loaded: true,
            };
            let state = mem::replace(&mut slot.state, State::Done(Ok(answer.clone())));
            if is_doubtful && is_merged && !slot.is_guest {
                // Only a run of its own can tell whose the strays are.
                (slot.state, slot.failures) = (State::New, MOST_FAILURES);
            }
            let State::Leading(guard, Step::Load(lease)) = state else {
                continue;
            };
            if let Some(Job::Audit) = slot.job {
                slot.audit(cache, &guard, &answer.value, ran.started);
                continue;
            }
            let life = cache
                .config
                .life(&answer.value, now, ran.took, &cache.random);
            let entry = life.filter(|_| !is_doubtful).map(|life| Entry {
                value: answer.value.clone(),
                life,
                known_good: now,
                node: ran.node.clone(),
            });
            let result = match is_doubtful {
                true => FlightResult::Unshared,
                false => FlightResult::Value(answer),
            };
            let old_expires = slot.old.take().map(|old| old.life.expires);
            loads.push(Loaded {
                guard,
                entry,
                lease,
                accepted: None,
                old_expires,
                result,
            });
        }
        self.strays = strays.filter(|_| !is_merged);
        self.slots.retain(|slot| !slot.is_guest);

        let mut store = Store {
            cache: self.cache.clone(),
            budget: self.budget,
            loads,
            ran,
        };
        let work: BoxFuture<'static, Budget> = match replacement {
            Some(replacement) => Box::pin(replacement.store(store)),
            None if store.loads.iter().any(|load| load.lease.is_some()) => Box::pin(async move {
                store.store_in_l2().await;
                store.finish();
                store.budget
            }),
            None => {
                store.finish();
                return None.into();
            }
        };
        Some(self.await_store(work)).into()
    }
}

impl Store {
    pub async fn store_in_l2(&mut self) {
        let mut items = Vec::new();
        let mut leased = Vec::new();
        for load in &mut self.loads {
            if let Some(lease) = load.lease.take() {
                items.push((lease, load.entry.clone()));
                leased.push(load);
            }
        }
        let sources = self.ran.node.as_ref();
        let results = self
            .cache
            .remote
            .store(items, sources, &mut self.budget)
            .await;
        for (load, accepted) in leased.into_iter().zip(results) {
            load.accepted = accepted;
        }
    }

    fn finish(&mut self) {
        let (cache, options) = (&self.cache, &self.cache.config.options);
        for index in 0..self.loads.len() {
            let was_current = self.keep(&self.loads[index]);
            let load = &mut self.loads[index];
            let kept = load.entry.as_ref().filter(|_| options.use_l1);
            let hidden_until = kept.map(|new| options.leaves_l1(&new.life, new.known_good));
            if was_current
                && load.accepted.is_none()
                && hidden_until < load.old_expires
                && cache.config.serde.is_some()
                && cache.client().is_some()
            {
                // L2 missed the store, and would bring the old value back.
                cache.invalidate_behind(&load.guard.flight.key);
            }
            let result = mem::replace(&mut load.result, FlightResult::Abandoned);
            load.guard.finish(result);
        }
        self.loads.clear();
    }

    /// Puts the result in place of the L1 entry, unless the key was invalidated or got a newer
    /// value meanwhile. The key's other flights then lose.
    pub fn keep(&self, load: &Loaded) -> bool {
        let (cache, flight) = (&self.cache, &load.guard.flight);
        // A refusal means that the entry was invalidated or replaced meanwhile.
        let entry = load.entry.as_ref().filter(|_| load.accepted != Some(false));
        let row = entry.and_then(|entry| cache.l1.row(flight, entry, entry.known_good));
        let mut lock = cache.l1.lock(&flight.key);
        let has_newer = cache
            .l1
            .inspect(&flight.key, |meta| meta.life.loaded_at > self.ran.started);
        let wins = cache.l1.is_current(flight) && has_newer != Some(true);
        if wins {
            cache.l1.replace(&mut lock, row);
            lock.mark_all();
        }
        drop(lock);
        if cache.config.options.keeps_old_values() {
            cache.backoff.forget(flight.key.hash);
        }
        wins
    }
}

impl Slot {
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

//! A flight's way through L2: read the entry, then claim its lease.

use super::{
    cache::AnyCache,
    read::{Mode, Read},
    slot::{Slot, State, Step},
};
use crate::{
    base::clock::{Time, next_in_order},
    l1::{Answer, Entry, FlightResult, Status},
    remote::{Claimed, Found, Wanted},
    stats::Outcome,
};

impl Read {
    pub(super) async fn read_l2(&mut self) {
        let cache = &*self.cache;
        let (mut addresses, mut needs_versions) = (Vec::new(), self.mode != Mode::Call);
        for slot in &self.slots {
            if let State::Leading(
                _,
                Step::Read {
                    address,
                    needs_versions: needs,
                },
            ) = &slot.state
            {
                addresses.push(address.clone());
                needs_versions |= needs;
            }
        }
        let found = cache
            .remote
            .read(&addresses, needs_versions, &mut self.budget)
            .await;

        let is_reading =
            |slot: &&mut Slot| matches!(slot.state, State::Leading(_, Step::Read { .. }));
        let slots = self.slots.iter_mut().filter(is_reading);
        for ((slot, address), found) in slots.zip(addresses).zip(found) {
            let Some(Found { entry, seen }) = found else {
                slot.go_to(Step::Load(None));
                continue;
            };
            if !entry.is_some_and(|entry| slot.accept(cache, &entry, self.mode)) {
                slot.go_to(Step::Claim(address, seen));
            }
        }
    }

    pub(super) async fn claim_leases(&mut self) {
        let cache = &*self.cache;
        let may_wait = self.now() < self.waits_until;
        let wanted: Vec<_> = (self.slots.iter())
            .filter_map(|slot| match &slot.state {
                State::Leading(_, Step::Claim(address, seen)) => Some(Wanted {
                    address,
                    seen,
                    max_failures: if may_wait { slot.max_failures } else { 0 },
                    seize: self.mode.replaces(),
                }),
                _ => None,
            })
            .collect();
        if wanted.is_empty() {
            return;
        }
        let asked = next_in_order();
        let replies = cache.remote.claim(&wanted, &mut self.budget).await;
        self.claimed = replies
            .iter()
            .any(|reply| matches!(reply, Claimed::Granted(_)))
            .then_some(asked);

        let is_claiming =
            |slot: &&mut Slot| matches!(slot.state, State::Leading(_, Step::Claim(..)));
        for (slot, reply) in self.slots.iter_mut().filter(is_claiming).zip(replies) {
            match (reply, &slot.state) {
                (Claimed::Changed, State::Leading(_, Step::Claim(address, _))) => {
                    slot.go_to(Step::Read {
                        address: address.clone(),
                        needs_versions: true,
                    });
                    // Another's load has ended since the read, perhaps while this one queued.
                    self.audience.note_wait();
                    slot.outcome = slot.outcome.map(|_| Outcome::Coalesced);
                }
                (Claimed::Busy { failures, .. }, _) => {
                    self.audience.note_wait();
                    slot.outcome = slot.outcome.map(|_| Outcome::Coalesced);
                    slot.max_failures = slot.max_failures.min(failures.saturating_add(1));
                }
                (reply, _) => {
                    let lease = match reply {
                        Claimed::Granted(lease) => Some(lease),
                        _ => None,
                    };
                    // Having waited in vain counts as the first failed attempt.
                    let has_waited = !matches!(slot.max_failures, 0 | u32::MAX);
                    slot.failures = slot.failures.max(u8::from(has_waited));
                    slot.outcome = slot.outcome.map(|_| Outcome::Miss);
                    slot.go_to(Step::Load(lease));
                }
            }
        }
    }
}

impl Slot {
    /// Ends the flight with a valid entry from L2, if it is fresh enough.
    fn accept(&mut self, cache: &AnyCache, entry: &Entry, mode: Mode) -> bool {
        let now = cache.clock.now();
        let is_fresh = now < entry.life.fresh_until;
        let fresh = match self.outcome {
            Some(Outcome::Coalesced) => Outcome::Coalesced,
            _ => Outcome::L2Hit,
        };
        if mode == Mode::Background {
            if !is_fresh
                || !self
                    .old
                    .as_ref()
                    .is_none_or(|old| is_newer(entry, old, now))
            {
                return false;
            }
        } else if !self.try_serve(cache, entry, Status::Usable, fresh, now) {
            self.old = Some(entry.clone());
            self.flight()
                .inspect(|flight| flight.old.lock().clone_from(&self.old));
            return false;
        }
        if is_fresh && (self.attempt.take().is_some() || mode == Mode::Background) {
            cache.backoff.forget(self.key.hash);
        }
        let answer = Answer {
            was_loaded: fresh == Outcome::Coalesced,
            ..entry.clone().into()
        };
        if let State::Leading(guard, _) = &self.state {
            let row = cache.l1.row(&guard.flight, entry, now);
            let mut lock = cache.l1.lock(&self.key);
            if cache.l1.is_current(&guard.flight) {
                cache.l1.replace(&mut lock, row);
            }
            drop(lock);
            guard.finish(FlightResult::Value(answer.clone()));
        }
        self.state = State::Done(Ok(answer));
        true
    }
}

/// Whether a refresh of `old` may take `entry` instead of loading.
fn is_newer(entry: &Entry, old: &Entry, now: Time) -> bool {
    old.life.fresh_until <= now || entry.life.loaded_at > old.known_good.max(old.life.loaded_at)
}

//! A flight's way through L2: read the entry, then claim its lease.

use super::{
    cache::AnyCache,
    read::Read,
    slot::{FlightGuard, Slot, State, Step},
};
use crate::{
    base::clock::Time,
    l1::{Entry, FlightResult},
    l2::{self, Address, Check, Claim, Claimed, Operation, Snapshot},
    stats::Outcome,
};

impl Read {
    pub(super) async fn read_l2(&mut self) {
        let cache = &self.cache;
        let Some(client) = cache.client() else {
            return;
        };
        let to_read = |slot: &Slot| match &slot.state {
            State::Leading(_, Step::Read(address)) => Some(address.clone()),
            _ => None,
        };
        let addresses: Vec<_> = self.slots.iter().filter_map(to_read).collect();
        if addresses.is_empty() {
            return;
        }
        let sent = cache.clock.now();
        let operation = Operation::new("read", &mut self.budget, &cache.counters);
        let mut replies = client
            .ask(operation, |limit| {
                client.l2.read(&addresses, Check::Versions, limit)
            })
            .await;

        for slot in &mut self.slots {
            let State::Leading(_, Step::Read(address)) = &slot.state else {
                continue;
            };
            let address = address.clone();
            let Some(mut seen) = replies.next().flatten() else {
                slot.go_to(Step::Load(None));
                continue;
            };
            if !slot.accept(cache, &address, &seen, sent, self.in_background) {
                seen.entry.truncate(Claim::HEAD);
                seen.entry.shrink_to_fit();
                slot.go_to(Step::Claim(address, seen));
            }
        }
    }

    pub(super) async fn claim_leases(&mut self) {
        let cache = &self.cache;
        let Some(client) = cache.client() else {
            return;
        };
        let may_wait = self.now() < self.waits_until;
        let (claims, leases): (Vec<_>, Vec<_>) = (self.slots.iter())
            .filter_map(|slot| match &slot.state {
                State::Leading(_, Step::Claim(address, seen)) => {
                    let (claim, lease) =
                        cache
                            .leases
                            .claim(&cache.config.options, address, seen, false);
                    let max_failures = if may_wait { slot.max_failures } else { 0 };
                    Some((
                        Claim {
                            max_failures,
                            ..claim
                        },
                        lease,
                    ))
                }
                _ => None,
            })
            .unzip();
        if claims.is_empty() {
            return;
        }
        let budget = self.budget;
        let operation = Operation::new("claim", &mut self.budget, &cache.counters);
        let mut replies = client
            .ask(operation, |limit| client.l2.claim(&claims, limit))
            .await;
        drop(claims);

        let mut all_busy = true;
        let is_claiming =
            |slot: &&mut Slot| matches!(slot.state, State::Leading(_, Step::Claim(..)));
        for (slot, lease) in self.slots.iter_mut().filter(is_claiming).zip(leases) {
            let (reply, address) = (replies.next().flatten(), lease.address.clone());
            let lease = lease.answered(reply);
            all_busy &= matches!(reply, Some(Claimed::Busy { .. }));
            match reply {
                Some(Claimed::Changed) => slot.go_to(Step::Read(address)),
                Some(Claimed::Busy { failures }) => {
                    slot.outcome = slot.outcome.map(|_| Outcome::Coalesced);
                    slot.max_failures = slot.max_failures.min(failures.saturating_add(1));
                }
                Some(Claimed::Granted { .. }) | None => {
                    // Having waited in vain counts as the first failed attempt.
                    slot.failures = slot.failures.max(u8::from(slot.max_failures != u32::MAX));
                    slot.outcome = slot.outcome.map(|_| Outcome::Miss);
                    slot.go_to(Step::Load(lease));
                }
            }
        }
        if all_busy {
            // Waiting for another instance's load is not Redis's fault.
            self.budget = budget;
        }
    }
}

impl Slot {
    fn go_to(&mut self, next: Step) {
        if let State::Leading(_, step) = &mut self.state {
            *step = next;
        }
    }

    /// Ends the flight with the entry in `seen`, if it will do.
    fn accept(
        &mut self,
        cache: &AnyCache,
        address: &Address,
        seen: &Snapshot,
        sent: Time,
        is_refresh: bool,
    ) -> bool {
        let max_size = cache
            .client()
            .map_or(0, |client| client.settings.max_value_size);
        let decoded = l2::entry::decode(
            &cache.config,
            &cache.counters,
            address,
            seen,
            sent,
            max_size,
        );
        let Some((value, life)) = decoded else {
            return false;
        };
        let found = Entry {
            value,
            life,
            known_good: sent,
            node: None,
        };
        let now = cache.clock.now();
        let served = if is_refresh {
            let is_newer =
                |old: &Entry| old.life.fresh_until <= now || found.life.loaded_at > old.known_good;
            if now >= found.life.fresh_until || !self.old.as_ref().is_none_or(is_newer) {
                return false;
            }
            None
        } else {
            let waited = self.outcome == Some(Outcome::Coalesced);
            let fresh = if waited {
                Outcome::Coalesced
            } else {
                Outcome::L2Hit
            };
            let Some(served) = self.judge(cache, &found, fresh, now) else {
                (self.old, self.old_is_from_flight) = (Some(found), true);
                return false;
            };
            Some(served)
        };
        if now < found.life.fresh_until && (self.attempt.take().is_some() || is_refresh) {
            cache.backoff.forget(self.key.hash);
        }
        if let State::Leading(guard, _) = &self.state {
            guard.fill(&found);
        }
        match served {
            Some(served) => self.serve(cache, found, served),
            None => self.state = State::Done(Ok(found.value)),
        }
        true
    }
}

impl FlightGuard {
    fn fill(&self, found: &Entry) {
        let row = self.l1.row(&self.flight, found, found.known_good);
        let mut lock = self.l1.lock(&self.flight.key);
        if self.l1.is_current(&self.flight) {
            self.l1.replace(&mut lock, row);
        }
        drop(lock);
        self.finish(FlightResult::Value(found.value.clone()));
    }
}

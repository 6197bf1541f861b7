//! A flight's way through L2: read the entry, then claim its lease.

use std::sync::Arc;

use super::{
    cache::AnyCache,
    read::{Mode, Read},
    slot::{Slot, State, Step},
    validate::{Found, Validity},
};
use crate::{
    base::clock::{Time, next_in_order},
    l1::{Answer, Entry, FlightResult, Status},
    l2::{Address, Budget, Claim, Claimed, Client, Lease, Operation, Snapshot},
    stats::Outcome,
};

impl Read {
    pub(super) async fn read_l2(&mut self) {
        let cache = &*self.cache;
        let Some(client) = cache.client() else { return };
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
        let (sent, check) = (
            cache.clock.now(),
            cache.check_for_read(client, needs_versions),
        );
        let operation = Operation::new("read", &mut self.budget, &cache.counters);
        let replies = client
            .ask(operation, |limit| client.l2.read(&addresses, check, limit))
            .await;
        let mut found = Found {
            check,
            sent,
            addresses: &addresses,
            seen: replies.collect(),
        };
        let mut validities = found
            .validate(cache, client, &mut self.budget)
            .await
            .into_iter();

        let is_reading =
            |slot: &&mut Slot| matches!(slot.state, State::Leading(_, Step::Read { .. }));
        for (index, slot) in self.slots.iter_mut().filter(is_reading).enumerate() {
            let address = addresses[index].clone();
            let (seen, validity) = (
                found.seen.get_mut(index).and_then(Option::take),
                validities.next(),
            );
            let Some((mut seen, validity)) = seen.zip(validity) else {
                slot.go_to(Step::Load(None));
                continue;
            };
            match validity {
                Validity::Valid(entry) if slot.accept(cache, &entry, self.mode) => {}
                Validity::NeedsVersions => slot.go_to(Step::Read {
                    address,
                    needs_versions: true,
                }),
                Validity::Valid(_) | Validity::Invalid => {
                    seen.entry.truncate(Claim::HEAD);
                    seen.entry.shrink_to_fit();
                    slot.go_to(Step::Claim(address, seen));
                }
            }
        }
    }

    pub(super) async fn claim_leases(&mut self) {
        let cache = &*self.cache;
        let Some(client) = cache.client() else { return };
        let may_wait = self.now() < self.waits_until;
        let wanted: Vec<_> = (self.slots.iter())
            .filter_map(|slot| match &slot.state {
                State::Leading(_, Step::Claim(address, seen)) => {
                    Some((address, seen, if may_wait { slot.max_failures } else { 0 }))
                }
                _ => None,
            })
            .collect();
        if wanted.is_empty() {
            return;
        }
        let (budget, asked) = (self.budget, next_in_order());
        let replies = cache
            .claim(client, wanted, self.mode.replaces(), &mut self.budget)
            .await;
        if replies
            .iter()
            .all(|(reply, _)| matches!(reply, Some(Claimed::Busy { .. })))
        {
            // Waiting for another instance's load is not Redis's fault.
            self.budget = budget;
        }
        self.claimed = replies
            .iter()
            .any(|(_, lease)| lease.is_some())
            .then_some(asked);

        let is_claiming =
            |slot: &&mut Slot| matches!(slot.state, State::Leading(_, Step::Claim(..)));
        for (slot, (reply, lease)) in self.slots.iter_mut().filter(is_claiming).zip(replies) {
            match (reply, &slot.state) {
                (Some(Claimed::Changed), State::Leading(_, Step::Claim(address, _))) => {
                    slot.go_to(Step::Read {
                        address: address.clone(),
                        needs_versions: true,
                    });
                    // Another's load has ended since the read, perhaps while this one queued.
                    self.audience.note_wait();
                    slot.outcome = slot.outcome.map(|_| Outcome::Coalesced);
                }
                (Some(Claimed::Busy { failures }), _) => {
                    self.audience.note_wait();
                    slot.outcome = slot.outcome.map(|_| Outcome::Coalesced);
                    slot.max_failures = slot.max_failures.min(failures.saturating_add(1));
                }
                _ => {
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

impl AnyCache {
    /// Asks for leases, each with what was seen at its address and its `max_failures`.
    ///
    /// A lease is kept only if the log is heard up to its grant. Otherwise the body could read an
    /// L1 entry whose invalidation has returned, even in a task that nothing tracks, and store the
    /// result under the new versions.
    pub(super) async fn claim(
        &self,
        client: &Client,
        wanted: Vec<(&Arc<Address>, &Snapshot, u32)>,
        seize: bool,
        budget: &mut Budget,
    ) -> Vec<(Option<Claimed>, Option<Lease>)> {
        let (mut claims, mut leases) = (Vec::new(), Vec::new());
        for (address, seen, max_failures) in wanted {
            let (claim, lease) = self
                .leases
                .claim(&self.config.options, address, seen, seize);
            claims.push(Claim {
                max_failures,
                ..claim
            });
            leases.push(lease);
        }
        let (asked, operation) = (
            next_in_order(),
            Operation::new("claim", budget, &self.counters),
        );
        let mut replies = client
            .ask(operation, |limit| client.l2.claim(&claims, limit))
            .await;
        let mut answers = Vec::with_capacity(leases.len());
        for lease in leases {
            let reply = replies.next().flatten();
            answers.push((reply, lease.answered(reply)));
        }
        let grants = answers
            .iter()
            .filter_map(|(_, lease)| lease.as_ref()?.grant);
        if let Some(end) = grants
            .map(|grant| grant.log_end)
            .max_by_key(|end| end.index)
            && !self.follower.reach(end, asked, client, budget).await
        {
            answers.iter_mut().for_each(|(_, lease)| *lease = None);
        }
        answers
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

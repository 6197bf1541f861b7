//! A load that gave no values, and the old values that may stand in for it.

use std::mem;

use super::{
    cache::AnyCache,
    freshness::Job,
    read::{Mode, Read},
    slot::{Slot, State, Step},
};
use crate::{
    base::value::SharedError,
    l1::{Entry, Failure, FlightResult, Status, Waiters},
    l2::Lease,
    stats::{Counter, Outcome},
};

impl Read {
    /// Ends a load that gave no values. Returns whether the call has an answer for every key all
    /// the same.
    pub fn fail(&mut self, error: Option<SharedError>) -> bool {
        self.end_run();
        if self.mode != Mode::Write {
            self.cache.counters.add(Counter::LoadErrors);
        }
        let mut is_answered = true;
        for index in 0..self.slots.len() {
            if self.slots[index].is_to_load() {
                let stand_in = self.stand_in_for(&self.slots[index]);
                self.fail_flight(index, error.clone());
                let slot = &mut self.slots[index];
                is_answered &= stand_in.is_some() || slot.is_guest || slot.job.is_some();
                stand_in.into_iter().for_each(|entry| slot.stand_in(entry));
            }
        }
        is_answered
    }

    fn fail_flight(&mut self, index: usize, error: Option<SharedError>) {
        let (cache, now, slot) = (&self.cache, self.now(), &mut self.slots[index]);
        let State::Leading(guard, Step::Load(lease)) =
            mem::replace(&mut slot.state, State::Dropped)
        else {
            return;
        };
        lease.into_iter().for_each(Lease::fail);
        let options = &cache.config.options;
        if slot.old.is_some() && options.keeps_old_values() && !matches!(slot.job, Some(Job::Audit))
        {
            cache.backoff.failed(slot.key.hash, now);
        }
        let is_shared = error.is_some() && guard.flight.waiters != Waiters::Nobody;
        guard.finish(FlightResult::Failed(Failure {
            shared_until: options.error_ttl.filter(|_| is_shared).map(|ttl| now + ttl),
            error,
            count: slot.failures.saturating_add(1),
        }));
    }

    /// Answers a slot with the failure of someone else's flight, or has it try again.
    pub(super) fn share_failure(&mut self, index: usize, failure: Failure) {
        let stand_in = self.stand_in_for(&self.slots[index]);
        let slot = &mut self.slots[index];
        match (stand_in, failure.error) {
            (Some(entry), _) => slot.stand_in(entry),
            (None, Some(error)) => {
                slot.count(&self.cache, Counter::SharedErrors);
                slot.state = State::Done(Err(error));
            }
            (None, None) => {
                slot.failures = failure.count.max(slot.failures.saturating_add(1));
                slot.state = State::New;
            }
        }
    }

    /// One for each open slot, if all have one.
    pub(super) fn stand_ins(&self) -> Option<Vec<Entry>> {
        let open = self.slots.iter().filter(|slot| slot.is_open());
        open.map(|slot| self.stand_in_for(slot)).collect()
    }

    /// An old value that `stale_if_error` allows. It may have missed an invalidation, but is not
    /// known to be invalidated.
    pub(super) fn stand_in_for(&self, slot: &Slot) -> Option<Entry> {
        let (cache, now) = (&self.cache, self.now());
        let (l1, options) = (&cache.l1, &cache.config.options);
        if self.mode != Mode::Call || matches!(slot.state, State::Unshared) || !self.uses_cache {
            return None;
        }
        let in_l1 = l1.find(&slot.key, |meta| {
            options.may_stand_in(&meta.life, now) && l1.status(meta, now) != Status::Dead
        });
        in_l1.or_else(|| {
            let flight = slot
                .flight()
                .filter(|flight| l1.is_current(flight) && self.is_recent_enough(flight))?;
            let old = flight.old.lock().clone().or_else(|| slot.old.clone())?;
            let is_valid = old.node.iter().all(|node| node.is_valid(&cache.trust));
            (is_valid && options.may_stand_in(&old.life, now)).then_some(old)
        })
    }
}

impl Slot {
    /// Counts something that happened to a call. Work behind a call has no outcome, and is no call.
    pub(super) fn count(&self, cache: &AnyCache, counter: Counter) {
        if self.outcome.is_some() {
            cache.counters.add(counter);
        }
    }

    pub(super) fn stand_in(&mut self, entry: Entry) {
        self.outcome = self.outcome.map(|_| Outcome::StaleHit);
        self.state = State::Done(Ok(entry.into()));
    }
}

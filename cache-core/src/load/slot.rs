//! One key's progress through a read.

use std::{mem, sync::Arc};

use super::{
    backoff::Attempt,
    cache::AnyCache,
    freshness::{Freshness, Job},
};
use crate::{
    base::{clock::Time, key::AnyKey, value::SharedError},
    l1::{Answer, Entry, Flight, FlightResult, L1, Status},
    l2::{Address, Lease},
    remote::Seen,
    stats::Outcome,
};

/// After this many failed loads a caller stops waiting for others.
pub(super) const MOST_FAILURES: u8 = 2;

/// What keeps a call from being a plain hit.
pub(crate) enum Miss {
    Load(Option<Attempt>),
    Job(Entry, Job),
}

impl Miss {
    pub fn slot(miss: Option<Box<Self>>, key: AnyKey) -> Slot {
        let mut slot = Slot::new(key);
        match miss.map(|miss| *miss) {
            None => {}
            Some(Self::Load(attempt)) => slot.attempt = attempt,
            Some(Self::Job(entry, job)) => {
                // The hit is counted already.
                slot.outcome = None;
                slot.state = State::Done(Ok(entry.clone().into()));
                (slot.old, slot.job) = (Some(entry), Some(job));
            }
        }
        slot
    }
}

pub(crate) struct Slot {
    pub(super) key: AnyKey,
    pub(super) state: State,
    /// How the call counts, as far as it has come.
    pub(super) outcome: Option<Outcome>,
    /// How many loads of the key have failed while the call waited.
    pub(super) failures: u8,
    /// As [`Claim::max_failures`](crate::l2::Claim::max_failures).
    pub(super) max_failures: u32,
    /// A value that the load will replace.
    pub(super) old: Option<Entry>,
    pub(super) job: Option<Job>,
    /// The caller is the one who may try a failing origin again.
    pub(super) attempt: Option<Attempt>,
    /// It belongs to another call, whose load was merged into this one's.
    pub(super) is_guest: bool,
}

pub(super) enum State {
    New,
    Waiting(Arc<Flight>),
    Leading(FlightGuard, Step),
    /// To be loaded, and neither shared nor stored.
    Unshared,
    Done(Result<Answer, SharedError>),
    /// Background work that turned out to be needless, or a failed load.
    Dropped,
}

pub(super) enum Step {
    Read {
        address: Arc<Address>,
        /// The entry has changed since the last read, so this one must be current.
        needs_versions: bool,
    },
    /// With what the read found.
    Claim(Arc<Address>, Seen),
    Load(Option<Lease>),
}

/// Owns a flight, so that cancellation and panic end it like anything else.
pub(super) struct FlightGuard {
    pub l1: Arc<L1>,
    pub flight: Arc<Flight>,
}

impl FlightGuard {
    pub fn finish(&self, result: FlightResult) {
        self.l1.finish(&self.flight, result);
    }
}

impl Drop for FlightGuard {
    fn drop(&mut self) {
        if !self.flight.is_finished() {
            self.finish(FlightResult::Abandoned);
        }
    }
}

impl Slot {
    pub(super) fn new(key: AnyKey) -> Self {
        Self {
            key,
            state: State::New,
            outcome: Some(Outcome::Miss),
            failures: 0,
            max_failures: u32::MAX,
            old: None,
            job: None,
            attempt: None,
            is_guest: false,
        }
    }

    /// Serves `entry` if it is fresh enough. A fresh one counts as `fresh`.
    pub(super) fn try_serve(
        &mut self,
        cache: &AnyCache,
        entry: &Entry,
        status: Status,
        fresh: Outcome,
        now: Time,
    ) -> bool {
        if self.attempt.is_some() && (now >= entry.life.fresh_until || status != Status::Usable) {
            return false;
        }
        let freshness = match status {
            Status::Usable => Freshness::of(cache, self.key.hash, &entry.life, now),
            _ => Freshness::of_stand_in(cache, self.key.hash, &entry.life, now),
        };
        let served = freshness
            .served(fresh)
            .map_err(|attempt| self.attempt = attempt);
        let Ok((outcome, job)) = served else {
            return false;
        };
        let is_negative = cache.config.is_negative(&entry.value);
        self.outcome = Some(outcome.unless_negative(is_negative));
        (self.old, self.job) = (job.is_some().then(|| entry.clone()), job);
        true
    }

    /// Hands the slot's flight and its load to another read, and leaves it waiting for that.
    /// A slot with no flight has nothing to wait for, and stays open.
    pub(super) fn give_away(&mut self) -> Self {
        let left = self
            .flight()
            .cloned()
            .map_or(State::Unshared, State::Waiting);
        Self {
            state: mem::replace(&mut self.state, left),
            outcome: None,
            failures: self.failures,
            old: self.old.clone(),
            attempt: self.attempt.take(),
            ..Self::new(self.key.clone())
        }
    }

    pub(super) fn go_to(&mut self, next: Step) {
        if let State::Leading(_, step) = &mut self.state {
            *step = next;
        }
    }

    pub(super) fn flight(&self) -> Option<&Arc<Flight>> {
        match &self.state {
            State::Waiting(flight) | State::Leading(FlightGuard { flight, .. }, _) => Some(flight),
            _ => None,
        }
    }

    pub(super) fn is_to_load(&self) -> bool {
        matches!(
            self.state,
            State::Unshared | State::Leading(_, Step::Load(_))
        )
    }

    /// Whether the call still has to get an answer for it.
    pub(super) fn is_open(&self) -> bool {
        !self.is_guest && !matches!(self.state, State::Done(_) | State::Dropped)
    }
}

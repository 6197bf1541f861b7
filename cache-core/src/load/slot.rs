//! One key's progress through a read.

use std::sync::Arc;

use super::{
    backoff::Attempt,
    cache::AnyCache,
    context,
    freshness::{Freshness, Job},
};
use crate::{
    base::{
        clock::Time,
        key::AnyKey,
        value::{AnyValue, SharedError},
    },
    l1::{Entry, Flight, FlightResult, L1},
    l2::{Address, Lease, Snapshot},
    stats::Outcome,
};

/// What keeps a call from being a plain hit.
pub(crate) enum Miss {
    Load(Option<Attempt>),
    Job(Entry, Job),
}

impl Miss {
    pub fn slot(miss: Option<Box<Self>>, key: AnyKey) -> Slot {
        match miss.map(|miss| *miss) {
            None => Slot::new(key),
            Some(Self::Load(attempt)) => Slot::new(key).retrying(attempt),
            Some(Self::Job(found, job)) => Slot::served(key, found, job),
        }
    }
}

pub(crate) struct Slot {
    pub(super) key: AnyKey,
    pub(super) state: State,
    /// How the call counts, as far as it has come.
    pub(super) outcome: Option<Outcome>,
    pub(super) failures: u8,
    /// As [`Claim::max_failures`](crate::l2::Claim::max_failures).
    pub(super) max_failures: u32,
    /// A value that the load will replace.
    pub(super) old: Option<Entry>,
    /// Whether the slot's own flight read `old`, so that it is no older than the flight.
    pub(super) old_is_from_flight: bool,
    pub(super) job: Option<Job>,
    pub(super) attempt: Option<Attempt>,
}

pub(super) enum State {
    New,
    Waiting(Arc<Flight>),
    Leading(FlightGuard, Step),
    /// To be loaded, and neither shared nor stored.
    Unshared,
    Done(Result<AnyValue, SharedError>),
    /// Background work that turned out to be needless, or a failed load.
    Dropped,
}

pub(super) enum Step {
    Read(Arc<Address>),
    /// With what the read found.
    Claim(Arc<Address>, Snapshot),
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
    pub fn new(key: AnyKey) -> Self {
        let (state, outcome) = match context::is_bypassed() {
            true => (State::Unshared, None),
            false => (State::New, Some(Outcome::Miss)),
        };
        Self {
            key,
            state,
            outcome,
            failures: 0,
            max_failures: u32::MAX,
            old: None,
            old_is_from_flight: false,
            job: None,
            attempt: None,
        }
    }

    /// A hit, already counted, that leaves a job.
    pub fn served(key: AnyKey, found: Entry, job: Job) -> Self {
        let state = State::Done(Ok(found.value.clone()));
        Self {
            state,
            outcome: None,
            old: Some(found),
            job: Some(job),
            ..Self::new(key)
        }
    }

    /// A miss by the one caller who may try a failing origin again.
    pub fn retrying(mut self, attempt: Option<Attempt>) -> Self {
        self.attempt = attempt;
        self
    }

    pub(super) fn serve(
        &mut self,
        cache: &AnyCache,
        found: Entry,
        (outcome, job): (Outcome, Option<Job>),
    ) {
        let is_negative = cache.config.is_negative(&found.value);
        self.outcome = Some(outcome.unless_negative(is_negative));
        self.state = State::Done(Ok(found.value.clone()));
        self.old = job.is_some().then_some(found);
        self.job = job;
    }

    pub(super) fn is_to_load(&self) -> bool {
        matches!(
            self.state,
            State::Unshared | State::Leading(_, Step::Load(_))
        )
    }

    /// How `found` counts and what it leaves to do, if it may be served.
    pub(super) fn judge(
        &mut self,
        cache: &AnyCache,
        found: &Entry,
        fresh: Outcome,
        now: Time,
    ) -> Option<(Outcome, Option<Job>)> {
        if self.attempt.is_some() && now >= found.life.fresh_until {
            return None;
        }
        let freshness = Freshness::of(cache, self.key.hash, &found.life, now);
        freshness
            .served(fresh)
            .map_err(|attempt| self.attempt = attempt)
            .ok()
    }
}

//! The read path past an L1 miss: one key or a batch, for a caller or behind one.
//!
//! Each key has a slot, which [`Read::next`] moves along until it is done or has to be loaded:
//!
//! ```text
//! New ─┬─ L1 has it ─────────────────────────────────────────── Done
//!      ├─ Waiting for another flight ────────────────────────── Done, or New again
//!      └─ Leading: Read L2 ── Claim the lease ── Load ── store ─ Done
//! ```
//!
//! A read loads what it can before it waits for anything, so overlapping batches can't deadlock.

mod background;
mod board;
mod finish;
mod queue;
mod remote;

use std::{sync::Arc, time::Duration};

pub(crate) use background::{Background, Loaded};
use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::{Instrument, instrument::Instrumented};

use crate::{
    clock::Time,
    context::{self, Layer, Scoped},
    flight::{Flight, Landing, Lead},
    function::{Found, Function},
    key::AnyKey,
    l2::{Address, Snapshot},
    limiter::Permit,
    link::{Budget, Lease},
    observe::{Counter, Outcome},
    retries::Attempt,
    runtime::backoff,
    shape::{AnyValue, SharedError},
    verdict::Errand,
};

/// After this many failed loads a caller stops waiting for others.
const LAST_STRIKE: u8 = 2;

/// A batch holds keys that it isn't loading at the moment, so a call inside one can end up waiting
/// for itself by way of other calls. It waits only this long.
const PATIENCE_WITHIN_BATCH: Duration = Duration::from_secs(1);

/// One for each key that was loaded.
pub(crate) type Values = SmallVec<[AnyValue; 1]>;

pub(crate) struct Read {
    function: Arc<Function>,
    slots: SmallVec<[Slot; 1]>,
    lead: Arc<Lead>,
    in_background: bool,
    budget: Budget,
    permit: Option<Permit>,
    waits_until: Time,
    load_started: Option<(Time, Instant)>,
}

pub(crate) struct Slot {
    key: AnyKey,
    state: State,
    /// How the call counts, as far as it has come.
    outcome: Option<Outcome>,
    strikes: u8,
    /// As [`Claim::max_failures`](crate::l2::Claim::max_failures).
    max_failures: u32,
    /// A value that the load will replace.
    old: Option<Found>,
    /// Whether the slot's own flight read `old`, so that it is no older than the flight.
    old_is_from_flight: bool,
    errand: Option<Errand>,
    attempt: Option<Attempt>,
}

enum State {
    New,
    Waiting(Arc<Flight>),
    Leading(Led, Step),
    /// To be loaded, and neither shared nor stored.
    Detached,
    Done(Result<AnyValue, SharedError>),
    /// Background work that turned out to be needless, or a failed load.
    Dropped,
}

enum Step {
    Read(Arc<Address>),
    /// With what the read found.
    Claim(Arc<Address>, Snapshot),
    Load(Option<Lease>),
}

/// Owns a flight, so that cancellation and panic end it like anything else.
pub(crate) struct Led {
    pub function: Arc<Function>,
    pub flight: Arc<Flight>,
}

impl Led {
    /// Leaves the table first, so that a waiter who tries again does not find this flight.
    fn land(&self, landing: Landing) {
        self.function
            .flights
            .lock(&self.flight.key, None)
            .remove(&self.flight);
        self.flight.land(landing);
    }
}

impl Drop for Led {
    fn drop(&mut self) {
        if !self.flight.has_landed() {
            self.land(Landing::Abandoned);
        }
    }
}

impl Slot {
    pub fn new(key: AnyKey) -> Self {
        let (state, outcome) = match context::is_bypassed() {
            true => (State::Detached, None),
            false => (State::New, Some(Outcome::Miss)),
        };
        Self {
            key,
            state,
            outcome,
            strikes: 0,
            max_failures: u32::MAX,
            old: None,
            old_is_from_flight: false,
            errand: None,
            attempt: None,
        }
    }

    /// A hit, already counted, that leaves an errand.
    pub fn served(key: AnyKey, found: Found, errand: Errand) -> Self {
        let state = State::Done(Ok(found.value.clone()));
        Self {
            state,
            outcome: None,
            old: Some(found),
            errand: Some(errand),
            ..Self::new(key)
        }
    }

    /// A miss by the one caller who may try a failing origin again.
    pub fn retrying(mut self, attempt: Option<Attempt>) -> Self {
        self.attempt = attempt;
        self
    }

    fn serve(
        &mut self,
        function: &Function,
        found: Found,
        (outcome, errand): (Outcome, Option<Errand>),
    ) {
        let is_negative = (function.spec.is_negative)(&found.value);
        self.outcome = Some(outcome.unless_negative(is_negative));
        self.state = State::Done(Ok(found.value.clone()));
        self.old = errand.is_some().then_some(found);
        self.errand = errand;
    }

    fn is_to_load(&self) -> bool {
        matches!(
            self.state,
            State::Detached | State::Leading(_, Step::Load(_))
        )
    }
}

impl Read {
    pub fn new(function: Arc<Function>, slots: impl IntoIterator<Item = Slot>) -> Box<Self> {
        Self::within(
            context::enclosing_load(),
            function,
            slots.into_iter().collect(),
        )
    }

    fn within(
        parent: Option<Arc<Lead>>,
        function: Arc<Function>,
        slots: SmallVec<[Slot; 1]>,
    ) -> Box<Self> {
        let now = function.instance.clock.now();
        let within_batch = parent.as_ref().is_some_and(|parent| parent.within_batch);
        Box::new(Self {
            lead: Lead::new(parent, function.spec.policy.batched, now),
            waits_until: if within_batch {
                now + PATIENCE_WITHIN_BATCH
            } else {
                Time::NEVER
            },
            function,
            slots,
            in_background: false,
            budget: Budget::default(),
            permit: None,
            load_started: None,
        })
    }

    /// Returns whether there is something to [`load`](Self::load). If not, the read is done.
    /// Boxed, so that each cached function's future is small and quick to compile.
    pub fn next(&mut self) -> BoxFuture<'_, bool> {
        Box::pin(async move {
            let mut polls = 0;
            loop {
                if self.any(|state| matches!(state, State::New)) {
                    self.catch_up().await;
                    self.board();
                }
                self.read_l2().await;
                if self.any(|state| matches!(state, State::Leading(..))) {
                    self.take_permit().await;
                    self.claim_leases().await;
                }
                if self.slots.iter().any(Slot::is_to_load) {
                    return true;
                }
                self.permit = None;
                if self.any(|state| matches!(state, State::Leading(_, Step::Read(_)))) {
                    continue;
                } else if self.any(|state| matches!(state, State::Leading(..))) {
                    // Another instance is loading.
                    let pause = backoff(Duration::from_millis(1), Duration::from_millis(20), polls);
                    crate::runtime::sleep(pause).await;
                    self.lead.show_progress(self.now());
                    polls += 1;
                } else if self.any(|state| matches!(state, State::Waiting(_))) {
                    self.wait().await;
                } else {
                    return false;
                }
            }
        })
    }

    pub fn keys_to_load(&self) -> impl Iterator<Item = &AnyKey> {
        self.slots
            .iter()
            .filter(|slot| slot.is_to_load())
            .map(|slot| &slot.key)
    }

    /// Wraps the origin's future. Follow it with [`store`](Self::store) or [`fail`](Self::fail).
    pub fn load<F: Future>(&mut self, origin: F) -> Instrumented<Scoped<F>> {
        let (layer, span) = self.begin_load();
        layer.around(origin).instrument(span)
    }

    fn begin_load(&mut self) -> (Layer, tracing::Span) {
        let now = self.now();
        self.lead.begin_load(now);
        self.load_started = Some((now, Instant::now()));
        self.function.counters.add(Counter::Loads);
        let (cache, keys) = (
            &*self.function.spec.names.label,
            self.keys_to_load().count(),
        );
        (
            Layer::Load(Some(self.lead.clone())),
            tracing::info_span!("cache.load", cache, keys),
        )
    }

    /// Takes each finished slot's answer.
    pub fn answers(&mut self) -> impl Iterator<Item = (&AnyKey, Result<AnyValue, SharedError>)> {
        self.slots.iter_mut().filter_map(|slot| {
            match std::mem::replace(&mut slot.state, State::Dropped) {
                State::Done(answer) => Some((&slot.key, answer)),
                _ => None,
            }
        })
    }

    fn any(&self, test: impl Fn(&State) -> bool) -> bool {
        self.slots.iter().any(|slot| test(&slot.state))
    }

    fn now(&self) -> Time {
        self.function.instance.clock.now()
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        if std::thread::panicking() && self.load_started.is_some() {
            self.fail(None);
        }
        for outcome in self.slots.iter().filter_map(|slot| slot.outcome) {
            self.function.counters.request(outcome);
        }
    }
}

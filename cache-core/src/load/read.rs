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

use std::{sync::Arc, time::Duration};

use super::{
    cache::AnyCache,
    context::{self, Layer, Scoped},
    limiter::Permit,
    slot::{Slot, State, Step},
};
use crate::{
    base::{
        clock::Time,
        key::AnyKey,
        runtime::{self, backoff},
        value::{AnyValue, SharedError},
    },
    l1::Leader,
    l2::Budget,
    stats::Counter,
};
use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::{Instrument, instrument::Instrumented};

/// A batch holds keys that it isn't loading at the moment, so a call inside one can end up waiting
/// for itself by way of other calls. It waits only this long.
const LONGEST_WAIT_IN_BATCH: Duration = Duration::from_secs(1);

/// One for each key that was loaded.
pub(crate) type Values = SmallVec<[AnyValue; 1]>;

pub(crate) struct Read {
    pub(super) cache: Arc<AnyCache>,
    pub(super) slots: SmallVec<[Slot; 1]>,
    pub(super) leader: Arc<Leader>,
    pub(super) in_background: bool,
    pub(super) budget: Budget,
    pub(super) permit: Option<Permit>,
    pub(super) waits_until: Time,
    pub(super) load_started: Option<(Time, Instant)>,
}

impl Read {
    pub fn new(cache: Arc<AnyCache>, slots: impl IntoIterator<Item = Slot>) -> Box<Self> {
        Self::within(
            context::enclosing_load(),
            cache,
            slots.into_iter().collect(),
        )
    }

    pub(super) fn within(
        parent: Option<Arc<Leader>>,
        cache: Arc<AnyCache>,
        slots: SmallVec<[Slot; 1]>,
    ) -> Box<Self> {
        let now = cache.clock.now();
        let within_batch = parent.as_ref().is_some_and(|parent| parent.within_batch);
        Box::new(Self {
            leader: Leader::new(parent, cache.config.options.batched, now),
            waits_until: if within_batch {
                now + LONGEST_WAIT_IN_BATCH
            } else {
                Time::NEVER
            },
            cache,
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
                    self.join_or_lead();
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
                    runtime::sleep(pause).await;
                    self.leader.show_progress(self.now());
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
        self.leader.begin_load(now);
        self.load_started = Some((now, Instant::now()));
        self.cache.counters.add(Counter::Loads);
        let (cache, keys) = (&*self.cache.config.names.label, self.keys_to_load().count());
        (
            Layer::Load(Some(self.leader.clone())),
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

    pub(super) fn any(&self, test: impl Fn(&State) -> bool) -> bool {
        self.slots.iter().any(|slot| test(&slot.state))
    }

    pub(super) fn now(&self) -> Time {
        self.cache.clock.now()
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        if std::thread::panicking() && self.load_started.is_some() {
            self.fail(None);
        }
        for outcome in self.slots.iter().filter_map(|slot| slot.outcome) {
            self.cache.counters.request(outcome);
        }
    }
}

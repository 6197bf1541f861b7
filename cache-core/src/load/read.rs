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

use std::{any::Any, mem, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use smallvec::SmallVec;

use super::{
    cache::AnyCache,
    context::Context,
    deadline::Deadlines,
    limiter::{Permit, SparePermit},
    nested::Audience,
    origin::Run,
    replace::Replacement,
    slot::{Slot, State, Step},
};
use crate::{
    base::{
        clock::{Time, next_in_order},
        key::AnyKey,
        runtime::{self, backoff},
        value::{AnyValue, SharedError},
    },
    dependencies::Leader,
    l2::Budget,
};

/// A batch holds keys that it isn't loading at the moment, so a call inside one can end up waiting
/// for itself by way of other calls. It waits only this long.
const LONGEST_WAIT_IN_BATCH: Duration = Duration::from_secs(1);

/// Why keys are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// A caller wants their values.
    Call,
    /// A refresh or an audit of values that were served, or a load that has outlived its call.
    Background,
    /// A call inside `refresh`.
    Refresh,
    /// A `write_through`.
    Write,
}

impl Mode {
    /// Whether the new values take the place of the old ones on every instance.
    pub fn replaces(self) -> bool {
        matches!(self, Self::Refresh | Self::Write)
    }
}

pub(crate) struct Read {
    pub(super) cache: Arc<AnyCache>,
    pub(super) slots: SmallVec<[Slot; 1]>,
    pub(super) mode: Mode,
    pub(super) leader: Arc<Leader>,
    pub(super) audience: Audience,
    /// The place in order at which the call began.
    pub(super) began: u64,
    pub(super) began_at: Time,
    /// Whether it heard the log up to its own start, before it joined the flights it waits for.
    pub(super) has_heard_log: bool,
    /// Whether it may share and store values.
    pub(super) uses_cache: bool,
    pub(super) needs_permit: bool,
    /// Whether its refreshes and audits run before the call returns.
    pub(super) runs_jobs_in_place: bool,
    pub(super) budget: Budget,
    pub(super) deadlines: Deadlines,
    /// From then on it loads rather than wait for others.
    pub(super) waits_until: Time,
    pub(super) permit: Option<Permit>,
    pub(super) spare_permit: Option<SparePermit>,
    /// The place in order at which it asked for the leases that it holds.
    pub(super) claimed: Option<u64>,
    /// With `window`: the parts of the key that calls must have in common to be merged.
    pub(super) window_key: Option<AnyKey>,
    pub(super) run: Option<Run>,
    pub(super) replacement: Option<Replacement>,
    /// Rows that a batch's body returned without being asked.
    pub(super) strays: Option<Box<dyn Any + Send>>,
}

impl Read {
    pub(super) fn new(
        cache: Arc<AnyCache>,
        context: &Context,
        mode: Mode,
        slots: impl IntoIterator<Item = Slot>,
    ) -> Box<Self> {
        let (now, parent) = (cache.clock.now(), context.running_load().cloned());
        let mode = match mode {
            Mode::Call if context.is_refreshing && !context.is_bypassed => Mode::Refresh,
            mode => mode,
        };
        let within_batch = parent.as_ref().is_some_and(|load| load.leader.within_batch);
        let mut read = Box::new(Self {
            slots: SmallVec::new(),
            mode,
            audience: if mode == Mode::Write {
                Audience::default()
            } else {
                Audience::of(context)
            },
            began: next_in_order(),
            began_at: now,
            has_heard_log: false,
            uses_cache: match mode.replaces() {
                true => cache.is_on() && !context.is_bypassed,
                false => cache.is_used_in(context),
            },
            // A load inside a load could wait for its own caller's permit, and one under `bypass`
            // for a caller who waits for its transaction.
            needs_permit: parent.is_none()
                && !context.is_bypassed
                && matches!(mode, Mode::Call | Mode::Refresh),
            runs_jobs_in_place: true,
            budget: Budget::default(),
            deadlines: Deadlines::NONE,
            waits_until: if within_batch {
                now + LONGEST_WAIT_IN_BATCH
            } else {
                Time::NEVER
            },
            leader: Leader::new(
                parent,
                cache.config.options.batched,
                runtime::is_blocking(),
                now,
            ),
            permit: None,
            spare_permit: None,
            claimed: None,
            window_key: None,
            run: None,
            replacement: None,
            strays: None,
            cache,
        });
        // Slots are large, so they go straight into the box.
        let is_counted = !context.is_bypassed && mode != Mode::Write;
        for mut slot in slots {
            slot.outcome = slot.outcome.filter(|_| is_counted);
            read.slots.push(slot);
        }
        read
    }

    /// Returns whether there is something to [`load`](Self::load). If not, the read is done.
    pub async fn next(&mut self) -> bool {
        // A plain function makes its read before it starts to block.
        if runtime::is_blocking()
            && let Some(leader) = Arc::get_mut(&mut self.leader)
        {
            leader.is_blocking = true;
        }
        self.is_ready_to_load() || self.advance().await
    }

    /// The usual miss of a cache with no L2 has nothing to wait for.
    fn is_ready_to_load(&mut self) -> bool {
        let cache = &self.cache;
        // A call inside a load may have to hear the log first.
        let may_use_l2 = cache.config.serde.is_some() || self.leader.parent.is_some();
        if may_use_l2 && cache.client().is_some()
            || cache.limiter.is_some()
            || self.window_key.is_some()
        {
            return false;
        }
        self.join_or_lead();
        self.slots.iter().any(Slot::is_to_load)
    }

    /// Boxed, so that each cached function's future is small and quick to compile.
    fn advance(&mut self) -> BoxFuture<'_, bool> {
        /// A step that a deadline cuts short leaves its slots as they were, or ends them.
        macro_rules! until_deadline {
            ($step:expr) => {
                if self.timer().interrupts($step).await.is_none() {
                    self.meet_deadline();
                    continue;
                }
            };
        }

        Box::pin(runtime::on_current(async move {
            let mut polls = 0;
            loop {
                if self.any(|state| matches!(state, State::New)) {
                    until_deadline!(self.catch_up());
                    self.join_or_lead();
                    until_deadline!(self.confirm_older_flights());
                }
                self.take_spare_permit();
                if self.any(|state| matches!(state, State::Leading(_, Step::Read { .. }))) {
                    until_deadline!(self.read_l2());
                    continue;
                }
                if self.any(|state| matches!(state, State::Leading(..) | State::Unshared)) {
                    until_deadline!(self.prepare_load());
                }
                if self.slots.iter().any(Slot::is_to_load) {
                    return true;
                }
                self.permit = None;
                if self.any(|state| matches!(state, State::Leading(_, Step::Read { .. }))) {
                    continue;
                } else if self.any(|state| matches!(state, State::Leading(..))) {
                    // Another instance is loading.
                    let pause = backoff(Duration::from_millis(1), Duration::from_millis(20), polls);
                    polls += 1;
                    until_deadline!(self.cache.clock.timer(pause));
                    self.leader.show_progress(self.now());
                } else if self.any(|state| matches!(state, State::Waiting(_))) {
                    until_deadline!(self.wait());
                } else if !self.begin_jobs_in_place() {
                    return false;
                }
            }
        }))
    }

    /// Gets what a load needs: room under `max_loads`, and the keys' leases.
    async fn prepare_load(&mut self) {
        if self.mode == Mode::Write {
            Box::pin(self.prepare_write()).await;
        } else if self.may_merge() {
            // One permit serves the whole run, so it comes last.
            self.claim_leases().await;
            self.merge().await;
            if self.slots.iter().any(Slot::is_to_load) {
                self.take_permit().await;
            }
        } else {
            self.take_permit().await;
            self.claim_leases().await;
        }
    }

    pub fn keys_to_load(&self) -> impl Iterator<Item = &AnyKey> {
        self.slots
            .iter()
            .filter(|slot| slot.is_to_load())
            .map(|slot| &slot.key)
    }

    /// Takes each finished slot's answer.
    pub fn answers(&mut self) -> impl Iterator<Item = (&AnyKey, Result<AnyValue, SharedError>)> {
        let (audience, clock) = (&self.audience, &self.cache.clock);
        self.slots
            .iter_mut()
            .filter(|slot| !slot.is_guest)
            .filter_map(move |slot| {
                let answer = match mem::replace(&mut slot.state, State::Dropped) {
                    State::Done(answer) => answer,
                    // A job that ran in the caller's place brought nothing new.
                    _ => Ok(slot.job.take().and(slot.old.take())?.into()),
                };
                let answer = answer.inspect(|answer| audience.receive(answer, || clock.now()));
                Some((&slot.key, answer.map(|answer| answer.value)))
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
        if self.run.is_some() {
            match std::thread::panicking() {
                true => _ = self.fail(None),
                false => self.abandon_run(),
            }
        }
        for outcome in self.slots.iter().filter_map(|slot| slot.outcome) {
            self.cache.counters.request(outcome);
        }
    }
}

//! When a read stops waiting: `timeout`, `soft_timeout`, and the limits of background work.

use std::{future, task};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Either, select},
};

use super::{
    cache::AnyCache,
    freshness::Job,
    read::{Mode, Read},
    slot::{Slot, State},
};
use crate::{
    base::{
        clock::Time,
        error::{Error, Kind},
        value::SharedError,
    },
    l1::Entry,
    stats::Counter,
};

#[derive(Clone)]
pub(super) struct Deadlines {
    /// From then on, old values are returned if there is one for each key.
    pub soft: Time,
    pub hard: Time,
    /// What a call that reaches `hard` fails with.
    pub error: Option<SharedError>,
}

impl Deadlines {
    pub const NONE: Self = Self {
        soft: Time::NEVER,
        hard: Time::NEVER,
        error: None,
    };

    /// Those of a call that begins now.
    pub fn of_call(cache: &AnyCache) -> Self {
        let mut deadlines = Self::of(cache);
        if let Some(make_error) =
            (cache.config.make_error).filter(|_| deadlines.hard != Time::NEVER)
        {
            let error = timeout_error(cache);
            deadlines.error = Some(std::sync::Arc::new(move || make_error(error())));
        }
        deadlines
    }

    fn of(cache: &AnyCache) -> Self {
        let options = &cache.config.options;
        let after = |limit: Option<_>| limit.map_or(Time::NEVER, |limit| cache.clock.now() + limit);
        Self {
            soft: after(options.soft_timeout),
            hard: after(options.timeout),
            error: None,
        }
    }
}

fn timeout_error(cache: &AnyCache) -> impl Fn() -> Error + use<> {
    let (name, limit) = (
        cache.config.names.label.clone(),
        cache.config.options.timeout,
    );
    move || {
        Error::new(
            Kind::Timeout,
            format_args!(
                "cache `{name}`: no value within the timeout of {:?}",
                limit.unwrap_or_default()
            ),
        )
    }
}

/// Resolves when a read has to look at its deadlines. Most reads have none.
pub(super) struct Timer(Option<BoxFuture<'static, ()>>);

impl Timer {
    pub fn has_fired(&mut self, cx: &mut task::Context<'_>) -> bool {
        (self.0.as_mut()).is_some_and(|timer| timer.poll_unpin(cx).is_ready())
    }

    /// `None` if the timer fired first.
    pub async fn interrupts<F: Future>(self, step: F) -> Option<F::Output> {
        let timer = self
            .0
            .map_or(Either::Left(future::pending()), Either::Right);
        match select(std::pin::pin!(step), timer).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }
}

impl Read {
    pub(super) fn timer(&self) -> Timer {
        self.timer_at(self.deadlines.hard.min(self.soft_deadline()))
    }

    pub(super) fn timer_at(&self, at: Time) -> Timer {
        let wanted = self
            .spare_permit
            .as_ref()
            .map(|permit| permit.wanted.clone());
        if at == Time::NEVER && wanted.is_none() {
            return Timer(None);
        }
        let clock = self.cache.clock.clone();
        let wanted = wanted.map_or(Either::Left(future::pending()), |wanted| {
            Either::Right(wanted.map(drop))
        });
        Timer(Some(Box::pin(async move {
            select(wanted, std::pin::pin!(clock.sleep_until(at))).await;
        })))
    }

    /// When to return old values. It counts from the start of the load that the call waits for, if
    /// that is earlier than the call.
    fn soft_deadline(&self) -> Time {
        let limit = self.cache.config.options.soft_timeout;
        let Some(limit) = limit.filter(|_| self.mode == Mode::Call) else {
            return Time::NEVER;
        };
        let own = self.deadlines.soft;
        let open = self.slots.iter().filter(|slot| slot.is_open());
        let deadlines = open.map(|slot| match &slot.state {
            State::Waiting(flight) => own.min(flight.leader.active_at() + limit),
            _ => own,
        });
        match self.stand_ins() {
            Some(_) => deadlines.max().unwrap_or(own),
            // The flights that it waits for may yet find old values in L2.
            None if self.any(|state| matches!(state, State::Waiting(_))) && self.now() < own => own,
            None => Time::NEVER,
        }
    }

    /// Ends the slots that a deadline has overtaken. A load under way is given up.
    pub(super) fn meet_deadline(&mut self) {
        if self.mode == Mode::Background {
            return self.give_up_background_work();
        }
        if self.now() >= self.deadlines.hard {
            return self.time_out();
        }
        if self.now() >= self.soft_deadline()
            && let Some(stand_ins) = self.stand_ins()
        {
            self.return_early(stand_ins);
        }
    }

    /// Takes one old value for each open slot.
    pub(super) fn return_early(&mut self, stand_ins: Vec<Entry>) {
        let (cache, now) = (&self.cache, self.now());
        self.audience.note_wait();
        for (slot, entry) in self
            .slots
            .iter_mut()
            .filter(|slot| slot.is_open())
            .zip(stand_ins)
        {
            slot.count(cache, Counter::SoftTimeouts);
            // Another call may have loaded the key meanwhile.
            let is_fresh =
                now < entry.life.fresh_until && cache.l1.is_within_lag(entry.known_good, now);
            // Its load has not begun, and would never if each caller gave up at this point.
            if !is_fresh && !matches!(slot.state, State::Waiting(_)) {
                let stuck_at = cache.config.options.stuck_at(now);
                slot.job = cache
                    .backoff
                    .attempt(slot.key.hash, now, stuck_at)
                    .map(Job::Refresh);
                slot.old = Some(entry.clone());
            }
            slot.stand_in(entry);
        }
        self.dismiss_guests();
    }

    pub(super) fn time_out(&mut self) {
        let error = self.deadlines.error.clone();
        self.audience.note_wait();
        self.dismiss_guests();
        let open: Vec<_> = self.slots.iter().map(Slot::is_open).collect();
        for slot in self.slots.iter().filter(|slot| slot.is_open()) {
            slot.count(&self.cache, Counter::Timeouts);
        }
        if self.run.is_some() {
            // Waiters have deadlines of their own, so only `error_ttl` makes this theirs.
            let is_shared = self.cache.config.options.error_ttl.is_some();
            self.fail(error.clone().filter(|_| is_shared));
        }
        for index in (0..open.len()).filter(|index| open[*index]) {
            let stand_in = self.stand_in_for(&self.slots[index]);
            match (&mut self.slots[index], stand_in) {
                (
                    Slot {
                        state: State::Done(_),
                        ..
                    },
                    _,
                ) => {}
                (slot, Some(entry)) => slot.stand_in(entry),
                (slot, None) => {
                    let error = error
                        .clone()
                        .expect("a `timeout` needs an error type for it");
                    slot.state = State::Done(Err(error));
                }
            }
        }
    }
}

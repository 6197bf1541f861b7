//! When a call stops waiting: `timeout` and `soft_timeout`.

use std::{future, sync::Arc};

use super::waiter::{Party, Role, State, Waiter};
use crate::{
    base::{
        clock::{Clock, Time},
        error::{Error, Kind},
        value::SharedError,
    },
    l1::Entry,
    load::AnyCache,
};

#[derive(Clone, Copy)]
pub(super) struct Deadlines {
    /// From then on, old values are returned if there is one for each key.
    pub soft: Time,
    pub hard: Time,
}

/// A deadline that has come.
pub(super) enum Due {
    /// With a stand-in for each open waiter.
    Soft(Vec<Entry>),
    Hard,
}

impl Deadlines {
    /// Those of a call that begins now.
    pub fn of_call(cache: &AnyCache) -> Self {
        let options = &cache.config.options;
        let after = |limit: Option<_>| limit.map_or(Time::NEVER, |limit| cache.clock.now() + limit);
        Self {
            soft: after(options.soft_timeout),
            hard: after(options.timeout),
        }
    }

    /// Polls `work` until it ends or a deadline comes. Pin it first, or there is room for it twice.
    pub async fn limit<F: Future + Unpin>(
        self,
        party: &Party,
        waiters: &[Waiter],
        work: F,
    ) -> Result<F::Output, Due> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            () = until(&party.cache.clock, self.hard) => Err(Due::Hard),
            stand_ins = self.until_soft(party, waiters) => Err(Due::Soft(stand_ins)),
        }
    }

    async fn until_soft(self, party: &Party, waiters: &[Waiter]) -> Vec<Entry> {
        until(&party.cache.clock, self.soft_for(party, waiters)).await;
        loop {
            let open = waiters.iter().filter(|waiter| waiter.is_open());
            let found = open.map(|waiter| waiter.find_stand_in(party).ok_or(waiter));
            let lacking = match found.collect() {
                Ok(stand_ins) => return stand_ins,
                Err(lacking) => lacking,
            };
            // Its flight may yet find an old value in L2.
            match lacking.flight() {
                Some(flight) => {
                    flight
                        .until(|| lacking.find_stand_in(party).is_some())
                        .await
                }
                None => future::pending().await,
            }
        }
    }

    /// It counts from the start of the load that the call waits for, if that is before the call's.
    fn soft_for(self, party: &Party, waiters: &[Waiter]) -> Time {
        let Some(limit) = party.cache.config.options.soft_timeout else {
            return Time::NEVER;
        };
        let open = waiters.iter().filter(|waiter| waiter.is_open());
        let deadlines = open.map(|waiter| match &waiter.state {
            State::Waiting(flight, Role::Sharer) => self.soft.min(flight.active_at() + limit),
            _ => self.soft,
        });
        deadlines.max().unwrap_or(Time::NEVER)
    }
}

/// Sets no timer for a time that never comes.
pub(super) async fn until(clock: &Clock, time: Time) {
    if time == Time::NEVER {
        future::pending().await
    }
    clock.sleep_until(time).await;
}

/// What a call fails with at its `timeout`.
pub(super) fn timeout_error(cache: &AnyCache) -> SharedError {
    let config = &cache.config;
    let make_error = config.make_error.expect("a `timeout` comes with its error");
    let name = &config.names.label;
    let limit = config.options.timeout.unwrap_or_default();
    let message = format!("cache `{name}`: no value within the timeout of {limit:?}");
    let error = Error::new(Kind::Timeout, message);
    Arc::new(move || make_error(error.clone()))
}

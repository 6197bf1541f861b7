//! The wait for a `max_loads` permit.

use std::time::Duration;

use super::{
    read::{Mode, Read},
    slot::State,
};
use crate::{l1::Status, stats::Outcome};

impl Read {
    /// Background work takes only room that nobody wants, and is dropped if there is none.
    pub(super) fn take_spare_permit(&mut self) {
        let is_wanted = self.mode == Mode::Background && self.spare_permit.is_none();
        if let Some(limiter) = self.cache.limiter.as_ref().filter(|_| is_wanted)
            && self.any(|state| matches!(state, State::Leading(..)))
        {
            self.spare_permit = limiter.spare(&self.cache.config.options);
            if self.spare_permit.is_none() {
                self.give_up_background_work();
            }
        }
    }

    pub(super) async fn take_permit(&mut self) {
        let is_wanted = self.needs_permit && self.permit.is_none();
        let Some(limiter) = self.cache.limiter.as_ref().filter(|_| is_wanted) else {
            return;
        };
        let (clock, options, leader) =
            (&self.cache.clock, &self.cache.config.options, &self.leader);
        // A call that only queues is not stuck. Taking it over would add to an origin's overload.
        let show_life = async {
            loop {
                let now = clock.now();
                leader.show_progress(now);
                let halfway = options.stuck_at(now).since(now) / 2;
                clock.sleep(halfway.max(Duration::from_millis(1))).await;
            }
        };
        self.permit = tokio::select! {
            biased;
            () = leader.until_needed() => None,
            permit = limiter.acquire(options) => Some(permit),
            never = show_life => never,
        };
        if self.mode == Mode::Call {
            self.use_what_overtook();
        }
    }

    /// While a flight queued, another may have stored the key. Loading it again would spend room
    /// at the origin on a value that can't be stored. Its waiters look at L1 for themselves.
    fn use_what_overtook(&mut self) {
        let (cache, now) = (&self.cache, self.now());
        for slot in &mut self.slots {
            if let State::Leading(..) = slot.state
                && let Some(entry) = cache.l1.find(&slot.key, |meta| {
                    now < meta.life.fresh_until && cache.l1.status(meta, now) == Status::Usable
                })
            {
                self.audience.note_wait();
                slot.outcome = slot.outcome.map(|_| Outcome::Coalesced);
                slot.state = State::Done(Ok(entry.into()));
            }
        }
    }
}

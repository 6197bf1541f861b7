//! The wait for a `max_loads` permit.

use std::time::Duration;

use super::{read::Read, slot::State};
use crate::{l1::Status, stats::Outcome};

impl Read {
    /// Loads inside a load are not counted, or they could wait for their own caller's permit.
    pub(super) async fn take_permit(&mut self) {
        let Some(limiter) = &self.cache.limiter else {
            return;
        };
        if self.in_background || self.leader.parent().is_some() {
            return;
        }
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
        self.use_what_overtook();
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
                slot.outcome = Some(Outcome::Coalesced);
                slot.state = State::Done(Ok(entry.value));
            }
        }
    }
}

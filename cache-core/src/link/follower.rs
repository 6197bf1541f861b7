//! Hears other instances' invalidations.

use std::{
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
    time::Duration,
};

use super::{Budget, Link};
use crate::{
    clock::next_in_order,
    invalidate::{Invalidation, apply},
    l2::{Continuity, LogPage, Position, Target},
    observe::{Counter, Counters},
    runtime::{self, backoff},
    shared::Shared,
};

impl Link {
    pub(super) async fn follow(self: Arc<Self>, instance: Weak<Shared>) {
        let mut failures = 0;
        while let Some(sent) = instance.upgrade().map(|instance| instance.clock.now()) {
            let (order, after) = (next_in_order(), *self.position.lock());
            let page = match self.l2.follow(after).await {
                Ok(page) => page,
                Err(error) => {
                    if self.is_following.swap(false, SeqCst) {
                        tracing::warn!(%error, "can't hear invalidations; L1 is trusted for max_lag only");
                    }
                    let pause = backoff(
                        Duration::from_millis(10),
                        Duration::from_millis(200),
                        failures,
                    );
                    failures = failures.saturating_add(1);
                    runtime::sleep(pause).await;
                    continue;
                }
            };
            let Some(instance) = instance.upgrade() else {
                return;
            };
            self.hear(&instance, &page, after.is_some());
            if page.caught_up {
                instance.heard_at(sent);
                self.heard_through.fetch_max(order, SeqCst);
                self.pending.confirm(sent);
            }
            if !self.is_following.swap(true, SeqCst) && after.is_some() {
                tracing::info!("hearing invalidations again");
            }
            failures = 0;
            *self.position.lock() = Some(page.position);
            self.moved.notify_waiters();
        }
    }

    fn hear(&self, instance: &Shared, page: &LogPage, had_position: bool) {
        let is_gap = page.continuity != Continuity::Unbroken;
        if is_gap {
            if had_position {
                tracing::warn!("invalidations may have been missed; dropping L1");
            }
            apply(instance, &Target::Namespace);
        }
        if page.continuity == Continuity::Suspect {
            Invalidation::once(instance, vec![Target::Namespace]).send_behind();
        }
        if page.failed_over {
            Invalidation::once(instance, self.pending.take_unconfirmed()).send_behind();
        }
        // This instance's own were in force before they were sent.
        for message in page
            .messages
            .iter()
            .filter(|message| message.origin != Some(self.origin))
        {
            apply(instance, &message.target);
            instance.events.received(message.at);
        }
    }

    pub(super) async fn until_position(&self, is_reached: impl Fn(Position) -> bool) {
        loop {
            let moved = self.moved.notified();
            if self.position.lock().is_some_and(&is_reached) {
                return;
            }
            moved.await;
        }
    }

    pub fn has_heard(&self, order: u64) -> bool {
        self.heard_through.load(SeqCst) > order
    }

    /// Waits, within the budget, until the log has been applied up to its present end.
    pub async fn catch_up(&self, budget: &mut Budget, counters: &Counters) {
        if !self.is_following() {
            return;
        }
        let order = next_in_order();
        let reached = self.spend(budget, |limit| async move {
            let out_of_time = runtime::sleep(limit);
            let end = self.l2.log_end(limit).await.ok()?;
            let is_past = |at: Position| at.epoch == end.epoch && at.index >= end.index;
            tokio::select! {
                biased;
                () = self.until_position(is_past) => Some(()),
                () = out_of_time => None,
            }
        });
        match reached.await.flatten() {
            Some(()) => _ = self.heard_through.fetch_max(order, SeqCst),
            None => _ = counters.add(Counter::L2Errors),
        }
    }
}

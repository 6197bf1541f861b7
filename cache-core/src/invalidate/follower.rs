//! Hears other instances' invalidations.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Invalidation, Invalidator};
use crate::{
    base::{
        clock::next_in_order,
        runtime::{self, backoff},
    },
    l2::{Budget, Client, Continuity, LogPage, Position, Target},
    stats::{Counter, Counters},
};

/// How far this instance has come in the log.
#[derive(Default)]
pub(crate) struct Follower {
    position: Mutex<Option<Position>>,
    /// Unlike a `watch` channel it wakes in a fixed order, so that seeded tests repeat.
    moved: Notify,
    /// Every invalidation that returned before this place in order has been applied.
    heard_through: AtomicU64,
    is_following: AtomicBool,
}

impl Invalidator {
    pub(super) async fn follow(this: Weak<Self>, client: Arc<Client>) {
        let Some((clock, follower)) = this
            .upgrade()
            .map(|this| (this.clock.clone(), this.follower.clone()))
        else {
            return;
        };
        let mut failures = 0;
        loop {
            let (sent, order, after) = (clock.now(), next_in_order(), *follower.position.lock());
            let page = match client.l2.follow(after).await {
                Ok(page) => page,
                Err(error) => {
                    if follower.is_following.swap(false, SeqCst) {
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
            let Some(this) = this.upgrade() else { return };
            this.hear(&page, after.is_some());
            if page.caught_up {
                this.trust.heard_at(sent);
                follower.heard_through.fetch_max(order, SeqCst);
                this.outbox.confirm(sent);
            }
            if !follower.is_following.swap(true, SeqCst) && after.is_some() {
                tracing::info!("hearing invalidations again");
            }
            failures = 0;
            *follower.position.lock() = Some(page.position);
            follower.moved.notify_waiters();
        }
    }

    fn hear(&self, page: &LogPage, had_position: bool) {
        if page.continuity != Continuity::Unbroken {
            if had_position {
                tracing::warn!("invalidations may have been missed; dropping L1");
            }
            self.apply(&Target::Namespace, None);
        }
        if page.continuity == Continuity::Suspect {
            self.invalidate_once(Invalidation::from_iter([Target::Namespace]))
                .send_behind();
        }
        if page.failed_over {
            let unconfirmed = self.outbox.take_unconfirmed();
            self.invalidate_once(Invalidation::from_iter(unconfirmed))
                .send_behind();
        }
        // This instance's own were in force before they were sent.
        for message in page
            .messages
            .iter()
            .filter(|message| message.origin != Some(self.origin))
        {
            self.apply(&message.target, None);
            self.counters.received(message.at);
        }
    }
}

impl Follower {
    pub fn is_following(&self) -> bool {
        self.is_following.load(SeqCst)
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
    pub async fn catch_up(&self, client: &Client, budget: &mut Budget, counters: &Counters) {
        if !self.is_following() {
            return;
        }
        let order = next_in_order();
        let reached = client.spend(budget, |limit| async move {
            let out_of_time = runtime::sleep(limit);
            let end = client.l2.log_end(limit).await.ok()?;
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

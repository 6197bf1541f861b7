//! Repeats an invalidation later, when its write may not have been visible yet: because replicas
//! lag, or because a write that failed or was cancelled may still commit.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Invalidation, Invalidator, outbox::MOST_QUEUED, sender::Outgoing};
use crate::{
    base::clock::{Time, next_in_order},
    l2::{MAX_TARGETS, Target},
};

/// When the invalidation of a write with an unknown outcome is repeated. `flush` waits for the first.
const AFTER_DOUBT: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(30),
];

#[derive(Default)]
pub(crate) struct Repeats {
    state: Mutex<State>,
    /// Held while repeats leave the queue, so that `flush` finds each one there or in the outbox.
    handover: Mutex<()>,
    added: Notify,
}

#[derive(Default)]
struct State {
    lag: Duration,
    /// By when they are due, and then by their place in order.
    queue: BTreeMap<(Time, u64), Vec<Target>>,
    len: usize,
    /// When the last repeat that `flush` waits for is due.
    awaited: Option<Time>,
    has_task: bool,
}

impl Repeats {
    pub fn set_lag(&self, lag: Duration) {
        self.state.lock().lag = lag;
    }

    fn next_due(&self) -> Option<Time> {
        let mut state = self.state.lock();
        state.has_task = !state.queue.is_empty();
        state.queue.first_key_value().map(|((due, _), _)| *due)
    }
}

impl Invalidator {
    /// For a write that failed, panicked or was cancelled, and so may commit at any time.
    pub fn invalidate_in_doubt(self: &Arc<Self>, invalidation: Invalidation) -> Outgoing {
        for delay in AFTER_DOUBT {
            self.repeat(&invalidation.targets, delay, delay == AFTER_DOUBT[0]);
        }
        self.invalidate(invalidation)
    }

    pub(super) fn repeat_after_replica_lag(self: &Arc<Self>, targets: &[Target]) {
        let lag = self.repeats.state.lock().lag;
        if !lag.is_zero() {
            self.repeat(targets, lag, true);
        }
    }

    fn repeat(self: &Arc<Self>, targets: &[Target], delay: Duration, is_awaited: bool) {
        let due = self.clock.now() + delay;
        let mut state = self.repeats.state.lock();
        state.awaited = state.awaited.max(is_awaited.then_some(due));
        state.len += targets.len();
        let chunks = targets.chunks(MAX_TARGETS);
        state
            .queue
            .extend(chunks.map(|chunk| ((due, next_in_order()), chunk.to_vec())));
        let collapses = state.len > MOST_QUEUED;
        if collapses {
            state.collapse();
        }
        let needs_task = !mem::replace(&mut state.has_task, true);
        drop(state);
        if collapses {
            self.counters
                .collapsed("too many invalidations wait to be repeated");
        }
        self.repeats.added.notify_one();
        if needs_task {
            self.spawn(self.clone().send_repeats());
        }
    }

    async fn send_repeats(self: Arc<Self>) {
        while let Some(due) = self.repeats.next_due() {
            tokio::select! {
                biased;
                () = self.clock.sleep_until(due) => self.repeat_until(due).await,
                () = self.repeats.added.notified() => {}
            }
        }
    }

    pub(super) async fn flush_repeats(&self) {
        let awaited = self.repeats.state.lock().awaited;
        if let Some(due) = awaited {
            self.clock.sleep_until(due).await;
            self.repeat_until(due).await;
        }
    }

    async fn repeat_until(&self, due: Time) {
        while self.repeat_one(due) {
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Returns whether one was due.
    fn repeat_one(&self, due: Time) -> bool {
        let _handover = self.repeats.handover.lock();
        let mut state = self.repeats.state.lock();
        let Some(first) = state
            .queue
            .first_entry()
            .filter(|first| first.key().0 <= due)
        else {
            return false;
        };
        let targets = first.remove();
        state.len -= targets.len();
        // The `Drop` of a value that this removes may schedule more.
        drop(state);
        self.invalidate_once(Invalidation::from_iter(targets))
            .send_behind();
        true
    }
}

impl State {
    /// Keeps one invalidation of everything for each second in which any was due.
    fn collapse(&mut self) {
        let second_after = |due: Time| {
            Time(
                due.0
                    .checked_next_multiple_of(1_000_000_000)
                    .unwrap_or(due.0),
            )
        };
        let queue = mem::take(&mut self.queue).into_keys();
        self.queue = queue
            .map(|(due, _)| ((second_after(due), 0), vec![Target::Namespace]))
            .collect();
        self.awaited = self.awaited.map(second_after);
        self.len = self.queue.len();
    }
}

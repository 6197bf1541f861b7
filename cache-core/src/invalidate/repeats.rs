//! Repeats each invalidation once replicas have caught up with the write behind it.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::Invalidator;
use crate::{base::clock::Time, l2::Target};

const MOST_QUEUED: usize = 100_000;

#[derive(Default)]
pub(crate) struct Repeats {
    state: Mutex<State>,
    /// Held while repeats leave the queue, so that `flush` finds each one there or in the outbox.
    handover: Mutex<()>,
}

#[derive(Default)]
struct State {
    lag: Duration,
    queue: VecDeque<(Time, Target)>,
    has_task: bool,
}

impl Repeats {
    pub fn set_lag(&self, lag: Duration) {
        self.state.lock().lag = lag;
    }

    fn next_due(&self) -> Option<Time> {
        let mut state = self.state.lock();
        state.has_task = !state.queue.is_empty();
        state.queue.front().map(|(due, _)| *due)
    }
}

impl Invalidator {
    pub fn repeat_after_replica_lag(self: &Arc<Self>, targets: &[Target]) {
        let mut state = self.repeats.state.lock();
        if state.lag.is_zero() {
            return;
        }
        let due = self.clock.now() + state.lag;
        state
            .queue
            .extend(targets.iter().map(|target| (due, target.clone())));
        if state.queue.len() > MOST_QUEUED {
            let first = state.queue[0].0;
            state.queue = [(first, Target::Namespace), (due, Target::Namespace)].into();
        }
        if !mem::replace(&mut state.has_task, true) {
            let this = self.clone();
            self.spawn(async move {
                while let Some(due) = this.repeats.next_due() {
                    this.repeat_at(due).await;
                }
            });
        }
    }

    pub(super) async fn flush_repeats(&self) {
        let last = {
            let _handover = self.repeats.handover.lock();
            self.repeats
                .state
                .lock()
                .queue
                .iter()
                .map(|(due, _)| *due)
                .max()
        };
        if let Some(due) = last {
            self.repeat_at(due).await;
        }
    }

    async fn repeat_at(&self, due: Time) {
        self.clock.sleep_until(due).await;
        let _handover = self.repeats.handover.lock();
        let mut state = self.repeats.state.lock();
        let now = self.clock.now();
        let ripe = state
            .queue
            .iter()
            .take_while(|(due, _)| *due <= now)
            .count();
        let invalidation = state
            .queue
            .drain(..ripe)
            .map(|(_, target)| target)
            .collect();
        // The `Drop` of a value that this removes may schedule more.
        drop(state);
        self.invalidate_once(invalidation).send_behind();
    }
}

//! The tasks that an instance runs for itself, and the work that it does behind calls.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::Notify, task::AbortHandle};

use super::clock::{Clock, next_in_order};

/// Dropping it ends them.
pub(crate) struct Tasks {
    clock: Clock,
    running: Mutex<Vec<AbortHandle>>,
}

impl Tasks {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            running: Mutex::default(),
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.clock.runtime().spawn(task).abort_handle();
        let mut running = self.running.lock();
        running.retain(|task| !task.is_finished());
        running.push(task);
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        for task in self.running.get_mut() {
            task.abort();
        }
    }
}

/// Lets `flush` wait for the work that is going on behind calls.
#[derive(Default)]
pub(crate) struct BackgroundWork {
    /// The place in order at which each piece began.
    begun: Mutex<BTreeSet<u64>>,
    shrunk: Notify,
}

/// A piece of work, which ends when this is dropped.
pub(crate) struct Work {
    all: Arc<BackgroundWork>,
    order: u64,
}

impl BackgroundWork {
    pub fn begin(self: &Arc<Self>) -> Work {
        let order = next_in_order();
        self.begun.lock().insert(order);
        Work {
            all: self.clone(),
            order,
        }
    }

    /// Waits for what has begun so far.
    pub async fn finish(&self) {
        let order = next_in_order();
        loop {
            let shrunk = self.shrunk.notified();
            if self.begun.lock().first().is_none_or(|first| *first > order) {
                return;
            }
            shrunk.await;
        }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.all.begun.lock().remove(&self.order);
        self.all.shrunk.notify_waiters();
    }
}

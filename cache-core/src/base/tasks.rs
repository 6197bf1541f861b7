//! The tasks that an instance runs for itself, and the work that it does behind calls.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Notify, task::AbortHandle};

use super::clock::next_in_order;

/// Dropping it ends them.
#[derive(Default)]
pub(crate) struct Tasks(Mutex<Vec<AbortHandle>>);

impl Tasks {
    pub fn spawn(&self, runtime: &Handle, task: impl Future<Output = ()> + Send + 'static) {
        let task = runtime.spawn(task).abort_handle();
        let mut tasks = self.0.lock();
        tasks.retain(|task| !task.is_finished());
        tasks.push(task);
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        self.0.get_mut().iter().for_each(AbortHandle::abort);
    }
}

/// Lets `flush` wait for the work that is going on behind calls.
#[derive(Default)]
pub(crate) struct Unfinished {
    /// The place in order at which each piece began.
    begun: Mutex<BTreeSet<u64>>,
    shrunk: Notify,
}

/// A piece of work, which ends when this is dropped.
pub(crate) struct Work(Arc<Unfinished>, u64);

impl Unfinished {
    pub fn begin(self: &Arc<Self>) -> Work {
        let order = next_in_order();
        self.begun.lock().insert(order);
        Work(self.clone(), order)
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
        self.0.begun.lock().remove(&self.1);
        self.0.shrunk.notify_waiters();
    }
}

//! What a buffer's handles and its worker share, and the way in.

use std::{
    fmt::Display,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tokio::sync::{Mutex, Notify, RwLock};

use super::{memory::InMemory, place::Place, plan::Plan, tally::Tally};
use crate::{
    api::Instance, base::error::Error, base::error::Kind, base::key::bounded, l2::Journal,
};

pub(super) struct Buffer<K, U> {
    pub plan: Plan<K, U>,
    pub instance: Instance,
    pub consumer: u64,
    /// One batch at a time, whether the worker or `flush` delivers it.
    pub delivering: Mutex<()>,
    /// Wakes the worker when a batch may be full.
    pub wake: Notify,
    pub tally: Tally,
    /// Writers hold it shared, so that closing waits for those under way.
    pub is_closed: RwLock<bool>,
    memory: InMemory,
    durable: OnceLock<Arc<dyn Journal>>,
    appended: AtomicUsize,
}

impl<K, U> Buffer<K, U> {
    pub fn new(mut plan: Plan<K, U>, instance: Instance) -> Self {
        plan.batch_size = plan.batch_size.min(plan.capacity);
        Self {
            plan,
            consumer: instance.services().random.token(),
            memory: InMemory::new(instance.services().clock.clone()),
            instance,
            delivering: Mutex::new(()),
            wake: Notify::new(),
            tally: Tally::default(),
            is_closed: RwLock::new(false),
            durable: OnceLock::new(),
            appended: AtomicUsize::new(0),
        }
    }

    /// Returns whether there was room.
    pub async fn append(&self, record: &[u8]) -> Result<bool, Error> {
        let is_closed = self.is_closed.read().await;
        if *is_closed {
            return Err(self.error(Kind::Closed, "it is closed"));
        }
        let journal = self.durable().unwrap_or(&self.memory);
        let had_room = journal.append(record, self.plan.capacity).await?;
        if !had_room {
            self.wake.notify_one();
            return Ok(false);
        }
        let appended = self.appended.fetch_add(1, Relaxed).wrapping_add(1);
        if appended.is_multiple_of(self.plan.batch_size) {
            self.wake.notify_one();
        }
        Ok(true)
    }

    /// The journal in memory comes first, because its updates are older.
    pub fn journals(&self) -> Vec<(Place, &dyn Journal)> {
        let mut journals = vec![(Place::Memory, &self.memory as &dyn Journal)];
        if let Some(journal) = self.durable() {
            journals.push((Place::Durable, journal));
        }
        journals
    }

    pub fn error(&self, kind: Kind, what: impl Display) -> Error {
        let name = &self.plan.name;
        Error::new(kind, format_args!("write-behind buffer `{name}`: {what}"))
    }

    fn durable(&self) -> Option<&dyn Journal> {
        let client = self.instance.invalidator().client()?;
        let open = || client.l2.journal(&bounded(self.plan.name.clone()));
        Some(&**self.durable.get_or_init(open))
    }
}

/// Updates are left only if the worker's runtime was shut down under it.
impl<K, U> Drop for Buffer<K, U> {
    fn drop(&mut self) {
        let buffer = &self.plan.name;
        let lost = self.memory.len();
        if lost > 0 {
            tracing::error!(
                buffer,
                lost,
                "write-behind lost updates: `close` it before exiting"
            );
        }
    }
}

//! The journal of a buffer with no Redis.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::{
    base::clock::{Clock, Time},
    base::error::Error,
    l2::{Backlog, Journal, Take, Taken, async_trait},
};

/// It has one consumer, so nothing needs to be held for it.
pub(super) struct InMemory {
    clock: Clock,
    source: String,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// The updates' ids count on from here.
    acknowledged: u64,
    updates: VecDeque<(Time, Vec<u8>)>,
}

impl InMemory {
    pub fn new(clock: Clock) -> Self {
        // A seeded instance would repeat this name in each run of a test, and a sink that stores
        // the last id of each source would then skip the new updates.
        let source = format!(
            "memory-{:016x}",
            crate::base::random::Random::default().token()
        );
        Self {
            clock,
            source,
            queue: Mutex::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.queue.lock().updates.len()
    }
}

#[async_trait]
impl Journal for InMemory {
    async fn append(&self, update: &[u8], capacity: usize) -> Result<bool, Error> {
        let updates = &mut self.queue.lock().updates;
        let has_room = updates.len() < capacity;
        if has_room {
            updates.push_back((self.clock.now(), update.to_vec()));
        }
        Ok(has_room)
    }

    async fn take(&self, request: Take) -> Result<Taken, Error> {
        let Queue {
            acknowledged,
            updates,
        } = &*self.queue.lock();
        let Some((oldest, _)) = updates.front() else {
            return Ok(Taken::default());
        };
        let is_due = updates.len() >= request.size || *oldest + request.age <= self.clock.now();
        let ids = acknowledged + 1..;
        let due = updates.iter().take(if is_due { request.size } else { 0 });
        Ok(Taken {
            source: self.source.clone(),
            backlog: Backlog {
                len: updates.len(),
                first: ids.start,
                last: acknowledged + updates.len() as u64,
            },
            updates: ids.zip(due.map(|(_, update)| update.clone())).collect(),
        })
    }

    async fn keep(&self, _: u64) -> Result<(), Error> {
        Ok(())
    }

    async fn acknowledge(&self, _: u64, _: &str, through: u64) -> Result<(), Error> {
        let mut queue = self.queue.lock();
        while queue.acknowledged < through && queue.updates.pop_front().is_some() {
            queue.acknowledged += 1;
        }
        Ok(())
    }
}

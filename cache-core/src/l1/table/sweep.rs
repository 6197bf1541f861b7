//! Frees the dead entries of a table that nobody is writing to, a few at a time.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::{
    shard::Removed,
    shards::{Shards, hash_of_shard},
};
use crate::base::clock::Time;

#[repr(align(64))]
pub(super) struct Sweep {
    /// No round has to begin before this time.
    due: AtomicU64,
    /// The shard that the current round has reached.
    shard: Mutex<Option<usize>>,
}

impl Default for Sweep {
    fn default() -> Self {
        Self {
            due: AtomicU64::new(Time::NEVER.0),
            shard: Mutex::new(None),
        }
    }
}

impl Sweep {
    /// Call it after the entry is in its shard, so that a round sees either the entry or this.
    pub fn by(&self, at: Time) {
        if at.0 < self.due.load(SeqCst) {
            self.due.fetch_min(at.0, SeqCst);
        }
    }

    /// Takes one short step, and returns whether there may be more to do.
    pub fn step(
        &self,
        shards: &Shards,
        invalidated: &AtomicU64,
        now: Time,
        removed: &mut Removed,
    ) -> bool {
        let now = now.min(Time(Time::NEVER.0 - 1));
        let mut reached = self.shard.lock();
        if reached.is_none() {
            if now.0 < self.due.load(SeqCst) {
                return false;
            }
            self.due.store(Time::NEVER.0, SeqCst);
        }
        let number = *reached.get_or_insert(0);
        let hash = hash_of_shard(number);
        // Read only now. Otherwise:
        // 1. This step reads `invalidated`.
        // 2. An invalidation raises it, and makes a round due.
        // 3. This step resets `due`, and so that invalidation's entries are not swept.
        let invalidated = invalidated.load(SeqCst);
        // Only a shard with work to do is locked for writing, which disturbs its readers.
        let shard = shards.read(hash, None);
        if now < shard.next_sweep() && shard.cleared >= invalidated {
            self.by(shard.next_sweep());
            let next = number + 1;
            *reached = (next < shards.count()).then_some(next);
        } else {
            drop(shard);
            shards.write(hash).sweep(now, invalidated, removed);
        }
        true
    }
}

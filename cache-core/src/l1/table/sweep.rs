//! Frees the dead entries of a table that nobody is writing to, a few at a time.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::{Cleanup, Table, shards::hash_of_shard};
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
}

impl Table {
    /// Takes one short step, and returns whether there may be more to do.
    pub fn sweep(&self, now: Time) -> bool {
        let now = now.min(Time(Time::NEVER.0 - 1));
        let mut cleanup = Cleanup::new(self);
        let (sweep, mut reached) = (&self.sweep, self.sweep.shard.lock());
        if reached.is_none() {
            if now.0 < sweep.due.load(SeqCst) {
                return false;
            }
            sweep.due.store(Time::NEVER.0, SeqCst);
        }
        let number = *reached.get_or_insert(0);
        let (hash, invalidated) = (hash_of_shard(number), self.invalidated());
        // Only a shard with work to do is locked for writing, which disturbs its readers.
        let shard = self.shards.read(hash, None);
        if now < shard.next_sweep() && shard.cleared >= invalidated {
            sweep.by(shard.next_sweep());
            *reached = Some(number + 1).filter(|next| *next < self.shards.count());
        } else {
            drop(shard);
            (self.shards.write(hash)).sweep(now, invalidated, &mut cleanup.removed);
        }
        true
    }
}

//! Which entry to evict next.

use hashlink::LinkedHashMap;

use super::{entry::EntryId, table::BATCH};

/// Freeing entries costs a system call, so a full cache evicts a few more than it must: this share
/// of its capacity at most, and no more than the index frees at a stroke.
const SPARE_SHARE: u64 = 128;

pub(super) struct Order {
    /// From the least to the most recently used.
    weights: LinkedHashMap<EntryId, u64>,
    capacity: u64,
    room: u64,
}

impl Order {
    pub fn new(capacity: u64) -> Self {
        Self {
            weights: LinkedHashMap::new(),
            capacity,
            room: capacity,
        }
    }

    /// Returns the entries that made room for it. `weight` is within the capacity.
    pub fn insert(&mut self, id: EntryId, weight: u64) -> Vec<EntryId> {
        let mut victims = Vec::new();
        if self.room < weight {
            let spare = weight.saturating_add(self.capacity / SPARE_SHARE);
            while let Some((&oldest, &frees)) = self.weights.front()
                && (self.room < weight || self.room + frees <= spare && victims.len() < BATCH)
            {
                self.remove(oldest);
                victims.push(oldest);
            }
        }
        self.room -= weight;
        self.room += self.weights.insert(id, weight).unwrap_or(0);
        victims
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn promote(&mut self, id: EntryId) {
        self.weights.to_back(&id);
    }

    pub fn remove(&mut self, id: EntryId) {
        self.room += self.weights.remove(&id).unwrap_or(0);
    }

    /// Gives back the memory of removed entries, once they are the bulk of it.
    pub fn shrink(&mut self) {
        if self.weights.len() < self.weights.capacity() / 8 {
            self.weights.shrink_to_fit();
        }
    }
}

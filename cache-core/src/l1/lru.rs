//! A table that keeps to its capacity.

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{
    entry::EntryId,
    order::Order,
    table::{AnyTable, Hold, Meta},
};
use crate::base::{key::AnyKey, value::AnyValue};

const DEFAULT_CAPACITY: u64 = 10_000;

/// An era passes each time this share of the capacity has been inserted. An entry is promoted at
/// most every second era, which costs a hot key nothing and stays close to exact LRU.
const ERAS_PER_CAPACITY: u64 = 32;

/// Any insert may replace the index's table, and the old one waits for that thread to flush.
const INSERTS_PER_FLUSH: u64 = 256;

pub(crate) struct Lru {
    era: Era,
    index: Arc<dyn AnyTable>,
    capacity: u64,
    /// An entry joins the index first and leaves it last, so none escapes eviction.
    order: Mutex<Order>,
    inserted: AtomicU64,
}

/// Every hit reads it, so it stays off the cache lines that inserts write.
#[repr(align(64))]
struct Era(AtomicU32);

impl Lru {
    pub fn new(index: Arc<dyn AnyTable>, capacity: Option<u64>) -> Self {
        let capacity = capacity.unwrap_or(DEFAULT_CAPACITY);
        Self {
            era: Era(AtomicU32::new(0)),
            index,
            capacity,
            order: Mutex::new(Order::new(capacity)),
            inserted: AtomicU64::new(0),
        }
    }

    pub fn hold(&self) -> Hold<'_> {
        self.index.hold()
    }

    #[inline]
    pub fn era(&self) -> u32 {
        self.era.0.load(Relaxed)
    }

    /// Notes a hit.
    #[inline]
    pub fn touch(&self, meta: &Meta) {
        if self.era().wrapping_sub(meta.promoted.load(Relaxed)) >= 2 {
            self.promote(meta);
        }
    }

    #[cold]
    fn promote(&self, meta: &Meta) {
        // A hit never waits. If the order is busy, the entry's next hit tries again.
        if let Some(mut order) = self.order.try_lock() {
            order.promote(meta.id);
            meta.promoted.store(self.era(), Relaxed);
        }
    }

    pub fn find(&self, key: &AnyKey, mut wanted: impl FnMut(&Meta) -> bool) -> Option<AnyValue> {
        self.index.find(key, &mut wanted)
    }

    pub fn inspect<T>(&self, key: &AnyKey, read: impl Fn(&Meta) -> T) -> Option<T> {
        let mut seen = None;
        self.find(key, |meta| {
            seen = Some(read(meta));
            false
        });
        seen
    }

    /// The caller holds the key's lock, and has removed its old entry. Returns how many it evicted.
    pub fn insert(&self, key: &AnyKey, value: &AnyValue, meta: Meta, weight: usize) -> u64 {
        let (id, weight) = (meta.id, weight.max(1) as u64);
        if weight > self.capacity || !self.index.insert(key, value, meta) {
            return 0;
        }
        let mut order = self.order.lock();
        let (victims, len) = (order.insert(id, weight), order.len());
        drop(order);
        let mut evicted = 0;
        if !victims.is_empty() {
            evicted = self.free(&victims);
        } else if len.is_power_of_two() {
            // In a table that is at most half full, most hits take one probe.
            self.index.reserve(len);
        } else if id.hash.is_multiple_of(INSERTS_PER_FLUSH) {
            self.index.flush(0);
        }

        let era_weight = self.capacity.div_ceil(ERAS_PER_CAPACITY);
        let before = self.inserted.fetch_add(weight, Relaxed);
        let eras = (before % era_weight).saturating_add(weight) / era_weight;
        if eras > 0 {
            self.era.0.fetch_add(eras as u32, Relaxed);
        }
        evicted
    }

    pub fn remove(&self, ids: &[EntryId]) {
        // One at a time, so that a long sweep holds up no insert.
        ids.iter().for_each(|id| self.order.lock().remove(*id));
        self.free(ids);
    }

    /// Takes entries out of the index, and returns how many were there.
    fn free(&self, ids: &[EntryId]) -> u64 {
        // A value's `Drop` may panic, so none runs until all are out.
        let _hold = self.hold();
        let removed = ids.iter().filter(|id| self.index.remove(**id)).count();
        self.index.flush(removed);
        removed as u64
    }

    /// Removes the entries that `is_dead` picks.
    pub fn sweep(&self, mut is_dead: impl FnMut(&Meta) -> bool) {
        let mut dead = Vec::new();
        self.index
            .for_each(&mut |meta| dead.extend(is_dead(meta).then_some(meta.id)));
        if !dead.is_empty() {
            self.remove(&dead);
            self.order.lock().shrink();
        }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }
}

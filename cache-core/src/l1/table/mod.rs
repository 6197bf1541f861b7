//! The table that holds one cache's entries, and keeps them within their bounds.
//!
//! It is split into shards, each with its own lock, index, eviction order and expiry. No step under
//! a lock takes time in proportion to more than one shard.

mod bounds;
mod column;
mod eviction;
mod expiry;
mod ghosts;
mod index;
mod lock;
mod memory;
mod pairs;
mod shard;
mod shards;
mod sweep;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

pub(crate) use bounds::Cleanup;
use lock::HandleGuard;
pub(crate) use lock::ReadGuard;
use memory::DEFAULT_LIMIT;
pub(crate) use memory::Memory;
pub(crate) use pairs::{Pairs, Stamp, TypedPairs};
pub(crate) use shard::{Meta, Row, Shard};
use shards::{NO_CAPACITY, Shards};
use sweep::Sweep;

use crate::{
    base::{
        clock::{Time, next_in_order},
        key::AnyKey,
        value::AnyValue,
    },
    config::Config,
    dependencies::EntryId,
    stats::Counters,
};

/// The most entries of a cache that has no `capacity`, and whose values may hide their size.
const CAPACITY_IF_UNSURE: u64 = 10_000;

/// What the table takes for each entry, besides its key and value.
const ENTRY_BYTES: usize = 112;

pub(crate) struct Table {
    shards: Shards,
    /// The place in order of the last invalidation of all entries.
    invalidated: AtomicU64,
    /// Weights and the capacity lose this many low bits, so that their sums can't overflow.
    weight_shift: u32,
    capacity: u64,
    /// The limit that it shares with other caches, if it has no capacity of its own.
    memory: Option<Arc<Memory>>,
    config: Arc<Config>,
    counters: Arc<Counters>,
    sweep: Sweep,
}

impl Table {
    pub fn new(
        config: Arc<Config>,
        counters: Arc<Counters>,
        memory: &Arc<Memory>,
        pairs: Box<dyn Pairs>,
    ) -> Arc<Self> {
        let options = &config.options;
        let capacity = match options.capacity {
            Some(capacity) => capacity,
            None if config.weigh.is_some() || config.sizing.sees_everything() => NO_CAPACITY,
            None => CAPACITY_IF_UNSURE,
        };
        let weight_shift = if capacity >> 48 == 0 { 0 } else { 16 };
        let memory = options.capacity.is_none().then(|| memory.clone());
        let has_extras = config.weigh.is_some() || options.audit > 0.0;
        let table = Arc::new(Self {
            shards: Shards::new(pairs, has_extras, memory.clone()),
            invalidated: AtomicU64::new(0),
            weight_shift,
            capacity: capacity >> weight_shift,
            memory,
            config,
            counters,
            sweep: Sweep::default(),
        });
        if let Some(memory) = &table.memory {
            memory.add(&table);
        }
        table
    }

    /// Locks the shard of `hash`, if this thread can do so cheaply. On rare occasions it lacks an
    /// entry that the table has.
    #[inline]
    pub fn try_handle(&self, hash: u64, thread: usize) -> Option<HandleGuard<'_, Shard>> {
        self.shards.try_handle(hash as u32, thread)
    }

    /// Shows `read` the shard and the slot of the key's entry.
    pub fn find<T>(&self, key: &AnyKey, read: impl FnOnce(&Shard, usize) -> T) -> Option<T> {
        let shard = self.read(key.hash, None);
        Some(read(&shard, shard.slot_of(key)?))
    }

    /// Locks the shard of `hash`. A `thread` that does so often gets a handle.
    pub fn read(&self, hash: u64, thread: Option<usize>) -> ReadGuard<'_, Shard> {
        self.shards.read(hash as u32, thread)
    }

    /// Whether the shard has no entry from before the last invalidation of all.
    #[inline]
    pub fn is_cleared(&self, shard: &Shard) -> bool {
        shard.cleared == self.invalidated()
    }

    #[inline]
    pub fn invalidated(&self) -> u64 {
        self.invalidated.load(SeqCst)
    }

    pub fn invalidate_all(&self) {
        self.invalidated.fetch_max(next_in_order(), SeqCst);
        self.sweep.by(Time(0));
    }

    /// Copies, weighs and measures an entry, which runs the user's code and so needs no lock.
    /// `None` if it could never fit.
    pub fn row(&self, key: &AnyKey, value: &AnyValue, meta: Meta) -> Option<Row> {
        let config = &self.config;
        let weighed = config.weigh.as_ref().map(|weigh| weigh(value));
        // That is what a `weigh` that failed gives.
        if weighed == Some(usize::MAX) {
            return None;
        }
        let (weight, weighed_bytes) = match self.memory {
            Some(_) => (1, weighed),
            None => (weighed.unwrap_or(1) as u64 >> self.weight_shift, None),
        };
        let quiet_until = config.options.quiet_until(&meta.life, meta.leaves_at);
        let limit = self.memory.as_ref().map(|memory| memory.limit());
        let most = usize::try_from(limit.unwrap_or(DEFAULT_LIMIT)).unwrap_or(usize::MAX);
        let value_bytes = match weighed_bytes {
            Some(bytes) => bytes.max(size_of_val(&**value)),
            None => config.sizing.of(&**value, most),
        };
        let (pair, key_bytes) = self.shards.pair(key, value, Stamp::new(quiet_until));
        let node_bytes = meta.node.as_ref().map_or(0, |node| node.bytes());
        let bytes = value_bytes.saturating_add(key_bytes + node_bytes + ENTRY_BYTES);

        let weight = weight.max(1);
        if weight > self.capacity || limit.is_some_and(|limit| bytes as u64 > limit) {
            return None;
        }
        Some(Row {
            hash: key.hash as u32,
            pair,
            meta,
            weight,
            bytes: bytes.try_into().unwrap_or(u32::MAX),
        })
    }

    /// Makes `row` the key's entry, in place of any other. It also frees a few dead entries, so
    /// that they can't pile up however fast new ones come.
    pub fn insert(&self, key: &AnyKey, row: Row, cleanup: &mut Cleanup<'_>) {
        let mut shard = self.shards.write(row.hash);
        let old = shard.slot_of(key).map(|slot| shard.remove(slot));
        let is_replacement = old.is_some();
        cleanup.removed.extend(old);
        // That time has only just passed, and saves a look at the clock.
        shard.sweep(
            row.meta.known_good,
            self.invalidated(),
            &mut cleanup.removed,
        );
        if !shard.admits(&row) {
            return cleanup.removed.push(row);
        }
        let leaves_at = row.meta.leaves_at;
        cleanup.note_insert(&row);
        shard.push(row, is_replacement);
        cleanup.evict_from(&mut shard);
        drop(shard);
        self.sweep.by(leaves_at);
    }

    pub fn remove(&self, key: &AnyKey, cleanup: &mut Cleanup<'_>) {
        // Most invalidations find nothing, and should not take the readers' handles away.
        if let Some(born) = self.find(key, |shard, slot| shard.meta(slot).born) {
            let hash = key.hash;
            self.remove_by_id(EntryId { hash, born }, cleanup);
        }
    }

    pub fn remove_by_id(&self, id: EntryId, cleanup: &mut Cleanup<'_>) {
        let mut shard = self.shards.write(id.hash as u32);
        let slot = shard.slot_of_born(id.hash as u32, id.born);
        cleanup.removed.extend(slot.map(|slot| shard.remove(slot)));
    }

    pub fn entries(&self) -> u64 {
        self.shards.size().entries
    }

    pub fn bytes(&self) -> u64 {
        self.shards.size().bytes
    }
}

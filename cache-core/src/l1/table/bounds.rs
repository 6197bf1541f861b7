//! What follows a change to the table: evicting down to its bounds, and freeing what was removed.

use super::{
    Table,
    shard::{Removed, Row},
    shards::{Writer, hash_of_shard},
};
use crate::{base::runtime::dispose, stats::Counter};

/// An insert evicts at most this many entries under its own lock.
const EVICTIONS_PER_LOCK: usize = 8;

/// Work that must wait until the caller has released its locks. Dropping this does it.
pub(crate) struct Cleanup<'a> {
    table: &'a Table,
    pub(super) removed: Removed,
    inserted: Option<Inserted>,
}

struct Inserted {
    /// Its hash and its place in order.
    id: (u32, u64),
    /// An insert frees no more than it took, so none is caught up in another's long eviction.
    weight_owed: u64,
    bytes: u64,
}

impl<'a> Cleanup<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self {
            table,
            removed: Removed::new(),
            inserted: None,
        }
    }

    /// Frees a row that will not go into the table after all.
    pub fn discard(&mut self, row: Row) {
        self.removed.push(row);
    }

    pub(super) fn note_insert(&mut self, row: &Row) {
        self.inserted = Some(Inserted {
            id: (row.hash, row.meta.born),
            weight_owed: row.weight,
            bytes: row.bytes.into(),
        });
    }

    /// Makes room in the shard that took the entry, which saves a lock, unless that shard is small.
    pub(super) fn evict_from(&mut self, shard: &mut Writer<'_>) {
        let table = self.table;
        let Some(inserted) = &mut self.inserted else {
            return;
        };
        let share = table.capacity / table.shards.count() as u64;
        for _ in 0..EVICTIONS_PER_LOCK {
            if inserted.weight_owed > 0
                && shard.total_weight() > table.capacity
                && shard.size.weight > share - share / 8
                && let Some(row) = shard.evict(Some(inserted.id))
            {
                table.counters.add(Counter::Evictions);
                inserted.weight_owed = inserted.weight_owed.saturating_sub(row.weight);
                self.removed.push(row);
            } else {
                return;
            }
        }
    }
}

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        if let Some(mut inserted) = self.inserted.take() {
            let table = self.table;
            while inserted.weight_owed > 0
                && table.shards.size().weight > table.capacity
                && let Some((weight, _)) = table.evict(Some(inserted.id))
            {
                inserted.weight_owed = inserted.weight_owed.saturating_sub(weight);
            }
            if let Some(memory) = &table.memory {
                memory.make_room(inserted.bytes, Some((table, inserted.id)));
            }
            table.shards.split(table.capacity);
        }
        while let Some(row) = self.removed.pop() {
            dispose(row);
        }
    }
}

impl Table {
    /// Evicts and frees an entry other than `spared`, and returns its weight and its bytes.
    pub(super) fn evict(&self, spared: Option<(u32, u64)>) -> Option<(u64, u64)> {
        let shards = &self.shards;
        // The count of evictions takes the shards in turn.
        let start = self.counters.get(Counter::Evictions) as usize % shards.count();
        let hash = |offset| hash_of_shard(start + offset);
        // The heavier of two, which keeps the shards about equal.
        let weight = |offset| shards.read(hash(offset), None).size.weight;
        let first = usize::from(weight(1) > weight(0));
        let row = (first..first + shards.count())
            .find_map(|offset| shards.write(hash(offset)).evict(spared))?;
        self.counters.add(Counter::Evictions);
        let freed = (row.weight, row.bytes.into());
        dispose(row);
        Some(freed)
    }
}

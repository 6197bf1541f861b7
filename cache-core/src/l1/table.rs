//! The lock-free table that answers hits.

use std::{
    cell::Cell,
    hash::{Hash, Hasher},
    sync::{Arc, atomic::AtomicU32},
};

use nohash_hasher::BuildNoHashHasher;
use papaya::{Equivalent, Guard, LocalGuard, ResizeMode};

use super::{dependencies::Node, entry::EntryId};
use crate::{
    base::{
        clock::Time,
        key::{AnyKey, Key},
        value::{AnyValue, view},
    },
    config::Life,
};

/// Further keys are not stored. If entries crowd a table that is under half full, papaya copies it
/// to one of the same size, again and again, until memory runs out.
const MOST_WITH_ONE_HASH: usize = 4;

/// papaya frees a thread's batch of removed entries by itself once it has one more than this.
pub(super) const BATCH: usize = 31;

/// In this order, so that what a hit reads is side by side.
#[repr(C)]
pub(crate) struct Row<K, V> {
    pub key: K,
    pub value: V,
    pub meta: Meta,
}

#[repr(C)]
pub(crate) struct Meta {
    /// Until then, a hit has nothing to decide.
    pub quiet_until: Time,
    /// The era in which the LRU order last heard of this entry.
    pub promoted: AtomicU32,
    /// The age, in milliseconds, at which an audit last found the value right.
    pub verified: AtomicU32,
    pub id: EntryId,
    pub life: Life,
    /// When the load ended, or the L2 read was sent.
    pub known_good: Time,
    pub leaves_at: Time,
    /// `None` if only its key and its function can invalidate it.
    pub node: Option<Arc<Node>>,
}

pub(crate) struct Table<K, V> {
    table: Set<Row<K, V>>,
    /// A flush does nothing if the batch has fewer entries than there are threads in the index.
    /// This table shares the index's batches, and each write to it adds an entry.
    padding: Box<Set<u64>>,
}

type Set<K> = papaya::HashMap<K, (), BuildNoHashHasher<u64>>;

/// Looks for the entry with this hash that the closure accepts.
struct Probe<F>(u64, F);

impl<F> Hash for Probe<F> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0);
    }
}

impl<K, V, F: Fn(&Row<K, V>) -> bool> Equivalent<Row<K, V>> for Probe<F> {
    #[inline]
    fn equivalent(&self, entry: &Row<K, V>) -> bool {
        self.1(entry)
    }
}

impl<K, V> Hash for Row<K, V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.meta.id.hash);
    }
}

impl<K, V> PartialEq for Row<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.meta.id == other.meta.id
    }
}

impl<K, V> Eq for Row<K, V> {}

impl<K: Key, V: Send + 'static> Table<K, V> {
    pub fn new() -> Self {
        // An incremental resize leaves removed entries in the old table, where they hide their key's
        // next entry from a probe by key. An invalidation would miss it, and it would come back.
        let table = papaya::HashMap::builder().resize_mode(ResizeMode::Blocking);
        // Share it no further: a table that is dropped frees all of the collector's garbage.
        let collector = Arc::default();
        let table = table.shared_collector(Arc::clone(&collector));
        let padding = papaya::HashMap::builder().shared_collector(collector);
        let padding = Box::new(padding.hasher(Default::default()).build());
        padding.pin().insert(0, ());
        let table = table.hasher(Default::default()).build();
        Self { table, padding }
    }

    #[inline]
    pub fn pin(&self) -> Pinned<'_, K, V> {
        Pinned(self, self.table.guard())
    }
}

/// Keeps the entries that it finds from being freed.
pub(crate) struct Pinned<'a, K, V>(&'a Table<K, V>, LocalGuard<'a>);

impl<K, V> Pinned<'_, K, V> {
    #[inline]
    pub fn get(&self, hash: u64, matches: impl Fn(&K) -> bool) -> Option<&Row<K, V>> {
        let probe = Probe(hash, |entry: &Row<K, V>| matches(&entry.key));
        let Self(Table { table, .. }, guard) = self;
        Some(table.get_key_value(&probe, guard)?.0)
    }

    /// A small number that no other live thread has. It saves a hit a second look at thread-locals.
    #[inline]
    pub fn thread(&self) -> usize {
        self.1.thread_id()
    }
}

/// Until it is dropped, this thread frees no entry. Any use of the index may otherwise run a
/// value's `Drop`, which must not happen under a lock.
pub(crate) type Hold<'a> = LocalGuard<'a>;

/// An [`Table`] without its types.
pub(crate) trait AnyTable: Send + Sync {
    fn hold(&self) -> Hold<'_>;
    /// Shows `wanted` the key's entry, and clones the value if it says so.
    fn find(&self, key: &AnyKey, wanted: &mut dyn FnMut(&Meta) -> bool) -> Option<AnyValue>;
    /// The caller has removed the key's old entry, and keeps other writers of the key out.
    /// Returns whether it is stored.
    fn insert(&self, key: &AnyKey, value: &AnyValue, meta: Meta) -> bool;
    /// Grows the table, if `more` entries would crowd it.
    fn reserve(&self, more: usize);
    /// The entry waits in this thread's batch until there are dozens, or until a flush.
    fn remove(&self, id: EntryId) -> bool;
    /// Frees the entries that this thread has just `removed`, and the tables that it has replaced.
    /// It costs a system call that interrupts other cores.
    fn flush(&self, removed: usize);
    fn for_each(&self, visit: &mut dyn FnMut(&Meta));
    fn len(&self) -> usize;
}

impl<K: Key, V: Clone + Send + Sync + 'static> AnyTable for Table<K, V> {
    fn hold(&self) -> Hold<'_> {
        self.table.guard()
    }

    fn find(&self, key: &AnyKey, wanted: &mut dyn FnMut(&Meta) -> bool) -> Option<AnyValue> {
        let (index, typed) = (self.pin(), key.get::<K>());
        let entry = index.get(key.hash, |other| other == typed)?;
        wanted(&entry.meta).then(|| Arc::new(entry.value.clone()) as AnyValue)
    }

    fn insert(&self, key: &AnyKey, value: &AnyValue, meta: Meta) -> bool {
        let alike = Cell::new(0);
        let count = Probe(key.hash, |entry: &Row<K, V>| {
            alike.set(alike.get() + usize::from(entry.meta.id.hash == key.hash));
            alike.get() == MOST_WITH_ONE_HASH
        });
        let table = self.table.pin();
        if table.contains_key(&count) {
            return false;
        }
        let (key, value) = (key.get::<K>().clone(), view::<V>(value).clone());
        table.insert(Row { key, value, meta }, ()).is_none()
    }

    fn reserve(&self, more: usize) {
        self.table.pin().reserve(more);
    }

    fn remove(&self, id: EntryId) -> bool {
        let probe = Probe(id.hash, |entry: &Row<K, V>| entry.meta.id == id);
        self.table.pin().remove(&probe).is_some()
    }

    fn flush(&self, removed: usize) {
        let guard = self.table.guard();
        for _ in removed % (BATCH + 1)..BATCH {
            self.padding.insert(0, (), &guard);
        }
        guard.flush();
    }

    fn for_each(&self, visit: &mut dyn FnMut(&Meta)) {
        self.table.pin().keys().for_each(|entry| visit(&entry.meta));
    }

    fn len(&self) -> usize {
        self.table.len()
    }
}

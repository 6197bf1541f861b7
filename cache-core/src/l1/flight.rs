//! Loads in progress: what callers wait on, and what invalidations mark.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use nohash_hasher::IntMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::dependencies::Node;
use crate::base::{
    clock::{Time, next_in_order},
    key::AnyKey,
    value::{AnyValue, SharedError},
};

/// The nodes of the tags that a key has from the start.
pub(crate) type Tags = SmallVec<[Arc<Node>; 1]>;

/// The call that leads some flights. While it loads, nested calls find it in their context.
pub(crate) struct Leader {
    parent: Option<Arc<Leader>>,
    /// Whether this call, or one around it, loads a batch.
    pub within_batch: bool,
    /// The place in order at which the load began.
    load_began: AtomicU64,
    /// When the call last showed progress. `takeover_after` counts from here.
    active_at: AtomicU64,
    /// Set once a running load waits for this call, which then must not queue behind `max_loads`.
    is_needed: AtomicBool,
    needed: Notify,
}

impl Leader {
    pub fn new(parent: Option<Arc<Self>>, batched: bool, now: Time) -> Arc<Self> {
        Arc::new(Self {
            within_batch: batched || parent.as_ref().is_some_and(|parent| parent.within_batch),
            parent,
            load_began: AtomicU64::new(0),
            active_at: AtomicU64::new(now.0),
            is_needed: AtomicBool::new(false),
            needed: Notify::new(),
        })
    }

    pub fn parent(&self) -> Option<&Arc<Self>> {
        self.parent.as_ref()
    }

    pub fn is_nested_in(&self, other: &Arc<Self>) -> bool {
        std::iter::successors(self.parent(), |leader| leader.parent())
            .any(|leader| Arc::ptr_eq(leader, other))
    }

    pub fn need(&self) {
        self.is_needed.store(true, SeqCst);
        self.needed.notify_one();
    }

    pub async fn until_needed(&self) {
        if !self.is_needed.load(SeqCst) {
            self.needed.notified().await;
        }
    }

    pub fn begin_load(&self, now: Time) {
        self.load_began.store(next_in_order(), SeqCst);
        self.show_progress(now);
    }

    pub fn load_began(&self) -> u64 {
        self.load_began.load(SeqCst)
    }

    pub fn show_progress(&self, now: Time) {
        self.active_at.store(now.0, SeqCst);
    }

    pub fn active_at(&self) -> Time {
        Time(self.active_at.load(SeqCst))
    }
}

/// Who may wait for a flight.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Waiters {
    Anyone,
    /// A refresh: only callers that have nowhere else to find the old value.
    LastResort,
    /// An audit or a write.
    Nobody,
}

/// How a flight ended.
#[derive(Clone)]
pub(crate) enum FlightResult {
    Value(AnyValue),
    /// The load failed, and this old value stands in.
    Fallback(AnyValue),
    Error(SharedError),
    /// The load failed, and it was the last of this many in a row.
    Failed(u8),
    /// The leader went away.
    Abandoned,
}

/// One attempt to get one key's value, from L2 or the origin.
pub(crate) struct Flight {
    pub key: AnyKey,
    /// Its place in order, which its entry inherits.
    pub born: u64,
    pub tags: Tags,
    pub leader: Arc<Leader>,
    pub waiters: Waiters,
    marked: AtomicBool,
    result: OnceLock<FlightResult>,
    finished: Notify,
}

impl Flight {
    pub fn is_marked(&self) -> bool {
        self.marked.load(SeqCst)
    }

    pub fn is_finished(&self) -> bool {
        self.result.get().is_some()
    }

    pub(super) fn finish(&self, result: FlightResult) {
        if self.result.set(result).is_ok() {
            self.finished.notify_waiters();
        }
    }

    pub async fn result(&self) -> FlightResult {
        loop {
            let finished = self.finished.notified();
            match self.result.get() {
                Some(result) => return result.clone(),
                None => finished.await,
            }
        }
    }
}

type Shard = IntMap<AnyKey, SmallVec<[Arc<Flight>; 1]>>;

#[derive(Default)]
pub(crate) struct Flights([Mutex<Shard>; 8]);

impl Flights {
    fn shard(&self, hash: u64) -> &Mutex<Shard> {
        &self.0[(hash >> 32) as usize % self.0.len()]
    }

    pub fn wait_for_lock(&self, hash: u64) {
        drop(self.shard(hash).lock());
    }

    pub fn lock<'a>(&'a self, key: &'a AnyKey) -> KeyLock<'a> {
        let shard = self.shard(key.hash).lock();
        KeyLock { shard, key }
    }
}

/// One key's flights. Whoever changes the key's L1 entry holds this too, so that a store can't
/// slip between an invalidation's mark and its removal.
pub(crate) struct KeyLock<'a> {
    shard: MutexGuard<'a, Shard>,
    pub key: &'a AnyKey,
}

impl KeyLock<'_> {
    pub fn flights(&self) -> &[Arc<Flight>] {
        self.shard.get(self.key).map_or(&[], |flights| flights)
    }

    /// A marked flight stores nothing in L1 and takes no new waiters.
    pub fn mark_all(&self) {
        self.flights()
            .iter()
            .for_each(|flight| flight.marked.store(true, SeqCst));
    }

    pub fn add(&mut self, leader: Arc<Leader>, waiters: Waiters, tags: Tags) -> Arc<Flight> {
        let flight = Arc::new(Flight {
            key: self.key.clone(),
            born: next_in_order(),
            tags,
            leader,
            waiters,
            marked: AtomicBool::new(false),
            result: OnceLock::new(),
            finished: Notify::new(),
        });
        self.shard
            .entry(self.key.clone())
            .or_default()
            .push(flight.clone());
        flight
    }

    pub fn remove(&mut self, flight: &Arc<Flight>) {
        let Some(flights) = self.shard.get_mut(self.key) else {
            return;
        };
        flights.retain(|other| !Arc::ptr_eq(other, flight));
        if flights.is_empty() {
            self.shard.remove(self.key);
        }
    }
}

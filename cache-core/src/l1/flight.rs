//! Loads in progress: what callers wait on, and what invalidations mark.

use std::collections::VecDeque;
use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use nohash_hasher::IntMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::entry::Entry;
use crate::{
    base::{
        clock::{Time, next_in_order},
        key::AnyKey,
        value::{AnyValue, SharedError},
    },
    dependencies::{Leader, Load, Node},
};

/// The nodes of the tags that a key has from the start.
pub(crate) type Tags = SmallVec<[Arc<Node>; 1]>;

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
    Value(Answer),
    Failed(Failure),
    /// Its outcome is for its leader alone, so each waiter has to load for itself.
    Unshared,
    /// The leader went away.
    Abandoned,
}

/// A value for the callers of a flight.
#[derive(Clone)]
pub(crate) struct Answer {
    pub value: AnyValue,
    pub loaded_at: Time,
    /// As [`Entry::node`].
    pub node: Option<Arc<Node>>,
    /// Whether the flight waited for a load, here or on another instance.
    pub was_loaded: bool,
}

impl From<Entry> for Answer {
    fn from(
        Entry {
            value, life, node, ..
        }: Entry,
    ) -> Self {
        Self {
            value,
            loaded_at: life.loaded_at,
            node,
            was_loaded: false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Failure {
    /// `None` if the error can't be copied.
    pub error: Option<SharedError>,
    /// How many loads of the key have failed in a row, this one included.
    pub count: u8,
    /// Until then, later callers get the error too.
    pub shared_until: Option<Time>,
}

/// One attempt to get one key's value, from L2 or the origin.
pub(crate) struct Flight {
    pub key: AnyKey,
    /// Its place in order, which its entry inherits.
    pub born: u64,
    pub tags: Tags,
    pub leader: Arc<Leader>,
    pub waiters: Waiters,
    /// An old value that it found in L2, which may stand in if the load fails.
    pub old: Mutex<Option<Entry>>,
    /// The run of the body that it waits for, once that has begun.
    pub load: OnceLock<Arc<Load>>,
    /// It does not while an invalidation of its key waits in the outbox.
    pub reads_l2: AtomicBool,
    marked: AtomicBool,
    result: OnceLock<FlightResult>,
    finished: Notify,
}

impl Flight {
    /// Whether its key was invalidated or got a newer value, or its load read something that was.
    pub fn is_marked(&self) -> bool {
        self.marked.load(SeqCst) || self.load.get().is_some_and(|load| !load.is_clean())
    }

    /// The call that runs its load. With `window`, that may be another than its leader.
    pub fn runner(&self) -> &Arc<Leader> {
        self.load.get().map_or(&self.leader, |load| &load.leader)
    }

    /// The failure that callers still share, under `error_ttl`.
    pub fn lasting_failure(&self, now: Time) -> Option<&Failure> {
        match self.result.get()? {
            FlightResult::Failed(failure) if Some(now) < failure.shared_until => Some(failure),
            _ => None,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.result.get().is_some()
    }

    /// Nobody else can get hold of it any more, so a leader that is alone has nobody to wake.
    fn finish(self: &Arc<Self>, result: FlightResult) {
        if self.result.set(result).is_ok() && Arc::strong_count(self) > 1 {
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
pub(crate) struct Flights {
    shards: [Mutex<Shard>; 8],
    /// Those that stay in their shard to share an error, oldest first.
    failed: Mutex<VecDeque<Arc<Flight>>>,
}

const MOST_FAILED: usize = 10_000;
const MOST_FAILED_WITH_VALUES: usize = 256;

impl Flights {
    fn shard(&self, hash: u64) -> &Mutex<Shard> {
        &self.shards[(hash >> 32) as usize % self.shards.len()]
    }

    pub fn finish(&self, flight: &Arc<Flight>, result: FlightResult) {
        if let FlightResult::Failed(Failure {
            shared_until: Some(_),
            ..
        }) = result
        {
            flight.finish(result);
            self.failed.lock().push_back(flight.clone());
            // An old value is held outside the memory limit.
            let most = match flight.old.lock().is_some() {
                true => MOST_FAILED_WITH_VALUES,
                false => MOST_FAILED,
            };
            return self.forget_failed(|_, count| count > most);
        }
        // It leaves first, so that a waiter who tries again does not find it.
        self.lock(&flight.key).remove(flight);
        flight.finish(result);
    }

    pub fn sweep(&self, now: Time) {
        self.forget_failed(|oldest, _| oldest.lasting_failure(now).is_none());
    }

    fn forget_failed(&self, is_over: impl Fn(&Flight, usize) -> bool) {
        let pop = || {
            let mut failed = self.failed.lock();
            is_over(failed.front()?, failed.len()).then(|| failed.pop_front())?
        };
        while let Some(flight) = pop() {
            self.lock(&flight.key).remove(&flight);
        }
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
            old: Mutex::new(None),
            load: OnceLock::new(),
            reads_l2: AtomicBool::new(false),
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

    fn remove(&mut self, flight: &Arc<Flight>) {
        let Some(flights) = self.shard.get_mut(self.key) else {
            return;
        };
        flights.retain(|other| !Arc::ptr_eq(other, flight));
        if flights.is_empty() {
            self.shard.remove(self.key);
            if self.shard.capacity() > 1024.max(16 * self.shard.len()) {
                self.shard.shrink_to_fit();
            }
        }
    }
}

//! One cache's part of L1: which of its entries and flights still count.

use std::sync::{
    Arc,
    atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
};

use super::{
    dependencies::{Holder, Node},
    entry::{Entry, EntryId},
    flight::{Flight, FlightResult, Flights, KeyLock},
    lru::Lru,
    table::{AnyTable, Meta},
    trust::Trust,
};
use crate::{
    base::{
        clock::{Time, nanos, next_in_order},
        key::AnyKey,
    },
    config::Config,
    stats::{Counter, Counters, Outcome, Stats},
};

pub(crate) struct L1 {
    pub config: Arc<Config>,
    pub counters: Arc<Counters>,
    trust: Arc<Trust>,
    /// In nanoseconds, if the cache has its own.
    max_lag: Option<u64>,
    entries: Lru,
    flights: Flights,
    /// The place in order of the last invalidation of the whole cache.
    invalidated: AtomicU64,
    /// No entry dies before this time.
    next_sweep: AtomicU64,
}

/// Whether an entry may be used at all, fresh or not.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    Usable,
    /// It may have missed invalidations for longer than `max_lag`.
    Lagging,
    /// Invalidated, or past its time in L1.
    Dead,
}

impl L1 {
    pub fn new(config: Arc<Config>, trust: Arc<Trust>, table: Arc<dyn AnyTable>) -> Arc<Self> {
        Arc::new(Self {
            counters: Arc::new(Counters::new(&config.names.label)),
            trust,
            max_lag: config.options.max_lag.map(nanos),
            entries: Lru::new(table, config.options.capacity),
            flights: Flights::default(),
            invalidated: AtomicU64::new(0),
            next_sweep: AtomicU64::new(Time::NEVER.0),
            config,
        })
    }

    /// The shortcut of an ordinary hit: the entry is [usable](Self::status), fresh and due for
    /// nothing. It writes nothing.
    #[inline]
    pub fn is_plainly_fresh(&self, meta: &Meta, now: Time) -> bool {
        now < meta.quiet_until
            && meta.id.born > self.invalidated.load(SeqCst)
            && !self.trust.is_walking()
            && self.is_within_lag(Time(0), now)
    }

    pub fn status(&self, meta: &Meta, now: Time) -> Status {
        if now >= meta.leaves_at || self.is_invalidated(meta.id.born, meta.node.as_slice()) {
            Status::Dead
        } else if self.is_within_lag(meta.known_good, now) {
            Status::Usable
        } else {
            Status::Lagging
        }
    }

    #[inline]
    pub fn is_within_lag(&self, known_good: Time, now: Time) -> bool {
        self.trust.is_within_lag(known_good, self.max_lag, now)
    }

    fn is_invalidated(&self, born: u64, nodes: &[Arc<Node>]) -> bool {
        born < self.invalidated.load(SeqCst) || !nodes.iter().all(|node| node.is_valid(&self.trust))
    }

    /// Whether nothing has invalidated or replaced what the flight is fetching.
    pub fn is_current(&self, flight: &Flight) -> bool {
        !flight.is_marked() && !self.is_invalidated(flight.born, &flight.tags)
    }

    #[inline]
    pub fn count_hit(&self, meta: &Meta, thread: usize, outcome: Outcome) {
        self.counters.hit(thread, outcome);
        self.entries.touch(meta);
    }

    /// A copy of the key's entry, if `wanted` accepts it.
    pub fn find(&self, key: &AnyKey, wanted: impl Fn(&Meta) -> bool) -> Option<Entry> {
        let mut seen = None;
        let value = self.entries.find(key, |meta| {
            seen = wanted(meta).then(|| (meta.life, meta.known_good, meta.node.clone()));
            seen.is_some()
        })?;
        let (life, known_good, node) = seen?;
        Some(Entry {
            value,
            life,
            known_good,
            node,
        })
    }

    pub fn inspect<T>(&self, key: &AnyKey, read: impl Fn(&Meta) -> T) -> Option<T> {
        self.entries.inspect(key, read)
    }

    /// Locks the key's flights and its entry.
    pub fn lock<'a>(&'a self, key: &'a AnyKey) -> KeyLock<'a> {
        self.flights.lock(key, Some(self.entries.hold()))
    }

    /// Makes `entry` the key's entry, or leaves it with none.
    pub fn replace(
        self: &Arc<Self>,
        lock: &KeyLock<'_>,
        flight: &Flight,
        entry: Option<&Entry>,
        now: Time,
    ) {
        self.remove(lock);
        let options = &self.config.options;
        let Some(entry) = entry.filter(|_| options.use_l1) else {
            return;
        };
        let id = EntryId {
            hash: lock.key.hash,
            born: flight.born,
        };
        let node = (!flight.tags.is_empty() || entry.node.is_some()).then(|| {
            let node = Node::of_entry(Arc::<Self>::downgrade(self), id);
            let sources = flight.tags.iter().chain(&entry.node);
            sources.for_each(|source| node.depend_on(source));
            node
        });
        // A walk that marks the node after this check then waits for the lock, and finds the entry.
        if self.is_invalidated(flight.born, node.as_slice()) {
            return;
        }
        let leaves_at = options.leaves_l1(&entry.life, now);
        let meta = Meta {
            quiet_until: options.quiet_until(&entry.life, leaves_at),
            promoted: AtomicU32::new(self.entries.era()),
            verified: AtomicU32::new(0),
            id,
            life: entry.life,
            known_good: entry.known_good,
            leaves_at,
            node,
        };
        let weigh = self.config.weigh.as_ref();
        let weight = weigh.map_or(1, |weigh| weigh(&entry.value));
        let evicted = self.entries.insert(lock.key, &entry.value, meta, weight);
        self.counters.add_many(Counter::Evictions, evicted);
        self.sweep_by(leaves_at);
    }

    /// The flight leaves the table first, so that a waiter who tries again does not find it.
    pub fn finish(&self, flight: &Arc<Flight>, result: FlightResult) {
        self.flights.lock(&flight.key, None).remove(flight);
        flight.finish(result);
    }

    fn remove(&self, lock: &KeyLock<'_>) {
        if let Some(id) = self.inspect(lock.key, |meta| meta.id) {
            self.entries.remove(&[id]);
        }
    }

    fn sweep_by(&self, at: Time) {
        if at.0 < self.next_sweep.load(SeqCst) {
            self.next_sweep.fetch_min(at.0, SeqCst);
        }
    }

    pub fn invalidate_key(&self, key: &AnyKey) {
        let lock = self.lock(key);
        lock.mark_all();
        self.remove(&lock);
    }

    pub fn invalidate_all(&self) {
        self.invalidated.fetch_max(next_in_order(), SeqCst);
        self.sweep_by(Time(0));
    }

    /// Frees the entries that are dead.
    pub fn sweep(&self, now: Time) {
        if self.next_sweep.load(SeqCst) > now.0 {
            return;
        }
        self.next_sweep.store(Time::NEVER.0, SeqCst);
        self.entries.sweep(|meta| {
            let is_dead = self.status(meta, now) == Status::Dead;
            if !is_dead {
                self.sweep_by(meta.leaves_at);
            }
            is_dead
        });
    }

    pub fn stats(&self) -> Stats {
        Stats::of(&self.counters, self.entries.len())
    }

    pub fn publish_metrics(&self) {
        self.counters.publish(self.entries.len());
    }
}

impl Holder for L1 {
    fn remove_entry(&self, id: EntryId) {
        // An insert that saw a valid node may still hold the lock.
        self.flights.wait_for_lock(id.hash);
        self.entries.remove(&[id]);
    }
}

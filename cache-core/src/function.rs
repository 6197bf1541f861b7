//! One cache on one instance, without its types: which entries and flights still count.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicU32, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    clock::{Time, nanos, next_in_order},
    flight::{Flight, Flights, KeyLock},
    key::{AnyKey, bounded},
    l1::{AnyIndex, EntryId, L1, Meta},
    l2::Address,
    limiter::Limiter,
    observe::{Audits, Counters, Outcome},
    policy::Life,
    retries::Retries,
    shape::AnyValue,
    shared::Shared,
    spec::{NameSource, Spec},
    tags::{Tags, any_invalidated},
};

pub(crate) struct Function {
    pub instance: Arc<Shared>,
    pub spec: Arc<Spec>,
    /// In nanoseconds, if the function has its own.
    max_lag: Option<u64>,
    pub counters: Counters,
    pub l1: L1,
    pub flights: Flights,
    pub retries: Retries,
    pub limiter: Option<Arc<Limiter>>,
    pub audits: Mutex<Audits>,
    /// The place in order of the last invalidation of the whole function.
    invalidated: AtomicU64,
    /// No entry expires before this time.
    first_expiry: AtomicU64,
    /// The instance's count of invalidations at the last sweep.
    swept: AtomicU64,
}

/// A value, with what it takes to judge it.
#[derive(Clone)]
pub(crate) struct Found {
    pub value: AnyValue,
    pub life: Life,
    pub known_good: Time,
}

/// What invalidations can call a key's entry.
pub(crate) struct Labels {
    pub cells: Tags,
    /// `None` if the entry can't be in L2.
    pub address: Option<Arc<Address>>,
}

impl Function {
    pub fn new(spec: Arc<Spec>, instance: Arc<Shared>, index: Arc<dyn AnyIndex>) -> Self {
        Self {
            instance,
            max_lag: spec.policy.max_lag.map(nanos),
            counters: Counters::new(&spec.names.label),
            l1: L1::new(index, spec.policy.capacity),
            flights: Flights::default(),
            retries: Retries::default(),
            limiter: spec.policy.max_loads.map(Limiter::new),
            audits: Mutex::default(),
            invalidated: AtomicU64::new(0),
            first_expiry: AtomicU64::new(Time::NEVER.0),
            swept: AtomicU64::new(0),
            spec,
        }
    }

    /// The whole test of an ordinary hit. It writes nothing.
    #[inline]
    pub fn is_plainly_fresh(&self, meta: &Meta, now: Time) -> bool {
        now < meta.quiet_until
            && meta.checked.load(Relaxed) == self.instance.invalidations()
            && self.instance.trusts(Time(0), self.max_lag, now)
    }

    #[inline]
    pub fn count_hit(&self, meta: &Meta, thread: usize, outcome: Outcome) {
        self.counters.hit(thread, outcome);
        self.l1.touch(meta);
    }

    /// Whether an entry may be used at all, fresh or not.
    pub fn is_usable(&self, meta: &Meta, now: Time) -> bool {
        self.trusts(meta.known_good, now) && self.is_alive(meta, now)
    }

    pub fn trusts(&self, known_good: Time, now: Time) -> bool {
        self.instance.trusts(known_good, self.max_lag, now)
    }

    fn is_alive(&self, meta: &Meta, now: Time) -> bool {
        // Read first: an invalidation that this check misses will have moved the count on.
        let invalidations = self.instance.invalidations();
        if meta.checked.load(Relaxed) != invalidations {
            if self.is_invalidated(meta.id.born, &meta.tags) {
                return false;
            }
            meta.checked.store(invalidations, Relaxed);
        }
        now < self.spec.policy.leaves_l1(&meta.life, meta.known_good)
    }

    fn is_invalidated(&self, born: u64, tags: &Tags) -> bool {
        born < self.invalidated.load(SeqCst) || any_invalidated(tags)
    }

    /// Whether nothing has invalidated or replaced what the flight is fetching.
    pub fn is_current(&self, flight: &Flight) -> bool {
        !flight.is_marked() && !self.is_invalidated(flight.born, &flight.tags)
    }

    pub fn labels(&self, key: &AnyKey) -> Labels {
        let (names, text) = (&self.spec.names, key.text());
        let tags = self.spec.tags.iter().flat_map(|tags| tags(key));
        let mut tags: Vec<_> = tags.map(bounded).collect();
        if names.source == NameSource::Attribute && names.entries != names.function {
            // Whoever invalidates by name can't list the instantiations.
            tags.push(bounded(text.id(&names.function)));
        }
        let mut cells: Tags = tags
            .iter()
            .map(|tag| self.instance.tags.cell(tag))
            .collect();
        if !text.is_recoverable() {
            // An invalidation by id can't name this key, so it finds the entry as it would a tag.
            cells.push(self.instance.tags.cell(&text.id(&names.entries)));
        }
        let in_l2 = self.spec.wire.is_some() && self.instance.link().is_some();
        if in_l2 && !text.is_exact {
            self.counters
                .refuse("its key does not decode back to itself");
        }
        let address = (in_l2 && text.is_exact).then(|| {
            let (id, function) = (text.id(&names.entries), names.function.clone());
            Arc::new(Address { id, function, tags })
        });
        Labels { cells, address }
    }

    /// Locks the key's flights and its L1 entry.
    pub fn lock<'a>(&'a self, key: &'a AnyKey) -> KeyLock<'a> {
        self.flights.lock(key, Some(self.l1.hold()))
    }

    /// Makes `found` the key's L1 entry, or leaves it with none.
    pub fn replace(&self, lock: &KeyLock<'_>, flight: &Flight, found: Option<&Found>) {
        self.remove(lock);
        let policy = &self.spec.policy;
        let Some(Found {
            value,
            life,
            known_good,
        }) = found.filter(|_| policy.use_l1)
        else {
            return;
        };
        let invalidations = self.instance.invalidations();
        if self.is_invalidated(flight.born, &flight.tags) {
            return;
        }
        let meta = Meta {
            quiet_until: policy.quiet_until(life, *known_good),
            checked: AtomicU64::new(invalidations),
            promoted: AtomicU32::new(self.l1.era()),
            verified: AtomicU32::new(0),
            id: EntryId {
                hash: lock.key.hash,
                born: flight.born,
            },
            life: *life,
            known_good: *known_good,
            tags: flight.tags.clone(),
        };
        let weight = self.spec.weigh.as_ref().map_or(1, |weigh| weigh(value));
        self.l1.insert(lock.key, value, meta, weight);
        self.expect_expiry(policy.leaves_l1(life, *known_good));
    }

    fn remove(&self, lock: &KeyLock<'_>) {
        if let Some(id) = self.l1.inspect(lock.key, |meta| meta.id) {
            self.l1.remove(&[id]);
        }
    }

    fn expect_expiry(&self, at: Time) {
        if at.0 < self.first_expiry.load(SeqCst) {
            self.first_expiry.fetch_min(at.0, SeqCst);
        }
    }

    pub fn invalidate_key(&self, key: &AnyKey) {
        let lock = self.lock(key);
        lock.mark_all();
        self.remove(&lock);
    }

    /// Hits see it once the instance has counted it.
    pub fn invalidate_all(&self) {
        self.invalidated.fetch_max(next_in_order(), SeqCst);
    }

    /// Frees what has expired or was invalidated.
    pub fn sweep(&self, now: Time) {
        let invalidations = self.instance.invalidations();
        let invalidated = self.swept.swap(invalidations, SeqCst) != invalidations;
        if invalidated || self.first_expiry.load(SeqCst) <= now.0 {
            self.first_expiry.store(Time::NEVER.0, SeqCst);
            self.l1.sweep(|meta| {
                let alive = self.is_alive(meta, now);
                if alive {
                    self.expect_expiry(self.spec.policy.leaves_l1(&meta.life, meta.known_good));
                }
                !alive
            });
        }
        self.retries.sweep(now);
    }

    /// The life of a value whose load just ended.
    pub fn found(&self, value: AnyValue, took: Duration) -> Option<Found> {
        let now = self.instance.clock.now();
        let life = self.spec.life(&value, now, took, &self.instance.random)?;
        Some(Found {
            value,
            life,
            known_good: now,
        })
    }
}

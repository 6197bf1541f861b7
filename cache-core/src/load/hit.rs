//! The hit path, which is compiled for each key and value type. Inlining it into the caller saves
//! an eighth of a hit, and is left out of debug builds to keep them quick.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::quality::RandomState;

use super::{
    cache::{AnyCache, Services},
    call::Call,
    context,
    freshness::Freshness,
    slot::Miss,
};
use crate::{
    base::{
        clock::Time,
        error::Error,
        key::{AnyKey, AsKey, Key},
        value::AnyValue,
    },
    config::{
        Config,
        shape::{Convert, Shape},
    },
    l1::{Entry, L1, Meta, Status, Table},
    stats::Outcome,
};

/// One cache on one instance.
pub struct TypedCache<K, S: Shape> {
    hasher: RandomState,
    table: Arc<Table<K, S::Stored>>,
    cache: Arc<AnyCache>,
    convert: Convert<S::Output>,
}

impl<K, S: Shape> Clone for TypedCache<K, S> {
    fn clone(&self) -> Self {
        Self {
            hasher: self.hasher.clone(),
            table: self.table.clone(),
            cache: self.cache.clone(),
            convert: self.convert,
        }
    }
}

/// What L1 says to a call.
pub enum Lookup<R> {
    /// The answer.
    Hit(R),
    /// There is more to do.
    Miss(Call<R>),
}

impl<K: Key, S: Shape> TypedCache<K, S> {
    /// Fails if the instance has a cache of this name.
    pub(crate) fn new(
        config: Arc<Config>,
        convert: Convert<S::Output>,
        services: Services,
    ) -> Result<Self, Error> {
        let (hasher, table) = (config.hasher.clone(), Arc::new(Table::new()));
        let l1 = L1::new(config, services.invalidator.trust.clone(), table.clone());
        services.invalidator.registry.add(&l1)?;
        let cache = Arc::new(AnyCache::new(l1, services));
        Ok(Self {
            hasher,
            table,
            cache,
            convert,
        })
    }

    pub(crate) fn cache(&self) -> &Arc<AnyCache> {
        &self.cache
    }

    pub(crate) fn convert(&self) -> Convert<S::Output> {
        self.convert
    }

    #[inline]
    pub(crate) fn hash<Q: ?Sized + std::hash::Hash>(&self, key: &Q) -> u64 {
        self.hasher.hash_one(key)
    }

    /// Answers from L1, or starts the read path.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn lookup<Q: ?Sized + AsKey<K, Form>, Form>(&self, key: &Q) -> Lookup<S::Output> {
        match self.hit(key, |_, stored| stored.clone()) {
            Ok(stored) => Lookup::Hit(S::output(stored)),
            Err(miss) => Lookup::Miss(self.miss(key.to_key(), miss)),
        }
    }

    #[cold]
    pub(crate) fn miss(&self, key: K, miss: Option<Box<Miss>>) -> Call<S::Output> {
        let key = AnyKey::new(self.hash(&key), key);
        Call::new(&self.cache, Miss::slot(miss, key), self.convert)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn hit<Q: ?Sized + AsKey<K, Form>, Form, T>(
        &self,
        key: &Q,
        read: impl FnOnce(&K, &S::Stored) -> T,
    ) -> Result<T, Option<Box<Miss>>> {
        self.hit_by(self.hash(key), |other| key.matches(other), read)
    }

    /// Takes no lock, allocates nothing and writes only to this thread's memory.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn hit_by<T>(
        &self,
        hash: u64,
        matches: impl Fn(&K) -> bool,
        read: impl FnOnce(&K, &S::Stored) -> T,
    ) -> Result<T, Option<Box<Miss>>> {
        let cache = &self.cache;
        let table = self.table.pin();
        let entry = table.get(hash, matches).ok_or(None)?;
        let now = cache.clock.now();
        let (meta, is_negative) = (&entry.meta, S::value(&entry.value).is_none());
        if cache.l1.is_plainly_fresh(meta, now) && context::is_plain() {
            cache.l1.count_hit(
                meta,
                table.thread(),
                Outcome::L1Hit.unless_negative(is_negative),
            );
        } else {
            let value = || Arc::new(entry.value.clone()) as AnyValue;
            consider(cache, meta, table.thread(), is_negative, now, &value)?;
        }
        Ok(read(&entry.key, &entry.value))
    }

    pub(crate) fn peek(&self, hash: u64, matches: impl Fn(&K) -> bool) -> Option<S::Stored> {
        let now = self.cache.clock.now();
        let table = self.table.pin();
        let entry = table.get(hash, matches)?;
        let is_fresh =
            now < entry.meta.life.fresh_until && is_visible(&self.cache, &entry.meta, now);
        is_fresh.then(|| entry.value.clone())
    }
}

/// Whether this call may use the entry.
fn is_visible(cache: &AnyCache, meta: &Meta, now: Time) -> bool {
    let suits_context = || {
        let load = context::enclosing_load();
        !context::is_bypassed() && meta.id.born > cache.unheard_before(load.as_ref())
    };
    (context::is_plain() || suits_context()) && cache.l1.status(meta, now) == Status::Usable
}

/// Judges an entry that is not plainly fresh, and counts the hit if it is one.
#[cold]
fn consider(
    cache: &AnyCache,
    meta: &Meta,
    thread: usize,
    is_negative: bool,
    now: Time,
    value: &dyn Fn() -> AnyValue,
) -> Result<(), Option<Box<Miss>>> {
    if !is_visible(cache, meta, now) {
        return Err(None);
    }
    let served = Freshness::of(cache, meta.id.hash, &meta.life, now).served(Outcome::L1Hit);
    let (outcome, job) = served.map_err(|attempt| Box::new(Miss::Load(attempt)))?;
    cache
        .l1
        .count_hit(meta, thread, outcome.unless_negative(is_negative));
    let Some(job) = job else { return Ok(()) };
    let found = Entry {
        value: value(),
        life: meta.life,
        known_good: meta.known_good,
        node: None,
    };
    Err(Some(Box::new(Miss::Job(found, job))))
}

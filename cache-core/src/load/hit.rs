//! The hit path, which is compiled for each key and value type. Inlining it into the caller saves
//! an eighth of a hit, and is left out of debug builds to keep them quick.

use std::{hash::BuildHasher, marker::PhantomData, sync::Arc};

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
        thread,
    },
    config::{
        Config,
        shape::{Convert, Shape},
    },
    l1::{L1, Meta, Shard, Status, TypedPairs},
    stats::Outcome,
};

/// One cache on one instance.
pub struct TypedCache<K, S: Shape> {
    hasher: RandomState,
    cache: Arc<AnyCache>,
    convert: Convert<S::Output>,
    key: PhantomData<fn(K)>,
}

impl<K, S: Shape> Clone for TypedCache<K, S> {
    fn clone(&self) -> Self {
        Self {
            hasher: self.hasher.clone(),
            cache: self.cache.clone(),
            convert: self.convert,
            key: PhantomData,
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
        let (hasher, trust) = (config.hasher.clone(), services.invalidator.trust.clone());
        let pairs = TypedPairs::<K, S::Stored>::boxed();
        let l1 = L1::new(config, trust, &services.memory, pairs);
        services.invalidator.registry.add(&l1)?;
        let cache = Arc::new(AnyCache::new(l1, services));
        Ok(Self {
            hasher,
            cache,
            convert,
            key: PhantomData,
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

    /// Allocates nothing. A thread that keeps hitting writes only to its own memory.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn hit_by<T>(
        &self,
        hash: u64,
        matches: impl Fn(&K) -> bool,
        read: impl FnOnce(&K, &S::Stored) -> T,
    ) -> Result<T, Option<Box<Miss>>> {
        let (cache, thread) = (&*self.cache, thread::number());
        let now = cache.clock.now();
        let shard = cache.l1.table.read_for_hit(hash, thread);
        let (slot, pair) = shard.get::<K, S::Stored>(hash, matches).ok_or(None)?;
        let is_negative = S::value(&pair.value).is_none();
        let outcome =
            match cache.l1.is_plainly_fresh(&shard, &pair.stamp, now) && context::is_plain() {
                true => Outcome::L1Hit.unless_negative(is_negative),
                false => consider(cache, hash, &shard, slot, is_negative)?,
            };
        pair.stamp.mark_used();
        cache.counters.hit(thread, outcome);
        Ok(read(&pair.key, &pair.value))
    }

    pub(crate) fn peek(&self, hash: u64, matches: &dyn Fn(&K) -> bool) -> Option<S::Stored> {
        let shard = self.cache.l1.table.read(hash);
        let (slot, pair) = shard.get::<K, S::Stored>(hash, matches)?;
        let (meta, now) = (shard.meta(slot), self.cache.clock.now());
        if now < meta.life.fresh_until && is_visible(&self.cache, meta, now) {
            return Some(pair.value.clone());
        }
        None
    }
}

/// Whether a call may use the entry. One in a context that is not plain takes another way.
fn is_visible(cache: &AnyCache, meta: &Meta, now: Time) -> bool {
    context::is_plain() && cache.is_on() && cache.l1.status(meta, now) == Status::Usable
}

/// Judges an entry that is not plainly fresh, and returns how it counts if it is a hit.
#[cold]
fn consider(
    cache: &AnyCache,
    hash: u64,
    shard: &Shard,
    slot: usize,
    is_negative: bool,
) -> Result<Outcome, Option<Box<Miss>>> {
    let (meta, now) = (shard.meta(slot), cache.clock.now());
    if !is_visible(cache, meta, now) {
        return Err(None);
    }
    let served = Freshness::of(cache, hash, &meta.life, now).served(Outcome::L1Hit);
    let (outcome, job) = served.map_err(|attempt| Box::new(Miss::Load(attempt)))?;
    let outcome = outcome.unless_negative(is_negative);
    let Some(job) = job else { return Ok(outcome) };
    cache.counters.request(outcome);
    Err(Some(Box::new(Miss::Job(shard.entry(slot), job))))
}

//! The hit path, which is compiled for each key and value type. Inlining it into the caller saves
//! an eighth of a hit, and is left out of debug builds to keep them quick.

use std::{borrow::Borrow, hash::BuildHasher, marker::PhantomData, sync::Arc};

use super::{
    cache::AnyCache, call::Call, context, freshness::Freshness, open::OpenCache, slot::Miss,
};
use crate::{
    base::{
        clock::Time,
        key::{AsKey, Key},
        thread,
    },
    config::shape::{Convert, Shape},
    l1::{Meta, Shard, Status},
    stats::Outcome,
};

/// One cache on one instance, which it owns or borrows, with its types.
pub struct TypedCache<K, S, O = OpenCache> {
    open: O,
    types: PhantomData<fn(K, S)>,
}

/// What L1 says to a call.
pub enum Lookup<R> {
    /// The answer.
    Hit(R),
    /// There is more to do.
    Miss(Call<R>),
}

impl<K: Key, S: Shape, O: Borrow<OpenCache>> TypedCache<K, S, O> {
    #[inline]
    pub(crate) fn new(open: O) -> Self {
        Self {
            open,
            types: PhantomData,
        }
    }

    pub(crate) fn cache(&self) -> &Arc<AnyCache> {
        &self.open.borrow().cache
    }

    #[inline]
    pub(crate) fn hash<Q: ?Sized + std::hash::Hash>(&self, key: &Q) -> u64 {
        self.open.borrow().hasher.hash_one(key)
    }

    /// Answers from L1, or starts the read path.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn lookup<Q: ?Sized + AsKey<K, Form>, Form>(&self, key: &Q) -> Lookup<S::Output> {
        let read = |_: &K, stored: &S::Stored| S::output(stored.clone());
        match self.hit_by(self.hash(key), |other| key.matches(other), read) {
            Ok(output) => Lookup::Hit(output),
            Err(miss) => Lookup::Miss(self.miss(key.to_key(), miss)),
        }
    }

    #[cold]
    pub(crate) fn miss(&self, key: K, miss: Option<Box<Miss>>) -> Call<S::Output> {
        let cache = &self.open.borrow().cache;
        let slot = Miss::slot(miss, cache.config.any_key(key));
        Call::new(cache, slot, const { Convert::of::<S>() })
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
        let (cache, thread) = (&*self.open.borrow().cache, thread::number());
        let now = cache.clock.now();
        let shard = cache.l1.table.read_for_hit(hash, thread);
        let Some((slot, pair)) = shard.get::<K, S::Stored>(hash, matches) else {
            return Err(None);
        };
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
        let shard = self.cache().l1.table.read(hash);
        let (slot, pair) = shard.get::<K, S::Stored>(hash, matches)?;
        let (meta, now) = (shard.meta(slot), self.cache().clock.now());
        if now < meta.life.fresh_until && is_visible(self.cache(), meta, now) {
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

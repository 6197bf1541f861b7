//! Drives the read path for a list of ids, each of which is an entry.

use std::sync::Arc;

use nohash_hasher::IntSet;

use super::{
    background::{Jobs, KeyCheck, OwnedBody},
    batch_types::{BatchOutput, BatchTypes, Map},
    cache::AnyCache,
    context::{self, Context},
    deadline::Deadlines,
    hit::TypedCache,
    origin::{Failed, Output, Values},
    read::{Mode, Read},
    slot::{Miss, Slot},
    turn::Turn,
    window::MOST_IDS,
};
use crate::{
    base::{
        key::{AnyKey, AsKey, Key},
        value::{AnyValue, SharedError, take, unbox},
    },
    config::{shape::Shape, sharing::Share},
    stats::Outcome,
};

/// One call of a batch function.
pub struct Batch<K, R: BatchTypes> {
    ids: Ids<K, R>,
    found: Map<R>,
    unread: Unread,
    read: Option<Box<Read>>,
    jobs: Vec<Jobs>,
    error: Option<SharedError>,
}

/// The slots of the chunks to come. Each chunk has its own time budget.
struct Unread {
    cache: Arc<AnyCache>,
    context: Context,
    deadlines: Deadlines,
    window_key: Option<AnyKey>,
    has_background_work: bool,
    slots: std::vec::IntoIter<Slot>,
}

impl Unread {
    fn next_chunk(&mut self) -> Option<Box<Read>> {
        let chunk = self.slots.by_ref().take(MOST_IDS);
        (chunk.len() > 0).then_some(())?;
        let mut read = Read::new(self.cache.clone(), &self.context, Mode::Call, chunk);
        (read.deadlines, read.window_key) = (self.deadlines.clone(), self.window_key.clone());
        // A builder's cache does not know beforehand that it is read in batches.
        if let Some(leader) = Arc::get_mut(&mut read.leader) {
            leader.within_batch = true;
        }
        if self.has_background_work {
            read.allow_background_work();
        }
        Some(read)
    }
}

/// A read counts its slots as it is dropped, so a batch that ends early counts all its ids.
impl Drop for Unread {
    fn drop(&mut self) {
        while self.next_chunk().is_some() {}
    }
}

/// Moves between keys and the function's ids and map.
struct Ids<K, R: BatchTypes> {
    id_of: fn(&K) -> &R::Id,
    share: Share,
}

impl<K, R: BatchTypes> Clone for Ids<K, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, R: BatchTypes> Copy for Ids<K, R> {}

impl<K: Key, R: BatchOutput> Ids<K, R> {
    fn of<'a>(self, keys: impl IntoIterator<Item = &'a AnyKey>) -> Vec<R::Id> {
        keys.into_iter()
            .map(|key| (self.id_of)(key.get()).clone())
            .collect()
    }

    fn untyped<'a>(self, keys: impl IntoIterator<Item = &'a AnyKey>, output: R) -> Output {
        let mut map = output
            .into_map()
            .map_err(|error| Failed::new(error, self.share))?;
        let value = |key: &AnyKey| Arc::new(map.remove((self.id_of)(key.get()))) as AnyValue;
        let values = keys.into_iter().map(value).collect();
        let strays = (!map.is_empty()).then(|| Box::new(Vec::from_iter(map)) as _);
        Ok(Values { values, strays })
    }

    fn owned(self, keys: Vec<AnyKey>, body: impl Future<Output = R> + Send + 'static) -> OwnedBody {
        Box::pin(async move {
            let output = body.await;
            self.untyped(&keys, output)
        })
    }

    fn insert(self, found: &mut Map<R>, key: &AnyKey, value: AnyValue) {
        let value = take::<Option<R::Value>>(value);
        found.extend(value.map(|value| ((self.id_of)(key.get()).clone(), value)));
    }
}

impl<K: Key, S: Shape> TypedCache<K, S> {
    /// Takes what L1 has, and leaves the rest to [`Batch::next`]. `others_of` gives the parts of a
    /// key that are not its id.
    pub fn batch<R, Q, Form, Others: Key>(
        &self,
        keys: impl Iterator<Item = Q>,
        id_of: fn(&K) -> &R::Id,
        others_of: fn(&K) -> Others,
        has_background_work: bool,
    ) -> Batch<K, R>
    where
        R: BatchOutput<Shape = S, One = <S as Shape>::Output>,
        S: Shape<Stored = Option<<R as BatchTypes>::Value>>,
        Q: AsKey<K, Form>,
    {
        let (cache, context) = (self.cache(), Context::current());
        let ids = Ids {
            id_of,
            share: cache.config.share_error,
        };
        let mut found = Map::<R>::with_capacity_and_hasher(keys.size_hint().0, Default::default());
        let (mut slots, mut missed) = (Vec::new(), IntSet::default());
        for key in keys {
            // An `observe` must not hear of an old value that a repeat of its id then replaces.
            let hit = match context::is_plain() {
                true => self.hit(&key, |key, stored| {
                    found.extend(stored.clone().map(|value| (id_of(key).clone(), value)));
                }),
                false => Err(None),
            };
            let Err(miss) = hit else { continue };
            let key = AnyKey::new(self.hash(&key), key.to_key());
            if let Some(value) = (!context::is_plain())
                .then(|| cache.hit_in(&context, &key))
                .flatten()
            {
                ids.insert(&mut found, &key, value);
            } else if missed.insert(key.clone()) {
                slots.push(Miss::slot(miss, key));
            } else if !matches!(miss.as_deref(), Some(Miss::Job(..))) && !context.is_bypassed {
                // A repeated id shares the first one's load. One with a job was a hit.
                cache.counters.request(Outcome::Coalesced);
            }
        }
        let first = slots
            .first()
            .filter(|_| cache.config.options.window.is_some());
        let unread = Unread {
            window_key: first.map(|slot| cache.config.any_key(others_of(slot.key.get()))),
            deadlines: Deadlines::of_call(cache),
            cache: cache.clone(),
            context,
            has_background_work,
            slots: slots.into_iter(),
        };
        Batch {
            ids,
            found,
            unread,
            read: None,
            jobs: Vec::new(),
            error: None,
        }
    }
}

impl<K: Key, R: BatchOutput> Batch<K, R> {
    /// The ids to call the function with, until there are none left.
    pub async fn next(&mut self) -> Option<Vec<R::Id>> {
        Turn.await;
        while self.error.is_none() {
            let read = self.read.take().or_else(|| self.unread.next_chunk())?;
            let read = self.read.insert(read);
            let strays = read
                .strays
                .take()
                .map(|strays| unbox::<Vec<(R::Id, R::Value)>>(strays));
            self.found.extend(strays.into_iter().flatten());
            if read.next().await {
                return Some(self.ids.of(read.keys_to_load()));
            }
            self.jobs.extend(read.take_jobs());
            for (key, answer) in read.answers() {
                match answer {
                    Ok(value) => self.ids.insert(&mut self.found, key, value),
                    Err(error) => self.error = Some(error),
                }
            }
            self.read = None;
        }
        None
    }

    /// Loads the ids that [`next`](Self::next) gave. Returns the call's output if it has failed.
    pub async fn load(&mut self, body: impl Future<Output = R>) -> Option<R> {
        let read = self.read.as_mut()?;
        let values = {
            let output = read.load(body).await;
            let output = output.map(|output| self.ids.untyped(read.keys_to_load(), output));
            match read.check(output) {
                Ok(values) => values,
                Err(failed) => return failed.map(R::from_error),
            }
        };
        read.store(values).await;
        None
    }

    /// Whether the load may outlive the call, and so should go to [`load_owned`](Self::load_owned).
    pub fn may_move_load(&self) -> bool {
        self.read.as_ref().is_some_and(|read| read.may_move_load())
    }

    /// Like [`load`](Self::load), for a body that borrows nothing.
    pub async fn load_owned(
        &mut self,
        check: KeyCheck,
        body: impl Future<Output = R> + Send + 'static,
    ) -> Option<R> {
        let read = self.read.as_mut()?;
        let body = self.ids.owned(read.keys_to_load().cloned().collect(), body);
        let failed = read.load_owned(check, body).await?;
        Some(R::from_error(failed))
    }

    /// Ids that were served and are due for a refresh or an audit, a chunk at a time.
    pub fn take_refresh(&mut self) -> Option<BatchRefresh<K, R>> {
        Some(BatchRefresh {
            jobs: self.jobs.pop()?,
            ids: self.ids,
        })
    }

    /// The call's output.
    pub fn finish(self) -> R {
        match &self.error {
            None => R::from_map(self.found),
            Some(error) => R::from_error(error()),
        }
    }
}

/// See [`Batch::take_refresh`].
pub struct BatchRefresh<K, R: BatchTypes> {
    jobs: Jobs,
    ids: Ids<K, R>,
}

impl<K: Key, R: BatchOutput> BatchRefresh<K, R> {
    /// Runs `body` behind the call.
    pub fn spawn<F>(self, check: KeyCheck, body: impl FnOnce(Vec<R::Id>) -> F + Send + 'static)
    where
        F: Future<Output = R> + Send + 'static,
    {
        let ids = self.ids;
        let owned = move |keys: Vec<AnyKey>| {
            let body = body(ids.of(&keys));
            ids.owned(keys, body)
        };
        self.jobs.spawn(check, Box::new(owned));
    }
}

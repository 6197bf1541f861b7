//! Drives the read path for a list of ids, each of which is an entry.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use nohash_hasher::IntSet;

use super::{
    background::Background,
    cache::AnyCache,
    context,
    hit::TypedCache,
    read::{Read, Values},
    slot::{Miss, Slot},
    turn::Turn,
};
use crate::{
    base::{
        key::{AnyKey, AsKey, Key},
        value::{AnyValue, SharedError, copy_error, take},
    },
    config::shape::{Convert, Fallible, Optional, Shape},
    stats::Outcome,
};

/// The most ids in one load or one request to L2. Each chunk has its own time budget.
const CHUNK: usize = 1000;

/// The types within what a batch function returns.
///
/// Its impls have no bounds. When the compiler proves a future `Send` it forgets lifetimes, so it
/// could not resolve these types for a `Box<dyn Error>` if that took proving it `'static`.
#[diagnostic::on_unimplemented(
    message = "a `batch` function returns `HashMap<Id, V>` or a `Result` of it, not `{Self}`"
)]
pub trait BatchTypes {
    /// The map's key.
    type Id;
    /// The map's value.
    type Value;
    /// The map's hasher.
    type Hasher;
    /// What the function would return for one id.
    type One;
}

impl<I, V, H> BatchTypes for HashMap<I, V, H> {
    type Id = I;
    type Value = V;
    type Hasher = H;
    type One = Option<V>;
}

impl<I, V, H, E> BatchTypes for Result<HashMap<I, V, H>, E> {
    type Id = I;
    type Value = V;
    type Hasher = H;
    type One = Result<Option<V>, E>;
}

/// What a batch function returns.
pub trait BatchOutput:
    BatchTypes<
        Id: Hash + Eq + Clone + Send + 'static,
        Value: Clone + Send + Sync + 'static,
        Hasher: BuildHasher + Default,
        One: 'static,
    > + Sized
    + 'static
{
    /// The shape of `One`.
    type Shape: Shape<Output = Self::One, Stored = Option<Self::Value>>;

    #[doc(hidden)]
    fn into_map(self) -> Result<Map<Self>, Self::One>;
    #[doc(hidden)]
    fn from_map(map: Map<Self>) -> Self;
    #[doc(hidden)]
    fn from_failure(failure: Self::One) -> Self;
}

type Map<R> = HashMap<<R as BatchTypes>::Id, <R as BatchTypes>::Value, <R as BatchTypes>::Hasher>;

impl<I, V, H> BatchOutput for HashMap<I, V, H>
where
    I: Hash + Eq + Clone + Send + 'static,
    V: Clone + Send + Sync + 'static,
    H: BuildHasher + Default + 'static,
{
    type Shape = Optional<V>;

    fn into_map(self) -> Result<Self, Option<V>> {
        Ok(self)
    }
    fn from_map(map: Self) -> Self {
        map
    }
    fn from_failure(_: Option<V>) -> Self {
        unreachable!("only a `Result` fails")
    }
}

impl<I, V, H, E: 'static> BatchOutput for Result<HashMap<I, V, H>, E>
where
    I: Hash + Eq + Clone + Send + 'static,
    V: Clone + Send + Sync + 'static,
    H: BuildHasher + Default + 'static,
{
    type Shape = Fallible<Optional<V>, E>;

    fn into_map(self) -> Result<HashMap<I, V, H>, Self::One> {
        self.map_err(Err)
    }
    fn from_map(map: HashMap<I, V, H>) -> Self {
        Ok(map)
    }
    fn from_failure(failure: Self::One) -> Self {
        failure.map(|_| HashMap::default())
    }
}

/// One call of a batch function.
pub struct Batch<K, R: BatchTypes> {
    ids: Ids<K, R>,
    found: Map<R>,
    unread: Unread,
    read: Option<Box<Read>>,
    refreshes: Vec<Background>,
    error: Option<SharedError>,
}

/// The slots of the chunks to come.
struct Unread {
    cache: Arc<AnyCache>,
    slots: std::vec::IntoIter<Slot>,
}

impl Unread {
    fn next_chunk(&mut self) -> Option<Box<Read>> {
        let chunk = self.slots.by_ref().take(CHUNK);
        (chunk.len() > 0).then(|| Read::new(self.cache.clone(), chunk))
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
    convert: Convert<R::One>,
}

impl<K: Key, R: BatchOutput> Ids<K, R> {
    fn of<'a>(&self, keys: impl IntoIterator<Item = &'a AnyKey>) -> Vec<R::Id> {
        keys.into_iter()
            .map(|key| (self.id_of)(key.get()).clone())
            .collect()
    }

    fn values<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a AnyKey>,
        output: R,
    ) -> Result<Values, R::One> {
        let mut map = output.into_map()?;
        let value = |key: &AnyKey| Arc::new(map.remove((self.id_of)(key.get()))) as AnyValue;
        Ok(keys.into_iter().map(value).collect())
    }
}

impl<K: Key, S: Shape> TypedCache<K, S> {
    /// Takes what L1 has, and leaves the rest to [`Batch::next`].
    pub fn batch<R, Q, Form>(
        &self,
        keys: impl Iterator<Item = Q>,
        id_of: fn(&K) -> &R::Id,
    ) -> Batch<K, R>
    where
        R: BatchOutput<Shape = S, One = <S as Shape>::Output>,
        S: Shape<Stored = Option<<R as BatchTypes>::Value>>,
        Q: AsKey<K, Form>,
    {
        let mut found = Map::<R>::with_capacity_and_hasher(keys.size_hint().0, Default::default());
        let (mut slots, mut missed) = (Vec::new(), IntSet::default());
        for key in keys {
            let hit = self.hit(&key, |key, stored| {
                found.extend(stored.clone().map(|value| (id_of(key).clone(), value)));
            });
            if let Err(miss) = hit {
                let key = AnyKey::new(self.hash(&key), key.to_key());
                if missed.insert(key.clone()) {
                    slots.push(Miss::slot(miss, key));
                } else if !matches!(miss.as_deref(), Some(Miss::Job(..))) && !context::is_bypassed()
                {
                    // A repeated id shares the first one's load. One with a job was a hit.
                    self.cache().counters.request(Outcome::Coalesced);
                }
            }
        }
        Batch {
            ids: Ids {
                id_of,
                convert: self.convert(),
            },
            found,
            unread: Unread {
                cache: self.cache().clone(),
                slots: slots.into_iter(),
            },
            read: None,
            refreshes: Vec::new(),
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
            if read.next().await {
                return Some(self.ids.of(read.keys_to_load()));
            }
            self.refreshes.extend(read.take_jobs());
            for (key, answer) in read.answers() {
                match answer.map(take::<Option<R::Value>>) {
                    Ok(value) => self
                        .found
                        .extend(value.map(|value| ((self.ids.id_of)(key.get()).clone(), value))),
                    Err(error) => self.error = Some(error),
                }
            }
            self.read = None;
        }
        None
    }

    /// Loads the ids that [`next`](Self::next) gave. Returns the call's output if it has failed.
    pub async fn load(&mut self, load: impl Future<Output = R>) -> Option<R> {
        let read = self.read.as_mut()?;
        let values = {
            let output = read.load(load).await;
            match self.ids.values(read.keys_to_load(), output) {
                Ok(values) => values,
                Err(failure) => {
                    let stood_in = read.fail((self.ids.convert.share)(&failure));
                    return (!stood_in).then(|| R::from_failure(failure));
                }
            }
        };
        read.store(values).await;
        None
    }

    /// Ids that were served and are due for a refresh or an audit, a chunk at a time.
    pub fn take_refresh(&mut self) -> Option<BatchRefresh<K, R>> {
        let ids = Ids {
            id_of: self.ids.id_of,
            convert: self.ids.convert,
        };
        Some(BatchRefresh {
            background: self.refreshes.pop()?,
            ids,
        })
    }

    /// The call's output.
    pub fn finish(self) -> R {
        match &self.error {
            None => R::from_map(self.found),
            Some(error) => R::from_failure(copy_error(error)),
        }
    }
}

/// See [`Batch::take_refresh`].
pub struct BatchRefresh<K, R: BatchTypes> {
    background: Background,
    ids: Ids<K, R>,
}

impl<K: Key, R: BatchOutput> BatchRefresh<K, R> {
    /// Runs `load` behind the call.
    pub fn spawn<F>(self, load: impl FnOnce(Vec<R::Id>) -> F + Send + 'static)
    where
        F: Future<Output = R> + Send + 'static,
    {
        let Self { background, ids } = self;
        background.spawn(Box::new(move |keys| {
            Box::pin(async move {
                let output = load(ids.of(&keys)).await;
                ids.values(&keys, output)
                    .map_err(|failure| (ids.convert.share)(&failure))
            })
        }));
    }
}

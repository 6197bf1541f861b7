//! Describes a cache. The macro's expansion goes through here too.

use std::{any::type_name, fmt, hash::BuildHasher, marker::PhantomData, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{cache::Cache, instance::Instance};
use crate::{
    base::{
        error::Error,
        key::{AnyKey, Key},
        value::view,
    },
    codec::{self, Codec},
    config::{
        Config, NameSource, Names, Options, ValueSerde,
        shape::{self, Convert, Fallible, Optional, Plain, Shape},
    },
    load::TypedCache,
};

/// Builds a [`Cache`] without the macro.
///
/// Say what the loader returns first, with [`optional`](Builder::optional) and
/// [`fallible`](Builder::fallible). The other methods are the options of [`cached`](crate::cached),
/// and are described there.
///
/// ```
/// # use std::time::Duration;
/// use cache_core::{Builder, Cache};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let names: Cache<u64, anyhow::Result<Option<String>>> =
///     Builder::new("names", Duration::from_secs(600))
///         .optional()
///         .fallible()
///         .tags(|id| vec![format!("user:{id}")])
///         .build()?;
///
/// let name = names.get_or_load(&5, || async { Ok(Some("Ada".to_owned())) }).await?;
/// assert_eq!(name.as_deref(), Some("Ada"));
/// # Ok(()) }
/// ```
#[must_use]
pub struct Builder<K, S: Shape> {
    config: Config,
    convert: Convert<S::Output>,
    key: PhantomData<fn(K)>,
}

impl<K: Key, T: Clone + Send + Sync + 'static> Builder<K, Plain<T>> {
    /// Starts a cache whose values are fresh for `ttl`. `name` is its identity in Redis and metrics.
    pub fn new(name: impl Into<String>, ttl: Duration) -> Self {
        Self::blank(name, ttl)
    }

    /// The loader returns an `Option`, and `None` is stored for `negative_ttl`.
    pub fn optional(self) -> Builder<K, Optional<T>> {
        self.reshape()
    }

    /// The loader returns a `Result`, and `Err` is never stored.
    pub fn fallible<E: 'static>(self) -> Builder<K, Fallible<Plain<T>, E>> {
        self.reshape()
    }
}

impl<K: Key, T: Clone + Send + Sync + 'static> Builder<K, Optional<T>> {
    /// The loader returns a `Result` around the `Option`, and `Err` is never stored.
    pub fn fallible<E: 'static>(self) -> Builder<K, Fallible<Optional<T>, E>> {
        self.reshape()
    }
}

impl<K: Key, S: Shape, E: Clone + Send + 'static> Builder<K, Fallible<S, E>> {
    /// Callers that waited for a load that failed get a clone of its error, and don't try again.
    pub fn share_errors(mut self) -> Self {
        self.convert.share = shape::share_error;
        self
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $option:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $option(mut self, $option: $type) -> Self {
            self.config.options.$option = $option.into();
            self
        }
    )*};
}

impl<K: Key, S: Shape> Builder<K, S> {
    setters! {
        /// Adds a uniform `0..jitter` to each value's TTL.
        jitter: Duration;
        /// Past the TTL, serves the old value for this long while one refresh runs.
        stale: Duration;
        /// Past the TTL, serves the old value for this long if the load fails.
        stale_if_error: Duration;
        /// The whole lifetime of a `None`.
        negative_ttl: Duration;
        /// Caps a value's time in L1 before L2 is asked again.
        l1_ttl: Duration;
        /// How long L1 is served while cut off from Redis. [`Duration::MAX`] is for ever.
        max_lag: Duration;
        /// L1's bound, in entries or in the sum of [`weigh`](Self::weigh).
        capacity: u64;
        /// The most loads at once on this instance.
        max_loads: usize;
        /// The age at which a load gives up its key and its permit.
        takeover_after: Duration;
    }

    /// Refreshes before expiry, with a chance that rises as expiry nears.
    pub fn early_refresh(mut self) -> Self {
        self.config.options.early_refresh = true;
        self
    }

    /// Checks this share of hits against the origin, to measure staleness.
    pub fn audit(mut self, share: f64) -> Self
    where
        S::Stored: Serialize,
    {
        self.config.options.audit = share;
        self.config.digest = |value| codec::digest(view::<S::Stored>(value));
        self
    }

    /// What a value counts against [`capacity`](Self::capacity). A `None`, and zero, count as one.
    pub fn weigh(mut self, weigh: impl Fn(&S::Value) -> usize + Send + Sync + 'static) -> Self {
        self.config.weigh = Some(Box::new(move |value| {
            S::value(view(value)).map_or(1, &weigh)
        }));
        self
    }

    /// Caps a value's whole lifetime, stale windows included. Zero does not store it.
    pub fn max_age(mut self, cap: impl Fn(&S::Value) -> Duration + Send + Sync + 'static) -> Self {
        let cap = move |value: &_| S::value(view(value)).map_or(Duration::MAX, &cap);
        self.config.max_age = Some(Box::new(cap));
        self
    }

    /// The tags of a key's entry, for [`invalidate_tag`](crate::invalidate_tag).
    pub fn tags(mut self, tags: impl Fn(&K) -> Vec<String> + Send + Sync + 'static) -> Self {
        self.config.tags = Some(Box::new(move |key| tags(key.get())));
        self
    }

    /// Change it to retire old entries in Redis. A builder can't see that its loader has changed.
    pub fn version(mut self, version: impl fmt::Display) -> Self {
        let version = version.to_string();
        self.config.fingerprint = xxh3_64_with_seed(version.as_bytes(), self.config.fingerprint);
        self
    }

    /// How values are written in L2.
    pub fn codec(mut self, codec: Codec) -> Self {
        self.config.codec = codec;
        self
    }

    /// Keeps nothing in the process.
    pub fn l2_only(mut self) -> Self {
        self.config.options.use_l1 = false;
        self
    }

    /// Makes the cache on the [current](Instance::current) instance.
    ///
    /// # Errors
    ///
    /// If options contradict each other, or the instance has a cache of this name.
    pub fn build(self) -> Result<Cache<K, S::Output>, Error>
    where
        S::Stored: Serialize + DeserializeOwned,
    {
        self.serialized().build_l1_only()
    }

    /// Like [`build`](Self::build), for a cache that stays out of L2, so its values need no serde.
    /// Invalidations still reach every instance.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub fn build_l1_only(self) -> Result<Cache<K, S::Output>, Error> {
        let (config, convert) = self.version(type_name::<(K, S::Stored)>()).finish()?;
        let services = Instance::current().services().clone();
        Ok(Cache::from_typed(TypedCache::<K, S>::new(
            config, convert, services,
        )?))
    }

    pub(crate) fn blank(name: impl Into<String>, ttl: Duration) -> Self {
        let config = Config {
            options: Options::new(ttl),
            names: Names::new(&name.into(), None, NameSource::Builder),
            fingerprint: 0,
            hasher: Default::default(),
            key_from_json: |hasher, json| {
                let key: K = serde_json::from_str(json).ok()?;
                Some(AnyKey::new(hasher.hash_one(&key), key))
            },
            is_negative: |value| S::value(view(value)).is_none(),
            tags: None,
            weigh: None,
            max_age: None,
            digest: |_| None,
            serde: None,
            codec: Codec::default(),
        };
        Self {
            config,
            convert: Convert::of::<S>(),
            key: PhantomData,
        }
    }

    pub(crate) fn serialized(mut self) -> Self
    where
        S::Stored: Serialize + DeserializeOwned,
    {
        self.config.serde = Some(ValueSerde {
            encode: |codec, value, out, max| {
                codec::encode(codec, view::<S::Stored>(value), out, max)
            },
            decode: |bytes| Some(Arc::new(codec::decode::<S::Stored>(bytes)?)),
        });
        self
    }

    #[doc(hidden)]
    pub fn batched(mut self) -> Self {
        self.config.options.batched = true;
        self
    }

    pub(crate) fn names(mut self, names: Names) -> Self {
        self.config.names = names;
        self
    }

    pub(crate) fn finish(self) -> Result<(Arc<Config>, Convert<S::Output>), Error> {
        let types = [
            type_name::<S::Output>(),
            type_name::<S::Stored>(),
            type_name::<S::Value>(),
        ];
        Ok((Arc::new(self.config.checked(types)?), self.convert))
    }

    fn reshape<N: Shape>(self) -> Builder<K, N> {
        let Config {
            weigh,
            max_age,
            options,
            ..
        } = &self.config;
        assert!(
            weigh.is_none() && max_age.is_none() && options.audit == 0.0,
            "call `optional` and `fallible` before `weigh`, `max_age` and `audit`"
        );
        let is_negative = |value: &_| N::value(view(value)).is_none();
        let config = Config {
            is_negative,
            ..self.config
        };
        Builder {
            config,
            convert: Convert::of::<N>(),
            key: PhantomData,
        }
    }
}

impl<K, S: Shape> fmt::Debug for Builder<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("name", &self.config.names.label)
            .finish_non_exhaustive()
    }
}

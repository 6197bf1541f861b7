//! Reaches a cache by its name alone.

use std::{fmt, sync::Arc};

use serde::Serialize;

use super::instance::Instance;
use crate::{
    base::{
        error::Error,
        key::{entry_id, escape_name},
    },
    invalidate::{Invalidation, Invalidator, Reach},
    l2::Target,
    stats::Stats,
};

/// The cache with this `name`, on the [current](Instance::current) instance.
///
/// This is the way to a function that has no handle, as in a trait impl, or that is compiled into
/// another program. It works before the function was ever called, so a misspelt name can't be told
/// from a real one: share a constant.
pub fn named(name: &str) -> Named {
    Named {
        invalidator: Instance::current().invalidator().clone(),
        name: escape_name(name),
    }
}

/// See [`named`].
#[derive(Clone)]
pub struct Named {
    invalidator: Arc<Invalidator>,
    name: String,
}

impl Named {
    /// Like [`Cache::invalidate`](crate::Cache::invalidate). Several parts go in as a tuple.
    ///
    /// # Errors
    ///
    /// Also if the cache is in use here and `key` is not of its key type.
    pub async fn invalidate<Q: ?Sized + Serialize>(&self, key: &Q) -> Result<Reach, Error> {
        let Self { invalidator, name } = self;
        let json = serde_json::to_string(key).unwrap_or_default();
        let id = entry_id(name, &json);
        let mut invalidation = Invalidation::default();
        // The tag reaches a generic function's instantiations.
        invalidation.add_tag(id.clone());
        invalidation.add(Target::Key(id));
        let sent = invalidator.invalidate(invalidation).send().await;

        let caches = invalidator.registry.named(name);
        if caches.is_empty()
            || caches
                .iter()
                .any(|cache| cache.config.parse_key(&json).is_some())
        {
            return sent;
        }
        Err(Error::invalid(format_args!(
            "the key is not of the key type of cache `{name}`"
        )))
    }

    /// Like [`Cache::invalidate_all`](crate::Cache::invalidate_all).
    ///
    /// # Errors
    ///
    /// If Redis did not acknowledge.
    pub async fn invalidate_all(&self) -> Result<Reach, Error> {
        let invalidation = Invalidation::from_iter([Target::Function(self.name.clone())]);
        self.invalidator.invalidate(invalidation).send().await
    }

    /// The counters, once the cache is in use here. For a generic function, its first instantiation's.
    pub fn stats(&self) -> Option<Stats> {
        self.invalidator
            .registry
            .named(&self.name)
            .first()
            .map(|cache| cache.stats())
    }
}

impl fmt::Debug for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Named").field(&self.name).finish()
    }
}

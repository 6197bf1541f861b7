//! What `#[invalidates]` does around a write.

use std::sync::Arc;

use super::{cache::Cache, instance::Instance};
use crate::{
    base::key::{AsKey, Key},
    invalidate::{HeldIntent, Invalidation, Invalidator},
};

/// What a write will invalidate.
pub struct Write {
    invalidator: Arc<Invalidator>,
    invalidation: Invalidation,
}

/// A write under way. Dropping it invalidates, as for a write that may still commit.
pub struct Writing {
    write: Option<Write>,
    /// After `write`, so that it is dropped once the invalidation has been made.
    _intent: Option<HeldIntent>,
}

impl Write {
    /// On the current instance.
    #[expect(clippy::new_without_default, reason = "only the macro calls it")]
    pub fn new() -> Self {
        Self {
            invalidator: Instance::current().invalidator().clone(),
            invalidation: Invalidation::default(),
        }
    }

    /// Adds one key of a cache.
    pub fn key<K: Key, R: 'static, Q: ?Sized + AsKey<K, Form>, Form>(
        &mut self,
        cache: &Cache<K, R>,
        key: &Q,
    ) {
        self.invalidation
            .add_key(&cache.untyped().l1, cache.any_key(key));
    }

    /// Adds a tag.
    pub fn tag(&mut self, tag: String) {
        self.invalidation.add_tag(tag);
    }

    /// Adds every key of a cache.
    pub fn all<K: Key, R: 'static>(&mut self, cache: &Cache<K, R>) {
        self.invalidation.add(cache.untyped().name.clone());
    }

    /// Notes the intent in L2. Run the write once this has returned.
    pub async fn begin(self) -> Writing {
        let intent = Box::pin(self.invalidator.hold_intent(&self.invalidation)).await;
        Writing {
            write: Some(self),
            _intent: intent,
        }
    }
}

impl Writing {
    /// Invalidates, and waits for L2 for the time budget at most.
    pub async fn finish(mut self, has_failed: bool) {
        if let Some(Write {
            invalidator,
            invalidation,
        }) = self.write.take()
        {
            let outgoing = if has_failed {
                invalidator.invalidate_in_doubt(invalidation)
            } else {
                invalidator.invalidate(invalidation)
            };
            // A failure stays in the outbox, and is no failure of the write.
            _ = outgoing.send().await;
        }
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        if let Some(Write {
            invalidator,
            invalidation,
        }) = self.write.take()
        {
            invalidator.invalidate_in_doubt(invalidation).send_behind();
        }
    }
}

//! What one call asks to have invalidated.

use std::sync::Arc;

use crate::{
    base::key::{AnyKey, bounded},
    l1::L1,
    l2::Target,
};

/// A key that its cache need not parse from the entry's id.
pub(super) type KnownKey = (Arc<L1>, AnyKey);

#[derive(Default)]
pub(crate) struct Invalidation {
    pub(super) targets: Vec<Target>,
    /// One for each target.
    pub(super) keys: Vec<Option<KnownKey>>,
}

impl Invalidation {
    pub fn of_key(cache: &Arc<L1>, key: AnyKey) -> Self {
        let mut invalidation = Self::default();
        invalidation.add_key(cache, key);
        invalidation
    }

    pub fn add(&mut self, target: Target) {
        self.targets.push(target);
        self.keys.push(None);
    }

    pub fn add_tag(&mut self, tag: String) {
        self.add(Target::Tag(bounded(tag)));
    }

    pub fn add_key(&mut self, cache: &Arc<L1>, key: AnyKey) {
        self.targets.push(Target::Key(cache.config.names.id(&key)));
        self.keys.push(Some((cache.clone(), key)));
    }
}

impl FromIterator<Target> for Invalidation {
    fn from_iter<I: IntoIterator<Item = Target>>(targets: I) -> Self {
        let mut invalidation = Self::default();
        targets
            .into_iter()
            .for_each(|target| invalidation.add(target));
        invalidation
    }
}

//! What one call asks to have invalidated.

use std::sync::Arc;

use crate::{
    base::key::{AnyKey, bounded},
    l1::L1,
    l2::Target,
};

/// How the entry of a [`Target::Key`] is found in this process.
#[derive(Clone)]
pub(super) enum Removal {
    /// Each cache of that name parses the key from the id.
    ById,
    /// This cache has the key already.
    ByKey(Arc<L1>, AnyKey),
    /// The entry stays, since it is the one that replaces the old value.
    Keep,
}

#[derive(Default)]
pub(crate) struct Invalidation {
    pub(super) targets: Vec<Target>,
    /// One for each target.
    pub(super) removals: Vec<Removal>,
}

impl Invalidation {
    pub fn of_keys(cache: &Arc<L1>, keys: impl IntoIterator<Item = AnyKey>) -> Self {
        let mut invalidation = Self::default();
        for key in keys {
            invalidation.add_key(cache, key);
        }
        invalidation
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    pub fn add(&mut self, target: Target) {
        self.push(target, Removal::ById);
    }

    pub fn add_tag(&mut self, tag: String) {
        self.add(Target::Tag(bounded(tag)));
    }

    pub fn add_key(&mut self, cache: &Arc<L1>, key: AnyKey) {
        let names = &cache.config.names;
        let id = names.id(&key);
        let spelling_tag = names.spelling_tag(&key);
        self.push(Target::Key(id), Removal::ByKey(cache.clone(), key));
        if let Some(tag) = spelling_tag {
            self.add_tag(tag);
        }
    }

    /// Invalidates all that has the key's old value, except the key's own entry and flights here.
    pub fn add_replaced(&mut self, id: String) {
        self.push(Target::Key(id), Removal::Keep);
    }

    /// Keeps the first of equal targets.
    pub fn without_repeats(self) -> Self {
        let mut seen = foldhash::HashSet::default();
        let mut distinct = Self::default();
        for (target, removal) in self.targets.into_iter().zip(self.removals) {
            if seen.insert(target.clone()) {
                distinct.push(target, removal);
            }
        }
        distinct
    }

    fn push(&mut self, target: Target, removal: Removal) {
        self.targets.push(target);
        self.removals.push(removal);
    }
}

impl FromIterator<Target> for Invalidation {
    fn from_iter<I: IntoIterator<Item = Target>>(targets: I) -> Self {
        let mut invalidation = Self::default();
        for target in targets {
            invalidation.add(target);
        }
        invalidation
    }
}

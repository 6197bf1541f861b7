//! The nodes that were built from one node. Most have one at most, which takes no allocation.

use std::{iter, option, sync::Weak};

use slab::Slab;

const FIRST: usize = usize::MAX;

pub(super) struct Dependents<T> {
    first: Option<Weak<T>>,
    others: Option<Box<Slab<Weak<T>>>>,
}

type WithoutPlace<T> = fn((usize, Weak<T>)) -> Weak<T>;
type Others<T> = iter::Map<slab::IntoIter<Weak<T>>, WithoutPlace<T>>;
pub(super) type IntoIter<T> = iter::Chain<option::IntoIter<Weak<T>>, Others<T>>;

impl<T> Default for Dependents<T> {
    fn default() -> Self {
        Self {
            first: None,
            others: None,
        }
    }
}

impl<T> Dependents<T> {
    /// Returns its place, by which to remove it.
    pub fn insert(&mut self, dependent: Weak<T>) -> usize {
        if self.first.is_some() {
            return self.others.get_or_insert_default().insert(dependent);
        }
        self.first = Some(dependent);
        FIRST
    }

    /// The place may be empty already, because a walk takes all of a node's dependents.
    pub fn remove(&mut self, place: usize) {
        if place == FIRST {
            self.first = None;
        } else if let Some(others) = &mut self.others {
            others.try_remove(place);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none() && self.others.as_ref().is_none_or(|others| others.is_empty())
    }
}

impl<T> IntoIterator for Dependents<T> {
    type Item = Weak<T>;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        let others = self.others.map_or_else(Slab::new, |others| *others);
        let without_place: WithoutPlace<T> = |(_, dependent)| dependent;
        self.first
            .into_iter()
            .chain(others.into_iter().map(without_place))
    }
}

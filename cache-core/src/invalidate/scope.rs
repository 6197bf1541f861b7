//! The scope of a write: all that is invalidated while it runs is invalidated again when it ends.

use std::{collections::BTreeMap, iter, sync::Arc};

use parking_lot::Mutex;

use super::{
    intents::HeldIntent,
    invalidation::{Invalidation, Removal},
    invalidator::Invalidator,
    sender::Outgoing,
};
use crate::l2::Target;

pub(crate) struct WriteScope {
    /// The write around this one, which may be the one that commits.
    outer: Option<Arc<Self>>,
    /// `None` once it has ended. A task that the write spawned may outlive it.
    parts: Mutex<Option<Vec<Part>>>,
}

/// What a scope owes on one instance.
struct Part {
    invalidator: Arc<Invalidator>,
    targets: BTreeMap<Target, Removal>,
    intents: Vec<Arc<HeldIntent>>,
}

/// A part whose invalidation is in force here. Dropping it leaves the rest to the task that retries.
pub(crate) struct Ended {
    outgoing: Outgoing,
    /// After `outgoing`, so that what is still unacknowledged gets an intent of its own.
    _intents: Vec<Arc<HeldIntent>>,
}

impl WriteScope {
    pub fn within(outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            outer,
            parts: Mutex::new(Some(Vec::new())),
        })
    }

    /// This scope, and those around it.
    fn levels(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |scope| scope.outer.as_deref())
    }

    /// Whether it, or a scope around it, has yet to end.
    pub fn is_open(&self) -> bool {
        self.levels().any(|scope| scope.parts.lock().is_some())
    }

    /// Makes the targets those of this scope and of all around it. The future notes them in L2.
    pub fn add(
        &self,
        invalidator: &Arc<Invalidator>,
        invalidation: &Invalidation,
    ) -> impl Future<Output = ()> + Send + use<> {
        let mut intent = None;
        let mut noted = None;
        for scope in self.levels() {
            let mut parts = scope.parts.lock();
            let Some(parts) = &mut *parts else { continue };
            let part = Part::find(parts, invalidator);
            if !part.add(invalidation) {
                continue;
            }
            if intent.is_none()
                && let Some((held, note)) = invalidator.hold_intent(invalidation)
            {
                intent = Some(Arc::new(held));
                noted = Some(note);
            }
            part.intents.extend(intent.clone());
        }
        async {
            if let Some(noted) = noted {
                noted.await;
            }
        }
    }

    /// `is_in_doubt` says that the write may commit later.
    pub fn end(&self, is_in_doubt: bool) -> Vec<Ended> {
        let parts = self.parts.lock().take().unwrap_or_default();
        let mut ended = Vec::with_capacity(parts.len());
        for part in parts {
            let (targets, removals) = part.targets.into_iter().unzip();
            let invalidation = Invalidation { targets, removals };
            let outgoing = if is_in_doubt {
                part.invalidator.invalidate_in_doubt(invalidation)
            } else {
                part.invalidator.invalidate(invalidation)
            };
            ended.push(Ended {
                outgoing,
                _intents: part.intents,
            });
        }
        ended
    }
}

impl Part {
    fn find<'a>(parts: &'a mut Vec<Self>, invalidator: &Arc<Invalidator>) -> &'a mut Self {
        let is_its = |part: &Self| Arc::ptr_eq(&part.invalidator, invalidator);
        let place = parts.iter().position(is_its).unwrap_or(parts.len());
        if place == parts.len() {
            parts.push(Self {
                invalidator: invalidator.clone(),
                targets: BTreeMap::new(),
                intents: Vec::new(),
            });
        }
        &mut parts[place]
    }

    /// Returns whether any target is new.
    fn add(&mut self, invalidation: &Invalidation) -> bool {
        let before = self.targets.len();
        for (target, removal) in invalidation.targets.iter().zip(&invalidation.removals) {
            if !self.targets.contains_key(target) {
                self.targets.insert(target.clone(), removal.clone());
            }
        }
        self.targets.len() > before
    }
}

impl Ended {
    /// Waits for L2 for the time budget at most. A failure stays in the outbox.
    pub async fn send(self) {
        let Self { outgoing, _intents } = self;
        _ = outgoing.send().await;
    }
}

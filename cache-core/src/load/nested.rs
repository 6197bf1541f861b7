//! Calls that something around them takes an interest in: an outer load, or an `observe`.

use std::{sync::Arc, time::Duration};

use super::{cache::AnyCache, context::Context, observer::Observer};
use crate::{
    base::{clock::Time, key::AnyKey, value::AnyValue},
    dependencies::{Load, Node},
    l1::{Answer, Meta, Status},
    l2::Target,
    stats::Outcome,
};

/// Who is told what a call returns.
#[derive(Default)]
pub(super) struct Audience {
    /// The load whose value will depend on the call's.
    pub dependent: Option<Arc<Load>>,
    observer: Option<Arc<Observer>>,
}

impl Audience {
    pub fn of(context: &Context) -> Self {
        Self {
            dependent: context
                .running_load()
                .filter(|_| !context.is_untracked)
                .cloned(),
            observer: context.observer.clone(),
        }
    }

    pub fn depend_on<'a>(&self, nodes: impl IntoIterator<Item = &'a Arc<Node>>) {
        if let Some(load) = &self.dependent {
            nodes.into_iter().for_each(|node| load.depend_on(node));
        }
    }

    pub fn note_wait(&self) {
        self.observer
            .iter()
            .for_each(|observer| observer.note(true, Duration::ZERO));
    }

    pub fn receive(&self, answer: &Answer, now: impl FnOnce() -> Time) {
        self.depend_on(&answer.node);
        if let Some(observer) = &self.observer {
            observer.note(answer.was_loaded, now().since(answer.loaded_at));
        }
    }
}

impl AnyCache {
    /// Begins a call in a context that is not plain, and answers it if L1 has a value that is due
    /// for nothing.
    pub(super) fn hit_in(&self, context: &Context, key: &AnyKey) -> Option<AnyValue> {
        let value = self.find_in(context, key, |meta, now| {
            now < self.config.options.quiet_until(&meta.life, meta.leaves_at)
                && !context.is_refreshing
        })?;
        let is_negative = self.config.is_negative(&value);
        self.counters
            .request(Outcome::L1Hit.unless_negative(is_negative));
        Some(value)
    }

    pub fn peek_in(&self, context: &Context, key: &AnyKey) -> Option<AnyValue> {
        self.find_in(context, key, |meta, now| now < meta.life.fresh_until)
    }

    fn find_in(
        &self,
        context: &Context,
        key: &AnyKey,
        wanted: impl Fn(&Meta, Time) -> bool,
    ) -> Option<AnyValue> {
        let audience = Audience::of(context);
        // Before the look at L1: an invalidation removes the entry and then marks these names.
        if let Some(load) = &audience.dependent {
            load.depend_on_name(&self.dependencies, &self.name);
            load.depend_on_name(&self.dependencies, &Target::Key(self.config.names.id(key)));
        }
        if !self.is_used_in(context) {
            return None;
        }
        let (now, born_after) = (
            self.clock.now(),
            self.unheard_before(context.running_load()),
        );
        let answer = Answer::from(self.l1.find(key, |meta| {
            self.status(meta, born_after, now) == Status::Usable && wanted(meta, now)
        })?);
        audience.receive(&answer, || now);
        Some(answer.value)
    }

    /// For a call inside `load`: the place in order at which that load began, if the log has not
    /// been read that far. Otherwise zero.
    pub(super) fn unheard_before(&self, load: Option<&Arc<Load>>) -> u64 {
        match self.client().and(load) {
            Some(load) if !self.follower.has_heard(load.began) => load.began,
            _ => 0,
        }
    }

    /// An entry from before `born_after` in order may have missed an invalidation.
    pub(super) fn status(&self, meta: &Meta, born_after: u64, now: Time) -> Status {
        match self.l1.status(meta, now) {
            Status::Usable if meta.born <= born_after => Status::Lagging,
            status => status,
        }
    }
}

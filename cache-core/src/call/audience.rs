//! Calls that something around them takes an interest in: an outer load, or an `observe`.

use std::{sync::Arc, time::Duration};

use crate::{
    base::{clock::Time, key::AnyKey, value::AnyValue},
    context::{Context, Observer},
    dependencies::{Node, Tracker},
    l1::{Answer, Meta, Status},
    l2::Target,
    load::AnyCache,
    stats::Outcome,
};

/// Who is told what a call returns.
pub(super) struct Audience {
    /// The load whose value will depend on the call's.
    dependent: Option<Arc<Tracker>>,
    observer: Option<Arc<Observer>>,
}

impl Audience {
    pub fn of(context: &Context) -> Self {
        let mut dependent = None;
        if !context.is_untracked {
            dependent = context.running_load().cloned();
        }
        Self {
            dependent,
            observer: context.observer.clone(),
        }
    }

    pub fn depend_on<'a>(&self, nodes: impl IntoIterator<Item = &'a Arc<Node>>) {
        if let Some(load) = &self.dependent {
            for node in nodes {
                load.depend_on(node);
            }
        }
    }

    /// Until [`note_answer`](Self::note_answer), the outer value counts as built without this call.
    pub fn note_call(&self) {
        if let Some(load) = &self.dependent {
            load.limit(|limits| limits.unanswered += 1);
        }
    }

    pub fn note_answer(&self) {
        if let Some(load) = &self.dependent {
            load.limit(|limits| limits.unanswered -= 1);
        }
    }

    pub fn note_wait(&self) {
        if let Some(observer) = &self.observer {
            observer.note(true, Duration::ZERO);
        }
    }

    pub fn receive(&self, cache: &AnyCache, answer: &Answer) {
        self.depend_on(&answer.node);
        // The answer may have missed an invalidation, so what is built from it must not be trusted
        // for longer. A stand-in may be past that time already, by the user's choice.
        if let Some(load) = &self.dependent
            && cache.is_behind(load)
            && !answer.is_stand_in
        {
            let time = cache.l1.trusted_until(answer.known_good);
            load.limit(|limits| limits.trusted_until = limits.trusted_until.min(time));
        }
        if let Some(load) = &self.dependent
            && answer.cap != Time::NEVER
        {
            load.limit(|limits| limits.expires_by = limits.expires_by.min(answer.cap));
        }
        if let Some(observer) = &self.observer {
            let age = cache.clock.now().since(answer.loaded_at);
            observer.note(answer.has_waited, age);
        }
    }
}

/// Whether a call inside `load` has to hear the log before it may trust L1. The load's value must
/// not be built from an entry whose invalidation had returned before the load began.
pub(super) fn must_hear_log(cache: &AnyCache, load: Option<&Arc<Tracker>>) -> bool {
    load.is_some_and(|load| cache.is_behind(load)) && cache.invalidator.follower.is_following()
}

/// Begins a call in a context that is not plain, and answers it if L1 has a value that is due for
/// nothing.
pub(super) fn hit_in(cache: &AnyCache, context: &Context, key: &AnyKey) -> Option<AnyValue> {
    let options = &cache.config.options;
    let value = find_in(cache, context, key, |meta, now| {
        now < options.quiet_until(&meta.life, meta.leaves_at) && !context.is_refreshing
    })?;
    let is_negative = cache.config.is_negative(&value);
    (cache.counters).request(Outcome::L1Hit.unless_negative(is_negative));
    Some(value)
}

pub(crate) fn peek_in(cache: &AnyCache, context: &Context, key: &AnyKey) -> Option<AnyValue> {
    find_in(cache, context, key, |meta, now| now < meta.life.fresh_until)
}

fn find_in(
    cache: &AnyCache,
    context: &Context,
    key: &AnyKey,
    is_wanted: impl Fn(&Meta, Time) -> bool,
) -> Option<AnyValue> {
    let audience = Audience::of(context);
    // Before the look at L1: an invalidation removes the entry and then marks these names.
    if let Some(load) = &audience.dependent {
        let own_name = Target::Key(cache.config.names.id(key));
        load.depend_on_name(&cache.dependencies, &cache.name);
        load.depend_on_name(&cache.dependencies, &own_name);
        load.depend_on_code(&cache.code);
    }
    if !cache.is_used_in(context) || must_hear_log(cache, context.running_load()) {
        return None;
    }
    let now = cache.clock.now();
    let is_usable = |meta: &Meta| cache.l1.status(meta, now) == Status::Usable;
    let entry = (cache.l1).find(key, |meta| is_usable(meta) && is_wanted(meta, now))?;
    let answer = Answer::from(entry);
    audience.receive(cache, &answer);
    Some(answer.value)
}

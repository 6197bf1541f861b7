//! Flights that a task drives: refreshes, audits, and loads that have outlived their call.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures_util::future::BoxFuture;
use tracing::{Instrument, Span};

use super::{
    body::{InLoad, Output},
    cache::AnyCache,
    caller::{Caller, Goal},
    fetch::Fetch,
    run::Load,
};
use crate::{
    base::{key::AnyKey, runtime},
    context::{self, AnyInstance, Context},
    l2::Budget,
};

/// A run of the body that borrows nothing.
pub(crate) type OwnedBody = BoxFuture<'static, Output>;

/// Gives the run of the body for these keys.
pub(crate) type MakeBody = Box<dyn FnOnce(Vec<AnyKey>) -> OwnedBody + Send>;

/// Evaluates the `key(..)` parts of a call again. Another task has other task-locals, so there they
/// may come out differently, and the body would load another key's value.
pub struct KeyCheck(Option<Box<Matches>>);

type Matches = dyn FnOnce(&AnyKey) -> bool + Send;

impl KeyCheck {
    /// For a key that is made of arguments alone.
    pub fn none() -> Self {
        Self(None)
    }

    /// `matches` says whether the parts still are those of the key.
    pub fn new<K: 'static>(matches: impl FnOnce(&K) -> bool + Send + 'static) -> Self {
        Self(Some(Box::new(move |key| matches(key.get()))))
    }

    fn passes(self, cache: &AnyCache, key: &AnyKey) -> bool {
        let Some(matches) = self.0 else { return true };
        let passes = catch_unwind(AssertUnwindSafe(|| matches(key))).unwrap_or(false);
        if !passes && !cache.loads_in_place.swap(true, Relaxed) {
            tracing::warn!(
                cache = &*cache.config.names.label,
                "the key comes out differently behind a call, so from now on a caller runs each load"
            );
        }
        passes
    }
}

/// A load's body that can move to a task. Its caller polls it until then, and so gets its own
/// error, even one that is not `Send`.
pub(crate) struct BodyCopy {
    pub body: InLoad<OwnedBody>,
    check: KeyCheck,
    /// The caller may be dropped outside its context.
    instance: Option<AnyInstance>,
}

impl BodyCopy {
    pub fn new(load: &Load, check: KeyCheck, make_body: MakeBody) -> Self {
        let body = make_body(load.keys().cloned().collect());
        Self {
            body: load.enter(body, None),
            check,
            instance: context::instance(),
        }
    }

    /// Has a task finish the load.
    pub fn move_behind(self, load: Load, budget: Budget) {
        let cache = load.cache.clone();
        spawn(&cache, self.instance, async move {
            let key = load.keys().next().expect("a load has keys");
            if self.check.passes(&load.cache, key) {
                finish(load, self.body, budget).await;
            }
        });
    }
}

/// Has a task drive the flights of some jobs.
pub(crate) fn refresh_behind(
    cache: &Arc<AnyCache>,
    fetch: Fetch,
    check: KeyCheck,
    make_body: MakeBody,
) {
    let label = &*cache.config.names.label;
    let span = tracing::info_span!(parent: None, "cache.refresh", cache = label);
    span.follows_from(Span::current());
    let owned_cache = cache.clone();
    let work = async move {
        let cache = owned_cache;
        if !check.passes(&cache, &fetch.leads()[0].flight.key) {
            return;
        }
        let mut caller = Caller::new(&cache, &Context::default());
        caller.goal = Goal::Job;
        caller.nesting.within_batch = cache.config.options.batched;
        let mut budget = Budget::default();
        let load = tokio::select! {
            biased;
            load = runtime::on_current(fetch.prepare(&cache, &caller, &mut budget)) => load,
            () = cache.clock.sleep(cache.config.options.takeover_after) => None,
        };
        if let Some(load) = load {
            let body = make_body(load.keys().cloned().collect());
            let body = load.enter(body, None);
            finish(load, body, budget).await;
        }
    };
    spawn(cache, context::instance(), work.instrument(span));
}

async fn finish(mut load: Load, body: InLoad<OwnedBody>, budget: Budget) {
    let unwanted = load.until_unwanted();
    let values = {
        let output = tokio::select! {
            biased;
            output = body => output,
            () = unwanted => None,
        };
        match output {
            Some(Ok(values)) => values,
            Some(Err(failed)) => return load.fail(failed.shared()),
            None => return load.give_up(),
        }
    };
    if let Some(store) = load.succeed(&values, budget) {
        runtime::on_current(store).await;
    }
}

/// Runs `work` behind the call, where `flush` waits for it.
pub(crate) fn spawn(
    cache: &AnyCache,
    instance: Option<AnyInstance>,
    work: impl Future + Send + 'static,
) {
    let counted = cache.background_work.begin();
    let enter = move |context: &mut Context| {
        *context = Context {
            instance: instance.clone(),
            ..Context::default()
        };
    };
    let work = context::scoped(enter, async move {
        work.await;
        drop(counted);
    });
    if runtime::is_blocking() {
        // Its body blocks too, so it needs a thread of its own.
        runtime::background().spawn_blocking(|| runtime::block_on(work));
    } else {
        runtime::for_user_code().spawn(work);
    }
}

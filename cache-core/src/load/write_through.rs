//! `write_through`: a write whose result becomes the key's value.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tracing::Span;

use super::{
    body::InLoad,
    cache::AnyCache,
    lead::Lead,
    replace::{Replacement, seize},
    store::Store,
};
use crate::{
    base::{
        clock::{Time, next_in_order},
        key::AnyKey,
        runtime,
        value::AnyValue,
    },
    config::shape::Convert,
    context::Context,
    dependencies::{Nesting, Tracker},
    invalidate::Invalidation,
    l1::Purpose,
    l2::{Budget, Target},
};

/// No cache has this number.
const NO_FUNCTION: u64 = 0;

/// Nothing is awaited while an error is held, so the future is `Send` even if the error is not.
pub(crate) async fn write_through<R>(
    cache: &Arc<AnyCache>,
    key: AnyKey,
    convert: Convert<R>,
    write: impl Future<Output = R>,
) -> R {
    let pending = PendingWrite::begin(cache, key).await;
    let value = {
        let write = InLoad::new(write, pending.tracker.0.clone(), Span::none(), None);
        let output = write.await.expect("a write has no timer");
        match (convert.untyped)(output) {
            Ok(value) => value,
            Err(error) => return (convert.typed)(Err(error)),
        }
    };
    pending.store(&value).await;
    (convert.typed)(Ok(value))
}

/// Dropping it invalidates the key, as for a write that may still commit.
struct PendingWrite {
    cache: Arc<AnyCache>,
    tracker: EndOnDrop,
    lead: Lead,
    replacement: Replacement,
    budget: Budget,
    started: Time,
    started_precisely: Instant,
}

struct EndOnDrop(Arc<Tracker>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end();
    }
}

impl PendingWrite {
    /// Notes the write's intent and seizes its lease, in one round trip.
    fn begin(cache: &Arc<AnyCache>, key: AnyKey) -> BoxFuture<'_, Box<Self>> {
        Box::pin(runtime::on_current(async move {
            let context = Context::current();
            let mut replacement = Replacement::new(cache, vec![key.clone()]);
            replacement.is_in_doubt = true;
            let mut lead = if cache.is_on() && !context.is_bypassed {
                let location = cache.locate(&key);
                cache.lead(&mut cache.l1.lock(&key), Purpose::Replace, location, 0)
            } else {
                cache.lead_uncached(key.clone())
            };
            let mut addresses = Vec::from_iter(lead.flight.address.clone());
            addresses.retain(|address| !cache.invalidator.outbox.covers(address));

            let began = next_in_order();
            let mut budget = Budget::default();
            let invalidation = Invalidation::of_keys(&cache.l1, [key.clone()]);
            let (intent, mut leases) = tokio::join!(
                biased;
                cache.invalidator.hold_intent(&invalidation),
                seize(cache, &addresses, &mut budget),
            );
            replacement.intent = intent;
            lead.lease = leases.next().flatten();

            // A write holds no permit, so its calls count as those of the load around it.
            let parent = context.running_load();
            let function = parent.map_or(NO_FUNCTION, |load| load.function);
            let nesting = Nesting {
                parent: parent.cloned(),
                is_tracked: false,
                within_batch: parent.is_some_and(|load| load.nesting.within_batch),
            };
            let own_name = Some(Target::Key(cache.config.names.id(&key)));
            let dependencies = cache.dependencies.clone();
            let tracker = Tracker::new(function, nesting, began, own_name, dependencies);
            _ = lead.flight.tracker.set(tracker.clone());
            Box::new(Self {
                cache: cache.clone(),
                tracker: EndOnDrop(tracker),
                lead,
                replacement,
                budget,
                started: cache.clock.now(),
                started_precisely: Instant::now(),
            })
        }))
    }

    fn store(self: Box<Self>, value: &AnyValue) -> BoxFuture<'static, Budget> {
        let took = self.started_precisely.elapsed();
        let mut store = Store::new(
            &self.cache,
            &self.tracker.0,
            self.started,
            took,
            self.budget,
        );
        store.add(self.lead, value, false);
        Box::pin(runtime::on_current(self.replacement.store(store)))
    }
}

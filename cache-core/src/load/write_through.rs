//! Caches the value that a write returns, unless something raced with it.

use std::{slice, sync::Arc};

use tokio::time::Instant;

use super::{cache::AnyCache, context, slot::FlightGuard};
use crate::{
    base::{clock::Time, key::AnyKey, value::AnyValue},
    invalidate::Invalidation,
    l1::{Leader, Waiters},
    l2::{Budget, Lease, LeaseAction, Operation, Snapshot, Target},
};

/// Invalidates the key when dropped, unless the written value was stored and announced.
pub(crate) struct WriteThrough {
    cache: Arc<AnyCache>,
    guard: FlightGuard,
    started: (Time, Instant),
    budget: Budget,
    /// L2 may hold the key, so only a store under a lease will do.
    needs_lease: bool,
    lease: Option<Lease>,
    is_done: bool,
}

impl WriteThrough {
    pub async fn begin(cache: &Arc<AnyCache>, key: AnyKey) -> Box<Self> {
        let now = cache.clock.now();
        let (tags, address) = cache.locate(&key);
        let flight = cache
            .l1
            .lock(&key)
            .add(Leader::new(None, false, now), Waiters::Nobody, tags);
        let mut this = Box::new(Self {
            cache: cache.clone(),
            guard: FlightGuard {
                l1: cache.l1.clone(),
                flight,
            },
            started: (now, Instant::now()),
            budget: Budget::default(),
            needs_lease: address.is_some(),
            lease: None,
            is_done: false,
        });
        if let Some((client, address)) = cache.client().zip(address)
            && !cache.outbox.covers(&address)
        {
            // A fence with no lock: a reader that waited for it could be the write itself.
            let seen = Snapshot::default();
            let (claim, lease) = cache
                .leases
                .claim(&cache.config.options, &address, &seen, true);
            let claims = [claim];
            let operation = Operation::new("claim", &mut this.budget, &cache.counters);
            let reply = client
                .ask(operation, |limit| client.l2.claim(&claims, limit))
                .await
                .next();
            this.lease = lease.answered(reply.flatten());
        }
        this
    }

    pub async fn finish(mut self: Box<Self>, value: &AnyValue) {
        let stored = Box::pin(self.store(value)).await;
        self.is_done = true;
        if stored.is_none() {
            let invalidation = Invalidation::of_key(&self.cache.l1, self.guard.flight.key.clone());
            // A failure stays pending, and is no failure of the write.
            _ = self
                .cache
                .invalidator
                .invalidate(invalidation)
                .send_within(self.budget)
                .await;
        }
    }

    async fn store(&mut self, value: &AnyValue) -> Option<()> {
        let cache = &self.cache;
        let entry = cache.new_entry(value.clone(), self.started.1.elapsed())?;
        if context::is_bypassed() || !cache.l1.is_current(&self.guard.flight) {
            return None;
        }
        if let Some(client) = cache.client().filter(|_| self.needs_lease) {
            let lease = self.lease.take()?;
            let updates = [cache.store_request(client, &lease, Some(&entry))];
            matches!(updates[0].action, LeaseAction::Store { .. }).then_some(())?;
            let operation = Operation::new("store", &mut self.budget, &cache.counters);
            let request = |limit| client.l2.update_leases(&updates, limit);
            let accepted = client.ask(operation, request).await.next()??;
            lease.end();
            accepted.then_some(())?;
        }
        self.guard
            .keep(Some(&entry), self.started.0)
            .then_some(())?;

        let target = Target::Key(cache.config.names.id(&self.guard.flight.key));
        if let Some(sender) = cache.invalidator.sender() {
            match self.needs_lease {
                true => sender.announce(target, &mut self.budget).await.ok()?,
                false => {
                    // Another build may keep this function in L2, and other instances will reload.
                    sender
                        .drop_elsewhere(&target, &mut self.budget)
                        .await
                        .ok()?;
                    cache
                        .invalidator
                        .repeat_after_replica_lag(slice::from_ref(&target));
                }
            }
        }
        Some(())
    }
}

impl Drop for WriteThrough {
    fn drop(&mut self) {
        if !self.is_done {
            self.cache.invalidate_behind(&self.guard.flight.key);
        }
    }
}

//! Caches the value that a write returns, unless something raced with it.

use std::{slice, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    clock::Time,
    context,
    flight::{Access, Lead},
    function::{Function, Labels},
    invalidate::{Invalidation, key_target},
    key::AnyKey,
    l2::{Claim, LeaseAction, Snapshot},
    link::{Budget, Lease, Operation},
    read::Led,
    shape::AnyValue,
};

/// Invalidates the key when dropped, unless the written value was stored and announced.
pub(crate) struct WriteThrough {
    led: Led,
    started: (Time, Instant),
    budget: Budget,
    /// L2 may hold the key, so only a store under a lease will do.
    needs_lease: bool,
    lease: Option<Lease>,
    is_settled: bool,
}

impl WriteThrough {
    pub async fn begin(function: &Arc<Function>, key: AnyKey) -> Box<Self> {
        let now = function.instance.clock.now();
        let Labels { cells, address } = function.labels(&key);
        let flight = function
            .lock(&key)
            .add(Lead::new(None, false, now), Access::Nobody, cells);
        let mut this = Box::new(Self {
            led: Led {
                function: function.clone(),
                flight,
            },
            started: (now, Instant::now()),
            budget: Budget::default(),
            needs_lease: address.is_some(),
            lease: None,
            is_settled: false,
        });
        if let Some((link, address)) = function.instance.link().zip(address)
            && !link.pending.covers(&address)
        {
            // A fence with no lock: a reader that waited for it could be the write itself.
            let seen = Snapshot::default();
            let (claim, mut lease) = link.lease(function, &address, &seen);
            lease.unlock();
            let claims = [Claim {
                seize: true,
                lock: Duration::ZERO,
                ..claim
            }];
            let operation = Operation::new("claim", &mut this.budget, &function.counters);
            let reply = link
                .ask(operation, |limit| link.l2.claim(&claims, limit))
                .await
                .next();
            this.lease = lease.answered(reply.flatten(), &function.instance);
        }
        this
    }

    pub async fn finish(mut self: Box<Self>, value: &AnyValue) {
        let stored = Box::pin(self.store(value)).await;
        self.is_settled = true;
        if stored.is_none() {
            // A failure stays pending, and is no failure of the write.
            _ = self.invalidate().send_within(self.budget).await;
        }
    }

    async fn store(&mut self, value: &AnyValue) -> Option<()> {
        let (function, instance) = (&self.led.function, &self.led.function.instance);
        let found = function.found(value.clone(), self.started.1.elapsed())?;
        if context::is_bypassed() || !function.is_current(&self.led.flight) {
            return None;
        }
        if let Some(link) = instance.link().filter(|_| self.needs_lease) {
            let lease = self.lease.take()?;
            let updates = [lease.store(function, Some(&found))];
            matches!(updates[0].action, LeaseAction::Store { .. }).then_some(())?;
            let operation = Operation::new("store", &mut self.budget, &function.counters);
            let accepted = link
                .ask(operation, |limit| link.l2.update_leases(&updates, limit))
                .await
                .next()??;
            lease.end();
            accepted.then_some(())?;
        }
        self.led.keep(Some(&found), self.started.0).then_some(())?;

        let target = key_target(function, &self.led.flight.key);
        if let Some(link) = instance.link() {
            match self.needs_lease {
                true => link.announce(target, &mut self.budget).await.ok()?,
                false => {
                    // Another build may keep this function in L2, and other instances will reload.
                    link.drop_elsewhere(&target, &mut self.budget).await.ok()?;
                    instance
                        .repeats
                        .schedule(instance, slice::from_ref(&target));
                }
            }
        }
        Some(())
    }

    fn invalidate(&self) -> Invalidation {
        Invalidation::of_key(&self.led.function, &self.led.flight.key)
    }
}

impl Drop for WriteThrough {
    fn drop(&mut self) {
        if !self.is_settled {
            self.invalidate().send_behind();
        }
    }
}

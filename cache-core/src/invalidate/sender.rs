//! Takes invalidations to L2: first by their caller, then by a task that retries.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};

use super::{Invalidation, Invalidator, Outbox};
use crate::{
    base::{
        clock::next_in_order,
        error::Error,
        runtime::{self, backoff},
    },
    dependencies::Dependencies,
    l2::{Budget, Client, MAX_TARGETS, Target},
};

/// How many requests of one invalidation are under way at once.
const PIPELINE: usize = 4;
/// A round of retries ends after this many failed requests in a row.
const MOST_FAILURES: u32 = 32;

/// How far an invalidation went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    /// This process only: no Redis is installed.
    Local,
    /// Redis has it, and other instances hear of it within milliseconds.
    Everywhere,
}

/// An invalidation that is in force here, and yet to be sent by its caller. Dropping it leaves that
/// to the task that retries.
#[must_use]
pub(crate) struct Outgoing {
    sender: Option<Sender>,
    targets: Vec<Target>,
}

impl Invalidator {
    pub fn invalidate(self: &Arc<Self>, invalidation: Invalidation) -> Outgoing {
        self.repeat_after_replica_lag(&invalidation.targets);
        self.invalidate_once(invalidation)
    }

    /// With no repeat after the replica lag.
    pub fn invalidate_once(&self, invalidation: Invalidation) -> Outgoing {
        let Invalidation { targets, removals } = invalidation;
        let sender = self.client().map(|client| self.sender(client));
        // The outbox first: a read that the marks below miss then keeps away from L2.
        if let Some(Sender { client, .. }) = &sender {
            let is_outage = !self.follower.is_following() || !client.l2.is_reachable();
            self.outbox.add(&targets, is_outage);
        }
        let outgoing = Outgoing { sender, targets };
        for (target, removal) in outgoing.targets.iter().zip(&removals) {
            self.apply(target, removal);
        }
        self.counters.sent(outgoing.targets.len());
        outgoing
    }

    pub(super) fn sender(&self, client: &Arc<Client>) -> Sender {
        Sender {
            client: client.clone(),
            outbox: self.outbox.clone(),
            dependencies: self.dependencies.clone(),
            origin: self.origin,
        }
    }
}

impl Outgoing {
    pub async fn send(self) -> Result<Reach, Error> {
        self.send_within(Budget::default()).await
    }

    /// Each request of a long invalidation has what is left of `budget`.
    pub async fn send_within(mut self, budget: Budget) -> Result<Reach, Error> {
        let Some(sender) = &self.sender else {
            return Ok(Reach::Local);
        };
        Box::pin(runtime::on_current(sender.send_all(&self.targets, budget))).await?;
        self.targets.clear();
        Ok(Reach::Everywhere)
    }

    pub fn send_behind(self) {}
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if let Some(sender) = self.sender.as_ref().filter(|_| !self.targets.is_empty()) {
            sender.outbox.abandon(&self.targets);
        }
    }
}

pub(super) struct Sender {
    client: Arc<Client>,
    outbox: Arc<Outbox>,
    dependencies: Arc<Dependencies>,
    origin: u64,
}

/// What to do with a key whose shard did not delete it.
#[derive(PartialEq)]
enum Undeleted {
    /// Other instances had better drop their copies now than when the shard is back.
    Announce,
    Hold,
}

impl Sender {
    async fn send_all(&self, targets: &[Target], budget: Budget) -> Result<(), Error> {
        let chunks = targets.chunks(MAX_TARGETS);
        let requests: Vec<_> = chunks
            .map(|chunk| self.send(chunk, budget, Undeleted::Announce))
            .collect();
        let mut replies = stream::iter(requests).buffered(PIPELINE);
        while let Some(reply) = replies.next().await {
            reply?;
        }
        Ok(())
    }

    /// Deletes before it announces. The other way round, an instance could drop its copy and read
    /// the old entry from L2 again. What another instance builds in between from an old entry in
    /// its L1 depends on that entry's version, which the announcement deletes.
    async fn send(
        &self,
        targets: &[Target],
        mut budget: Budget,
        undeleted: Undeleted,
    ) -> Result<(), Error> {
        let (client, sent) = (&self.client, next_in_order());
        let mut done = targets.to_vec();
        let ids: Vec<_> = targets.iter().filter_map(id_of).cloned().collect();
        let mut failure = None;
        if !ids.is_empty() {
            let deletions = client.spend(&mut budget, |limit| client.l2.delete(&ids, limit));
            let mut deletions = deletions.await.unwrap_or_default().into_iter();
            done.retain(|target| {
                let deletion = id_of(target).map(|_| deletions.next().unwrap_or_else(out_of_time));
                let Some(Err(error)) = deletion else {
                    return true;
                };
                failure = Some(error);
                false
            });
        }
        let announced = if undeleted == Undeleted::Announce {
            targets
        } else {
            &done
        };
        if !announced.is_empty() {
            let published = self.publish(announced, &done, sent, &mut budget).await;
            published.map_err(|error| failure.take().unwrap_or(error))?;
        }
        failure.map_or(Ok(()), Err)
    }

    /// Appends `targets` to the log, and then takes those that are `done` out of the outbox.
    pub(super) async fn publish(
        &self,
        targets: &[Target],
        done: &[Target],
        sent: u64,
        budget: &mut Budget,
    ) -> Result<(), Error> {
        let client = &self.client;
        let published = client.spend(budget, |limit| {
            client.l2.publish(self.origin, targets, limit)
        });
        let position = published.await.unwrap_or_else(out_of_time)?;
        // A read looks in the outbox and then in the history, and must find them in one.
        self.dependencies.history.logged(targets, position);
        self.outbox.acknowledge(done, sent);
        Ok(())
    }

    pub async fn retry(self) {
        let mut failed_rounds = 0;
        loop {
            let mut targets = self.outbox.list_abandoned();
            if targets.is_empty() {
                self.outbox.abandoned.notified().await;
                continue;
            }
            // Each round starts elsewhere, so that those which always fail keep none from its turn.
            let start = failed_rounds as usize * MOST_FAILURES as usize % targets.len();
            targets.rotate_left(start);
            match (self.retry_round(&targets).await, failed_rounds) {
                (Ok(()), 0) => continue,
                (Ok(()), _) => {
                    tracing::info!("pending invalidations were delivered");
                    failed_rounds = 0;
                    continue;
                }
                (Err(error), 0) => {
                    tracing::warn!(%error, "invalidations are pending, and will be retried")
                }
                (Err(_), _) => {}
            }
            let pause = backoff(
                Duration::from_millis(10),
                Duration::from_millis(250),
                failed_rounds,
            );
            runtime::sleep(pause).await;
            failed_rounds = failed_rounds.saturating_add(1);
        }
    }

    /// Halves each request that fails, since Redis may be refusing just one of its targets.
    async fn retry_round(&self, targets: &[Target]) -> Result<(), Error> {
        let mut chunks: Vec<_> = targets
            .chunks(MAX_TARGETS)
            .rev()
            .map(<[_]>::to_vec)
            .collect();
        let (mut result, mut failures) = (Ok(()), 0);
        while let Some(mut chunk) = chunks.pop().filter(|_| failures < MOST_FAILURES) {
            let Err(error) = self.send(&chunk, Budget::default(), Undeleted::Hold).await else {
                failures = 0;
                continue;
            };
            (result, failures) = (Err(error), failures + 1);
            chunk.retain(|target| self.outbox.has_any(std::slice::from_ref(target)));
            if chunk.len() > 1 {
                chunks.extend([chunk.split_off(chunk.len() / 2), chunk]);
            }
        }
        result
    }
}

fn id_of(target: &Target) -> Option<&String> {
    match target {
        Target::Key(id) => Some(id),
        _ => None,
    }
}

fn out_of_time<T>() -> Result<T, Error> {
    Err(Error::unavailable(
        "the time budget ran out before Redis acknowledged",
    ))
}

//! Takes invalidations to L2: first by their caller, then by a task that retries.

use std::{slice, sync::Arc, time::Duration};

use super::{Invalidation, Invalidator, Outbox};
use crate::{
    base::{
        clock::next_in_order,
        error::Error,
        runtime::{self, backoff},
    },
    l2::{Budget, Client, Target},
};

const CHUNK: usize = 1000;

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
pub(crate) struct Outgoing<'a> {
    sender: Option<Sender<'a>>,
    targets: Vec<Target>,
}

impl Invalidator {
    pub fn invalidate(self: &Arc<Self>, invalidation: Invalidation) -> Outgoing<'_> {
        self.repeat_after_replica_lag(&invalidation.targets);
        self.invalidate_once(invalidation)
    }

    /// With no repeat after the replica lag.
    pub(super) fn invalidate_once(&self, invalidation: Invalidation) -> Outgoing<'_> {
        let Invalidation { targets, keys } = invalidation;
        let outgoing = Outgoing {
            sender: self.sender(),
            targets,
        };
        // The outbox first: a read that the marks below miss then keeps away from L2.
        if outgoing.sender.is_some() {
            self.outbox.add(&outgoing.targets);
        }
        for (target, key) in outgoing.targets.iter().zip(&keys) {
            self.apply(target, key.as_ref());
        }
        self.counters.sent(outgoing.targets.len());
        outgoing
    }

    pub fn sender(&self) -> Option<Sender<'_>> {
        Some(Sender {
            client: self.client()?,
            outbox: &self.outbox,
            origin: self.origin,
        })
    }
}

impl Outgoing<'_> {
    pub async fn send(self) -> Result<Reach, Error> {
        self.send_within(Budget::default()).await
    }

    pub async fn send_within(mut self, mut budget: Budget) -> Result<Reach, Error> {
        let Some(sender) = &self.sender else {
            return Ok(Reach::Local);
        };
        Box::pin(sender.send(&self.targets, &mut budget, Undeleted::Announce)).await?;
        self.targets.clear();
        Ok(Reach::Everywhere)
    }

    pub fn send_behind(self) {}
}

impl Drop for Outgoing<'_> {
    fn drop(&mut self) {
        if let Some(sender) = self.sender.as_ref().filter(|_| !self.targets.is_empty()) {
            sender.outbox.abandon(&self.targets);
        }
    }
}

pub(crate) struct Sender<'a> {
    client: &'a Client,
    outbox: &'a Outbox,
    origin: u64,
}

/// What to do with a key whose shard did not delete it.
#[derive(PartialEq)]
enum Undeleted {
    /// Other instances had better drop their copies now than when the shard is back.
    Announce,
    Hold,
}

impl Sender<'_> {
    /// Deletes before it announces. The other way round, an instance could drop its copy and read
    /// the old entry from L2 again.
    async fn send(
        &self,
        targets: &[Target],
        budget: &mut Budget,
        undeleted: Undeleted,
    ) -> Result<(), Error> {
        let sent = next_in_order();
        let mut done = targets.to_vec();
        let ids: Vec<_> = targets.iter().filter_map(id_of).cloned().collect();
        let mut failure = None;
        if !ids.is_empty() {
            let deletions = self
                .client
                .spend(budget, |limit| self.client.l2.delete(&ids, limit));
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
            self.publish(announced, budget)
                .await
                .map_err(|error| failure.take().unwrap_or(error))?;
        }
        self.outbox.acknowledge(&done, sent);
        failure.map_or(Ok(()), Err)
    }

    async fn publish(&self, targets: &[Target], budget: &mut Budget) -> Result<(), Error> {
        let published = self.client.spend(budget, |limit| {
            self.client.l2.publish(self.origin, targets, limit)
        });
        published
            .await
            .map_or_else(out_of_time, |end| end.map(drop))
    }

    /// Has other instances drop a key whose new value is in L2.
    pub async fn announce(&self, target: Target, budget: &mut Budget) -> Result<(), Error> {
        let targets = [target];
        self.publish(&targets, budget).await?;
        // It deleted nothing, so it updates nothing that is pending; but a failover repeats it.
        self.outbox.acknowledge(&targets, 0);
        Ok(())
    }

    /// Invalidates everywhere but in this process.
    pub async fn drop_elsewhere(&self, target: &Target, budget: &mut Budget) -> Result<(), Error> {
        self.send(slice::from_ref(target), budget, Undeleted::Hold)
            .await
    }

    async fn retry(&self) {
        let mut failures = 0;
        loop {
            let targets = self.outbox.list_abandoned();
            if targets.is_empty() {
                self.outbox.abandoned.notified().await;
                continue;
            }
            let mut failure = None;
            for chunk in targets.chunks(CHUNK) {
                failure = self
                    .send(chunk, &mut Budget::default(), Undeleted::Hold)
                    .await
                    .err()
                    .or(failure);
            }
            match (failure, failures) {
                (None, 0) => continue,
                (None, _) => {
                    tracing::info!("pending invalidations were delivered");
                    failures = 0;
                    continue;
                }
                (Some(error), 0) => {
                    tracing::warn!(%error, "invalidations are pending, and will be retried")
                }
                (Some(_), _) => {}
            }
            runtime::sleep(backoff(
                Duration::from_millis(10),
                Duration::from_millis(250),
                failures,
            ))
            .await;
            failures = failures.saturating_add(1);
        }
    }
}

pub(super) async fn retry(client: Arc<Client>, outbox: Arc<Outbox>, origin: u64) {
    let (client, outbox) = (&*client, &*outbox);
    Sender {
        client,
        outbox,
        origin,
    }
    .retry()
    .await;
}

fn id_of(target: &Target) -> Option<&String> {
    match target {
        Target::Key(id) => Some(id),
        _ => None,
    }
}

fn out_of_time() -> Result<(), Error> {
    Err(Error::unavailable(
        "the time budget ran out before Redis acknowledged",
    ))
}

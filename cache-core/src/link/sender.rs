//! Takes invalidations to L2: first by their caller, then by a task that retries.

use std::{slice, sync::Arc, time::Duration};

use super::{Budget, Link};
use crate::{
    Error,
    clock::next_in_order,
    l2::Target,
    runtime::{self, backoff},
};

const CHUNK: usize = 1000;

/// Pending invalidations in their caller's hands. Dropping it hands over what is left.
pub(crate) struct Outgoing {
    link: Arc<Link>,
    targets: Vec<Target>,
}

impl Outgoing {
    pub fn new(link: &Arc<Link>, targets: &[Target]) -> Self {
        link.pending.add(targets);
        Self {
            link: link.clone(),
            targets: targets.to_vec(),
        }
    }

    pub async fn send(mut self, mut budget: Budget) -> Result<(), Error> {
        self.link
            .send(&self.targets, &mut budget, Undeleted::Announce)
            .await?;
        self.targets.clear();
        Ok(())
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if !self.targets.is_empty() {
            self.link.pending.abandon(&self.targets);
        }
    }
}

/// What to do with a key whose shard did not delete it.
#[derive(PartialEq)]
enum Undeleted {
    /// Other instances had better drop their copies now than when the shard is back.
    Announce,
    Hold,
}

impl Link {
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
            let deletions = self.spend(budget, |limit| self.l2.delete(&ids, limit));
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
        self.pending.acknowledge(&done, sent);
        failure.map_or(Ok(()), Err)
    }

    async fn publish(&self, targets: &[Target], budget: &mut Budget) -> Result<(), Error> {
        let published = self.spend(budget, |limit| self.l2.publish(self.origin, targets, limit));
        published
            .await
            .map_or_else(out_of_time, |end| end.map(drop))
    }

    /// Has other instances drop a key whose new value is in L2.
    pub async fn announce(&self, target: Target, budget: &mut Budget) -> Result<(), Error> {
        let targets = [target];
        self.publish(&targets, budget).await?;
        // It deleted nothing, so it updates nothing that is pending; but a failover repeats it.
        self.pending.acknowledge(&targets, 0);
        Ok(())
    }

    /// Invalidates everywhere but in this process.
    pub async fn drop_elsewhere(&self, target: &Target, budget: &mut Budget) -> Result<(), Error> {
        self.send(slice::from_ref(target), budget, Undeleted::Hold)
            .await
    }

    pub(super) async fn retry(self: Arc<Self>) {
        let mut failures = 0;
        loop {
            let targets = self.pending.list_abandoned();
            if targets.is_empty() {
                self.pending.abandoned.notified().await;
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

//! Takes invalidations to L2: first by their caller, then by a task that retries.

use std::{slice, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};

use super::outbox::Outbox;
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
    /// This process only: no Redis is installed. Inside an [`invalidates`](crate::invalidates)
    /// function it may also mean that Redis has not acknowledged it yet.
    Local,
    /// Redis has it, and other instances hear of it within milliseconds.
    Everywhere,
}

/// An invalidation that is in force here, and yet to be sent by its caller. Dropping it leaves that
/// to the task that retries.
#[must_use]
pub(crate) struct Outgoing {
    pub(super) sender: Option<Arc<Sender>>,
    pub(super) targets: Vec<Target>,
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
        if let Some(sender) = &self.sender
            && !self.targets.is_empty()
        {
            sender.outbox.abandon(&self.targets);
        }
    }
}

pub(super) struct Sender {
    pub client: Arc<Client>,
    pub outbox: Arc<Outbox>,
    pub dependencies: Arc<Dependencies>,
    pub origin: u64,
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

    /// Deletes before it announces. The other way round:
    /// 1. Another instance hears the announcement, and drops its copy.
    /// 2. It reads the old entry from L2 again, and keeps it.
    ///
    /// What another instance builds in between from an old entry in its L1 depends on that entry's
    /// version, which the announcement deletes.
    async fn send(
        &self,
        targets: &[Target],
        mut budget: Budget,
        undeleted: Undeleted,
    ) -> Result<(), Error> {
        let sent = next_in_order();
        let (done, failure) = self.delete(targets, &mut budget).await;
        let announced = match undeleted {
            Undeleted::Announce => targets,
            Undeleted::Hold => &done,
        };
        if !announced.is_empty() {
            if let Err(error) = self.publish(announced, &mut budget).await {
                return Err(failure.unwrap_or(error));
            }
            self.outbox.acknowledge(&done, sent);
        }
        failure.map_or(Ok(()), Err)
    }

    /// Deletes the keys' entries. Returns the targets that have none left, and why others may have.
    async fn delete(
        &self,
        targets: &[Target],
        budget: &mut Budget,
    ) -> (Vec<Target>, Option<Error>) {
        let mut ids = Vec::new();
        for target in targets {
            if let Target::Key(id) = target {
                ids.push(id.clone());
            }
        }
        if ids.is_empty() {
            return (targets.to_vec(), None);
        }
        let client = &self.client;
        let replies = client.spend(budget, |limit| client.l2.delete(&ids, limit));
        let mut replies = replies.await.unwrap_or_default().into_iter();
        let mut done = Vec::with_capacity(targets.len());
        let mut failure = None;
        for target in targets {
            if let Target::Key(_) = target
                && let Err(error) = replies.next().unwrap_or_else(out_of_time)
            {
                failure = Some(error);
            } else {
                done.push(target.clone());
            }
        }
        (done, failure)
    }

    /// Appends `targets` to the log.
    pub async fn publish(&self, targets: &[Target], budget: &mut Budget) -> Result<(), Error> {
        let client = &self.client;
        let published = client.spend(budget, |limit| {
            client.l2.publish(self.origin, targets, limit)
        });
        let position = published.await.unwrap_or_else(out_of_time)?;
        // Before they leave the outbox. A read looks there and then in the history, and must find
        // them in one.
        self.dependencies.history.logged(targets, position);
        self.outbox.keep_until_confirmed(targets);
        Ok(())
    }

    pub async fn retry(self: Arc<Self>) {
        let mut failed_rounds: u32 = 0;
        loop {
            let mut targets = self.outbox.list_abandoned();
            if targets.is_empty() {
                self.outbox.abandoned.notified().await;
                continue;
            }
            // Each round starts elsewhere, so that those which always fail keep none from its turn.
            let start = failed_rounds as usize * MOST_FAILURES as usize % targets.len();
            targets.rotate_left(start);
            let Err(error) = self.retry_round(&targets).await else {
                if failed_rounds > 0 {
                    tracing::info!("pending invalidations were delivered");
                }
                failed_rounds = 0;
                continue;
            };
            if failed_rounds == 0 {
                tracing::warn!(%error, "invalidations are pending, and will be retried");
            }
            let first = Duration::from_millis(10);
            runtime::sleep(backoff(first, Duration::from_millis(250), failed_rounds)).await;
            failed_rounds = failed_rounds.saturating_add(1);
        }
    }

    /// Halves each request that fails, since Redis may be refusing just one of its targets.
    async fn retry_round(&self, targets: &[Target]) -> Result<(), Error> {
        let chunks = targets.chunks(MAX_TARGETS).rev();
        let mut chunks: Vec<_> = chunks.map(<[_]>::to_vec).collect();
        let mut result = Ok(());
        let mut failures = 0;
        while failures < MOST_FAILURES
            && let Some(mut chunk) = chunks.pop()
        {
            let Err(error) = self.send(&chunk, Budget::default(), Undeleted::Hold).await else {
                failures = 0;
                continue;
            };
            result = Err(error);
            failures += 1;
            chunk.retain(|target| self.outbox.has_any(slice::from_ref(target)));
            if chunk.len() > 1 {
                let second_half = chunk.split_off(chunk.len() / 2);
                chunks.push(second_half);
                chunks.push(chunk);
            }
        }
        result
    }
}

fn out_of_time<T>() -> Result<T, Error> {
    Err(Error::unavailable(
        "the time budget ran out before Redis acknowledged",
    ))
}

use std::{sync::Arc, time::Duration};

use cache_core::{
    Error,
    l2::{
        self, Address, Check, Claim, Claimed, Intent, L2, LeaseUpdate, LogPage, Position, Replies,
        Snapshot, Stamped, Target, async_trait,
    },
};

use crate::{
    follower::Follower, journal::Journal, lease::Delete, log::Publish, merge::Merger,
    namespace::Namespace, net::Deadline, read::Read,
};

/// Redis as a second tier.
pub struct Store {
    namespace: Arc<Namespace>,
    reads: Merger<Read>,
    deletions: Merger<Delete>,
    announcements: Merger<Publish>,
    follower: Follower,
}

impl Store {
    pub fn new(namespace: Arc<Namespace>) -> Self {
        Self {
            namespace,
            reads: Merger::default(),
            deletions: Merger::default(),
            announcements: Merger::default(),
            follower: Follower::default(),
        }
    }
}

#[async_trait]
impl L2 for Store {
    async fn read(
        &self,
        addresses: &[Arc<Address>],
        check: Check,
        limit: Duration,
    ) -> Replies<Snapshot> {
        let (namespace, deadline) = (&self.namespace, Deadline::after(limit));
        let [address] = addresses else {
            return Box::pin(namespace.read(addresses, check, deadline)).await;
        };
        let shard = namespace
            .router
            .shard(|| namespace.keys.entry(&address.id).slot);
        vec![
            self.reads
                .send(
                    namespace,
                    Read { shard, check },
                    Arc::clone(address),
                    deadline,
                )
                .await,
        ]
    }

    async fn claim(&self, claims: &[Claim<'_>], limit: Duration) -> Replies<Claimed> {
        self.namespace.claim(claims, Deadline::after(limit)).await
    }

    async fn update_leases(&self, updates: &[LeaseUpdate], limit: Duration) -> Replies<bool> {
        self.namespace
            .update_leases(updates, Deadline::after(limit))
            .await
    }

    async fn delete(&self, ids: &[String], limit: Duration) -> Replies<()> {
        let (namespace, deadline) = (&self.namespace, Deadline::after(limit));
        match ids {
            [id] if !self.is_sharded() => vec![
                self.deletions
                    .send(namespace, Delete, id.clone(), deadline)
                    .await,
            ],
            _ => Box::pin(namespace.delete(ids, deadline)).await,
        }
    }

    async fn publish(
        &self,
        origin: u64,
        targets: &[Target],
        limit: Duration,
    ) -> Result<Position, Error> {
        let (namespace, deadline) = (&self.namespace, Deadline::after(limit));
        match targets.len() {
            1..=Publish::FEW => {
                self.announcements
                    .send(namespace, Publish { origin }, targets.to_vec(), deadline)
                    .await
            }
            _ => Box::pin(namespace.publish(origin, targets, deadline)).await,
        }
    }

    async fn follow(&self, after: Option<Position>) -> Result<LogPage, Error> {
        Ok(self.follower.follow(&self.namespace, after).await?)
    }

    async fn log_end(&self, limit: Duration) -> Result<Position, Error> {
        // With no targets, nothing is appended.
        self.publish(0, &[], limit).await
    }

    async fn stamp(
        &self,
        targets: &[Target],
        keep: Option<Duration>,
        limit: Duration,
    ) -> Result<Stamped, Error> {
        self.namespace
            .stamp(targets, keep, Deadline::after(limit))
            .await
    }

    async fn hold_intents(&self, intents: &[Intent], limit: Duration) -> Result<(), Error> {
        self.namespace
            .hold_intents(intents, Deadline::after(limit))
            .await
    }

    async fn clear_intents(&self, ids: &[u64], limit: Duration) -> Result<(), Error> {
        self.namespace
            .clear_intents(ids, Deadline::after(limit))
            .await
    }

    async fn take_intents(&self, limit: Duration) -> Result<Vec<Intent>, Error> {
        self.namespace.take_intents(Deadline::after(limit)).await
    }

    fn server_time(&self, waited: Duration) -> Duration {
        self.namespace.router.server_time(waited)
    }

    fn is_sharded(&self) -> bool {
        self.namespace.router.is_cluster()
    }

    fn is_healthy(&self) -> bool {
        self.namespace.router.is_healthy()
    }

    fn is_reachable(&self) -> bool {
        self.namespace.router.is_reachable()
    }

    fn journal(&self, name: &str) -> Arc<dyn l2::Journal> {
        Arc::new(Journal {
            namespace: Arc::clone(&self.namespace),
            name: name.into(),
        })
    }
}

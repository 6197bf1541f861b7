use std::{sync::Arc, time::Duration};

use cache_core::{
    Error,
    l2::{
        self, Address, Claim, Claimed, L2, LeaseUpdate, LogPage, Position, Replies, Snapshot,
        Target, async_trait,
    },
};

use crate::{
    journal::Journal,
    keys::Keys,
    log::Follower,
    merge::Merger,
    net::{Deadline, Router},
};

/// One namespace in one deployment. Its operations are in the modules named after them.
pub struct Namespace {
    pub router: Router,
    pub keys: Keys,
}

/// Redis as a second tier.
pub struct Store {
    namespace: Arc<Namespace>,
    merger: Merger,
    follower: Follower,
}

impl Store {
    pub fn new(router: Router, keys: Keys) -> Self {
        let namespace = Arc::new(Namespace { router, keys });
        Self {
            namespace,
            merger: Merger::default(),
            follower: Follower::default(),
        }
    }
}

#[async_trait]
impl L2 for Store {
    async fn read(&self, addresses: &[Arc<Address>], limit: Duration) -> Replies<Snapshot> {
        self.merger
            .read(&self.namespace, addresses, Deadline::after(limit))
            .await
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
        self.namespace.delete(ids, Deadline::after(limit)).await
    }

    async fn publish(&self, origin: u64, targets: &[Target], limit: Duration) -> Result<(), Error> {
        self.namespace
            .publish(origin, targets, Deadline::after(limit))
            .await
    }

    async fn follow(&self, after: Option<Position>) -> Result<LogPage, Error> {
        Ok(self.follower.follow(&self.namespace, after).await?)
    }

    async fn log_end(&self, limit: Duration) -> Result<Position, Error> {
        self.namespace.log_end(Deadline::after(limit)).await
    }

    fn is_healthy(&self) -> bool {
        self.namespace.router.is_healthy()
    }

    fn journal(&self, name: &str) -> Arc<dyn l2::Journal> {
        Arc::new(Journal {
            namespace: Arc::clone(&self.namespace),
            name: name.into(),
        })
    }
}

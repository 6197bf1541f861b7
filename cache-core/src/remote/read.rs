//! Reads entries from L2.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    cache::{Remote, Seen},
    check::{Replies, Validity},
};
use crate::{
    base::clock::Time,
    l1::Entry,
    l2::{Address, Budget, Check, Client, Operation, Snapshot},
};

/// What L2 has at one address.
pub(crate) struct Found {
    /// It is valid, and may be of any age.
    pub entry: Option<Entry>,
    pub seen: Seen,
}

impl Remote {
    /// One for each address, or `None` where L2 did not answer. With `must_be_current`, an entry
    /// reflects every invalidation that has returned on any instance.
    pub async fn read(
        &self,
        addresses: &[Arc<Address>],
        must_be_current: bool,
        budget: &mut Budget,
    ) -> Vec<Option<Found>> {
        let Some(client) = self.client() else {
            return addresses.iter().map(|_| None).collect();
        };
        let mut found = Vec::with_capacity(addresses.len());
        let mut open = Vec::new();
        let check = self.check_for_read(client, must_be_current);
        for (seen, validity) in self.read_once(client, addresses, check, budget).await {
            if matches!(validity, Validity::NeedsVersions) {
                open.push(found.len());
            }
            found.push(Found::of(seen, validity));
        }
        if !open.is_empty() {
            let again: Vec<_> = open.iter().map(|&at| addresses[at].clone()).collect();
            let check = self.check_for_read(client, true);
            let replies = Box::pin(self.read_once(client, &again, check, budget)).await;
            for (at, (seen, validity)) in open.into_iter().zip(replies) {
                found[at] = Found::of(seen, validity);
            }
        }
        found
    }

    async fn read_once(
        &self,
        client: &Client,
        addresses: &[Arc<Address>],
        check: Check,
        budget: &mut Budget,
    ) -> impl Iterator<Item = (Option<Snapshot>, Validity)> + use<> {
        let sent = self.clock.now();
        let operation = Operation::new("read", budget, &self.l1.counters);
        let replies = client
            .ask(operation, |limit| client.l2.read(addresses, check, limit))
            .await;
        let mut seen: Vec<_> = replies.collect();
        seen.resize(addresses.len(), None);
        let replies = Replies {
            check,
            sent,
            addresses,
            seen,
        };
        let validities = replies.validate(self, client, budget).await;
        replies.seen.into_iter().zip(validities)
    }

    fn check_for_read(&self, client: &Client, needs_versions: bool) -> Check {
        let may_vouch = || {
            self.l1.config.options.use_l1
                && self.invalidator.follower.is_following()
                && self.l1.is_within_lag(Time(0), self.clock.now())
        };
        if self.has_dependencies.load(Relaxed) {
            Check::VersionsAndLog
        } else if !needs_versions && client.l2.is_sharded() && may_vouch() {
            // All versions are on one shard, which would otherwise take part in every read.
            Check::Nothing
        } else {
            Check::Versions
        }
    }
}

impl Found {
    fn of(seen: Option<Snapshot>, validity: Validity) -> Option<Self> {
        let entry = match validity {
            Validity::Valid(entry) => Some(entry),
            Validity::Invalid | Validity::NeedsVersions => None,
        };
        let seen = Seen::of(seen?);
        Some(Self { entry, seen })
    }
}

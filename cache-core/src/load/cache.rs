//! One cache on one instance, without its types.

use std::{sync::Arc, time::Duration};

use super::{backoff::Backoff, limiter::Limiter};
use crate::{
    base::{clock::Clock, key::AnyKey, random::Random, value::AnyValue},
    config::Config,
    invalidate::{Follower, Invalidation, Invalidator, Outbox},
    l1::{Dependencies, Entry, L1, Leader, Memory, Tags},
    l2::{self, Address, Client, Lease, LeaseUpdate, Leases, Target},
    stats::Counters,
};

/// What an instance gives each of its caches.
#[derive(Clone)]
pub(crate) struct Services {
    pub clock: Clock,
    pub random: Random,
    pub invalidator: Arc<Invalidator>,
    pub leases: Arc<Leases>,
    pub memory: Arc<Memory>,
}

pub(crate) struct AnyCache {
    pub config: Arc<Config>,
    pub l1: Arc<L1>,
    pub invalidator: Arc<Invalidator>,
    pub(super) clock: Clock,
    pub(super) random: Random,
    pub(super) counters: Arc<Counters>,
    pub(super) dependencies: Arc<Dependencies>,
    pub(super) outbox: Arc<Outbox>,
    pub(super) follower: Arc<Follower>,
    pub(super) leases: Arc<Leases>,
    pub(super) backoff: Arc<Backoff>,
    pub(super) limiter: Option<Arc<Limiter>>,
}

impl AnyCache {
    pub fn new(l1: Arc<L1>, services: Services) -> Self {
        let Services {
            clock,
            random,
            invalidator,
            leases,
            ..
        } = services;
        let (config, counters) = (l1.config.clone(), l1.counters.clone());
        let limiter = |most| Limiter::new(most, clock.clone(), counters.clone());
        Self {
            limiter: config.options.max_loads.map(limiter),
            backoff: Backoff::new(clock.clone()),
            dependencies: invalidator.dependencies.clone(),
            outbox: invalidator.outbox.clone(),
            follower: invalidator.follower.clone(),
            config,
            l1,
            invalidator,
            clock,
            random,
            counters,
            leases,
        }
    }

    pub(super) fn client(&self) -> Option<&Client> {
        self.invalidator.client().map(|client| &**client)
    }

    /// The nodes by which invalidations find the key's entry, and its address if it can be in L2.
    pub(super) fn locate(&self, key: &AnyKey) -> (Tags, Option<Arc<Address>>) {
        let names = self.config.key_names(key);
        let tags = names.tags.iter().cloned().map(Target::Tag);
        // An invalidation from the log can't name such a key, so it finds the entry as by a tag.
        let id = (!names.is_recoverable).then(|| Target::Key(names.id.clone()));
        let nodes = tags
            .chain(id)
            .map(|name| self.dependencies.node(&name))
            .collect();
        let in_l2 = self.config.serde.is_some() && self.client().is_some();
        if in_l2 && !names.is_exact {
            self.counters
                .refuse("its key does not decode back to itself");
        }
        let address = (in_l2 && names.is_exact).then(|| {
            Arc::new(Address {
                id: names.id,
                function: self.config.names.function.clone(),
                tags: names.tags,
            })
        });
        (nodes, address)
    }

    /// The entry for a value whose load just ended, or `None` if it is not to be stored.
    pub(super) fn new_entry(&self, value: AnyValue, took: Duration) -> Option<Entry> {
        let now = self.clock.now();
        let life = self.config.life(&value, now, took, &self.random)?;
        Some(Entry {
            value,
            life,
            known_good: now,
            node: None,
        })
    }

    /// The request that puts `entry` in L2, or else removes the old one.
    pub(super) fn store_request(
        &self,
        client: &Client,
        lease: &Lease,
        entry: Option<&Entry>,
    ) -> LeaseUpdate {
        lease.store(entry.and_then(|Entry { value, life, .. }| {
            let max_size = client.settings.max_value_size;
            let bytes =
                l2::entry::encode(&self.config, &self.counters, lease, (value, life), max_size)?;
            Some((bytes, life.expires))
        }))
    }

    pub(super) fn invalidate_behind(&self, key: &AnyKey) {
        let invalidation = Invalidation::of_key(&self.l1, key.clone());
        self.invalidator.invalidate(invalidation).send_behind();
    }

    /// For a call inside a load: the place in order at which that load began, if the log has not
    /// been read that far. Otherwise zero.
    pub(super) fn unheard_before(&self, load: Option<&Arc<Leader>>) -> u64 {
        match self.client().zip(load.map(|load| load.load_began())) {
            Some((_, began)) if !self.follower.has_heard(began) => began,
            _ => 0,
        }
    }
}

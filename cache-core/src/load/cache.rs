//! One cache on one instance, without its types.

use std::sync::{Arc, atomic::AtomicBool};

use super::{backoff::Backoff, context::Context, limiter::Limiter, window::Windows};
use crate::{
    base::{clock::Clock, key::AnyKey, random::Random, tasks::BackgroundWork},
    config::Config,
    dependencies::{Dependencies, Node, Trust},
    invalidate::{Follower, Invalidation, Invalidator, Outbox},
    l1::{L1, Memory, Tags},
    l2::{Address, Client, Leases, Target},
    remote::Remote,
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
    pub unfinished: Arc<BackgroundWork>,
}

pub(crate) struct AnyCache {
    pub config: Arc<Config>,
    pub l1: Arc<L1>,
    pub invalidator: Arc<Invalidator>,
    /// What invalidates all of it.
    pub name: Target,
    pub(super) clock: Clock,
    pub(super) random: Random,
    pub(super) counters: Arc<Counters>,
    pub(super) trust: Arc<Trust>,
    pub(super) dependencies: Arc<Dependencies>,
    pub(super) outbox: Arc<Outbox>,
    pub(super) follower: Arc<Follower>,
    pub(super) remote: Remote,
    pub(super) unfinished: Arc<BackgroundWork>,
    pub(super) backoff: Arc<Backoff>,
    pub(super) limiter: Option<Arc<Limiter>>,
    pub(super) windows: Windows,
    /// Its key comes out differently behind a call, so all its loads run in a caller's place.
    pub(super) loads_in_place: AtomicBool,
}

/// How invalidations and L2 know one key.
pub(super) struct Location {
    pub tags: Tags,
    /// The tag that reaches equal keys which serialise differently.
    pub spelling_tag: Option<Target>,
    /// `None` if the entry can't be in L2.
    pub address: Option<Arc<Address>>,
    /// Whether an invalidation from the log finds the key's flights by its id.
    pub is_recoverable: bool,
}

impl AnyCache {
    pub fn new(l1: Arc<L1>, services: Services) -> Self {
        let Services {
            clock,
            random,
            invalidator,
            leases,
            unfinished,
            ..
        } = services;
        let (config, counters) = (l1.config.clone(), l1.counters.clone());
        let limiter = |most| Limiter::new(most, clock.clone(), counters.clone());
        Self {
            name: Target::Function(config.names.function.to_string()),
            limiter: config.options.max_loads.map(limiter),
            backoff: Backoff::new(clock.clone()),
            trust: invalidator.trust.clone(),
            dependencies: invalidator.dependencies.clone(),
            outbox: invalidator.outbox.clone(),
            follower: invalidator.follower.clone(),
            windows: Windows::default(),
            loads_in_place: AtomicBool::new(false),
            remote: Remote::new(&l1, &invalidator, &leases, &clock),
            config,
            l1,
            invalidator,
            clock,
            random,
            counters,
            unfinished,
        }
    }

    pub(super) fn client(&self) -> Option<&Client> {
        self.invalidator.client().map(|client| &**client)
    }

    /// Whether anything is stored or shared at all.
    pub(super) fn is_on(&self) -> bool {
        self.trust.is_enabled() && !self.config.is_broken
    }

    /// Whether a call may be given a value that it did not load itself.
    pub(super) fn is_used_in(&self, context: &Context) -> bool {
        self.is_on() && !context.is_bypassed && !context.is_unconfirmed
    }

    pub(super) fn locate(&self, key: &AnyKey) -> Location {
        let in_l2 = self.config.serde.is_some() && self.client().is_some();
        let mut names = self.config.key_names(key, in_l2);
        // An invalidation from the log can't name such a key, so it finds the entry as by a tag.
        let id = (!names.is_recoverable).then_some(&names.id);
        let tags = names
            .tags
            .iter()
            .chain(id)
            .map(|tag| self.node(&Target::Tag(tag.clone())))
            .collect();
        if in_l2 && !names.is_exact {
            self.counters
                .refuse("its key does not decode back to itself");
        }
        let address = (in_l2 && names.is_exact).then(|| {
            names.tags.extend(names.spelling_tag.clone());
            Arc::new(Address {
                id: names.id,
                function: self.config.names.function.clone(),
                tags: names.tags,
            })
        });
        Location {
            tags,
            spelling_tag: names.spelling_tag.map(Target::Tag),
            address,
            is_recoverable: names.is_recoverable,
        }
    }

    pub(super) fn node(&self, name: &Target) -> Arc<Node> {
        self.dependencies.node(name)
    }

    pub(super) fn invalidate_behind(&self, key: &AnyKey) {
        let invalidation = Invalidation::of_keys(&self.l1, [key.clone()]);
        self.invalidator.invalidate(invalidation).send_behind();
    }
}

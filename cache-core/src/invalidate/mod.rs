//! Invalidations: putting them in force here, sending them, and hearing those of other instances.

mod announce;
mod apply;
mod follower;
mod intents;
mod invalidation;
mod outbox;
mod registry;
mod repeats;
mod sender;

use std::sync::{Arc, OnceLock};

pub(crate) use follower::Follower;
pub(crate) use intents::HeldIntent;
pub(crate) use invalidation::Invalidation;
pub(crate) use outbox::Outbox;
pub use sender::Reach;

use self::{announce::Announcing, intents::Intents, registry::Registry, repeats::Repeats};
use crate::{
    base::{clock::Clock, error::Error, random::Random, tasks::Tasks},
    dependencies::{Dependencies, Trust},
    l2::Client,
    stats::{InstanceCounters, InstanceStats},
};

/// The state of an instance's link to Redis. Reads work in all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Health {
    /// No Redis is installed.
    Local,
    /// Redis answers, and invalidations go both ways.
    Connected,
    /// The instance hears invalidations, but a shard is down or some of its own are being retried.
    Degraded,
    /// The instance can't hear invalidations, so it trusts an L1 entry only for `max_lag`.
    Disconnected,
}

/// The invalidations of one instance. Its tasks end when it is dropped.
pub(crate) struct Invalidator {
    pub registry: Registry,
    pub dependencies: Arc<Dependencies>,
    pub trust: Arc<Trust>,
    pub outbox: Arc<Outbox>,
    pub follower: Arc<Follower>,
    pub repeats: Repeats,
    intents: Intents,
    announcing: Announcing,
    clock: Clock,
    random: Random,
    client: OnceLock<Arc<Client>>,
    /// Tells this instance's messages in the log from others'.
    origin: u64,
    pub counters: Arc<InstanceCounters>,
    tasks: Tasks,
}

impl Invalidator {
    pub fn new(clock: Clock, random: Random) -> Arc<Self> {
        let (trust, counters) = (Arc::<Trust>::default(), Arc::<InstanceCounters>::default());
        Arc::new(Self {
            registry: Registry::default(),
            dependencies: Arc::new(Dependencies::new(trust.clone())),
            trust,
            outbox: Arc::new(Outbox::new(counters.clone())),
            follower: Follower::new(clock.clone()),
            repeats: Repeats::default(),
            clock,
            client: OnceLock::new(),
            intents: Intents::default(),
            announcing: Announcing::default(),
            origin: random.token(),
            random,
            counters: counters.clone(),
            tasks: Tasks::default(),
        })
    }

    /// Starts to send through `client` and to follow its log. Entries from before are dropped.
    pub fn connect(self: &Arc<Self>, client: &Arc<Client>) -> Result<(), Error> {
        if self.client.set(client.clone()).is_err() {
            return Err(Error::invalid(
                "this instance has a second tier installed already",
            ));
        }
        self.trust.expect_heartbeats(client.settings.max_lag);
        self.forget_entries();
        self.spawn(Self::follow(Arc::downgrade(self), client.clone()));
        self.spawn(self.follower.clone().answer_catch_ups(client.clone()));
        self.spawn(self.sender(client).retry());
        self.spawn(Self::tend_intents(Arc::downgrade(self)));
        Ok(())
    }

    /// Waits for the first word from the log and the first search for intents, for the time budget
    /// at most. Until that search, L2 may have what a dead instance's write made out of date.
    pub async fn first_contact(&self, client: &Client) {
        let contact = async {
            self.follower
                .until(|| self.follower.position().is_some())
                .await;
            self.intents.searched.notified().await;
        };
        tokio::select! {
            biased;
            () = contact => {}
            () = self.clock.timer(client.settings.time_budget) => {}
        }
    }

    pub fn client(&self) -> Option<&Arc<Client>> {
        self.client.get()
    }

    /// Runs `task` for as long as the instance lives.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(&self.clock.runtime(), task);
    }

    pub async fn flush(&self) {
        self.flush_repeats().await;
        self.outbox.flush().await;
        self.clear_intents().await;
    }

    pub fn health(&self) -> Health {
        match self.client() {
            None => Health::Local,
            Some(_) if !self.follower.is_following() => Health::Disconnected,
            Some(client) if !client.l2.is_healthy() || self.outbox.is_retrying() => {
                Health::Degraded
            }
            Some(_) => Health::Connected,
        }
    }

    pub fn publish_metrics(&self) {
        let state = match self.health() {
            Health::Local => None,
            Health::Connected => Some("connected"),
            Health::Degraded => Some("degraded"),
            Health::Disconnected => Some("disconnected"),
        };
        let stats = InstanceStats {
            state,
            pending: self.outbox.len(),
            is_enabled: self.trust.is_enabled(),
            counters: self.counters.clone(),
        };
        stats.publish();
    }
}

//! What an instance's caches and tasks have in common.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, task::AbortHandle};

use crate::{
    Error,
    clock::{Clock, Time, nanos},
    flight::Lead,
    l2::{L2, Settings},
    link::{Health, Link},
    observe::Events,
    random::Random,
    registry::Registry,
    repeats::Repeats,
    runtime,
    tags::TagTable,
};

pub(crate) struct Shared {
    pulse: Pulse,
    pub clock: Clock,
    pub random: Random,
    pub registry: Registry,
    pub tags: TagTable,
    pub repeats: Repeats,
    pub events: Events,
    link: OnceLock<Arc<Link>>,
    tasks: Mutex<Vec<AbortHandle>>,
}

/// What every hit reads, on a cache line that is seldom written.
#[repr(align(64))]
struct Pulse {
    /// Counts the invalidations that entries have to check for themselves.
    invalidations: AtomicU64,
    /// When the last good heartbeat was sent. With no second tier there is nothing to miss.
    heard_at: AtomicU64,
    max_lag: AtomicU64,
}

impl Shared {
    pub fn new(clock: Clock, random: Random) -> Arc<Self> {
        let pulse = Pulse {
            invalidations: AtomicU64::new(0),
            heard_at: AtomicU64::new(Time::NEVER.0),
            max_lag: AtomicU64::new(0),
        };
        Arc::new(Self {
            pulse,
            clock,
            random,
            registry: Registry::default(),
            tags: TagTable::default(),
            repeats: Repeats::default(),
            events: Events::default(),
            link: OnceLock::new(),
            tasks: Mutex::default(),
        })
    }

    pub async fn attach(
        self: &Arc<Self>,
        l2: Arc<dyn L2>,
        settings: Settings,
    ) -> Result<(), Error> {
        let link = Link::new(l2, settings, self.random.token());
        if self.link.set(link.clone()).is_err() {
            return Err(Error::invalid(
                "this instance has a second tier installed already",
            ));
        }
        self.pulse
            .max_lag
            .store(nanos(link.settings.max_lag), SeqCst);
        self.heard_at(Time(0));
        link.start(self).await;
        Ok(())
    }

    pub fn link(&self) -> Option<&Arc<Link>> {
        self.link.get()
    }

    pub fn health(&self) -> Health {
        self.link().map_or(Health::Local, |link| link.health())
    }

    #[inline]
    pub fn invalidations(&self) -> u64 {
        self.pulse.invalidations.load(SeqCst)
    }

    pub fn count_invalidation(&self) {
        self.pulse.invalidations.fetch_add(1, SeqCst);
    }

    pub fn heard_at(&self, at: Time) {
        self.pulse.heard_at.store(at.0, SeqCst);
    }

    /// Whether a value that was right at `known_good` can have missed invalidations for less than
    /// `max_lag`, which is in nanoseconds and defaults to the instance's.
    #[inline]
    pub fn trusts(&self, known_good: Time, max_lag: Option<u64>, now: Time) -> bool {
        let max_lag = max_lag.unwrap_or_else(|| self.pulse.max_lag.load(SeqCst));
        now.0
            < self
                .pulse
                .heard_at
                .load(SeqCst)
                .max(known_good.0)
                .saturating_add(max_lag)
    }

    /// For a call inside `load`: the place in order at which that load began, if the log has not
    /// been read that far. Otherwise zero.
    pub fn unheard_before(&self, load: Option<&Arc<Lead>>) -> u64 {
        match self.link().zip(load.map(|load| load.load_began())) {
            Some((link, began)) if !link.has_heard(began) => began,
            _ => 0,
        }
    }

    /// Where the instance's own tasks run. A test's must see the test's paused time.
    pub fn runtime(&self) -> Handle {
        match self.clock {
            Clock::System => runtime::background().clone(),
            Clock::Test(_) => runtime::current(),
        }
    }

    /// Runs `task` for as long as the instance lives.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock();
        tasks.retain(|task| !task.is_finished());
        tasks.push(self.runtime().spawn(task).abort_handle());
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.tasks.get_mut().iter().for_each(AbortHandle::abort);
    }
}

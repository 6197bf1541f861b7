//! The server, and what a test can do to it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    channel::Channel,
    link::Link,
    state::{Data, Flaw, State},
};

/// One namespace on one server.
#[derive(Clone)]
pub struct Store {
    state: Arc<Mutex<State>>,
    log_changed: Arc<Notify>,
}

/// A store's entries, versions, leases, intents and log at one moment.
#[derive(Clone)]
pub struct Backup(Data);

impl Store {
    /// An empty store, which draws its tokens and its links' faults from `seed`.
    pub fn new(seed: u64) -> Self {
        Self {
            state: Arc::new(Mutex::new(State::new(seed))),
            log_changed: Arc::default(),
        }
    }

    /// Breaks the contract from now on.
    pub fn break_with(&self, flaw: Flaw) {
        self.state.lock().flaw = Some(flaw);
    }

    /// Has links report that the store is sharded, so that clients read as they do on a Cluster.
    pub fn set_sharded(&self, is_sharded: bool) {
        self.state.lock().is_sharded = is_sharded;
    }

    /// A new client's link, with no faults yet.
    pub fn link(&self) -> Arc<Link> {
        let rng = self.state.lock().rng.fork();
        let channel = Channel::new(self.state.clone(), rng);
        Arc::new(Link::new(channel, self.log_changed.clone()))
    }

    /// Removes each entry, version and lease with this chance.
    pub fn evict(&self, chance: f64) {
        self.state.lock().evict(chance);
    }

    /// Drops all but the last `keep` messages of the log.
    pub fn trim_log(&self, keep: usize) {
        self.state.lock().data.log.trim(keep);
    }

    /// Copies all but the journals.
    pub fn back_up(&self) -> Backup {
        Backup(self.state.lock().data.clone())
    }

    /// Goes back to `backup` in a new epoch, as a restart or a failover does.
    pub fn roll_back(&self, backup: &Backup) {
        let mut state = self.state.lock();
        state.data = backup.0.clone();
        state.epoch += 1;
        self.log_changed.notify_waiters();
    }
}

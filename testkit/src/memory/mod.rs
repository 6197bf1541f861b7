//! A second tier in memory, on tokio's clock, with seeded faults.
//!
//! A [`Store`] plays the server, and each client reaches it through a [`Link`] of its own. On a
//! paused, single-threaded runtime the same seed gives the same run.

mod journal;
mod link;
mod log;
mod state;

use std::sync::Arc;

pub use link::{Faults, Link, Request, Wire};
use parking_lot::Mutex;
use state::{Data, State};
use tokio::sync::Notify;

/// One namespace on one server.
#[derive(Clone)]
pub struct Store {
    state: Arc<Mutex<State>>,
    log_changed: Arc<Notify>,
}

/// A breach of the contract, to show that a test would notice it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Anyone may store an entry, holder of its lease or not.
    NoFence,
    /// All entries have the same stamp, for ever.
    NoVersions,
    /// A lease keeps nobody from loading.
    NoLock,
    /// An entry always seems to have its whole life left.
    NoAgeing,
    /// Stamps stay the same through a rollback.
    HiddenRollback,
    /// A follower is not told of the messages it lost.
    HiddenGap,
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
        Arc::new(Link::new(self.clone(), self.state.lock().rng.fork()))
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

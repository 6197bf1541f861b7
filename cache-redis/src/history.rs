//! The histories that this instance knows. `lineage.rs` finds them out.
//!
//! A history is a run of writes of which none was lost. Stamps cover it, so that what a restart or
//! a failover brings back is a miss. A server gets a new one with each replication id, unless it
//! took over all writes of the primary before it. In a Cluster the log's slot has one of its own,
//! the epoch, which it can keep when it moves.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::{net::Fault, versions::digest};

/// Stands for the [`Histories::shards`] of a Cluster that has not all been heard from.
pub const UNKNOWN_SHARDS: u64 = 0;

#[derive(Default)]
pub struct Histories {
    known: RwLock<Known>,
    changed: Notify,
    /// A primary's history has ended, and the follower has yet to report it.
    is_lost: AtomicBool,
}

#[derive(Default)]
pub struct Known {
    /// By server id: its history, and the id of its process.
    pub servers: HashMap<u64, (u64, String)>,
    /// The log's epoch, and the histories of the servers that hold the log under it: two, while
    /// the slot moves.
    pub epoch: Option<(u64, Vec<u64>)>,
    /// A server that has answered for the log's slot, though it is not known to hold it.
    pub new_log_holder: Option<u64>,
    /// Why the last attempt to find out failed, if it did.
    pub fault: Option<Fault>,
    /// The histories of all primaries, sorted, when they were last all known.
    shards: Vec<u64>,
    shards_digest: u64,
}

impl Histories {
    pub fn get(&self, server: u64, of_log: bool) -> Option<u64> {
        let known = self.known.read();
        let (history, _) = known.servers.get(&server)?;
        if !of_log {
            return Some(*history);
        }
        let (epoch, holders) = known.epoch.as_ref()?;
        holders.contains(history).then_some(*epoch)
    }

    pub async fn wait_for(
        &self,
        server: u64,
        of_log: bool,
        wake_lineage: &Notify,
    ) -> Result<u64, Fault> {
        let mut has_asked = false;
        loop {
            let changed = self.changed.notified();
            if let Some(history) = self.get(server, of_log) {
                return Ok(history);
            }
            {
                let mut known = self.known.write();
                known.new_log_holder = of_log.then_some(server).or(known.new_log_holder);
                // The fault may be from an outage that has just ended.
                if has_asked && let Some(fault) = &known.fault {
                    return Err(fault.clone());
                }
            }
            has_asked = true;
            wake_lineage.notify_one();
            changed.await;
        }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Known) -> T) -> T {
        let result = change(&mut self.known.write());
        self.changed.notify_waiters();
        result
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Known) -> T) -> T {
        look(&self.known.read())
    }

    /// Notes the history of each primary, or that some are not known.
    pub fn set_shards(&self, shards: Option<Vec<u64>>) {
        let mut known = self.known.write();
        known.shards_digest = UNKNOWN_SHARDS;
        if let Some(mut shards) = shards {
            shards.sort_unstable();
            let is_lost = known.shards.iter().any(|old| !shards.contains(old));
            self.is_lost.fetch_or(is_lost, Relaxed);
            (known.shards_digest, known.shards) = (digest(&shards), shards);
        }
    }

    /// Sums up the histories of all primaries. While it stays the same, none has lost a write, so
    /// keys that move between them are as good as before.
    pub fn shards(&self) -> u64 {
        self.known.read().shards_digest
    }

    /// Whether a server with this history is one of the unchanged `shards`.
    pub fn is_among(&self, history: u64, shards: u64) -> bool {
        let known = self.known.read();
        shards != UNKNOWN_SHARDS
            && shards == known.shards_digest
            && known.shards.binary_search(&history).is_ok()
    }

    /// Whether a primary's history has ended since the last call.
    pub fn take_loss(&self) -> bool {
        self.is_lost.swap(false, Relaxed)
    }
}

//! `window`: calls of a batch function that miss at about the same time share one run of its body.
//!
//! The first call opens a window. Later ones hand it their flights, each with its lease, and then
//! wait for those as for any other. If the first call goes away, the flights end with it, and their
//! callers try again.

use std::{mem, sync::Arc};

use nohash_hasher::{IntMap, IntSet};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Sleep};

use super::lead::{Lead, Leads};
use crate::base::{key::AnyKey, runtime};

/// A cache's open windows, by the parts of the key that are not the id.
pub(super) struct Windows {
    open: Mutex<IntMap<AnyKey, Arc<Window>>>,
    most_ids: usize,
}

struct Window {
    /// Whether the call that opened it has a thread to itself.
    is_blocking: bool,
    members: Mutex<Members>,
    closed: Notify,
}

struct Members {
    hashes: IntSet<u64>,
    /// The flights of the later calls.
    handed_over: Vec<Lead>,
}

/// Closes a window when its first call is done waiting, or is cancelled.
struct Opened<'a> {
    windows: &'a Windows,
    key: &'a AnyKey,
    window: &'a Arc<Window>,
}

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        let mut windows = self.windows.open.lock();
        let listed = windows.get(self.key);
        if listed.is_some_and(|listed| Arc::ptr_eq(listed, self.window)) {
            windows.remove(self.key);
        }
    }
}

impl Windows {
    pub fn new(most_ids: usize) -> Self {
        Self {
            open: Mutex::default(),
            most_ids,
        }
    }

    /// Gives `leads` to an open window, or else opens one until `timer` fires. Returns the flights
    /// that other calls gave to that one.
    pub async fn share(&self, key: &AnyKey, leads: &mut Leads, timer: Sleep) -> Vec<Lead> {
        let Some(window) = self.join_or_open(key, leads) else {
            return Vec::new();
        };
        let opened = Opened {
            windows: self,
            key,
            window: &window,
        };
        tokio::select! {
            biased;
            () = window.closed.notified() => {}
            () = timer => {}
        }
        drop(opened);
        mem::take(&mut window.members.lock().handed_over)
    }

    fn join_or_open(&self, key: &AnyKey, leads: &mut Leads) -> Option<Arc<Window>> {
        let hashes: IntSet<_> = leads.iter().map(|lead| lead.flight.key.hash).collect();
        if hashes.len() >= self.most_ids {
            return None;
        }
        let is_blocking = runtime::is_blocking();
        let mut windows = self.open.lock();
        if let Some(window) = windows.get(key) {
            let mut members = window.members.lock();
            // A key has two flights if it was invalidated in between, and a body takes it only once.
            let fits = members.hashes.len() + hashes.len() <= self.most_ids
                && members.hashes.is_disjoint(&hashes)
                && (window.is_blocking || !is_blocking);
            if fits {
                members.hashes.extend(&hashes);
                members.handed_over.extend(leads.drain(..));
            }
            let closes = !fits || members.hashes.len() == self.most_ids;
            drop(members);
            if closes {
                window.closed.notify_one();
                windows.remove(key);
            }
            if fits {
                return None;
            }
        }
        let members = Members {
            hashes,
            handed_over: Vec::new(),
        };
        let window = Arc::new(Window {
            is_blocking,
            members: Mutex::new(members),
            closed: Notify::new(),
        });
        windows.insert(key.clone(), window.clone());
        Some(window)
    }
}

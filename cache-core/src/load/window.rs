//! `window`: calls of a batch function that miss at about the same time share one run of its body.
//!
//! The first call opens a window. Later ones hand it their slots, each with its flight and its
//! lease, and then wait for those flights as for any other. If the first call goes away, its
//! guests' flights are abandoned, and their callers try again.

use std::{mem, sync::Arc};

use nohash_hasher::{IntMap, IntSet};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    read::{Mode, Read},
    slot::{MOST_FAILURES, Slot},
};
use crate::{base::key::AnyKey, dependencies::Leader};

/// The most ids in one load or one request to L2.
pub(super) const MOST_IDS: usize = 1000;

/// A cache's open windows, by the parts of the key that are not the id.
#[derive(Default)]
pub(super) struct Windows(Mutex<IntMap<AnyKey, Arc<Window>>>);

struct Window {
    leader: Arc<Leader>,
    /// The hashes of all its keys, and the slots of its guests.
    members: Mutex<(IntSet<u64>, Vec<Slot>)>,
    closed: Notify,
}

/// Closes a window when its first call is done waiting, or is cancelled.
struct Open<'a>(&'a Windows, &'a AnyKey, Arc<Window>);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        let mut windows = self.0.0.lock();
        if windows
            .get(self.1)
            .is_some_and(|open| Arc::ptr_eq(open, &self.2))
        {
            windows.remove(self.1);
        }
    }
}

impl Read {
    pub(super) fn may_merge(&self) -> bool {
        self.window_key.is_some()
            && self.mode == Mode::Call
            && self.uses_cache
            && !self.has_guests()
            && self.now() < self.waits_until
            && self
                .slots
                .iter()
                .filter(|slot| slot.is_open())
                .all(|slot| slot.failures < MOST_FAILURES && slot.flight().is_some())
    }

    /// Gives the slots that are to be loaded to an open window, or opens one and takes its guests.
    pub(super) async fn merge(&mut self) {
        let (cache, key) = (self.cache.clone(), self.window_key.clone());
        let Some((key, length)) = key.zip(cache.config.options.window) else {
            return;
        };
        let Some(window) = self.join_or_open(&key) else {
            return;
        };
        let open = Open(&cache.windows, &key, window.clone());
        tokio::select! {
            biased;
            () = window.closed.notified() => {}
            // The clock's own ticks are longer than a usual window.
            () = cache.clock.timer(length) => {}
        }
        drop(open);
        self.slots.extend(mem::take(&mut window.members.lock().1));
        // The guests' calls began after this one asked for its leases.
        self.claimed = None;
    }

    fn join_or_open(&mut self, key: &AnyKey) -> Option<Arc<Window>> {
        let hashes: IntSet<_> = self.keys_to_load().map(|key| key.hash).collect();
        if hashes.is_empty() || hashes.len() >= MOST_IDS {
            return None;
        }
        let mut windows = self.cache.windows.0.lock();
        if let Some(window) = windows.remove(key) {
            let (known, guests) = &mut *window.members.lock();
            // A key has two flights if it was invalidated in between, and a body takes it only once.
            let fits = known.len() + hashes.len() <= MOST_IDS
                && known.is_disjoint(&hashes)
                && (window.leader.is_blocking || !self.leader.is_blocking);
            if fits {
                known.extend(&hashes);
                let to_load = self.slots.iter_mut().filter(|slot| slot.is_to_load());
                guests.extend(to_load.map(|slot| Slot {
                    is_guest: true,
                    ..slot.give_away()
                }));
                if !self.needs_permit {
                    window.leader.need();
                }
            }
            match fits && known.len() < MOST_IDS {
                true => _ = windows.insert(key.clone(), window.clone()),
                false => window.closed.notify_one(),
            }
            if fits {
                return None;
            }
        }
        let window = Arc::new(Window {
            leader: self.leader.clone(),
            members: Mutex::new((hashes, Vec::new())),
            closed: Notify::new(),
        });
        windows.insert(key.clone(), window.clone());
        Some(window)
    }

    /// Abandons the guests' flights, so that their callers load for themselves.
    pub(super) fn dismiss_guests(&mut self) {
        self.slots.retain(|slot| !slot.is_guest);
    }
}

//! The leases that this instance holds. A task renews and releases them, so neither depends on a
//! caller being polled.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Link;
use crate::{
    clock::Time,
    function::{Found, Function},
    l2::{Address, Claim, Claimed, LEASE_LIFE, LeaseAction, LeaseUpdate, Snapshot},
    runtime,
    shared::Shared,
    wire,
};

const RENEW_EVERY: Duration = Duration::from_millis(500);
const CHUNK: usize = 1000;

#[derive(Default)]
pub(super) struct Leases {
    held: Mutex<BTreeMap<u64, Held>>,
    ended: Mutex<Vec<LeaseUpdate>>,
    /// Releases that may have overtaken their claim, and are sent once more.
    doubtful: Mutex<Vec<LeaseUpdate>>,
    wake: Notify,
}

struct Held {
    address: Arc<Address>,
    renewed: Time,
    /// From then on it is only a fence, and others may load too.
    locks_until: Time,
}

/// Released when dropped.
pub(crate) struct Lease {
    link: Arc<Link>,
    pub address: Arc<Address>,
    token: u64,
    locks_until: Time,
    /// The stamp, and when the answer came.
    grant: Option<(u64, Time)>,
    on_drop: Option<LeaseAction>,
}

impl Link {
    /// A claim, and the guard for it. The guard comes first because a claim that is cancelled or
    /// times out may be granted all the same.
    pub fn lease<'a>(
        self: &Arc<Self>,
        function: &Function,
        address: &'a Arc<Address>,
        seen: &'a Snapshot,
    ) -> (Claim<'a>, Lease) {
        let (policy, token) = (&function.spec.policy, function.instance.random.token());
        let claim = Claim {
            address,
            seen,
            token,
            lock: policy.takeover_after.min(LEASE_LIFE),
            max_failures: u32::MAX,
            seize: false,
            keep_versions: policy.longest_life(),
        };
        let lease = Lease {
            link: self.clone(),
            address: address.clone(),
            token,
            locks_until: function.instance.clock.now() + policy.takeover_after,
            grant: None,
            on_drop: Some(LeaseAction::Release),
        };
        (claim, lease)
    }

    pub(super) async fn tend_leases(self: Arc<Self>, instance: Weak<Shared>) {
        let mut round = Box::pin(runtime::sleep(RENEW_EVERY));
        loop {
            let mut updates = tokio::select! {
                biased;
                () = &mut round => {
                    round = Box::pin(runtime::sleep(RENEW_EVERY));
                    let Some(instance) = instance.upgrade() else { return };
                    self.leases.renewals(instance.clock.now())
                }
                () = self.leases.wake.notified() => Vec::new(),
            };
            updates.append(&mut self.leases.ended.lock());
            // Side by side, so that a slow L2 builds no backlog. A lease that misses this runs out.
            let settle = |chunk| self.l2.update_leases(chunk, self.settings.time_budget);
            join_all(updates.chunks(CHUNK).map(settle)).await;
        }
    }
}

impl Leases {
    fn renewals(&self, now: Time) -> Vec<LeaseUpdate> {
        let mut updates = mem::take(&mut *self.doubtful.lock());
        for (&token, held) in self.held.lock().iter_mut() {
            if now >= held.renewed + RENEW_EVERY / 2 {
                held.renewed = now;
                let action = LeaseAction::Renew {
                    lock: held.locks_until.since(now).min(LEASE_LIFE),
                };
                updates.push(LeaseUpdate {
                    address: held.address.clone(),
                    token,
                    action,
                });
            }
        }
        updates
    }
}

impl Lease {
    pub fn unlock(&mut self) {
        self.locks_until = Time(0);
    }

    /// Keeps the lease if `reply` grants it.
    pub fn answered(mut self, reply: Option<Claimed>, instance: &Shared) -> Option<Self> {
        let Claimed::Granted { stamp, .. } = reply? else {
            self.end();
            return None;
        };
        let now = instance.clock.now();
        self.grant = Some((stamp, now));
        let held = Held {
            address: self.address.clone(),
            renewed: now,
            locks_until: self.locks_until,
        };
        self.link.leases.held.lock().insert(self.token, held);
        Some(self)
    }

    /// The request that puts `found` in L2, or else removes the old entry.
    pub fn store(&self, function: &Function, found: Option<&Found>) -> LeaseUpdate {
        let store = found.zip(self.grant).and_then(|(found, (stamp, granted))| {
            let entry = wire::seal(function, &self.address, found, self.token, stamp)?;
            Some(LeaseAction::Store {
                entry,
                expires_after: found.life.expires.since(granted),
            })
        });
        self.update_leases(store.unwrap_or(LeaseAction::Remove))
    }

    /// L2 has ended it.
    pub fn end(mut self) {
        self.on_drop = None;
    }

    pub fn fail(mut self) {
        self.on_drop = Some(LeaseAction::Fail);
    }

    fn update_leases(&self, action: LeaseAction) -> LeaseUpdate {
        LeaseUpdate {
            address: self.address.clone(),
            token: self.token,
            action,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let action = self.on_drop.take();
        let leases = &self.link.leases;
        if self.grant.is_some() {
            leases.held.lock().remove(&self.token);
        }
        let Some(action) = action else { return };
        if self.grant.is_none() {
            leases
                .doubtful
                .lock()
                .push(self.update_leases(LeaseAction::Release));
        }
        leases.ended.lock().push(self.update_leases(action));
        leases.wake.notify_one();
    }
}

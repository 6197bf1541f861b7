//! Which functions have called which, so that `max_loads` can tell recursion from a plain chain.
//!
//! Waiting for a permit can deadlock only if its holders wait, by some way, for the call that wants
//! it. The function then leads back to itself. So a load in such a circle has one *pass*, with
//! which one of the flights that it waits for may load without a permit.

use std::collections::BTreeSet;

use parking_lot::RwLock;
use tokio::sync::Notify;

/// Functions are known by their numbers.
#[derive(Default)]
pub(crate) struct CallGraph {
    /// Each is a caller and its callee.
    calls: RwLock<BTreeSet<(u64, u64)>>,
    grown: Notify,
}

impl CallGraph {
    pub fn add(&self, caller: u64, callee: u64) {
        let call = (caller, callee);
        if !self.calls.read().contains(&call) {
            self.calls.write().insert(call);
            self.grown.notify_waiters();
        }
    }

    pub fn remove(&self, function: u64) {
        let mut calls = self.calls.write();
        calls.retain(|&(caller, callee)| caller != function && callee != function);
    }

    /// Returns once `first` is known to lead to `last`, if ever.
    pub async fn until_leads_to(&self, first: u64, last: u64) {
        loop {
            let grown = self.grown.notified();
            if self.leads_to(first, last) {
                return;
            }
            grown.await;
        }
    }

    /// Whether `first` is `last`, or has called it by some way.
    pub fn leads_to(&self, first: u64, last: u64) -> bool {
        let calls = self.calls.read();
        let mut seen = BTreeSet::from([first]);
        let mut unvisited = vec![first];
        while let Some(caller) = unvisited.pop() {
            for &(_, callee) in calls.range((caller, 0)..=(caller, u64::MAX)) {
                if seen.insert(callee) {
                    unvisited.push(callee);
                }
            }
        }
        seen.contains(&last)
    }
}

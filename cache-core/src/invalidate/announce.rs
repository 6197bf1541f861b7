//! Announces that keys have new values: their entries stay, and what was built from them goes.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::Invalidator;
use crate::{
    base::error::Error,
    l2::{Budget, Target},
};

/// The keys that wait for L2's reply, each with a count.
///
/// The follower may hear an announcement before that reply comes, and then applies it. A load that
/// waits for the log would otherwise pass as clean, and store the old value under the new version.
#[derive(Default)]
pub(super) struct Announcing(Mutex<BTreeMap<Target, usize>>);

struct Pending<'a>(&'a Announcing, &'a [Target]);

impl Announcing {
    pub fn has(&self, key: &Target) -> bool {
        self.0.lock().contains_key(key)
    }

    fn add<'a>(&'a self, keys: &'a [Target]) -> Pending<'a> {
        let mut counts = self.0.lock();
        for key in keys {
            *counts.entry(key.clone()).or_default() += 1;
        }
        Pending(self, keys)
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        for key in self.1 {
            match counts.get_mut(key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = counts.remove(key),
            }
        }
    }
}

impl Invalidator {
    /// Invalidates what was built from these keys, whose new entries stay here and in L2.
    pub async fn announce(&self, keys: &[Target], budget: &mut Budget) -> Result<(), Error> {
        let _pending = self.announcing.add(keys);
        if let Some(client) = self.client() {
            // It deletes no entry, so it ends nothing that waits in the outbox.
            self.sender(client).publish(keys, keys, 0, budget).await?;
        }
        // Only now: until L2 had it, a dependent could have come back from there.
        keys.iter().for_each(|key| self.invalidate_dependents(key));
        Ok(())
    }
}

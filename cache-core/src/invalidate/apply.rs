//! Puts an invalidation, from here or from the log, in force in this process.

use std::sync::Arc;

use super::{Invalidator, invalidation::Removal};
use crate::{
    base::{key::split_entry_id, runtime::survives},
    l2::Target,
};

impl Invalidator {
    /// Empties L1, in this process only.
    pub fn forget_entries(&self) {
        self.apply(&Target::Namespace, &Removal::ById);
    }

    /// Entries go before their dependents. The other way round, a new dependent could be built
    /// from an old entry in between.
    pub(super) fn apply(&self, target: &Target, removal: &Removal) {
        match target {
            Target::Key(id) => self.remove_key(id, removal),
            Target::Tag(_) => self.dependencies.history.applied(target),
            Target::Function(name) => {
                self.registry
                    .named(name)
                    .iter()
                    .for_each(|cache| cache.invalidate_all());
            }
            Target::Namespace => {
                self.dependencies.history.applied(target);
                let caches = self.registry.all();
                // The second round is for what was built, during the first, from a later cache.
                caches
                    .iter()
                    .chain(&caches)
                    .for_each(|cache| cache.invalidate_all());
            }
        }
        self.invalidate_dependents(target);
    }

    fn remove_key(&self, id: &str, removal: &Removal) {
        let Some((name, json)) = split_entry_id(id).filter(|_| !matches!(removal, Removal::Keep))
        else {
            return;
        };
        for cache in self.registry.named(name) {
            let is_done = survives(|| {
                let key = match removal {
                    Removal::ByKey(owner, key) if Arc::ptr_eq(owner, &cache) => Some(key.clone()),
                    _ => cache.config.parse_key(json),
                };
                key.inspect(|key| cache.invalidate_key(key));
            });
            if !is_done {
                cache.invalidate_all();
            }
        }
        // A key that can't be read back from its id has the id as a tag.
        self.invalidate_dependents(&Target::Tag(id.to_owned()));
    }

    pub(super) fn invalidate_dependents(&self, name: &Target) {
        for mut walk in self.dependencies.invalidate(name) {
            if walk.step() {
                self.spawn(async move {
                    while walk.step() {
                        tokio::task::yield_now().await;
                    }
                });
            }
        }
    }
}

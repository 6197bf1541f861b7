//! Puts an invalidation, from here or from the log, in force in this process.

use std::sync::Arc;

use super::{invalidation::Removal, registry::Registry};
use crate::{
    base::{
        key::split_entry_id,
        runtime::{release, survives},
        tasks::Tasks,
    },
    dependencies::{Dependencies, Feeds, is_feed, progress_in},
    l1::L1,
    l2::Target,
};

/// The parts of an instance that an invalidation changes.
pub(super) struct Applier<'a> {
    pub registry: &'a Registry,
    pub dependencies: &'a Dependencies,
    pub feeds: &'a Feeds,
    pub tasks: &'a Tasks,
}

impl Applier<'_> {
    /// Entries go before their dependents. The other way round:
    /// 1. The dependents of an entry are removed.
    /// 2. A load reads that entry, and builds a new dependent from it.
    /// 3. The entry is removed, and the new dependent stays.
    pub fn apply(&self, target: &Target, removal: &Removal) {
        if let Some((feed, position)) = progress_in(target) {
            return self.feeds.advance(&feed, position);
        }
        match target {
            Target::Key(id) => self.remove_key(id, removal),
            Target::Tag(_) => self.dependencies.history.applied(target),
            Target::Function(_) if is_feed(target) => {
                self.dependencies.history.applied(target);
                self.feeds.note_reset(target);
            }
            Target::Function(name) => invalidate_all(self.registry.named(name)),
            Target::Namespace => {
                self.dependencies.history.applied(target);
                invalidate_all(self.registry.all());
                // Again, for what was built meanwhile from a cache that came later in the list.
                invalidate_all(self.registry.all());
            }
        }
        self.invalidate_dependents(target);
    }

    /// Whether applying `target` by its id may run a key's own `Deserialize`, `Hash` or `Eq`.
    pub fn may_run_key_code(&self, target: &Target) -> bool {
        let Target::Key(id) = target else {
            return false;
        };
        let Some((name, _)) = split_entry_id(id) else {
            return false;
        };
        let mut may_run = false;
        for cache in self.registry.named(name) {
            may_run |= cache.config.names.may_have_key_code();
            release(cache);
        }
        may_run
    }

    pub fn invalidate_dependents(&self, name: &Target) {
        for mut walk in self.dependencies.invalidate(name) {
            if walk.step() {
                self.tasks.spawn(async move {
                    while walk.step() {
                        tokio::task::yield_now().await;
                    }
                });
            }
        }
    }

    fn remove_key(&self, id: &str, removal: &Removal) {
        if matches!(removal, Removal::Keep) {
            return;
        }
        let Some((name, json)) = split_entry_id(id) else {
            return;
        };
        for cache in self.registry.named(name) {
            let is_done = survives(|| match removal {
                Removal::ByKey(owner, key) if Arc::ptr_eq(owner, &cache) => {
                    cache.invalidate_key(key);
                }
                _ => remove_by_json(&cache, json),
            });
            if !is_done {
                cache.invalidate_all();
            }
            release(cache);
        }
        // A key that can't be read back from its id has the id as a tag.
        self.invalidate_dependents(&Target::Tag(id.to_owned()));
    }
}

fn remove_by_json(cache: &L1, json: &str) {
    if let Some(key) = cache.config.parse_key(json) {
        // So that later keys of a standard type need no other thread.
        cache.config.names.has_one_spelling(&key);
        cache.invalidate_key(&key);
    }
}

fn invalidate_all(caches: Vec<Arc<L1>>) {
    for cache in caches {
        cache.invalidate_all();
        release(cache);
    }
}

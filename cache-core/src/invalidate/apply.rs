//! Puts an invalidation, from here or from the log, in force in this process.

use std::sync::Arc;

use super::{Invalidator, invalidation::KnownKey};
use crate::{
    base::{key::split_entry_id, runtime::survives},
    l2::Target,
};

impl Invalidator {
    pub(super) fn apply(&self, target: &Target, known: Option<&KnownKey>) {
        match target {
            Target::Key(id) => self.remove_key(id, known),
            Target::Tag(_) => {}
            Target::Function(name) => {
                self.registry
                    .named(name)
                    .iter()
                    .for_each(|cache| cache.invalidate_all());
            }
            Target::Namespace => self
                .registry
                .all()
                .iter()
                .for_each(|cache| cache.invalidate_all()),
        }
        self.invalidate_dependents(target);
    }

    fn remove_key(&self, id: &str, known: Option<&KnownKey>) {
        let Some((name, json)) = split_entry_id(id) else {
            return;
        };
        for cache in self.registry.named(name) {
            let is_done = survives(|| {
                let key = match known {
                    Some((owner, key)) if Arc::ptr_eq(owner, &cache) => Some(key.clone()),
                    _ => cache.config.parse_key(json),
                };
                key.inspect(|key| cache.invalidate_key(key));
            });
            if !is_done {
                cache.invalidate_all();
            }
        }
    }

    fn invalidate_dependents(&self, name: &Target) {
        if let Some(mut walk) = self.dependencies.invalidate(name)
            && walk.step()
        {
            self.spawn(async move {
                while walk.step() {
                    tokio::task::yield_now().await;
                }
            });
        }
    }
}

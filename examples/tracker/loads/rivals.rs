//! The ways to invalidate that `cache-postgres` is compared with.
//!
//! They cache only the parts of a page. A page makes no query of its own, so caching it too would
//! not change their counts. To load a part, they take what the database has just answered.

use std::collections::HashMap;

use anyhow::Result;
use cache_core::{Instance, cached, invalidate_tags, observe, tag};

use super::{Count, read::Part};

/// A cache that is invalidated by tags.
pub struct Tagged {
    pub count: Count,
    tags_of: fn(&Part) -> Vec<String>,
    instance: Instance,
}

#[cached(ttl = never, tiers = l1, capacity = 1_000_000, skip(part, tags), key(key: String = part.key.clone()))]
async fn load(part: &Part, tags: Vec<String>) -> String {
    for text in tags {
        tag(text);
    }
    part.value.clone()
}

impl Tagged {
    pub fn new(tags_of: fn(&Part) -> Vec<String>) -> Self {
        Self {
            count: Count::default(),
            tags_of,
            instance: Instance::new(),
        }
    }

    pub async fn read(&mut self, truth: &[Part]) {
        let mut is_right = true;
        for part in truth {
            let call = observe(load(part, (self.tags_of)(part)));
            let (value, observed) = self.instance.scope(call).await;
            if !observed.is_hit() {
                self.count.loads += 1;
            }
            is_right &= value == part.value;
        }
        if !is_right {
            self.count.wrong += 1;
        }
    }

    pub async fn invalidate(&self, tags: &[impl AsRef<str>]) -> Result<()> {
        self.instance.scope(invalidate_tags(tags)).await?;
        Ok(())
    }
}

/// Loads a value again only if it differs from the one that was last loaded.
#[derive(Default)]
pub struct Ideal {
    pub count: Count,
    values: HashMap<String, String>,
}

impl Ideal {
    pub fn read(&mut self, truth: &[Part]) {
        for part in truth {
            if self.values.get(&part.key) != Some(&part.value) {
                self.values.insert(part.key.clone(), part.value.clone());
                self.count.loads += 1;
            }
        }
    }

    pub fn first_uses(&self) -> u64 {
        self.values.len() as u64
    }
}

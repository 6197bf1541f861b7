use std::{
    any::{Any, type_name},
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{Key, KeyText, has_one_spelling, spelling::is_few_integers, stable_digest};

/// A key without its type, so that everything after an L1 miss is compiled once.
#[derive(Clone)]
pub(crate) struct AnyKey {
    pub hash: u64,
    key: Arc<dyn Erased>,
}

trait Erased: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
    fn json(&self) -> String;
    fn text(&self) -> KeyText;
    fn type_name(&self) -> &'static str;
    fn stable_digest(&self) -> u64;
}

impl<K: Key> Erased for K {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
    fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
    fn text(&self) -> KeyText {
        KeyText::of(self, self.json())
    }
    fn type_name(&self) -> &'static str {
        type_name::<K>()
    }
    fn stable_digest(&self) -> u64 {
        stable_digest(self)
    }
}

impl AnyKey {
    pub fn new<K: Key>(hash: u64, key: K) -> Self {
        let key = Arc::new(key);
        Self { hash, key }
    }

    pub fn get<K: 'static>(&self) -> &K {
        let key: &dyn Any = &*self.key;
        key.downcast_ref().expect("a cache has one key type")
    }

    pub fn is(&self, other: &dyn Any) -> bool {
        self.key.equals(other)
    }

    pub fn json(&self) -> String {
        self.key.json()
    }

    pub fn text(&self) -> KeyText {
        self.key.text()
    }

    pub fn has_one_spelling(&self) -> bool {
        has_one_spelling(self.key.type_name())
    }

    pub fn is_few_integers(&self) -> bool {
        is_few_integers(self.key.type_name())
    }

    pub fn stable_digest(&self) -> u64 {
        self.key.stable_digest()
    }
}

impl PartialEq for AnyKey {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.key.equals(&*other.key as &dyn Any)
    }
}

impl Eq for AnyKey {}

impl Hash for AnyKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl nohash_hasher::IsEnabled for AnyKey {}

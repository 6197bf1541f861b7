//! How keys, tags and names are written in L2 and in the log.

use sha2::{Digest, Sha256};

use super::forms::Key;

const LONGEST: usize = 200;

/// A key as JSON.
pub(crate) struct KeyText {
    pub json: String,
    /// The text decodes to this very key, so no other key has it.
    pub is_exact: bool,
}

impl KeyText {
    pub fn of<K: Key>(key: &K, json: String) -> Self {
        let is_exact = serde_json::from_str::<K>(&json).is_ok_and(|back| back == *key);
        Self { json, is_exact }
    }

    /// Whether another instance can get the key back from its entry id.
    pub fn is_recoverable(&self) -> bool {
        self.is_exact && self.json.len() <= LONGEST
    }

    pub fn id(&self, name: &str) -> String {
        entry_id(name, &self.json)
    }
}

/// `name(json)`, for a name that went through [`escape_name`].
pub fn entry_id(name: &str, json: &str) -> String {
    [
        name,
        "(",
        hashed_if_long(json).as_deref().unwrap_or(json),
        ")",
    ]
    .concat()
}

/// The escaped name and the key in an entry's id.
pub fn split_entry_id(id: &str) -> Option<(&str, &str)> {
    id.strip_suffix(')')?.split_once('(')
}

/// A function's name as entry ids and the log have it.
pub fn escape_name(name: &str) -> String {
    bounded(name.replace('%', "%25").replace('(', "%28"))
}

/// Undoes [`escape_name`], unless the name was long.
pub fn unescape_name(name: &str) -> String {
    name.replace("%28", "(").replace("%25", "%")
}

/// A tag as the log has it: a long one is replaced by its hash.
pub fn bounded(text: String) -> String {
    hashed_if_long(&text).unwrap_or(text)
}

fn hashed_if_long(text: &str) -> Option<String> {
    (text.len() > LONGEST).then(|| format!("sha256:{}", hex::encode(Sha256::digest(text))))
}

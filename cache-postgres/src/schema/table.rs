//! One published table, and its tags.

use std::iter;

use serde::Deserialize;
use sha2::{Digest, Sha256};

/// A type whose equal values have one spelling.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum KeyType {
    Integer,
    Uuid,
    Text,
}

impl KeyType {
    /// From the name that PostgreSQL prints for a type, or for an array of it.
    pub fn named(name: &str) -> Option<Self> {
        match name.trim_end_matches("[]") {
            "smallint" | "integer" | "bigint" => Some(Self::Integer),
            "uuid" => Some(Self::Uuid),
            "text" | "character varying" => Some(Self::Text),
            _ => None,
        }
    }
}

/// A table, together with all of its partitions.
pub(crate) struct Table {
    /// With its schema, as SQL has it.
    pub name: String,
    pub tag: String,
    pub is_partitioned: bool,
    /// Those of a [`KeyType`].
    pub columns: Vec<Column>,
}

pub(crate) struct Column {
    pub name: String,
    /// As SQL has it.
    pub quoted: String,
    pub key_type: KeyType,
    /// It is indexed, so changes are told apart by its values.
    pub is_key: bool,
    pub is_unique: bool,
    /// The stream has its old value when a row is updated or deleted.
    pub has_old_values: bool,
    /// The SQL that would make that so.
    pub identity_advice: Vec<String>,
    pub tag: String,
    /// Comes from the catalogue, so that whoever has only Redis can't try out values.
    pub salt: [u8; 32],
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_key)
    }

    /// The tags that cover all of its rows.
    pub fn all_tags(&self) -> impl Iterator<Item = &str> {
        iter::once(&*self.tag).chain(self.keys().map(|key| &*key.tag))
    }
}

impl Column {
    /// The tag of the rows that have this value, which is given as text. `None` if it is spelt in a
    /// way that is not known here.
    pub fn tag_of(&self, value: &[u8]) -> Option<String> {
        let tag = &self.tag;
        let hash = Sha256::new_with_prefix(self.salt);
        let hash = match self.key_type {
            KeyType::Integer => {
                let number: i64 = str::from_utf8(value).ok()?.parse().ok()?;
                return Some(format!("{tag}={number}"));
            }
            KeyType::Uuid => {
                let digits = value.iter().copied().filter(|&byte| byte != b'-');
                hash.chain_update(hex::decode(Vec::from_iter(digits)).ok()?)
            }
            KeyType::Text => hash.chain_update(value),
        };
        Some(format!("{tag}={}", hex::encode(&hash.finalize()[..8])))
    }
}

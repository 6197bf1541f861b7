//! Versions and their tokens.

use std::{
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use cache_core::l2::{Address, Target};
use indexmap::IndexSet;
use redis::Value;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Stands for the token of a version that does not exist.
pub const MISSING: u64 = 0;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Version<'a> {
    Namespace,
    Function(&'a str),
    Tag(&'a str),
    Key(&'a str),
}

impl<'a> Version<'a> {
    pub fn of(target: &'a Target) -> Self {
        match target {
            Target::Namespace => Self::Namespace,
            Target::Function(name) => Self::Function(name),
            Target::Tag(tag) => Self::Tag(tag),
            Target::Key(id) => Self::Key(id),
        }
    }
}

/// The tokens that claims met lately, by hash. They are only guesses, so races do no harm.
pub struct RecentTokens {
    hasher: foldhash::fast::RandomState,
    /// A version's hash, and its token.
    places: Box<[[AtomicU64; 2]]>,
}

impl Default for RecentTokens {
    fn default() -> Self {
        Self {
            hasher: Default::default(),
            places: (0..4096).map(|_| Default::default()).collect(),
        }
    }
}

impl RecentTokens {
    pub fn get(&self, version: Version<'_>) -> Option<u64> {
        let (hash, [owner, token]) = self.place(version);
        (owner.load(Relaxed) == hash).then(|| token.load(Relaxed))
    }

    pub fn set(&self, version: Version<'_>, new: u64) {
        let (hash, [owner, token]) = self.place(version);
        owner.store(hash, Relaxed);
        token.store(new, Relaxed);
    }

    fn place(&self, version: Version<'_>) -> (u64, &[AtomicU64; 2]) {
        let hash = self.hasher.hash_one(version);
        (hash, &self.places[hash as usize % self.places.len()])
    }
}

/// Some versions, each once.
#[derive(Default)]
pub struct VersionSet<'a>(IndexSet<Version<'a>, foldhash::fast::RandomState>);

impl<'a> VersionSet<'a> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Version<'a>> {
        self.0.iter().copied()
    }

    /// Picks the tokens of `wanted` out of `tokens`, which are in the order of [`Self::iter`].
    pub fn pick<'b>(&self, wanted: impl Iterator<Item = Version<'b>>, tokens: &[u64]) -> Vec<u64> {
        let set: &IndexSet<Version<'_>, _> = &self.0;
        let token = |version| {
            set.get_index_of(&version)
                .map_or(MISSING, |index| tokens[index])
        };
        wanted.map(token).collect()
    }
}

impl<'a> FromIterator<Version<'a>> for VersionSet<'a> {
    fn from_iter<I: IntoIterator<Item = Version<'a>>>(versions: I) -> Self {
        let mut set = IndexSet::with_capacity_and_hasher(7, Default::default());
        set.extend(versions);
        Self(set)
    }
}

/// The versions of an address: the namespace's, its function's and its tags'.
pub fn own_versions(address: &Address) -> impl Iterator<Item = Version<'_>> {
    let first = [Version::Namespace, Version::Function(&address.function)];
    let tags = address.tags.iter().map(|tag| Version::Tag(tag));
    first.into_iter().chain(tags)
}

/// Seeded by the system, so that no two processes share a sequence.
pub fn new_token() -> u64 {
    RandomState::new().hash_one(()).max(MISSING + 1)
}

pub fn format_token(token: u64) -> String {
    format!("{token:016x}")
}

/// Accepts what `versions.lua` accepts.
pub fn parse_token(value: &Value) -> u64 {
    match value {
        Value::BulkString(text) if text.len() == 16 => {
            let digit =
                |token: u64, &byte| Some(token << 4 | u64::from(char::from(byte).to_digit(16)?));
            text.iter().try_fold(0, digit).unwrap_or(MISSING)
        }
        _ => MISSING,
    }
}

pub fn digest(numbers: &[u64]) -> u64 {
    numbers.iter().fold(0, |seed, number| {
        xxh3_64_with_seed(&number.to_le_bytes(), seed)
    })
}

//! The description of a cache: its options, its names and the rules they must keep.

mod life;
mod names;
mod options;
mod rules;
pub mod shape;

use std::{hash::BuildHasher, time::Duration};

use foldhash::quality::RandomState;
pub(crate) use life::Life;
pub(crate) use names::{KeyNames, NameSource, Names};
pub(crate) use options::Options;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    base::{
        clock::{Time, nanos},
        error::Error,
        key::{AnyKey, Key},
        random::Random,
        value::AnyValue,
    },
    codec::{Codec, Refusal},
};

type OfValue<T> = Box<dyn Fn(&AnyValue) -> T + Send + Sync>;
type TagsOfKey = Box<dyn Fn(&AnyKey) -> Vec<String> + Send + Sync>;

/// All that is fixed about one cache, without its types. Instances share it.
pub(crate) struct Config {
    pub options: Options,
    pub names: Names,
    /// Sums up the code and the options, so that other builds' entries are misses.
    pub fingerprint: u64,
    /// Not the fast variant, which under one seed in a few thousand crowds consecutive integers.
    pub hasher: RandomState,
    pub key_from_json: fn(&RandomState, &str) -> Option<AnyKey>,
    pub is_negative: fn(&AnyValue) -> bool,
    pub tags: Option<TagsOfKey>,
    pub weigh: Option<OfValue<usize>>,
    pub max_age: Option<OfValue<Duration>>,
    pub digest: fn(&AnyValue) -> Option<u64>,
    /// `None` keeps the cache out of L2.
    pub serde: Option<ValueSerde>,
    pub codec: Codec,
}

pub(crate) struct ValueSerde {
    pub encode: fn(Codec, &AnyValue, &mut Vec<u8>, usize) -> Result<(), Refusal>,
    pub decode: fn(&[u8]) -> Option<AnyValue>,
}

impl Config {
    /// Checks the options against each other and against the names of the output, stored and value
    /// types.
    pub fn checked(mut self, types: [&str; 3]) -> Result<Self, Error> {
        if let Some(fault) = rules::fault(&self.options, &self.facts(), types) {
            let name = &self.names.label;
            return Err(Error::invalid(format_args!("cache `{name}`: {fault}")));
        }
        let options = &self.options;
        if options.ttl.is_zero() || self.names.is_ambiguous {
            self.serde = None;
        }
        // The macro's fingerprint sees a constant's name, not its value.
        let spans = [
            options.ttl,
            options.jitter,
            options.stale,
            options.stale_if_error,
        ];
        for span in spans.into_iter().chain(options.negative_ttl) {
            self.fingerprint = xxh3_64_with_seed(&nanos(span).to_le_bytes(), self.fingerprint);
        }
        Ok(self)
    }

    fn facts(&self) -> rules::Facts {
        rules::Facts {
            has_name: !self.names.label.trim().is_empty(),
            by_builder: self.names.source == NameSource::Builder,
            has_weigh: self.weigh.is_some(),
            uses_l2: self.serde.is_some(),
        }
    }

    pub fn any_key<K: Key>(&self, key: K) -> AnyKey {
        AnyKey::new(self.hasher.hash_one(&key), key)
    }

    pub fn parse_key(&self, json: &str) -> Option<AnyKey> {
        (self.key_from_json)(&self.hasher, json)
    }

    pub fn key_names(&self, key: &AnyKey) -> KeyNames {
        let tags = self.tags.as_ref().map_or_else(Vec::new, |tags| tags(key));
        self.names.of_key(key, tags)
    }

    /// The life of a value that was just loaded, or `None` if it is not to be stored.
    pub fn life(
        &self,
        value: &AnyValue,
        now: Time,
        took: Duration,
        random: &Random,
    ) -> Option<Life> {
        let (fresh, whole) = self.options.spans((self.is_negative)(value), random);
        let whole = self
            .max_age
            .as_ref()
            .map_or(whole, |cap| cap(value).min(whole));
        (!whole.is_zero()).then(|| Life::new(now, fresh, whole, took))
    }
}

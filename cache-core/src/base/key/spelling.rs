//! Keys that are equal but serialise differently, as the decimals `19.0` and `19.00` do.

use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3::Xxh3Default;

use super::text::bounded;

/// Whether equal values of the named type are known to serialise equally: it is made of integers, text
/// and the containers of `core` and `alloc`. Any other type may have an `Eq` of its own.
pub(crate) fn has_one_spelling(type_name: &str) -> bool {
    let is_known = |path: &str| {
        let krate = path.split_once("::").map(|(krate, _)| krate);
        matches!(krate, None | Some("core" | "alloc")) || path == "uuid::Uuid"
    };
    paths_in(type_name).all(is_known)
}

/// Whether the type with this name is a few integers, whose text is short and decodes exactly.
pub(crate) fn is_few_integers(type_name: &str) -> bool {
    let is_integer = |path: &str| {
        let width = path.strip_prefix(['i', 'u']);
        matches!(width, Some("8" | "16" | "32" | "64" | "size"))
    };
    !type_name.contains('[')
        && paths_in(type_name).all(is_integer)
        && paths_in(type_name).count() <= 8
}

/// Each path that a type's name mentions.
pub(crate) fn paths_in(type_name: &str) -> impl Iterator<Item = &str> {
    let words = type_name.split(|symbol: char| !symbol.is_alphanumeric() && !"_:".contains(symbol));
    words.filter(|word| !word.is_empty())
}

/// The tag that all spellings of a key share in the cache with this escaped name. `Hash` agrees
/// with `Eq`, so a digest of it will do.
pub(crate) fn spelling_tag(name: &str, digest: u64) -> String {
    bounded(format!("{name}(#{digest:016x})"))
}

/// The same in every process.
pub(crate) fn stable_digest<K: Hash + ?Sized>(key: &K) -> u64 {
    let mut hasher = StableHasher(Xxh3Default::new());
    key.hash(&mut hasher);
    hasher.finish()
}

/// Gives all integers one width, so that a literal `5` stands for a `u64` part as it does in JSON.
struct StableHasher(Xxh3Default);

macro_rules! widen {
    ($($method:ident($integer:ty))*) => {$(
        fn $method(&mut self, number: $integer) {
            self.write(&(number as i128).to_le_bytes());
        }
    )*};
}

impl Hasher for StableHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.digest()
    }

    widen! {
        write_u8(u8) write_u16(u16) write_u32(u32) write_u64(u64) write_u128(u128) write_usize(usize)
        write_i8(i8) write_i16(i16) write_i32(i32) write_i64(i64) write_isize(isize)
    }

    fn write_i128(&mut self, number: i128) {
        self.write(&number.to_le_bytes());
    }
}

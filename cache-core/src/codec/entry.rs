//! The bytes of an entry in L2.
//!
//! A format byte, then seven little-endian words, then the payload. The words are the token, a
//! checksum, the stamp, the identity and the three durations in nanoseconds. The checksum is the
//! XXH3 of all that follows it, seeded with the token.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

const FORMAT: u8 = 1;
const TOKEN: usize = 1;
const CHECKSUM: usize = TOKEN + 8;
const CHECKED: usize = CHECKSUM + 8;
const PAYLOAD: usize = CHECKED + 5 * 8;

/// What an entry says about its value. A duration is cut to 584 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    /// The lease's token, which no other entry has.
    pub(crate) token: u64,
    /// The versions under which the value was loaded.
    pub(crate) stamp: u64,
    /// Tells this build of the function from others.
    pub(crate) identity: u64,
    /// How long the value is fresh.
    pub(crate) fresh: Duration,
    /// How long the value may be used, stale windows included.
    pub(crate) life: Duration,
    /// How long the load took.
    pub(crate) load_time: Duration,
}

/// Room for a header. Append the payload, then [`seal`] it.
pub(crate) fn begin() -> Vec<u8> {
    let mut entry = Vec::with_capacity(256);
    entry.resize(PAYLOAD, 0);
    entry
}

/// Fills in the header of an entry that came from [`begin`].
pub(crate) fn seal(entry: &mut [u8], header: &Header) {
    let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
    let words = [
        header.stamp,
        header.identity,
        nanos(header.fresh),
        nanos(header.life),
        nanos(header.load_time),
    ];
    entry[CHECKED..PAYLOAD].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    let checksum = xxh3_64_with_seed(&entry[CHECKED..], header.token);
    entry[0] = FORMAT;
    entry[TOKEN..CHECKSUM].copy_from_slice(&header.token.to_le_bytes());
    entry[CHECKSUM..CHECKED].copy_from_slice(&checksum.to_le_bytes());
}

/// The header and the payload, unless the bytes are damaged or in another format.
pub(crate) fn open(entry: &[u8]) -> Option<(Header, &[u8])> {
    let (words, _) = entry.strip_prefix(&[FORMAT])?.as_chunks();
    let [token, checksum, stamp, identity, fresh, life, load_time] =
        words.first_chunk()?.map(u64::from_le_bytes);
    let header = Header {
        token,
        stamp,
        identity,
        fresh: Duration::from_nanos(fresh),
        life: Duration::from_nanos(life),
        load_time: Duration::from_nanos(load_time),
    };
    let intact = checksum == xxh3_64_with_seed(&entry[CHECKED..], token);
    intact.then(|| (header, &entry[PAYLOAD..]))
}

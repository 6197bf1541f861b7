//! Between a value with its life and the bytes of an L2 entry.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Address, Lease, Snapshot};
use crate::{
    base::{clock::Time, value::AnyValue},
    codec::entry::{self, Header},
    config::{Config, Life},
    stats::Counters,
};

/// Ties an entry to its key and to the build that wrote it.
fn identity(config: &Config, address: &Address) -> u64 {
    xxh3_64_with_seed(address.id.as_bytes(), config.fingerprint)
}

/// `None` if the value can't go to L2.
pub(crate) fn encode(
    config: &Config,
    counters: &Counters,
    lease: &Lease,
    (value, life): (&AnyValue, &Life),
    max_size: usize,
) -> Option<Vec<u8>> {
    let mut bytes = entry::begin();
    let encoded = config
        .serde
        .as_ref()?
        .encode(&**value, &mut bytes, max_size);
    encoded.map_err(|refusal| counters.refuse(refusal)).ok()?;
    let header = Header {
        token: lease.token,
        stamp: lease.grant?.stamp,
        identity: identity(config, &lease.address),
        fresh: life.fresh_until.since(life.loaded_at),
        life: life.expires.since(life.loaded_at),
        load_time: life.load_time(),
    };
    entry::seal(&mut bytes, &header);
    Some(bytes)
}

/// The entry that a read sent at `sent` found, if it is whole, current and this build's.
pub(crate) fn decode(
    config: &Config,
    counters: &Counters,
    address: &Address,
    seen: &Snapshot,
    sent: Time,
    max_size: usize,
) -> Option<(AnyValue, Life)> {
    let (header, payload) = entry::open(&seen.entry)?;
    if seen.stamp != Some(header.stamp) || header.identity != identity(config, address) {
        return None;
    }
    let Some(value) = config.serde.as_ref()?.decode(payload, max_size) else {
        counters.refuse("a stored value does not decode to what was written");
        return None;
    };
    // Only spans cross between hosts, so their wall clocks need not agree.
    let age = header.life.saturating_sub(seen.remaining);
    Some((
        value,
        Life::new(sent - age, header.fresh, header.life, header.load_time),
    ))
}

//! Between a value with its life and the bytes of an L2 entry.

use std::iter;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Address, Lease, Snapshot,
    format::{self, Header, Stored},
};
use crate::{
    base::{clock::Time, value::AnyValue},
    config::{Config, Life},
    stats::Counters,
};

/// Ties an entry to its key and to the build that wrote it.
fn identity(config: &Config, address: &Address) -> u64 {
    xxh3_64_with_seed(address.id.as_bytes(), config.fingerprint)
}

/// `dependencies` is a [list of names](format::name_list), or empty. `None` if the value can't go
/// to L2.
pub(crate) fn encode(
    config: &Config,
    counters: &Counters,
    lease: &Lease,
    (value, life): (&AnyValue, &Life),
    dependencies: &[u8],
    max_size: usize,
) -> Option<Vec<u8>> {
    let (grant, address) = (lease.grant?, &lease.address);
    let header = Header {
        token: lease.token,
        identity: identity(config, address),
        history: grant.history,
        fresh: life.fresh_until.since(life.loaded_at),
        life: life.expires.since(life.loaded_at),
        load_time: life.load_time(),
    };
    let tags = address.tags.iter().map(|tag| (format::TAG, tag.as_str()));
    let own = iter::once((format::FUNCTION, &*address.function)).chain(tags);
    let own = format::name_list(grant.stamp, grant.log_end, own);
    let mut bytes = format::begin(&header, &own, dependencies);
    let encoded = config
        .serde
        .as_ref()?
        .encode(&**value, &mut bytes, max_size);
    encoded.map_err(|refusal| counters.refuse(refusal)).ok()?;
    format::seal(&mut bytes, &header);
    Some(bytes)
}

/// The entry in `seen`, if it is whole and this build's. It may have been invalidated.
pub(crate) fn open<'a>(
    config: &Config,
    address: &Address,
    seen: &'a Snapshot,
) -> Option<Stored<'a>> {
    format::open(&seen.entry).filter(|stored| stored.header.identity == identity(config, address))
}

/// The value and the life of an entry that a read sent at `sent` found.
pub(crate) fn decode(
    config: &Config,
    counters: &Counters,
    Stored {
        header, payload, ..
    }: &Stored<'_>,
    seen: &Snapshot,
    sent: Time,
    max_size: usize,
) -> Option<(AnyValue, Life)> {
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

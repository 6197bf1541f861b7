//! Between a value with its life and the bytes of an L2 entry.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    format::{self, Header, Stored},
    leases::Lease,
    log::Position,
    snapshot::{Address, Snapshot},
};
use crate::{
    base::{clock::Time, value::AnyValue},
    config::{Config, Life},
    stats::Counters,
};

/// What a value was built from, as its entry records it.
#[derive(Default)]
pub(crate) struct Sources {
    /// A [list of names](format::name_list).
    pub names: Vec<u8>,
    pub stamp: u64,
}

/// Ties an entry to its key, to its tags and to the build that wrote it.
fn identity(config: &Config, address: &Address) -> u64 {
    let mut identity = xxh3_64_with_seed(address.id.as_bytes(), config.fingerprint);
    for tag in &address.tags {
        identity = xxh3_64_with_seed(tag.as_bytes(), identity);
    }
    identity
}

/// `None` if the value can't go to L2.
pub(crate) fn encode(
    config: &Config,
    counters: &Counters,
    lease: &Lease,
    (value, life): (&AnyValue, &Life),
    sources: &Sources,
    position: Position,
    max_size: usize,
) -> Option<Vec<u8>> {
    let grant = lease.grant?;
    let header = Header {
        token: lease.token,
        identity: identity(config, &lease.address),
        lineage: grant.lineage,
        fresh: life.fresh_until.since(life.loaded_at),
        life: life.expires.since(life.loaded_at),
        load_time: life.load_time(),
        stamp: grant.stamp.wrapping_add(sources.stamp),
        position,
    };
    let own = format::name_list(&lease.address.names());
    let mut bytes = format::begin(&header, &own, &sources.names);
    let encoded = config
        .serde
        .as_ref()?
        .encode(&**value, &mut bytes, max_size);
    if let Err(refusal) = encoded {
        counters.refuse(refusal);
        return None;
    }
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

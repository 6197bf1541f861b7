//! Functions that are not async, beside each of `cached`'s macros that has keys.

use benches::{Race, origin};
use cached::macros::{cached as their_cached, concurrent_cached};

use crate::{ROOM, Work};

#[cache_core::cached(ttl = 3600, capacity = ROOM)]
fn ours(id: u64) -> u64 {
    origin(id)
}

#[their_cached(ttl_secs = 3600)]
fn locked(id: u64) -> u64 {
    origin(id)
}

#[concurrent_cached(ttl_secs = 3600)]
fn sharded(id: u64) -> u64 {
    origin(id)
}

#[their_cached]
fn locked_for_ever(id: u64) -> u64 {
    origin(id)
}

#[concurrent_cached]
fn sharded_for_ever(id: u64) -> u64 {
    origin(id)
}

pub fn run(name: &str, work: Work<'_>) {
    let threads = work.threads;
    Race::new(format!("Plain function, {name}, {threads} thread(s)"))
        .with("this crate", work.of(async |id| ours(id)))
        .with("cached, #[cached]", work.of(async |id| locked(id)))
        .with(
            "cached, #[concurrent_cached]",
            work.of(async |id| sharded(id)),
        )
        .with(
            "no TTL or bound, #[cached]",
            work.of(async |id| locked_for_ever(id)),
        )
        .with(
            "no TTL or bound, concurrent",
            work.of(async |id| sharded_for_ever(id)),
        )
        .run();
}

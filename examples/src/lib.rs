//! What the examples share.

mod service;
pub mod shipments;
mod sqlite;

use std::{
    env,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use cache_core::{Health, Instance};
pub use service::Service;
pub use sqlite::Db;

/// The latency that a `share` of the calls stayed within, such as 0.99. `latencies` is not empty.
pub fn percentile(latencies: &[Duration], share: f64) -> Duration {
    let mut sorted = latencies.to_vec();
    let rank = (share * sorted.len() as f64).ceil() as usize;
    *sorted.select_nth_unstable(rank.saturating_sub(1)).1
}

/// Gives `instance` the Redis at `REDIS_URL`, if that is set.
///
/// Each run has a database of its own, so it gets a namespace of its own too.
pub async fn install_redis_if_set(instance: &Instance) -> Result<()> {
    static NAMESPACE: LazyLock<String> =
        LazyLock::new(|| format!("example-{:08x}", fastrand::u32(..)));
    if let Ok(url) = env::var("REDIS_URL") {
        instance
            .scope(cache_redis::install(url, &*NAMESPACE))
            .await?;
        // A service would carry on without Redis, but an example would have nothing to show.
        let connected = async || Ok(instance.health() == Health::Connected);
        eventually("the Redis at REDIS_URL answers", connected).await?;
    }
    Ok(())
}

/// Polls until `done` holds and returns how long that took. Fails, naming `what`, after 10 s.
pub async fn eventually(
    what: &str,
    mut done: impl AsyncFnMut() -> Result<bool>,
) -> Result<Duration> {
    let started = Instant::now();
    while !done().await? {
        ensure!(
            started.elapsed().as_secs() < 10,
            "timed out waiting until {what}"
        );
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(started.elapsed())
}

/// The manual's examples, as doctests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../tests/release-0.1.0.md")]
    struct Released;

    #[cfg(feature = "postgres")]
    #[doc = include_str!("../../README.md")]
    struct Readme;

    #[doc = include_str!("../../docs/guide.md")]
    struct Guide;

    #[doc = include_str!("../../docs/redis.md")]
    struct Redis;

    #[cfg(feature = "postgres")]
    #[doc = include_str!("../../docs/postgres.md")]
    struct Postgres;

    #[cfg(feature = "exporters")]
    #[doc = include_str!("../../docs/observability.md")]
    struct Observability;
}

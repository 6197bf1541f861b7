//! Invalidations that belong to no one cache.

use super::instance::Instance;
use crate::{
    base::error::Error,
    invalidate::{Invalidation, Reach},
};

/// Invalidates every entry with this tag, in every cache and on every instance, in constant time.
///
/// # Errors
///
/// As [`Cache::invalidate`](crate::Cache::invalidate).
pub async fn invalidate_tag(tag: impl AsRef<str>) -> Result<Reach, Error> {
    let mut invalidation = Invalidation::default();
    invalidation.add_tag(tag.as_ref().to_owned());
    Instance::current()
        .invalidator()
        .invalidate(invalidation)
        .send()
        .await
}

/// Waits until Redis has acknowledged every invalidation made so far, with its repeat if there is a
/// [replica lag](Instance::set_replica_lag). Call it before the process exits, under a timeout: it
/// waits for as long as Redis is down.
pub async fn flush() {
    Instance::current().invalidator().flush().await;
}

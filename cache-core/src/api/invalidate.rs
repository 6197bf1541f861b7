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
    invalidate_tags([tag]).await
}

/// Like [`invalidate_tag`], for any number of tags. It takes one round trip for each thousand.
///
/// # Errors
///
/// As [`Cache::invalidate`](crate::Cache::invalidate).
pub async fn invalidate_tags(tags: impl IntoIterator<Item: AsRef<str>>) -> Result<Reach, Error> {
    let mut invalidation = Invalidation::default();
    for tag in tags {
        invalidation.add_tag(tag.as_ref().to_owned());
    }
    let outgoing = Instance::current().invalidator().invalidate(invalidation);
    outgoing.send().await
}

/// Waits for what the cache still has to do behind the calls made so far. Call it before the
/// process exits, under a timeout: it waits for as long as Redis is down.
///
/// That is refreshes, audits and detached loads, and then invalidations until Redis has
/// acknowledged them. It includes the repeat after a [replica lag](Instance::set_replica_lag), and
/// the repeat one second after a write that failed or was cancelled. Another instance makes the
/// later repeats.
pub async fn flush() {
    let services = Instance::current().services().clone();
    services.background_work.finish().await;
    services.invalidator.flush().await;
}

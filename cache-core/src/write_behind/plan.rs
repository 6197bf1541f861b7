//! What a buffer was told to do: its settings and the user's functions.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::updates::{Merge, Updates};
use crate::{base::error::Cause, invalidate::Invalidation};

type Sink<K, U> =
    Box<dyn Fn(Updates<K, U>) -> BoxFuture<'static, Result<(), Box<Cause>>> + Send + Sync>;
type AddTargets<K> = Box<dyn Fn(&K, &mut Invalidation) + Send + Sync>;

pub(super) struct Plan<K, U> {
    pub name: String,
    pub merge: Merge<U>,
    pub sink: Sink<K, U>,
    pub invalidates: Vec<AddTargets<K>>,
    pub batch_size: usize,
    pub max_delay: Duration,
    pub capacity: usize,
    pub sink_timeout: Duration,
}

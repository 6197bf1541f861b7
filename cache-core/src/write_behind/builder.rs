//! Describing a buffer, and starting it.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

use super::{buffer::Buffer, handle::WriteBehind, plan::Plan, updates::Updates};
use crate::{
    api::{Cache, Instance},
    base::{error::Error, key::Key},
};

impl<K: Key, U: Serialize + DeserializeOwned + Send + 'static> WriteBehind<K, U> {
    /// Starts describing a buffer.
    ///
    /// `merge` folds a later update into an earlier one for the same key. `sink` writes a batch to
    /// the origin. If it fails, panics or times out, the batch stays and is offered again, with backoff, until
    /// it succeeds; later updates wait behind it. The buffer logs that the sink failed, but not its
    /// error, which may hold keys and values: log that in the sink.
    pub fn builder<F, E>(
        name: impl Into<String>,
        merge: impl Fn(&mut U, U) + Send + Sync + 'static,
        sink: impl Fn(Updates<K, U>) -> F + Send + Sync + 'static,
    ) -> WriteBehindBuilder<K, U>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        WriteBehindBuilder(Plan {
            name: name.into(),
            merge: Arc::new(merge),
            sink: Box::new(move |updates| {
                sink(updates)
                    .map(|result| result.map_err(Into::into))
                    .boxed()
            }),
            invalidates: Vec::new(),
            batch_size: 10_000,
            max_delay: Duration::from_secs(1),
            capacity: 1_000_000,
            sink_timeout: Duration::from_secs(30),
        })
    }
}

/// The settings of a [`WriteBehind`].
#[must_use]
pub struct WriteBehindBuilder<K, U>(Plan<K, U>);

impl<K: Key, U: Serialize + DeserializeOwned + Send + 'static> WriteBehindBuilder<K, U> {
    /// A batch is delivered once this many updates wait, counted before merging. Default: 10,000.
    pub fn batch_size(mut self, updates: usize) -> Self {
        self.0.batch_size = updates;
        self
    }

    /// A smaller batch is delivered once its oldest update has waited this long. Default: 1 s.
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.0.max_delay = delay;
        self
    }

    /// The most updates that may wait, counted before merging. Default: 1,000,000.
    pub fn capacity(mut self, updates: usize) -> Self {
        self.0.capacity = updates;
        self
    }

    /// A call of the sink that takes longer is dropped, and counts as failed. Default: 30 s.
    pub fn sink_timeout(mut self, timeout: Duration) -> Self {
        self.0.sink_timeout = timeout;
        self
    }

    /// After each delivery, invalidates the batch's keys in `cache`. It can be called again.
    pub fn invalidate<R: 'static>(mut self, cache: &Cache<K, R>) -> Self {
        let l1 = cache.untyped().l1.clone();
        self.0.invalidates.push(Box::new(move |key, invalidation| {
            invalidation.add_key(&l1, l1.config.any_key(key.clone()));
        }));
        self
    }

    /// After each delivery, invalidates these tags for each of the batch's keys.
    pub fn invalidate_tags(
        mut self,
        tags: impl Fn(&K) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        self.0.invalidates.push(Box::new(move |key, invalidation| {
            for tag in tags(key) {
                invalidation.add_tag(tag);
            }
        }));
        self
    }

    /// Starts the buffer on the [current](Instance::current) instance. The sink runs on the
    /// current runtime, or in the task that calls `flush` or `close`.
    ///
    /// # Errors
    ///
    /// If the name is empty, or a size or the timeout is zero.
    pub fn start(self) -> Result<WriteBehind<K, U>, Error> {
        let Plan {
            name,
            batch_size,
            capacity,
            sink_timeout,
            ..
        } = &self.0;
        if name.trim().is_empty() {
            return Err(Error::invalid("a write-behind buffer needs a name"));
        }
        if *batch_size == 0 || *capacity == 0 || sink_timeout.is_zero() {
            let fault = "`batch_size`, `capacity` and `sink_timeout` must be above zero";
            return Err(Error::invalid(format_args!(
                "write-behind buffer `{name}`: {fault}"
            )));
        }
        Ok(WriteBehind::start(Buffer::new(self.0, Instance::current())))
    }
}

impl<K, U> fmt::Debug for WriteBehindBuilder<K, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteBehindBuilder")
            .field("name", &self.0.name)
            .finish_non_exhaustive()
    }
}

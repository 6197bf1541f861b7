//! Many keys in one call, without the macro.

use super::cache::Cache;
use crate::{
    base::key::{AsKey, Key},
    call::{BatchOutput, BatchTypes, OpenCache, TypedCache},
    config::shape::Shape,
};

impl<K: Key, R: 'static> Cache<K, R> {
    /// Returns the values of many keys, as a [batch](crate::cached#batches) function does. The cache
    /// is [`optional`](crate::Builder::optional), and `load` gives a `HashMap` from keys to values,
    /// inside a `Result` if the cache is [`fallible`](crate::Builder::fallible).
    ///
    /// `load` gets the keys that nobody has or is loading. It may run more than once, or not at
    /// all. Under [`window`](crate::Builder::window) it also gets other calls' keys.
    /// [`batch`](crate::Builder::batch) caps how many it gets at once.
    ///
    /// ```
    /// # use std::{collections::HashMap, time::Duration};
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let builder = cache_core::Builder::new("names", Duration::from_secs(600));
    /// let names = builder.optional().window(Duration::from_millis(2)).build()?;
    ///
    /// let query = |ids: Vec<u64>| async move {
    ///     HashMap::<_, _>::from_iter(ids.iter().map(|&id| (id, format!("user {id}"))))
    /// };
    /// assert_eq!(names.get_or_load_many([1, 2], query).await[&2], "user 2");
    /// # Ok(()) }
    /// ```
    pub async fn get_or_load_many<Form, M, F>(
        &self,
        keys: impl IntoIterator<Item: AsKey<K, Form>>,
        mut load: impl FnMut(Vec<K>) -> F,
    ) -> M
    where
        F: Future<Output = M>,
        M: BatchOutput + BatchTypes<Id = K, One = R>,
        M::Shape: Shape<Output = R>,
    {
        let typed = TypedCache::<K, M::Shape>::new(OpenCache::of(self.untyped()));
        let mut batch = typed.batch::<M, _, _, _>(keys.into_iter(), |key| key, |_| (), false);
        while let Some(keys) = batch.next().await {
            if let Some(failed) = batch.load(Box::pin(load(keys))).await {
                return failed;
            }
        }
        batch.finish()
    }
}

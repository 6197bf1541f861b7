//! A batch in the sink's hands.

use std::{collections::HashMap, fmt, hash::Hash, sync::Arc};

pub(super) type Merge<U> = Arc<dyn Fn(&mut U, U) + Send + Sync>;

/// A batch for the sink of a [`WriteBehind`](crate::WriteBehind).
///
/// After a crash or a failure, updates are delivered again, maybe grouped differently. If a repeat
/// does no harm, write [`merged`](Self::merged). Otherwise keep a table of the last id applied for
/// each source, and in one transaction:
///
/// 1. read and lock the row for [`source`](Self::source), taking 0 if it is new;
/// 2. write [`merged_after`](Self::merged_after) that id;
/// 3. raise the row to [`last_id`](Self::last_id), if that is higher.
///
/// `SELECT .. FOR UPDATE` locks nothing while the row is missing. In PostgreSQL, step 1 is:
///
/// ```sql
/// INSERT INTO applied (source, id) VALUES ($1, 0)
/// ON CONFLICT (source) DO UPDATE SET id = applied.id RETURNING id
/// ```
pub struct Updates<K, U> {
    pub(super) source: String,
    pub(super) updates: Vec<(u64, K, U)>,
    pub(super) merge: Merge<U>,
}

impl<K: Hash + Eq + Clone, U> Updates<K, U> {
    /// A batch to test a sink with. Each update is an id, a key and a change, and `merge` is the
    /// buffer's. Batches that overlap are what a sink gets after a failure:
    ///
    /// ```
    /// use cache_core::Updates;
    ///
    /// let add = |total: &mut u64, more| *total += more;
    /// let first = Updates::for_test("test", add, [(1, "/home", 10)]);
    /// let again = Updates::for_test("test", add, [(1, "/home", 10), (2, "/home", 5)]);
    /// assert_eq!(again.merged_after(first.last_id()), [("/home", 5)]);
    /// ```
    ///
    /// # Panics
    ///
    /// Unless the ids are above zero and grow, as they do in a buffer.
    #[track_caller]
    pub fn for_test(
        source: impl Into<String>,
        merge: impl Fn(&mut U, U) + Send + Sync + 'static,
        updates: impl IntoIterator<Item = (i64, K, U)>,
    ) -> Self {
        let mut batch = Self {
            source: source.into(),
            updates: Vec::new(),
            merge: Arc::new(merge),
        };
        for (id, key, update) in updates {
            assert!(id > batch.last_id(), "ids must be above zero and grow");
            batch.updates.push((id.cast_unsigned(), key, update));
        }
        batch
    }

    /// Names the sequence that the ids belong to: one Redis Stream, or one buffer in memory. The
    /// latter is new at each start, so its row can be deleted once its process has ended.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The id of the batch's last update. Ids grow within a source, and fit SQL's `BIGINT`.
    pub fn last_id(&self) -> i64 {
        self.updates.last().map_or(0, |(id, ..)| id.cast_signed())
    }

    /// One update for each key, in the order that the keys first appeared.
    pub fn merged(self) -> Vec<(K, U)> {
        self.merged_after(0)
    }

    /// Like [`merged`](Self::merged), without the updates whose id is `applied` or lower.
    pub fn merged_after(self, applied: i64) -> Vec<(K, U)> {
        let mut merged = Vec::<(K, U)>::new();
        let mut places = HashMap::<K, usize>::new();
        for (id, key, update) in self.updates {
            if id.cast_signed() <= applied {
                continue;
            }
            match places.get(&key) {
                Some(&place) => (self.merge)(&mut merged[place].1, update),
                None => {
                    places.insert(key.clone(), merged.len());
                    merged.push((key, update));
                }
            }
        }
        merged
    }
}

impl<K, U> fmt::Debug for Updates<K, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Updates")
            .field("len", &self.updates.len())
            .finish_non_exhaustive()
    }
}

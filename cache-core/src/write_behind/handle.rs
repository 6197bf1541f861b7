//! The handle through which a program writes to a buffer.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::{buffer::Buffer, record};
use crate::base::{
    error::{Error, Kind},
    key::Key,
    runtime,
};

/// A buffer in front of frequent small writes, such as view counts.
///
/// With Redis installed, an update is acknowledged once it is in a Redis Stream, and any instance
/// with a buffer of the same name may deliver it. Without Redis it waits in memory and is lost with
/// the process. Either way updates reach the sink in order and at least once; [`Updates`](crate::Updates)
/// shows how to apply each exactly once.
///
/// ```
/// use cache_core::{Updates, WriteBehind};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let add = |total: &mut u64, more: u64| *total += more;
/// let views = WriteBehind::builder("views", add, |updates: Updates<String, u64>| async move {
///     for (page, views) in updates.merged() {
///         println!("UPDATE pages SET views = views + {views} WHERE path = {page:?}");
///     }
///     anyhow::Ok(())
/// })
/// .invalidate_tags(|page| vec![format!("page:{page}")])
/// .start()?;
///
/// views.write("/home".to_owned(), 1).await?;
/// views.close().await?;
/// # Ok(()) }
/// ```
///
/// # Changing the types
///
/// A deploy may add a field that has a default. For any other change, give the buffer a new name and
/// let the old one drain. A build never skips an update that it can't read in full: it logs an error,
/// and that update and all later ones wait for a build that can. To give one up, find it with
/// `XRANGE <journal> - + COUNT 1` and remove it with `XDEL`.
pub struct WriteBehind<K, U> {
    buffer: Arc<Buffer<K, U>>,
    /// The worker delivers what is left and stops when the last clone is gone.
    alive: Arc<oneshot::Sender<()>>,
}

impl<K: Key, U: Serialize + DeserializeOwned + Send + 'static> WriteBehind<K, U> {
    /// Spawns the buffer's worker.
    pub(super) fn start(buffer: Buffer<K, U>) -> Self {
        let buffer = Arc::new(buffer);
        let (alive, dropped) = oneshot::channel();
        runtime::for_user_code().spawn(buffer.clone().work(dropped));
        Self {
            buffer,
            alive: Arc::new(alive),
        }
    }

    /// Adds an update, and waits for room if the buffer is full.
    ///
    /// # Errors
    ///
    /// If the buffer is closed, the update does not survive serialisation or is over 1 MiB, or Redis
    /// did not acknowledge. In the last case, as when this future is dropped, it may be applied all
    /// the same.
    pub async fn write(&self, key: K, update: U) -> Result<(), Error> {
        let update = record::encode(&(key, update))?;
        let mut tries = 0;
        while !self.buffer.append(&update).await? {
            let first = Duration::from_millis(1);
            let longest = Duration::from_millis(100);
            runtime::sleep(runtime::backoff(first, longest, tries)).await;
            tries = tries.saturating_add(1);
        }
        Ok(())
    }

    /// Like [`write`](Self::write), but does not wait for room.
    ///
    /// # Errors
    ///
    /// Also if the buffer is [full](Error::is_full).
    pub async fn try_write(&self, key: K, update: U) -> Result<(), Error> {
        let update = record::encode(&(key, update))?;
        let had_room = self.buffer.append(&update).await?;
        if !had_room {
            return Err(self.buffer.error(Kind::Full, "it is full"));
        }
        Ok(())
    }

    /// Delivers every update acknowledged so far, and invalidates what they change.
    ///
    /// # Errors
    ///
    /// If the sink or Redis fails five times in a row. The updates stay, and retries go on.
    pub async fn flush(&self) -> Result<(), Error> {
        self.buffer.flush().await
    }

    /// Refuses further writes, through every clone, and flushes. Call it before the process exits,
    /// and then [`flush`](crate::flush), for invalidations that Redis has yet to acknowledge.
    ///
    /// # Errors
    ///
    /// As [`flush`](Self::flush). It can be called again.
    pub async fn close(&self) -> Result<(), Error> {
        *self.buffer.is_closed.write().await = true;
        self.flush().await
    }
}

impl<K, U> Clone for WriteBehind<K, U> {
    fn clone(&self) -> Self {
        Self {
            buffer: self.buffer.clone(),
            alive: self.alive.clone(),
        }
    }
}

impl<K, U> fmt::Debug for WriteBehind<K, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WriteBehind")
            .field("name", &self.buffer.plan.name)
            .finish_non_exhaustive()
    }
}

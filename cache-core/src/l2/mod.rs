//! The contract of a second tier. Applications use `cache-redis` and need nothing from here.
//!
//! A store holds five things for one namespace:
//!
//! - **Entries**: opaque bytes with a lifetime.
//! - **Versions**: a random token for each [`Target`]. A *stamp* sums up some tokens. An entry's
//!   stamp covers the namespace, its function and its tags, and an entry whose stamp is not the
//!   current one is a miss. So a token never comes back: not after deletion, eviction or a rollback
//!   of the store. A key's version is for the values that were built from that key.
//! - **Leases**: for each entry being loaded, its holders. A lease is a lock, which keeps other
//!   instances from loading, and a fence: only a holder may store.
//! - **The log**: every invalidation, in order, for all instances to follow.
//! - **Intents**: the invalidations that an instance owes, in case it dies.

mod client;
pub(crate) mod entry;
pub mod format;
pub mod inspect;
mod journal;
mod lease;
mod leases;
mod log;

use std::{fmt, sync::Arc, time::Duration};

pub use async_trait::async_trait;
pub(crate) use client::{Budget, Client, Operation};
pub use journal::{Backlog, Journal, Take, Taken};
pub use lease::{Claim, Claimed, LEASE_LIFE, LeaseAction, LeaseUpdate};
pub(crate) use leases::{Lease, Leases};
pub use log::{Continuity, Intent, LogPage, Message, Position, Target};

use crate::base::error::Error;
pub use crate::base::runtime::{background, current as current_runtime};

/// A second tier.
///
/// A method that takes a `limit` waits that long at most for the store, and not at all while the
/// store is known to be down. Time behind the client's own requests does not count, up to
/// [`MAX_QUEUE_TIME`]. A method that takes a slice answers each item, in order, so that a store with shards can fail
/// some and serve the rest. A request that failed or was dropped may still take effect later.
#[async_trait]
pub trait L2: Send + Sync + 'static {
    /// Reads entries, and what `check` asks for, in one round trip. Creates nothing.
    async fn read(
        &self,
        addresses: &[Arc<Address>],
        check: Check,
        limit: Duration,
    ) -> Replies<Snapshot>;

    /// In one atomic step, sums up the versions of at most [`MAX_TARGETS`] targets, in their order,
    /// and reads the log's end. With `keep`, it creates the versions that are missing and makes
    /// all of them last at least that long. Without it, no version is created.
    async fn stamp(
        &self,
        targets: &[Target],
        keep: Option<Duration>,
        limit: Duration,
    ) -> Result<Stamped, Error>;

    /// Creates the versions that are missing, then asks for leases.
    async fn claim(&self, claims: &[Claim<'_>], limit: Duration) -> Replies<Claimed>;

    /// Acts on leases. `false` means that the token was no holder, and nothing was done.
    async fn update_leases(&self, updates: &[LeaseUpdate], limit: Duration) -> Replies<bool>;

    /// Deletes the entries with these [`Address::id`]s, each at once with its lease.
    async fn delete(&self, ids: &[String], limit: Duration) -> Replies<()>;

    /// In one atomic step, deletes the versions of at most [`MAX_TARGETS`] targets and appends the
    /// targets to the log. Returns the log's end after them. It works in a store that is full.
    async fn publish(
        &self,
        origin: u64,
        targets: &[Target],
        limit: Duration,
    ) -> Result<Position, Error>;

    /// Returns what the log holds after `after`, waiting up to a quarter of `max_lag` for something
    /// to arrive. With no position, or one that is lost, returns the log's end as a gap. `Ok`
    /// vouches that the answer came from the store's current primary. One task calls this.
    async fn follow(&self, after: Option<Position>) -> Result<LogPage, Error>;

    /// The position of the log's last message.
    async fn log_end(&self, limit: Duration) -> Result<Position, Error>;

    /// Notes or renews intents. Each is overdue [`LEASE_LIFE`] after its [`Intent::repeat_in`], by
    /// the store's clock, and is kept until it is cleared. It works in a store that is full.
    async fn hold_intents(&self, intents: &[Intent], limit: Duration) -> Result<(), Error>;

    /// Forgets the intents with these ids.
    async fn clear_intents(&self, ids: &[u64], limit: Duration) -> Result<(), Error>;

    /// Returns some of the overdue intents and renews them, so that one instance at a time carries
    /// each out. The answer is empty only if none is overdue.
    async fn take_intents(&self, limit: Duration) -> Result<Vec<Intent>, Error>;

    /// How much of a wait that has just ended was spent on the store, and not on the client's own
    /// backlog.
    fn server_time(&self, waited: Duration) -> Duration {
        waited
    }

    /// Whether entries may live on other servers than the versions and the log.
    fn is_sharded(&self) -> bool;

    /// Whether every part of the store answers, and accepts its commands.
    fn is_healthy(&self) -> bool;

    /// Whether every part of the store answers, if only to refuse.
    fn is_reachable(&self) -> bool {
        self.is_healthy()
    }

    /// The journal of the write-behind buffer with this name.
    fn journal(&self, name: &str) -> Arc<dyn Journal>;
}

/// The longest that a request waits behind the client's others while the store keeps answering.
pub const MAX_QUEUE_TIME: Duration = Duration::from_secs(10);

/// The most targets in one call of [`L2::stamp`] or [`L2::publish`].
pub const MAX_TARGETS: usize = 1000;

/// What [`L2::read`] fetches besides the entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Each entry's versions.
    Versions,
    /// The versions, and the log's end.
    VersionsAndLog,
    /// Nothing, so only the entries' own shards are asked.
    Nothing,
}

/// The answer to [`L2::stamp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamped {
    /// Covers the versions and their server's history. `None` if a version is missing.
    pub stamp: Option<u64>,
    /// The log's end when the versions were read.
    pub log_end: Position,
}

/// One answer for each item of a request, in order.
pub type Replies<T> = Vec<Result<T, Error>>;

/// Where an entry lives, and which versions apply to it. Every string is users' text, of a few
/// hundred bytes at most.
#[derive(Clone, PartialEq, Eq)]
pub struct Address {
    /// Unique in the namespace: `app::profile(5)`.
    pub id: String,
    /// The name under which the function's version is kept.
    pub function: Arc<str>,
    /// The entry's tags.
    pub tags: Vec<String>,
}

/// What [`L2::read`] found at one address.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// The entry's bytes. Empty if there is none, or something else in its place.
    pub entry: Vec<u8>,
    /// The entry's remaining life by the store's clock, read during the request.
    /// Zero if that is not known.
    pub remaining: Duration,
    /// The current stamp, or `None` if a version is missing or none was read.
    pub stamp: Option<u64>,
    /// The store's own note of the versions it saw, handed back in [`Claim::seen`].
    pub versions: Vec<u64>,
    /// Identifies the writes of the entry's server. It changes when that server may have lost some.
    pub history: u64,
    /// With [`Check::VersionsAndLog`], the log's end at some moment after the request was made.
    /// `None` otherwise, and if the log is missing.
    pub log_end: Option<Position>,
}

/// These hold keys or values, which may be secret.
macro_rules! debug_by_name {
    ($($name:ident $(<$lifetime:lifetime>)?),*) => {$(
        impl fmt::Debug for $name $(<$lifetime>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

debug_by_name!(
    Address,
    Claim<'_>,
    LeaseUpdate,
    LeaseAction,
    Snapshot,
    Taken
);

/// How an instance uses its second tier.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The most that L2 may cost one call.
    pub time_budget: Duration,
    /// How long an instance that can't hear the log trusts an L1 entry.
    pub max_lag: Duration,
    /// The largest encoded value that goes to L2, in bytes.
    pub max_value_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            time_budget: Duration::from_millis(250),
            max_lag: Duration::from_secs(5),
            max_value_size: 4 << 20,
        }
    }
}

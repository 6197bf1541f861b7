//! The contract of a second tier. Applications use `cache-redis` and need nothing from here.
//!
//! A store holds four things for one namespace:
//!
//! - **Entries**: opaque bytes with a lifetime.
//! - **Versions**: a random token for the namespace, each function and each tag. A *stamp* sums up
//!   the tokens that apply to one entry, and an entry whose stamp is not the current one is a miss.
//!   So a token never comes back: not after deletion, eviction or a rollback of the store.
//! - **Leases**: for each entry being loaded, its holders. A lease is a lock, which keeps other
//!   instances from loading, and a fence: only a holder may store.
//! - **The log**: every invalidation, in order, for all instances to follow.

mod journal;
mod lease;
mod log;

use std::{fmt, sync::Arc, time::Duration};

pub use async_trait::async_trait;
pub use journal::{Backlog, Journal, Take, Taken};
pub use lease::{Claim, Claimed, LEASE_LIFE, LeaseAction, LeaseUpdate};
pub use log::{Continuity, LogPage, Message, Position, Target};

use crate::Error;
pub use crate::runtime::{background, current as current_runtime};

/// A second tier.
///
/// A method that takes a `limit` returns within it, and at once while the store is known to be
/// down. One that takes a slice answers each item, in order, so that a store with shards can fail
/// some and serve the rest. A request that failed or was dropped may still take effect later.
#[async_trait]
pub trait L2: Send + Sync + 'static {
    /// Reads entries and their versions. Creates nothing.
    async fn read(&self, addresses: &[Arc<Address>], limit: Duration) -> Replies<Snapshot>;

    /// Creates the versions that are missing, then asks for leases.
    async fn claim(&self, claims: &[Claim<'_>], limit: Duration) -> Replies<Claimed>;

    /// Acts on leases. `false` means that the token was no holder, and nothing was done.
    async fn update_leases(&self, updates: &[LeaseUpdate], limit: Duration) -> Replies<bool>;

    /// Deletes the entries with these [`Address::id`]s, each at once with its lease.
    async fn delete(&self, ids: &[String], limit: Duration) -> Replies<()>;

    /// In one atomic step, deletes the versions that `targets` name (a [`Target::Key`] names none)
    /// and appends the targets to the log. It works in a store that is full.
    async fn publish(&self, origin: u64, targets: &[Target], limit: Duration) -> Result<(), Error>;

    /// Returns what the log holds after `after`, waiting about a quarter of a second for something
    /// to arrive. With no position, or one that is lost, returns the log's end as a gap. `Ok`
    /// vouches that the answer came from the store's current primary. One task calls this.
    async fn follow(&self, after: Option<Position>) -> Result<LogPage, Error>;

    /// The position of the log's last message.
    async fn log_end(&self, limit: Duration) -> Result<Position, Error>;

    /// Whether every part of the store answers.
    fn is_healthy(&self) -> bool;

    /// The journal of the write-behind buffer with this name.
    fn journal(&self, name: &str) -> Arc<dyn Journal>;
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
    /// The current stamp, or `None` if a version is missing.
    pub stamp: Option<u64>,
    /// The store's own note of the versions it saw, handed back in [`Claim::seen`].
    pub versions: Vec<u64>,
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

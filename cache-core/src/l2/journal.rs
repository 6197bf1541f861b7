use std::time::Duration;

use async_trait::async_trait;

use crate::base::error::Error;

/// The queue behind a write-behind buffer, shared by all instances.
///
/// Ids grow, and are below 2^63. What is taken always starts at the oldest update that has not been
/// acknowledged and has no holes, so a sink can ignore repeats by remembering one id.
/// Each method returns in bounded time.
#[async_trait]
pub trait Journal: Send + Sync + 'static {
    /// Appends an update, at most once. `false` means that `capacity` updates wait already.
    async fn append(&self, update: &[u8], capacity: usize) -> Result<bool, Error>;

    /// Hands the oldest updates to one consumer at a time.
    async fn take(&self, request: Take) -> Result<Taken, Error>;

    /// Tells the journal that `consumer` is still working on what it took.
    async fn keep(&self, consumer: u64) -> Result<(), Error>;

    /// Removes the updates up to and including `through`, if the journal is still `source`, and
    /// frees whatever else `consumer` holds for anyone to take. Zero removes none.
    async fn acknowledge(&self, consumer: u64, source: &str, through: u64) -> Result<(), Error>;
}

/// A request for updates. It gets none while another consumer holds some and has been heard from
/// within `idle`, nor while fewer than `size` wait and the oldest is younger than `age`.
#[derive(Clone, Copy, Debug)]
pub struct Take {
    /// Random, and the consumer's own.
    pub consumer: u64,
    /// The most updates to take.
    pub size: usize,
    /// How long an update may wait for others to join it.
    pub age: Duration,
    /// The silence after which a consumer counts as dead.
    pub idle: Duration,
}

/// The answer to a [`Take`].
#[derive(Clone, Default)]
pub struct Taken {
    /// Names this sequence of ids. A journal that was lost and made again has a new one.
    pub source: String,
    /// Ids and bytes, oldest first.
    pub updates: Vec<(u64, Vec<u8>)>,
    /// All that is not acknowledged, these updates included.
    pub backlog: Backlog,
}

/// The updates that wait in a [`Journal`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// How many.
    pub len: usize,
    /// The oldest one's id, or zero.
    pub first: u64,
    /// The newest one's id, or zero.
    pub last: u64,
}

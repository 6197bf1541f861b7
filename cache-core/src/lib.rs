//! A two-tier cache for async functions: an in-process tier (L1) and, with `cache-redis`, Redis (L2).
//!
//! ```
//! use cache_core::cached;
//!
//! #[cached(ttl = 600, jitter = 60, stale = 120, tags = ["user:{id}"])]
//! async fn name(id: u64) -> anyhow::Result<Option<String>> {
//!     Ok(Some(format!("user {id}")))
//! }
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! name(5).await?;
//! name_cache().invalidate(&5).await?;
//! cache_core::invalidate_tag("user:5").await?;
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Cache a function | [`cached`], which describes every option |
//! | Invalidate, peek, write through | [`Cache`], [`invalidate_tag`], [`named`], [`flush`] |
//! | Cache without the macro | [`Builder`] |
//! | Batch frequent writes | [`WriteBehind`] |
//! | Test, or skip the cache | [`Instance`], [`bypass`] |
//! | See what it does | [`Stats`], [`Instance::report`], [`Instance::health`] |
//!
//! The cargo feature `bincode` adds that [`Codec`].
//!
//! The API follows semantic versioning, except for [`l2`] and [`Instance::attach`]. They are the
//! protocol between this crate and a store, and may change in any release, so a crate that
//! implements a store pins an exact version.

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;
mod batch;
mod builder;
mod cache;
mod call;
mod clock;
mod codec;
mod context;
mod definition;
mod error;
mod flight;
mod function;
mod housekeeping;
mod instance;
mod invalidate;
mod key;
mod l1;
pub mod l2;
mod limiter;
mod link;
mod named;
mod observe;
mod policy;
mod random;
mod read;
mod registry;
mod repeats;
mod retries;
mod runtime;
pub mod shape;
mod shared;
mod spec;
mod tags;
mod typed;
mod verdict;
mod wire;
mod write_behind;
mod write_through;

pub use builder::Builder;
pub use cache::Cache;
#[doc = include_str!("cached.md")]
pub use cache_macros::cached;
pub use codec::Codec;
pub use context::{Entered, bypass};
pub use error::Error;
pub use instance::Instance;
pub use invalidate::{Reach, flush, invalidate_tag};
pub use key::{AsKey, Key};
pub use link::Health;
pub use named::{Named, named};
pub use observe::{Report, Staleness, Stats, TooFewSamples};
pub use write_behind::{Updates, WriteBehind, WriteBehindBuilder};

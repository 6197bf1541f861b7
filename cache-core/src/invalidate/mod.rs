//! Invalidations: putting them in force here, sending them, and hearing those of other instances.
//!
//! All that an instance still owes is in one queue, its outbox.

mod apply;
mod feed;
mod follower;
mod intents;
mod invalidation;
mod invalidator;
mod link;
mod outbox;
mod registry;
mod scope;
mod sender;

pub use feed::Feed;
pub(crate) use feed::{catch_up_with_feeds, fleet_of, mark};
pub(crate) use intents::HeldIntent;
pub(crate) use invalidation::Invalidation;
pub use invalidator::Health;
pub(crate) use invalidator::Invalidator;
pub(crate) use scope::WriteScope;
pub use sender::Reach;

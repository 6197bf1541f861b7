//! What each value was built from, so that an invalidation finds all that it covers.

mod dependents;
mod feeds;
mod graph;
mod history;
mod tracker;
mod trust;

pub(crate) use feeds::{
    FeedState, Feeds, Reliance, Signals, feed_target, is_feed, progress_message,
};
pub use feeds::{Mark, progress_in};
pub(crate) use graph::{Dependencies, EntryId, Holder, Node};
pub(crate) use tracker::{Limits, Nesting, Tracker};
pub(crate) use trust::Trust;

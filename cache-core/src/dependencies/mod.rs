//! What each value was built from, so that an invalidation finds all that it covers.

mod dependents;
mod graph;
mod history;
mod tracker;
mod trust;

pub(crate) use graph::{Dependencies, EntryId, Holder, Node};
pub(crate) use tracker::{Limits, Nesting, Tracker};
pub(crate) use trust::Trust;

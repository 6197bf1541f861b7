//! An entry: a value with what it takes to judge it.

use std::sync::Arc;

use super::dependencies::Node;
use crate::{
    base::{clock::Time, value::AnyValue},
    config::Life,
};

/// An entry outside the table, on its way into it or out of it.
#[derive(Clone)]
pub(crate) struct Entry {
    pub value: AnyValue,
    pub life: Life,
    /// When the load ended, or the L2 read was sent.
    pub known_good: Time,
    /// What the value was built from, if that is more than its key and its function.
    pub node: Option<Arc<Node>>,
}

/// Finds one entry without its key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EntryId {
    pub hash: u64,
    /// The place in order at which its flight began.
    pub born: u64,
}

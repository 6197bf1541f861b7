//! An entry: a value with what it takes to judge it.

use std::sync::Arc;

use crate::{
    base::{clock::Time, value::AnyValue},
    config::Life,
    dependencies::Node,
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

//! What users call: the handle, its builder and its transactions.

mod builder;
mod db;
mod executor;
mod query;
mod transaction;

pub use builder::Builder;
pub use db::{Db, FeedState, Health};
pub use transaction::{Connection, Transaction};

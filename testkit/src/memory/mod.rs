//! A second tier in memory, on tokio's clock, with seeded faults.
//!
//! A [`Store`] plays the server, and each client reaches it through a [`Link`] of its own. On a
//! paused, single-threaded runtime the same seed gives the same run.

mod channel;
mod journal;
mod link;
mod log;
mod queue;
mod state;
mod store;

pub use channel::{Faults, Request, Wire};
pub use link::Link;
pub use state::Flaw;
pub use store::{Backup, Store};

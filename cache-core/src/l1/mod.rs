//! The in-process tier: entries, and the flights that will bring more.

mod cache;
mod entry;
mod flight;
mod table;

pub(crate) use cache::{L1, Status};
pub(crate) use entry::Entry;
pub(crate) use flight::{Answer, Failure, Flight, FlightResult, KeyLock, Tags, Waiters};
pub(crate) use table::{Memory, Meta, Pairs, ReadGuard, Shard, TypedPairs};

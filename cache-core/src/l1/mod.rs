//! The in-process tier: entries, the flights that will bring more, and what each was built from.

mod cache;
mod dependencies;
mod entry;
mod flight;
mod table;
mod trust;

pub(crate) use cache::{L1, Status};
pub(crate) use dependencies::Dependencies;
pub(crate) use entry::Entry;
pub(crate) use flight::{Flight, FlightResult, KeyLock, Leader, Tags, Waiters};
pub(crate) use table::{Memory, Meta, Shard, TypedPairs};
pub(crate) use trust::Trust;

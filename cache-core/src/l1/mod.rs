//! The in-process tier: entries, the flights that will bring more, and what each was built from.

mod cache;
mod dependencies;
mod dependents;
mod entry;
mod flight;
mod history;
mod load;
mod table;
mod trust;

pub(crate) use cache::{L1, Status};
pub(crate) use dependencies::{Dependencies, Node};
pub(crate) use entry::Entry;
pub(crate) use flight::{Answer, Failure, Flight, FlightResult, KeyLock, Tags, Waiters};
pub(crate) use load::{Leader, Load};
pub(crate) use table::{Memory, Meta, Pairs, ReadGuard, Shard, TypedPairs};
pub(crate) use trust::Trust;

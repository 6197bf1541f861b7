//! An invalidation reaches every value that was built from the old one.

mod chain;
mod consistent;
mod costs;
mod races;
mod schedules;

//! What each option and method does, through the macro, under tokio's paused clock.

mod api;
mod batches;
mod builder;
mod composition;
mod contention;
mod dependencies;
mod destructors;
mod hits;
mod inheritance;
mod instances;
mod invalidation;
mod keys;
mod lifetimes;
mod limiter;
mod loads;
mod memory_limit;
mod settings;
mod shared_errors;
mod slow_origins;
mod spellings;
mod support;
mod tiers;
mod windows;
mod write_behind;
mod write_through;
mod writers;

//! Write-behind: updates wait in a journal, and reach the origin merged and in batches.

mod buffer;
mod builder;
mod delivery;
mod handle;
mod memory;
mod place;
mod plan;
mod record;
mod tally;
mod updates;
mod worker;

pub use builder::WriteBehindBuilder;
pub use handle::WriteBehind;
pub use updates::Updates;

//! The read path: from a call, by way of L1, other calls' flights and L2, to the origin and back.

mod background;
mod backoff;
mod batch;
mod cache;
mod call;
pub(crate) mod context;
mod freshness;
mod hit;
mod join;
mod limiter;
mod permit;
mod read;
mod remote;
mod slot;
mod store;
mod turn;
mod write_through;

pub use batch::BatchTypes;
pub(crate) use cache::{AnyCache, Services};
pub(crate) use call::Call;
pub use context::{Entered, bypass};
pub use hit::{Lookup, TypedCache};
pub(crate) use slot::Miss;
pub use turn::Turn;
pub(crate) use write_through::WriteThrough;

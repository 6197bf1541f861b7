//! The read path: from a call, by way of L1, other calls' flights and L2, to the origin and back.

mod background;
mod backoff;
mod batch;
mod batch_types;
pub(crate) mod bound;
mod cache;
mod call;
pub(crate) mod context;
mod deadline;
mod detach;
mod failure;
mod freshness;
mod hit;
mod join;
mod limiter;
mod nested;
mod observer;
mod origin;
mod permit;
mod read;
mod remote;
mod replace;
mod slot;
mod store;
mod turn;
mod validate;
mod window;

pub use background::KeyCheck;
pub use batch_types::BatchTypes;
pub(crate) use cache::{AnyCache, Services};
pub(crate) use call::Call;
pub use hit::{Lookup, TypedCache};
pub use observer::Observed;
pub(crate) use observer::Observer;
pub(crate) use slot::Miss;
pub use turn::Turn;

//! What users call: the handle, the builder, instances and the free functions.

mod builder;
mod cache;
mod housekeeping;
mod instance;
mod invalidate;
mod named;

pub use builder::Builder;
pub use cache::Cache;
pub use instance::Instance;
pub use invalidate::{flush, invalidate_tag};
pub use named::{Named, named};

//! What knows nothing of caching: keys and values without their types, time, chance and tasks.

pub(crate) mod clock;
pub(crate) mod error;
pub(crate) mod key;
pub(crate) mod random;
pub(crate) mod runtime;
pub(crate) mod tasks;
pub(crate) mod thread;
pub(crate) mod value;

//! Empty, until the `ui` test turns on one module.

#[cfg(options)]
mod options;
#[cfg(signatures)]
mod signatures;
#[cfg(types)]
mod types;

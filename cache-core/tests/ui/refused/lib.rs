//! Empty, until the `ui` test turns on one module.

#[cfg(invalidates)]
mod invalidates;
#[cfg(options)]
mod options;
#[cfg(signatures)]
mod signatures;
#[cfg(types)]
mod types;

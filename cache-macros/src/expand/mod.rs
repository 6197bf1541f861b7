//! The code that replaces the function. It only wires the body to `cache_core::__private`.
//!
//! Each module imports only those that follow it in this list: `cached`, `call`, `site`, `loader`,
//! `tags`, `common`.

mod cached;
mod call;
mod common;
mod loader;
mod site;
mod tags;

pub use cached::{items, refused};

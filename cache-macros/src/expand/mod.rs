//! The code that replaces the function. It only wires the body to `cache_core::__private`.
//!
//! Each module imports only those that follow it in this list: `cached`, `invalidates`, `call`,
//! `key_check`, `site`, `loader`, `tags`, `body`, `receiver`, `common`.

mod body;
mod cached;
mod call;
mod common;
mod invalidates;
mod key_check;
mod loader;
mod receiver;
mod site;
mod tags;

pub use cached::{items, refused};
pub use invalidates::function as writer;

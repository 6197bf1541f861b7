//! For tools that work on a store without the application's types.

pub use crate::{
    base::key::{bounded, entry_id, escape_name, split_entry_id, unescape_name},
    codec::json::payload_as_json,
};

//! The description of a cache: its options, its names and the rules they must keep.

mod description;
mod draft;
mod life;
mod names;
mod options;
mod rules;
pub mod shape;
pub(crate) mod sharing;

pub(crate) use description::{Config, KeyFromJson, TagsOfKey};
pub(crate) use draft::Draft;
pub(crate) use life::Life;
pub(crate) use names::{NameSource, Names};
pub(crate) use options::Options;

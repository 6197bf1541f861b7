//! What the words of a statement show, without a server.

mod effect;
mod tokens;

pub(crate) use effect::{Effect, Writers, is_one_query};
pub(crate) use tokens::{Kind, Token, masked, rewrite, tokens};

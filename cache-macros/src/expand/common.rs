//! Names and paths that several parts of an expansion share.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{Ident, Path, ext::IdentExt, spanned::Spanned};

use crate::{
    model::Model,
    syntax::{at, crate_path, local},
};

/// The longest tuple that is a key. Longer keys nest.
const MAX_TUPLE: usize = 12;

pub fn handle_name(function: &Ident) -> Ident {
    format_ident!("{}_cache", function.unraw(), span = function.span())
}

/// The variable that holds the whole of the argument at `position`.
pub fn whole_argument(model: &Model, position: usize) -> Ident {
    match model.function.arguments[position].variable() {
        Some(variable) => variable.ident.clone(),
        None => local(&format!("argument{position}")),
    }
}

/// The path of the runtime support, placed so that errors point at `tokens`.
pub fn support(renamed: &Option<Path>, tokens: &impl Spanned) -> TokenStream {
    let span = at(tokens);
    let krate = crate_path(renamed, span);
    quote_spanned!(span=> #krate::__private)
}

/// [`support`] for a cached function.
pub fn private(model: &Model, tokens: &impl Spanned) -> TokenStream {
    support(&model.options.krate, tokens)
}

/// Joins the parts of a key, be they types, values or patterns.
pub fn tuple(parts: impl IntoIterator<Item = TokenStream>) -> TokenStream {
    let mut parts: Vec<_> = parts.into_iter().collect();
    if parts.len() > MAX_TUPLE {
        let rest = tuple(parts.split_off(MAX_TUPLE - 1));
        parts.push(rest);
    }
    match &parts[..] {
        [only] => only.clone(),
        _ => quote!((#(#parts),*)),
    }
}

//! The `#[cached]` attribute. Use it through `cache-core`, which also documents it.
//!
//! `parse` reads the options and the function, `model` validates them against each other, and
//! `expand` writes the result, with no way to fail.

mod expand;
mod model;
mod parse;
mod rules;
mod syntax;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, ImplItemFn, Item, Result};

use crate::{
    model::Model,
    parse::{Function, Options, variants},
};

/// Caches what an async function returns.
#[proc_macro_attribute]
pub fn cached(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let (options, item) = (TokenStream::from(options), TokenStream::from(item));
    try_cached(&options, item.clone())
        .unwrap_or_else(|error| expand::refused(error, &options, item).into_iter().collect())
        .into()
}

/// The text of `rules.rs`, so that `Builder` checks options by the same code.
#[doc(hidden)]
#[proc_macro]
pub fn __option_rules(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
    include_str!("rules.rs").parse().expect("it compiles here")
}

fn try_cached(written: &TokenStream, item: TokenStream) -> Result<TokenStream> {
    let options: Options = syn::parse2(written.clone())?;
    let mut output = TokenStream::new();
    let item = parse_item(item)?;
    let signature = item.sig.clone();
    for (conditions, item) in variants(item) {
        let function = Function::parse(item.clone(), &signature);
        let items = match function.and_then(|function| Model::new(function, &options)) {
            Ok(model) => expand::items(&model),
            Err(error) => expand::refused(error, written, item.into_token_stream()),
        };
        output.extend(quote!(#(#conditions #items)*));
    }
    Ok(output)
}

fn parse_item(item: TokenStream) -> Result<ImplItemFn> {
    syn::parse2(item.clone()).map_err(|error| match syn::parse2::<Item>(item) {
        Ok(_) => Error::new(
            proc_macro2::Span::call_site(),
            "`#[cached]` goes on an async function that has a body",
        ),
        Err(_) => error,
    })
}

//! The `#[cached]` and `#[invalidates]` attributes. Use them through `cache-core`, which documents them.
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
    model::{Model, Writer},
    parse::{Function, Options, Targets, variants},
};

/// Caches what a function returns.
#[proc_macro_attribute]
pub fn cached(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let options = TokenStream::from(options);
    let item = TokenStream::from(item);
    try_cached(&options, item.clone())
        .unwrap_or_else(|error| expand::refused(error, &options, item).into_iter().collect())
        .into()
}

/// Invalidates what a function's write makes out of date.
#[proc_macro_attribute]
pub fn invalidates(
    targets: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let item = TokenStream::from(item);
    try_invalidates(targets.into(), item.clone())
        .unwrap_or_else(|error| TokenStream::from_iter([error.into_compile_error(), item]))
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
    let item = parse_item(item, "cached")?;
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

fn try_invalidates(targets: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let targets: Targets = syn::parse2(targets)?;
    let item = parse_item(item, "invalidates")?;
    let function = Function::parse(item.clone(), &item.sig)?;
    Ok(expand::writer(&Writer::new(function, &targets)?))
}

fn parse_item(item: TokenStream, attribute: &str) -> Result<ImplItemFn> {
    syn::parse2(item.clone()).map_err(|error| match syn::parse2::<Item>(item) {
        Ok(_) => Error::new(
            proc_macro2::Span::call_site(),
            format!("`#[{attribute}]` goes on a function that has a body"),
        ),
        Err(_) => error,
    })
}

//! A cached function and its handle.

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{AttrStyle, Attribute, Block, Error, Ident, ImplItemFn, ext::IdentExt, parse_quote};

use super::{body, call, common::handle_name, site};
use crate::{
    model::Model,
    parse::Style,
    syntax::{crate_path, flatten, words},
};

/// The function, and its handle if it has one.
pub fn items(model: &Model) -> Vec<TokenStream> {
    let site = site::expression(model);
    let mut items = vec![function(model, &site)];
    if model.has_handle() {
        items.push(handle(model, &site));
    }
    items
}

/// The error, with the item as written and a handle of no type, so that their uses add no errors.
pub fn refused(error: Error, options: &TokenStream, item: TokenStream) -> Vec<TokenStream> {
    let error = error.into_compile_error();
    let is_for_trait =
        |sig| words(options).contains("no_handle") || words(sig).contains("'async_trait");
    let report = match &syn::parse2(item.clone()) {
        Ok(ImplItemFn { vis, sig, .. }) if !is_for_trait(sig) => {
            let name = handle_name(&sig.ident);
            // As a type the error would be `()`. As a length it leaves the type unknown.
            quote!(#vis fn #name() -> [(); #error] { ::core::unreachable!() })
        }
        _ => error,
    };
    vec![report, item]
}

fn function(model: &Model, site: &TokenStream) -> TokenStream {
    let mut item = model.function.item.clone();
    let call = call::statements(model, site, &mut item.sig);
    let mut style = model.function.style;
    // A refresh must be `Send`, which an `async fn` can't prove of a call to itself.
    if style == Style::Async
        && model.has_background_work()
        && calls_itself(&item.sig.ident, &item.block)
    {
        let output = &model.function.output;
        style = Style::ImplFuture;
        item.sig.asyncness = None;
        item.sig.output =
            parse_quote!(-> impl ::core::future::Future<Output = #output> + ::core::marker::Send);
    }
    body::replace(item, style, call)
}

fn handle(model: &Model, site: &TokenStream) -> TokenStream {
    let item = &model.function.item;
    let vis = &item.vis;
    let function = item.sig.ident.unraw();
    let name = handle_name(&function);
    let doc = format!("The cache of `{function}`, to invalidate, inspect or write through.");
    let inherited = item
        .attrs
        .iter()
        .filter(|attribute| is_inherited(attribute));
    let generics = &model.generics;
    let where_clause = &model.generics.where_clause;
    let key = site::key_type(model);
    let span = lone_reference(&key).unwrap_or_else(Span::call_site);
    let krate = crate_path(&model.options.krate, span);
    let output = site::entry_output(model);
    let cache = quote_spanned!(span=> #krate::Cache<#key, #output>);
    quote! {
        #[doc = #doc]
        #(#inherited)*
        #[allow(dead_code, clippy::type_complexity, clippy::must_use_candidate)]
        #[inline]
        #vis fn #name #generics () -> #cache #where_clause {
            #site.handle()
        }
    }
}

/// Where the key's `&T` is, if it has just one. An unfit `T` is reported again at the handle's return
/// type, and the two errors show as one if they are in one place.
fn lone_reference(key: &TokenStream) -> Option<Span> {
    let tokens = flatten(key.clone()).into_iter();
    let mut references = tokens.filter(|token| token.to_string() == "Owned");
    let first = references.next()?;
    if references.next().is_some() {
        return None;
    }
    Some(first.span())
}

fn is_inherited(attribute: &Attribute) -> bool {
    let is_doc_flag = attribute.path().is_ident("doc") && attribute.meta.require_list().is_ok();
    let is_hidden = is_doc_flag && words(&attribute.meta).contains("hidden");
    matches!(attribute.style, AttrStyle::Outer) && (attribute.path().is_ident("allow") || is_hidden)
}

/// Whether the body calls `name`, `Self::name` or `self.name`, as opposed to `other.name`.
fn calls_itself(name: &Ident, body: &Block) -> bool {
    let spell = |token| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Parenthesis => "(".into(),
        TokenTree::Group(_) => String::new(),
        token => token.to_string(),
    };
    let tokens: Vec<_> = flatten(body.to_token_stream())
        .into_iter()
        .map(spell)
        .collect();
    let tokens: Vec<_> = tokens.iter().map(String::as_str).collect();
    (0..tokens.len()).any(|position| {
        let before = &tokens[..position];
        let after = &tokens[position + 1..];
        let is_own = matches!(before, [.., "self", "."] | [.., "self" | "Self", ":", ":"])
            || !matches!(before, [.., "." | "fn"] | [.., ":", ":"]);
        name == tokens[position] && is_own && matches!(after, ["(", ..] | [":", ":", "<", ..])
    })
}

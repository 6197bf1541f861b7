//! Small questions about syntax trees.

use std::collections::HashSet;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::{
    Error, Expr, GenericArgument, Ident, Lifetime, Pat, PatIdent, Path, PathArguments, Result,
    Type, TypeReference, spanned::Spanned, visit::Visit,
};

/// An error that underlines `tokens`.
pub fn refuse<T>(tokens: impl ToTokens, message: impl std::fmt::Display) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}

/// A span for generated code: errors point at `tokens`, and lints know it is not the user's.
pub fn at(tokens: &impl Spanned) -> Span {
    Span::call_site().located_at(tokens.span())
}

/// A variable that the user's code can't see.
pub fn local(name: &str) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site())
}

/// Looks through parentheses and the invisible groups that `macro_rules!` leaves.
pub fn bare_type(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare_type(&group.elem),
        Type::Paren(paren) => bare_type(&paren.elem),
        _ => ty,
    }
}

/// As [`bare_type`].
pub fn bare_expr(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => bare_expr(&group.expr),
        Expr::Paren(paren) => bare_expr(&paren.expr),
        _ => expr,
    }
}

/// The `T` of `name<T>` or `some::path::name<'a, T>`.
pub fn wrapped<'a>(ty: &'a Type, name: &str) -> Option<&'a Type> {
    let Type::Path(path) = bare_type(ty) else {
        return None;
    };
    let last = path.path.segments.last()?;
    match &last.arguments {
        PathArguments::AngleBracketed(list) if last.ident == name => {
            list.args.iter().find_map(|argument| match argument {
                GenericArgument::Type(ty) => Some(ty),
                _ => None,
            })
        }
        _ => None,
    }
}

/// Whether `ty` is the single word `name`.
pub fn is_named(ty: &Type, name: &str) -> bool {
    matches!(bare_type(ty), Type::Path(path) if path.qself.is_none() && path.path.is_ident(name))
}

/// The variables that a pattern binds.
pub fn bindings(pattern: &Pat) -> Vec<PatIdent> {
    struct Collect(Vec<PatIdent>);
    impl Visit<'_> for Collect {
        fn visit_pat_ident(&mut self, binding: &PatIdent) {
            self.0.push(binding.clone());
            syn::visit::visit_pat_ident(self, binding);
        }
    }
    let mut found = Collect(Vec::new());
    found.visit_pat(pattern);
    found.0
}

/// Every token in order, each group followed by its contents.
pub fn flatten(tokens: TokenStream) -> Vec<TokenTree> {
    let expand = |token: TokenTree| {
        let contents = match &token {
            TokenTree::Group(group) => flatten(group.stream()),
            _ => Vec::new(),
        };
        std::iter::once(token).chain(contents)
    };
    tokens.into_iter().flat_map(expand).collect()
}

/// Every identifier, keyword and lifetime (with its `'`) in `tokens`.
pub fn words(tokens: impl ToTokens) -> HashSet<String> {
    let mut words = HashSet::new();
    let mut prefix = "";
    for token in flatten(tokens.into_token_stream()) {
        if let TokenTree::Ident(word) = &token {
            words.insert(format!("{prefix}{word}"));
        }
        prefix = if is_punct(&token, '\'') { "'" } else { "" };
    }
    words
}

pub fn is_punct(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

/// Whether the type names a lifetime other than `'static`, or elides one after `&`.
pub fn borrows(ty: &Type) -> bool {
    struct Find(bool);
    impl Visit<'_> for Find {
        fn visit_lifetime(&mut self, lifetime: &Lifetime) {
            self.0 |= lifetime.ident != "static";
        }
        fn visit_type_reference(&mut self, reference: &TypeReference) {
            self.0 |= reference.lifetime.is_none();
            syn::visit::visit_type_reference(self, reference);
        }
        // The lifetimes in `fn(&T)` and `dyn Fn(&T)` borrow nothing.
        fn visit_type_fn_ptr(&mut self, _: &syn::TypeFnPtr) {}
        fn visit_trait_bound(&mut self, _: &syn::TraitBound) {}
    }
    let mut found = Find(false);
    found.visit_type(ty);
    found.0
}

/// The path of `cache_core`, which is `renamed` if that is given.
pub fn crate_path(renamed: &Option<Path>, span: Span) -> TokenStream {
    match renamed {
        Some(path) => path.to_token_stream(),
        None => quote_spanned!(span=> ::cache_core),
    }
}

/// Whether `block` calls a free function that has one of these names.
pub fn calls_any(block: &syn::Block, names: &[&str]) -> bool {
    struct Search<'a> {
        names: &'a [&'a str],
        is_found: bool,
    }

    impl Visit<'_> for Search<'_> {
        fn visit_expr_call(&mut self, call: &syn::ExprCall) {
            if let Expr::Path(function) = bare_expr(&call.func)
                && let Some(last) = function.path.segments.last()
            {
                self.is_found |= self.names.iter().any(|name| last.ident == name);
            }
            syn::visit::visit_expr_call(self, call);
        }
    }

    let mut search = Search {
        names,
        is_found: false,
    };
    search.visit_block(block);
    search.is_found
}

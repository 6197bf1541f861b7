//! Evaluates the `key(..)` parts again where a load runs behind its call, since task-locals differ
//! there.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Expr, visit_mut::VisitMut};

use super::{
    common::{private, tuple},
    loader::{self, Variable},
    receiver::RenameSelf,
    site,
};
use crate::{
    model::{Model, Source},
    syntax::{bare_expr, local},
};

pub struct KeyCheck<'a> {
    model: &'a Model<'a>,
    /// The statements that go before any [`expression`](Self::expression).
    pub definition: TokenStream,
    /// The variables that the parts may use, unless there is nothing to check.
    variables: Option<Vec<&'a Variable>>,
}

impl<'a> KeyCheck<'a> {
    pub fn new(model: &'a Model, variables: &'a [Variable]) -> Self {
        let parts = model.key.parts.iter().enumerate();
        let parts = parts.filter_map(|(position, part)| match &part.source {
            Source::Extra(value) if !is_place(value) => Some((position, &**value)),
            _ => None,
        });
        let parts: Vec<_> = parts.collect();
        if parts.is_empty() || !model.has_background_work() {
            return Self {
                model,
                definition: quote!(),
                variables: None,
            };
        }
        // The text, since a format string can name a variable too.
        let text: String = (parts
            .iter()
            .map(|(_, value)| format!("{} ", value.to_token_stream())))
        .collect();
        let is_mentioned = |variable: &&Variable| {
            let name = variable.outer.to_string();
            let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
            words.any(|word| word == name.trim_start_matches("r#"))
        };
        let variables: Vec<_> = variables.iter().filter(is_mentioned).collect();
        Self {
            model,
            definition: definition(model, &parts, &variables),
            variables: Some(variables),
        }
    }

    /// Makes the check from copies of its own. `reference` says how to reach a variable.
    pub fn expression(&self, reference: impl Fn(&Variable) -> TokenStream) -> TokenStream {
        let private = private(self.model, &Span::call_site());
        let Some(variables) = &self.variables else {
            return quote!(#private::KeyCheck::none());
        };
        let [closure, key, is_same] = ["check", "key", "is_same"].map(local);
        let copies = (variables.iter()).map(|one| one.copy(self.model, &reference(one)));
        let lent = variables.iter().map(|variable| variable.lend_copy());
        let key_type = site::key_type(self.model);
        quote!({
            #(#copies)*
            #private::KeyCheck::new(move |#key: &#key_type| {
                let #is_same = ::core::cell::Cell::new(false);
                #private::poll_once(#closure(#key, &#is_same, #(#lent),*));
                #is_same.get()
            })
        })
    }
}

/// An async closure with the function's return type, since a part may use `?` or `.await`. It has
/// no such value to return, so it reports through a cell and never ends.
fn definition(model: &Model, parts: &[(usize, &Expr)], variables: &[&Variable]) -> TokenStream {
    let private = private(model, &Span::call_site());
    let [closure, key, is_same, result] = ["check", "key", "is_same", "result"].map(local);
    let part = |position| local(&format!("part{position}"));
    let pattern =
        tuple((0..model.key.parts.len()).map(|position| part(position).into_token_stream()));
    let comparisons = parts.iter().map(|(position, value)| {
        let mut value = (*value).clone();
        let part = part(*position);
        RenameSelf.visit_expr_mut(&mut value);
        quote!(#private::is_part(&&(#value), #part))
    });
    let (parameters, prelude) = loader::parameters(model, variables.iter().copied());
    let key_type = site::key_type(model);
    let output = &model.function.output;
    quote! {
        #[allow(unused_variables, unused_mut)]
        let #closure = async move |#key: &#key_type, #is_same: &::core::cell::Cell<bool>, #parameters| {
            if let ::core::option::Option::Some(#result) = ::core::option::Option::None::<#output> {
                return #result;
            }
            #prelude
            let #pattern = #key;
            #is_same.set(#(#comparisons)&&*);
            ::core::future::pending().await
        };
    }
}

/// A variable, a constant or a field of one is the same wherever it is read.
fn is_place(expr: &Expr) -> bool {
    match bare_expr(expr) {
        Expr::Path(_) | Expr::Lit(_) => true,
        Expr::Field(field) => is_place(&field.base),
        Expr::Reference(reference) => is_place(&reference.expr),
        _ => false,
    }
}

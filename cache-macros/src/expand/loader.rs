//! The user's body, in a form that the cache can run.

use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Block, ExprPath, FnArg, Ident, Item, Macro, PatIdent, Signature, Token, visit_mut::VisitMut,
};

use super::common::{private, whole_argument};
use crate::{
    model::Model,
    parse::{Passing, Style},
    syntax::{at, is_punct, local},
};

/// The body as an async closure over all the arguments, for loads that run more than once or on
/// copies. Writing the body twice instead would duplicate its statics.
pub struct Loader {
    /// The statements that define `closure`.
    pub definition: TokenStream,
    pub closure: Ident,
    pub variables: Vec<Variable>,
}

/// A variable of the signature, and so a parameter of the closure.
pub struct Variable {
    pub outer: Ident,
    /// Its name in generated code.
    pub alias: Ident,
    mutability: Option<Token![mut]>,
    passing: Passing,
}

/// A block that runs `block` with the function's return type in force.
pub fn body(model: &Model, prelude: &TokenStream, block: Block) -> TokenStream {
    let private = private(model, &Span::call_site());
    let (function, result) = (&model.function, local("result"));
    let output = &function.output;
    let value = if function.makes_future {
        // A closure gives `return` its meaning.
        let future = (function.style == Style::Boxed).then_some(&function.item.sig.output);
        quote!(#private::call_once(move || #future #block).await)
    } else {
        block.into_token_stream()
    };
    quote!({
        // The first `return` fixes the type that `?` converts to and later ones coerce to.
        if let ::core::option::Option::Some(#result) = ::core::option::Option::None::<#output> {
            #[allow(unreachable_code)]
            return #result;
        }
        #prelude
        let #result: #output = #value;
        #[allow(unreachable_code)]
        #result
    })
}

impl Loader {
    pub fn new(model: &Model, unpack: &TokenStream, signature: &mut Signature) -> Self {
        let private = private(model, &Span::call_site());
        let variables = variables(model);
        RemoveMut.visit_signature_mut(signature);
        let mut block = model.function.item.block.clone();
        RenameSelf.visit_block_mut(&mut block);

        // Some types can't be written (`impl Trait`, a piece of a pattern), so each parameter
        // takes its type from a witness. Only references are spelled, to admit any lifetime.
        let (mut witnesses, mut parameters, mut prelude) = (quote!(), quote!(), quote!());
        for variable in &variables {
            let Variable {
                outer,
                alias,
                mutability,
                passing,
            } = variable;
            let inner = renamed(outer);
            let (ty, kind, borrow) = match passing {
                Passing::Owned => (quote!(_), quote!(of), quote!(&)),
                Passing::Shared => (quote!(&_), quote!(of), quote!()),
                Passing::Exclusive => (quote!(&mut _), quote!(of), quote!()),
                Passing::OptionalShared => (
                    quote!(::core::option::Option<&_>),
                    quote!(of_option),
                    quote!(),
                ),
            };
            witnesses.extend(quote! {
                #[allow(clippy::used_underscore_binding)]
                let #alias = #private::Witness::#kind(#borrow #outer);
            });
            let given = local(&format!("given{alias}"));
            parameters.extend(quote!(#given: #ty,));
            prelude.extend(quote! {
                #alias.same(#private::Witness::#kind(#borrow #given));
                #[allow(clippy::no_effect_underscore_binding)]
                let #mutability #inner = #given;
            });
        }
        prelude.extend(unpack.clone());

        let (closure, body) = (local("load"), body(model, &prelude, block));
        let definition = quote!(#witnesses let #closure = async move |#parameters| #body;);
        Self {
            definition,
            closure,
            variables,
        }
    }
}

impl Variable {
    /// Binds the alias to a copy that borrows nothing, given a reference to the variable.
    pub fn copy(&self, model: &Model, reference: &impl ToTokens) -> TokenStream {
        let (alias, private) = (&self.alias, private(model, &self.outer));
        let span = at(&self.outer);
        let copy = match self.passing {
            Passing::Owned => quote_spanned!(span=> #private::copy(#reference)),
            Passing::Shared | Passing::Exclusive => {
                quote_spanned!(span=> #private::copy(&**#reference))
            }
            Passing::OptionalShared => quote_spanned!(span=> #private::copy_optional(*#reference)),
        };
        let mutability = (self.passing == Passing::Exclusive).then(|| quote!(mut));
        quote!(let #mutability #alias = #copy;)
    }

    /// Passes the copy as the variable was passed.
    pub fn lend_copy(&self) -> TokenStream {
        let alias = &self.alias;
        match self.passing {
            Passing::Owned => quote!(#alias),
            Passing::Shared => quote!(::core::borrow::Borrow::borrow(&#alias)),
            Passing::Exclusive => quote!(::core::borrow::BorrowMut::borrow_mut(&mut #alias)),
            Passing::OptionalShared => quote!(#alias.as_ref().map(::core::borrow::Borrow::borrow)),
        }
    }

    /// Passes the variable without using it up.
    pub fn pass_again(&self, model: &Model) -> TokenStream {
        let (outer, private) = (&self.outer, private(model, &self.outer));
        match self.passing {
            Passing::Owned => quote_spanned!(at(outer)=> #private::copy_for_round(&#outer)),
            Passing::Exclusive => quote!(&mut *#outer),
            Passing::Shared | Passing::OptionalShared => quote!(#outer),
        }
    }
}

fn variables(model: &Model) -> Vec<Variable> {
    let mut variables = Vec::new();
    let mut add = |outer: Ident, mutability, passing| {
        let mut alias = local(&format!("variable{}", variables.len()));
        alias.set_span(alias.span().located_at(outer.span()));
        variables.push(Variable {
            outer,
            alias,
            mutability,
            passing,
        });
    };
    for (position, argument) in model.function.arguments.iter().enumerate() {
        if argument.variable().is_some() || model.key.has_argument(position) {
            let mutability = argument.variable().and_then(|variable| variable.mutability);
            add(
                whole_argument(model, position),
                mutability,
                Passing::of(&argument.ty),
            );
            continue;
        }
        for binding in &argument.bindings {
            match (binding.by_ref, binding.mutability) {
                (None, mutability) => add(binding.ident.clone(), mutability, Passing::Owned),
                (Some(_), None) => add(binding.ident.clone(), None, Passing::Shared),
                (Some(_), Some(_)) => add(binding.ident.clone(), None, Passing::Exclusive),
            }
        }
    }
    variables
}

/// A closure can't have a parameter named `self`.
fn renamed(name: &Ident) -> Ident {
    if name == "self" {
        Ident::new("__receiver", name.span())
    } else {
        name.clone()
    }
}

/// `mut` moves from the signature to the closure, where the changes happen.
struct RemoveMut;

impl VisitMut for RemoveMut {
    fn visit_fn_arg_mut(&mut self, input: &mut FnArg) {
        match input {
            FnArg::Receiver(receiver) => receiver.mutability = None,
            FnArg::Typed(typed) => self.visit_pat_mut(&mut typed.pat),
        }
    }

    fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
        binding.mutability = binding.by_ref.and(binding.mutability);
        syn::visit_mut::visit_pat_ident_mut(self, binding);
    }
}

struct RenameSelf;

impl VisitMut for RenameSelf {
    fn visit_expr_path_mut(&mut self, expr: &mut ExprPath) {
        if expr.path.is_ident("self") {
            expr.path.segments[0].ident = renamed(&expr.path.segments[0].ident);
        }
    }

    fn visit_item_mut(&mut self, item: &mut Item) {
        // Any other item has a `self` of its own.
        if let Item::Macro(item) = item {
            self.visit_macro_mut(&mut item.mac);
        }
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        call.tokens = rename_in_tokens(call.tokens.clone());
    }
}

fn rename_in_tokens(tokens: TokenStream) -> TokenStream {
    let mut tokens: Vec<_> = tokens.into_iter().collect();
    // A macro that declares a method brings its own `self`.
    let declares_method = tokens.windows(2).any(
        |pair| matches!(pair, [TokenTree::Ident(keyword), TokenTree::Ident(_)] if keyword == "fn"),
    );
    for position in (0..tokens.len()).filter(|_| !declares_method) {
        let starts_path = tokens
            .get(position + 1)
            .is_some_and(|next| is_punct(next, ':'));
        match &mut tokens[position] {
            TokenTree::Ident(word) if !starts_path => *word = renamed(word),
            TokenTree::Group(group) => {
                let span = group.span();
                *group = Group::new(group.delimiter(), rename_in_tokens(group.stream()));
                group.set_span(span);
            }
            _ => {}
        }
    }
    tokens.into_iter().collect()
}

//! `#[cfg]` on arguments, which reaches an attribute macro unevaluated.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, FnArg, ImplItemFn, Meta};

/// The function with and without each conditional argument, and the `#[cfg]`s that select each.
pub fn variants(mut item: ImplItemFn) -> Vec<(TokenStream, ImplItemFn)> {
    let mut inputs = item.sig.inputs.iter_mut().enumerate();
    let Some((position, condition)) =
        inputs.find_map(|(position, input)| Some((position, take_condition(input)?)))
    else {
        return vec![(TokenStream::new(), item)];
    };

    let mut without = item.clone();
    let others = without.sig.inputs.into_iter().enumerate();
    without.sig.inputs = others
        .filter(|(index, _)| *index != position)
        .map(|(_, input)| input)
        .collect();

    let mut all = Vec::new();
    for (condition, item) in [
        (quote!(#condition), item),
        (quote!(not(#condition)), without),
    ] {
        let nested = variants(item).into_iter();
        all.extend(nested.map(|(others, item)| (quote!(#[cfg(#condition)] #others), item)));
    }
    all
}

fn take_condition(input: &mut FnArg) -> Option<TokenStream> {
    let attributes = match input {
        FnArg::Receiver(receiver) => &mut receiver.attrs,
        FnArg::Typed(typed) => &mut typed.attrs,
    };
    let is_cfg = |attribute: &Attribute| attribute.path().is_ident("cfg");
    match attributes.remove(attributes.iter().position(is_cfg)?).meta {
        Meta::List(list) => Some(list.tokens),
        _ => None,
    }
}

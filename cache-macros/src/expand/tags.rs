//! The code that fills in tags.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};

use super::common::{private, tuple};
use crate::{
    model::{Model, Tag},
    parse::{Passing, Template},
    syntax::{at, local},
};

/// A closure from a key to its tags.
pub fn of_key(model: &Model) -> TokenStream {
    let parts = (0..model.key.parts.len()).map(|part| local(&format!("part{part}")));
    let pattern = tuple(parts.map(ToTokens::into_token_stream));
    let tags = model.tags.iter().map(|tag| from_parts(model, tag));
    let key = local("key");
    // An unfit key has no type. A field access accepts that in silence; a pattern would invent one.
    let access = (model.key.parts.len() > 1).then(|| quote!(let _ = &#key.0;));
    quote!(|#key| {
        #access
        let #pattern = #key;
        ::std::vec::Vec::from([#(#tags),*])
    })
}

fn from_parts(model: &Model, tag: &Tag) -> TokenStream {
    let variables = tag.variables.iter().map(|(name, position)| {
        let part = &model.key.parts[*position];
        let mut whole = local(&format!("part{position}"));
        whole.set_span(whole.span().located_at(tag.template.format.span()));
        let Some(pattern) = &part.pattern else {
            return quote!(*#whole);
        };
        let source = match Passing::of(&part.written) {
            Passing::Owned => quote!(::core::clone::Clone::clone(#whole)),
            _ => quote!(#whole),
        };
        quote!({ #[allow(unused)] let #pattern = #source; ::core::clone::Clone::clone(&#name) })
    });
    format(
        &private(model, &tag.template.format),
        tag.template,
        variables,
    )
}

/// Evaluates to the tag, given the variable that each of its placeholders starts from.
pub fn format(
    private: &TokenStream,
    template: &Template,
    variables: impl Iterator<Item = TokenStream>,
) -> TokenStream {
    let placeholders = template.placeholders.iter().zip(variables);
    let values = placeholders.map(|(placeholder, variable)| {
        let fields = &placeholder.fields;
        let part = local("part");
        quote_spanned!(at(&template.format)=> match &(#variable) #(.#fields)* {
            #part => #private::probe_tag_part(&#part).tag_part(#part),
        })
    });
    let format = &template.format;
    quote!(::std::format!(#format, #(#values),*))
}

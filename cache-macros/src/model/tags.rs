//! Tags: format strings over the parts of the key.

use syn::{Ident, Result, ext::IdentExt};

use super::key::{Key, Source};
use crate::{parse::Template, syntax::refuse};

pub struct Tag<'a> {
    pub template: &'a Template,
    /// For each placeholder, its variable and the position of that variable's part in the key.
    pub variables: Vec<(Ident, usize)>,
}

impl<'a> Tag<'a> {
    pub fn new(template: &'a Template, key: &Key) -> Result<Self> {
        let variables = template.placeholders.iter().map(|placeholder| {
            let name = &placeholder.variable;
            find(name, key).map_or_else(|| refuse(&template.format, unknown(name, key)), Ok)
        });
        let variables = variables.collect::<Result<_>>()?;
        Ok(Self {
            template,
            variables,
        })
    }
}

fn find(wanted: &str, key: &Key) -> Option<(Ident, usize)> {
    for (position, part) in key.parts.iter().enumerate() {
        if let Some(name) = part.names.iter().find(|name| name.unraw() == wanted) {
            return Some((name.clone(), position));
        }
    }
    // Each entry of a batch has one of the `ids`, so `{id}` names it too.
    let ids = key.parts.last()?;
    if !matches!(ids.source, Source::Batch(_)) || ids.names[0] != format!("{wanted}s") {
        return None;
    }
    let name = syn::parse_str(wanted).ok()?;
    Some((name, key.parts.len() - 1))
}

fn unknown(name: &str, key: &Key) -> String {
    let names = key.parts.iter().flat_map(|part| &part.names);
    let names: Vec<_> = names
        .map(|name| format!("`{{{}}}`", name.unraw()))
        .collect();
    let choices = if names.is_empty() {
        "none".into()
    } else {
        names.join(", ")
    };
    format!("`{{{name}}}` is not a part of the key; the parts are: {choices}")
}

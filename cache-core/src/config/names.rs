//! What a cache and its entries are called in Redis, in the log and in metrics.

use std::sync::Arc;

use crate::base::key::{AnyKey, bounded, escape_name};

#[derive(Clone)]
pub(crate) struct Names {
    /// For people: statistics, metrics and logs.
    pub label: Arc<str>,
    /// Escaped, and shared by all instantiations of a generic function.
    pub function: Arc<str>,
    /// Escaped, with the instantiation. Entry ids start with it.
    pub entries: Arc<str>,
    pub source: NameSource,
    /// Another function has the same names, so this one stays out of L2.
    pub is_ambiguous: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NameSource {
    Builder,
    /// The macro's `name` option.
    Attribute,
    /// The function's path.
    Path,
}

/// What invalidations can call one key's entry.
pub(crate) struct KeyNames {
    pub id: String,
    pub tags: Vec<String>,
    /// No other key has this id.
    pub is_exact: bool,
    /// Another instance can get the key back from the id.
    pub is_recoverable: bool,
}

impl Names {
    /// `instantiation` is text such as `<u8>`, for a generic function or a method of a generic type.
    pub fn new(name: &str, instantiation: Option<&str>, source: NameSource) -> Self {
        let label = [name, instantiation.unwrap_or_default()].concat();
        Self {
            function: escape_name(name).into(),
            entries: escape_name(&label).into(),
            label: label.into(),
            source,
            is_ambiguous: false,
        }
    }

    pub fn id(&self, key: &AnyKey) -> String {
        key.text().id(&self.entries)
    }

    pub(super) fn of_key(&self, key: &AnyKey, tags: Vec<String>) -> KeyNames {
        let text = key.text();
        let mut tags: Vec<_> = tags.into_iter().map(bounded).collect();
        if self.source == NameSource::Attribute && self.entries != self.function {
            // Whoever invalidates by name can't list the instantiations.
            tags.push(bounded(text.id(&self.function)));
        }
        KeyNames {
            id: text.id(&self.entries),
            tags,
            is_exact: text.is_exact,
            is_recoverable: text.is_recoverable(),
        }
    }
}

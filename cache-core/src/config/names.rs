//! What a cache and its entries are called in Redis, in the log and in metrics.

use std::sync::{Arc, OnceLock};

use crate::base::key::{AnyKey, bounded, entry_id, escape_name, spelling_tag};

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
    /// Learnt from the first key, since it depends on the type alone.
    pub(crate) keys_have_one_spelling: OnceLock<bool>,
    pub(crate) keys_are_few_integers: OnceLock<bool>,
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
    /// It may be left empty if the entry is recoverable and stays out of L2.
    pub id: String,
    pub tags: Vec<String>,
    pub spelling_tag: Option<String>,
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
            keys_have_one_spelling: OnceLock::new(),
            keys_are_few_integers: OnceLock::new(),
        }
    }

    pub fn id(&self, key: &AnyKey) -> String {
        entry_id(&self.entries, &key.json())
    }

    /// The tag that reaches the entries of all keys equal to this one, if the id can't.
    pub fn spelling_tag(&self, key: &AnyKey) -> Option<String> {
        self.spelling_tag_under(&self.entries, key)
    }

    pub fn spelling_tag_under(&self, name: &str, key: &AnyKey) -> Option<String> {
        let is_needless = self
            .keys_have_one_spelling
            .get_or_init(|| key.has_one_spelling());
        (!is_needless).then(|| spelling_tag(name, key.stable_digest()))
    }

    pub(super) fn of_key(&self, key: &AnyKey, tags: Vec<String>, in_l2: bool) -> KeyNames {
        let mut tags: Vec<_> = tags.into_iter().map(bounded).collect();
        let is_one_of_several =
            self.source == NameSource::Attribute && self.entries != self.function;
        let is_few_integers = || {
            *self
                .keys_are_few_integers
                .get_or_init(|| key.is_few_integers())
        };
        if !in_l2 && !is_one_of_several && is_few_integers() {
            return KeyNames {
                id: String::new(),
                tags,
                spelling_tag: None,
                is_exact: true,
                is_recoverable: true,
            };
        }
        let text = key.text();
        if is_one_of_several {
            // Whoever invalidates by name can't list the instantiations.
            tags.push(bounded(text.id(&self.function)));
            tags.extend(self.spelling_tag_under(&self.function, key));
        }
        KeyNames {
            id: text.id(&self.entries),
            tags,
            spelling_tag: self.spelling_tag(key),
            is_exact: text.is_exact,
            is_recoverable: text.is_recoverable(),
        }
    }
}

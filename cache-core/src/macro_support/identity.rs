//! Where a function and its handle meet.
//!
//! They can't share a `static`: the macro does not know whether it is in an `impl`, where none may
//! be declared. So each describes the function, and equal descriptions get the same registration.

use std::{
    any::{TypeId, type_name},
    collections::HashMap,
    fmt::Debug,
    panic::Location,
    sync::{LazyLock, OnceLock},
};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    definition::Definition,
    path::{Scope, without_lifetimes},
};
use crate::config::{NameSource, Names};

/// What the macro knows of a function.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub(super) struct Source {
    pub function: &'static str,
    pub name: Option<&'static str>,
    pub fingerprint: u64,
    pub location: &'static Location<'static>,
}

/// A generic argument that a cache depends on.
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Parameter {
    text: Option<String>,
    // Types declared in different blocks of one function have the same name.
    id: Option<TypeId>,
}

impl Parameter {
    pub fn of<T: ?Sized>() -> Self {
        Self {
            text: Some(without_lifetimes(type_name::<T>())),
            ..Self::owner::<T>()
        }
    }

    /// `Self`, whose name is in the function's path already.
    pub fn owner<T: ?Sized>() -> Self {
        Self {
            text: None,
            id: Some(typeid::of::<T>()),
        }
    }

    pub fn constant(value: &dyn Debug) -> Self {
        Self {
            text: Some(format!("{value:?}")),
            id: None,
        }
    }
}

/// One instantiation of one function.
#[derive(Clone, Eq, Hash, PartialEq)]
pub(super) struct Identity {
    pub source: Source,
    pub scope: Scope,
    pub parameters: Vec<Parameter>,
    /// Of the key and result types.
    pub types: TypeId,
}

/// The place of an [`Identity`] in the process.
pub(super) struct Registration {
    pub name: String,
    pub fingerprint: u64,
    /// Why the function can't be cached under this name.
    pub fault: Option<String>,
    instantiation: Option<String>,
    is_named: bool,
    is_ambiguous: bool,
    pub definition: OnceLock<Definition>,
}

impl Registration {
    pub fn names(&self) -> Names {
        let source = if self.is_named {
            NameSource::Attribute
        } else {
            NameSource::Path
        };
        let mut names = Names::new(&self.name, self.instantiation.as_deref(), source);
        names.is_ambiguous = self.is_ambiguous;
        names
    }
}

type Namesakes = Vec<(Identity, &'static Registration)>;

static BY_NAME: LazyLock<Mutex<HashMap<String, Namesakes>>> = LazyLock::new(Mutex::default);

impl Identity {
    pub fn register(self) -> &'static Registration {
        let name = self.source.name.map_or_else(|| self.path(), String::from);
        let mut by_name = BY_NAME.lock();
        let namesakes = by_name.entry(name.clone()).or_default();
        if let Some((_, registration)) = namesakes.iter().find(|(other, _)| *other == self) {
            return registration;
        }
        let rival = (namesakes.iter()).find(|(other, registration)| {
            registration.fault.is_none() && self.contests_name(other)
        });
        let fault = rival.map(|(other, _)| {
            let first = other.describe();
            let second = self.describe();
            format!("two cached functions have the name {name:?}: {first} and {second}")
        });

        let instantiation = self.instantiation();
        let is_ambiguous = namesakes.iter().any(|(other, registration)| {
            other.scope.path == self.scope.path && registration.instantiation == instantiation
        });
        let registration = Box::leak(Box::new(Registration {
            name,
            fingerprint: self.fingerprint(),
            fault,
            instantiation,
            is_named: self.source.name.is_some(),
            is_ambiguous,
            definition: OnceLock::new(),
        }));
        let place = self.source.location;
        namesakes.push((self, registration));
        drop(by_name);
        if is_ambiguous {
            tracing::error!(
                cache = registration.name,
                %place,
                "another cached function or instantiation has the same path, so this one stays out \
                 of Redis; give it a `name`, or give its type arguments distinct names"
            );
        }
        registration
    }

    fn path(&self) -> String {
        format!("{}::{}", self.scope.path, self.source.function)
    }

    fn describe(&self) -> String {
        format!("`{}` at {}", self.path(), self.source.location)
    }

    fn contests_name(&self, other: &Self) -> bool {
        let is_chosen = self.source.name.or(other.source.name).is_some();
        // A blanket impl is one function under many paths.
        let is_blanket = self.scope.is_trait_impl() && other.scope.is_trait_impl();
        let is_same =
            self.source == other.source && (self.scope.path == other.scope.path || is_blanket);
        is_chosen && !is_same
    }

    fn instantiation(&self) -> Option<String> {
        let own: Vec<_> = self
            .parameters
            .iter()
            .filter_map(|p| p.text.as_deref())
            .collect();
        let mut text = self.scope.arguments.clone();
        if !own.is_empty() {
            text += &format!("<{}>", own.join(", "));
        }
        (!text.is_empty()).then_some(text)
    }

    /// A blanket impl looks like any other, and under a `name` its instantiations have the same
    /// entry ids. The fingerprint keeps them from reading each other's values.
    fn fingerprint(&self) -> u64 {
        let implementor = if self.scope.is_trait_impl() {
            &self.scope.path
        } else {
            ""
        };
        xxh3_64_with_seed(implementor.as_bytes(), self.source.fingerprint)
    }
}

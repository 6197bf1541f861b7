//! The `static` in each cached function, and the way from it to the cache.

use std::{
    any::{TypeId, type_name},
    marker::PhantomData,
    panic::Location,
    ptr,
    sync::OnceLock,
};

use super::{
    bounds::Known,
    definition::{Definition, Recipe},
    identity::{Identity, Parameter, Source},
    path::{self, Scope},
    setup::Setup,
};
use crate::{
    api::{Builder, Cache},
    base::key::{AsKey, Key},
    call::{Lookup, TypedCache, Types},
    config::{Draft, shape::Shape},
    context,
};

/// All instantiations of a generic function share its statics, so this holds a list of them.
pub struct Site {
    source: Source,
    first: OnceLock<Instantiation>,
}

struct Instantiation {
    marker: Marker,
    definition: &'static Definition,
    next: Box<OnceLock<Instantiation>>,
}

/// The type of a closure in the function, which differs with every generic argument in scope.
#[derive(Clone, Copy)]
struct Marker {
    id: TypeId,
    name: &'static str,
}

/// One instantiation of a cached function.
pub struct CachedFn<K, S> {
    definition: &'static Definition,
    types: PhantomData<fn(K, S)>,
}

impl Site {
    #[track_caller]
    pub const fn new(function: &'static str, name: Option<&'static str>, fingerprint: u64) -> Self {
        let location = Location::caller();
        Self {
            source: Source {
                function,
                name,
                fingerprint,
                location,
            },
            first: OnceLock::new(),
        }
    }

    /// Compiled once for each cached function, so it does nothing but erase `F`.
    #[inline]
    pub fn function<K: Key, S: Shape, F: Fn(&Setup) -> Builder<K, S> + 'static>(
        &'static self,
        parameters: &[fn() -> Parameter],
        builder: F,
    ) -> <K as Known<CachedFn<K, S>>>::Then {
        let id = TypeId::of::<F>();
        let definition = match self.find(id) {
            Some(definition) => definition,
            None => {
                let name = type_name::<F>();
                let types = const { &Types::of::<K, S>() };
                self.define(Marker { id, name }, parameters, types, &|setup| {
                    builder(setup).draft
                })
            }
        };
        CachedFn {
            definition,
            types: PhantomData,
        }
    }

    #[inline]
    fn find(&'static self, marker: TypeId) -> Option<&'static Definition> {
        let mut known = self.first.get()?;
        while known.marker.id != marker {
            known = known.next.get()?;
        }
        Some(known.definition)
    }

    #[cold]
    fn define(
        &'static self,
        marker: Marker,
        parameters: &[fn() -> Parameter],
        types: &Types,
        draft: &dyn Fn(&Setup) -> Box<Draft>,
    ) -> &'static Definition {
        let identity = Identity {
            source: self.source,
            scope: Scope::of(marker.name),
            parameters: parameters.iter().map(|parameter| parameter()).collect(),
            types: (types.id)(),
        };
        let registration = identity.register();
        let create = |fault| {
            let recipe = Recipe {
                name: &registration.name,
                names: registration.names(),
                fingerprint: registration.fingerprint,
                location: self.source.location,
                types: *types,
                draft,
            };
            Definition::new(recipe, fault)
        };
        let shared = (registration.definition).get_or_init(|| create(registration.fault.clone()));
        let apart = || {
            let name = marker.name;
            let fault =
                format!("it can't tell apart two types with one name in `{name}`; rename one");
            &*Box::leak(Box::new(create(Some(fault))))
        };

        let mut place = &self.first;
        let mut is_taken = false;
        loop {
            let known = place.get_or_init(|| Instantiation {
                marker,
                definition: if is_taken { apart() } else { shared },
                next: Box::default(),
            });
            if known.marker.id == marker.id {
                return known.definition;
            }
            // Only a function's own parameters can be left out of its identity on purpose.
            is_taken |= ptr::eq(known.definition, shared) && !path::is_generic(marker.name);
            place = &known.next;
        }
    }
}

impl<K: Key, S: Shape> CachedFn<K, S> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn lookup<Q: AsKey<K, M> + ?Sized, M>(self, key: &Q) -> Lookup<S::Output> {
        match self.definition.on_default_instance.get() {
            Some(open) if !context::may_have_instance() => {
                TypedCache::<K, S, _>::new(open).lookup(key)
            }
            _ => self.open_and_lookup(key),
        }
    }

    #[cold]
    fn open_and_lookup<Q: AsKey<K, M> + ?Sized, M>(self, key: &Q) -> Lookup<S::Output> {
        TypedCache::<K, S, _>::new(&self.definition.open()).lookup(key)
    }

    /// Begins a call, which is not cached if it was given what may be a transaction. Such a call
    /// would store rows that are never committed. It would also hold its connection while it waits
    /// for a load that may need one.
    #[inline]
    pub fn unless_borrowed<T>(self, is_borrowed: bool, begin: impl FnOnce(Self) -> T) -> T {
        let _bypassed = is_borrowed.then(|| self.definition.bypass_for_borrow());
        begin(self)
    }

    pub fn handle(self) -> Cache<K, S::Output> {
        Cache::from_typed(self.typed())
    }

    /// The cache on the current instance.
    pub fn typed(self) -> TypedCache<K, S> {
        TypedCache::new(self.definition.open())
    }
}

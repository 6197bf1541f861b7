//! The `static` in each cached function, and the way from it to the cache.

use std::{
    any::{Any, TypeId, type_name},
    cell::Cell,
    panic::{AssertUnwindSafe, Location, catch_unwind},
    ptr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use super::{
    bounds::Known,
    identity::{Identity, Parameter, Registration, Source},
    path::{self, Scope},
    setup::Setup,
};
use crate::{
    api::{Builder, Cache, Instance},
    base::key::{AsKey, Key},
    config::{
        Config, Draft,
        shape::{Convert, Shape},
    },
    load::{Lookup, TypedCache, context},
};

type Erased = dyn Any + Send + Sync;

/// All instantiations of a generic function share its statics, so this holds a list of them.
pub struct Site {
    source: Source,
    first: OnceLock<Instantiation>,
}

struct Instantiation {
    marker: Marker,
    function: &'static Erased,
    next: Box<OnceLock<Instantiation>>,
}

/// The type of a closure in the function, which differs with every generic argument in scope.
#[derive(Clone, Copy)]
struct Marker {
    id: TypeId,
    name: &'static str,
}

/// One instantiation of a cached function.
pub struct CachedFn<K: Key, S: Shape> {
    config: Arc<Config>,
    convert: Convert<S::Output>,
    on_default_instance: OnceLock<TypedCache<K, S>>,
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
    ) -> <K as Known<&'static CachedFn<K, S>>>::Then {
        let id = TypeId::of::<F>();
        match self.find(id) {
            Some(function) => function,
            None => self.define(
                Marker {
                    id,
                    name: type_name::<F>(),
                },
                parameters,
                &builder,
            ),
        }
    }

    #[inline]
    fn find<T: Any>(&'static self, marker: TypeId) -> Option<&'static T> {
        let mut known = self.first.get()?;
        while known.marker.id != marker {
            known = known.next.get()?;
        }
        known.function.downcast_ref()
    }

    #[cold]
    fn define<K: Key, S: Shape>(
        &'static self,
        marker: Marker,
        parameters: &[fn() -> Parameter],
        builder: &dyn Fn(&Setup) -> Builder<K, S>,
    ) -> &'static CachedFn<K, S> {
        let create = |registration: &Registration, fault: Option<String>| -> Box<Erased> {
            let mut convert = Convert::of::<S>();
            let mut draft = |setup: &Setup, is_blank| {
                let builder = match is_blank {
                    true => Builder::<K, S>::blank(setup.name, Duration::ZERO),
                    false => builder(setup),
                };
                convert = builder.convert;
                builder.draft
            };
            let types = Builder::<K, S>::type_names();
            Box::new(CachedFn::<K, S> {
                config: self.config(registration, fault, types, &mut draft),
                convert,
                on_default_instance: OnceLock::new(),
            })
        };
        let function = self.register(marker, parameters, TypeId::of::<CachedFn<K, S>>(), &create);
        function
            .downcast_ref()
            .expect("the type is part of the identity")
    }

    /// Evaluates the options. If they can't work, the function runs uncached. `draft` leaves them
    /// out when its flag is set.
    fn config(
        &self,
        registration: &Registration,
        fault: Option<String>,
        types: [&str; 3],
        draft: &mut dyn FnMut(&Setup, bool) -> Box<Draft>,
    ) -> Arc<Config> {
        let setup = Setup {
            name: &registration.name,
            out_of_range: Cell::new(None),
        };
        let evaluated = catch_unwind(AssertUnwindSafe(|| draft(&setup, false))).ok();
        let has_panicked = evaluated.is_none();
        let mut draft = evaluated.unwrap_or_else(|| draft(&setup, true));
        draft.config.names = registration.names();
        draft.add_to_fingerprint(&registration.fingerprint.to_le_bytes());

        let out_of_range = setup.out_of_range.get();
        let fault = (fault.or_else(|| registration.fault.clone()))
            .or_else(|| has_panicked.then(|| "one of its options panicked".into()))
            .or_else(|| out_of_range.map(|option| format!("`{option}` is negative or too large")))
            .or_else(|| draft.fault(types));
        let config = draft.finish();
        Arc::new(match fault {
            Some(fault) => config.broken(&format!("{fault} (at {})", self.source.location)),
            None => config,
        })
    }

    fn register(
        &'static self,
        marker: Marker,
        parameters: &[fn() -> Parameter],
        types: TypeId,
        create: &dyn Fn(&Registration, Option<String>) -> Box<Erased>,
    ) -> &'static Erased {
        let identity = Identity {
            source: self.source,
            scope: Scope::of(marker.name),
            parameters: parameters.iter().map(|parameter| parameter()).collect(),
            types,
        };
        let registration = identity.register();
        let function = &**(registration.function).get_or_init(|| create(registration, None));

        let (mut place, mut is_taken) = (&self.first, false);
        loop {
            let known = place.get_or_init(|| Instantiation {
                marker,
                function: if is_taken {
                    let fault = format!(
                        "it can't tell apart two types with one name in `{}`; rename one",
                        marker.name
                    );
                    Box::leak(create(registration, Some(fault)))
                } else {
                    function
                },
                next: Box::default(),
            });
            if known.marker.id == marker.id {
                return known.function;
            }
            // Only a function's own parameters can be left out of its identity on purpose.
            is_taken |= ptr::addr_eq(known.function, function) && !path::is_generic(marker.name);
            place = &known.next;
        }
    }
}

impl<K: Key, S: Shape> CachedFn<K, S> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn lookup<Q: AsKey<K, M> + ?Sized, M>(&self, key: &Q) -> Lookup<S::Output> {
        match self.on_default_instance.get() {
            Some(typed) if !context::may_have_instance() => typed.lookup(key),
            _ => self.open_and_lookup(key),
        }
    }

    #[cold]
    fn open_and_lookup<Q: AsKey<K, M> + ?Sized, M>(&self, key: &Q) -> Lookup<S::Output> {
        self.typed().lookup(key)
    }

    pub fn handle(&self) -> Cache<K, S::Output> {
        Cache::from_typed(self.typed())
    }

    /// The cache on the current instance.
    pub fn typed(&self) -> TypedCache<K, S> {
        if context::instance().is_some() {
            return Instance::current().open(&self.config, self.convert);
        }
        let open = || Instance::global().open(&self.config, self.convert);
        self.on_default_instance.get_or_init(open).clone()
    }
}

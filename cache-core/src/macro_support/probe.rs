//! Picks a return type's [`Shape`] by type, so that aliases work.
//!
//! Trait impls for `Result<T, E>` and for any `T` would overlap. Method lookup has no such limit:
//! it tries each step of a `Deref` chain, and takes the first whose `impl` applies.

use std::{marker::PhantomData, time::Duration};

use super::{
    bounds::{Known, Unnested, Value},
    setup::Setup,
};
use crate::{
    api::Builder,
    base::key::Key,
    config::shape::{Fallible, Optional, Plain, Shape},
};

/// Defines a type that stands for `R`, and derefs from each `STEP` to the next.
macro_rules! probe_type {
    ($(#[$doc:meta])* $name:ident: $($from:literal => $to:literal),*) => {
        $(#[$doc])*
        pub struct $name<R, const STEP: u8>(std::marker::PhantomData<fn() -> R>);

        $(impl<R> std::ops::Deref for $name<R, $from> {
            type Target = $name<R, $to>;

            fn deref(&self) -> &Self::Target {
                &$name(std::marker::PhantomData)
            }
        })*
    };
}
pub(super) use probe_type;

probe_type! {
    /// Asks about a cached function's return type, or its value's.
    Probe: 0 => 1, 1 => 2, 2 => 3, 3 => 4, 4 => 5, 5 => 6, 6 => 7, 7 => 8, 8 => 9
}

/// The shape `S` around the value `T`, and what becomes of its errors.
pub struct Pick<T, S, Errors>(PhantomData<fn(T, S, Errors)>);

pub fn probe<R>() -> Probe<R, 0> {
    Probe(PhantomData)
}

impl<T, S, Errors> Pick<T, S, Errors> {
    pub fn value(&self) -> Probe<T, 0> {
        probe()
    }
}

macro_rules! picks {
    ($($step:literal: [$($generics:tt)*] $output:ty => $shape:ty, $errors:ty $(, $bound:path)?;)*) => {$(
        impl<$($generics)*> Probe<$output, $step> {
            pub fn pick(&self) -> Pick<T, $shape, $errors> where $($output: $bound)? {
                Pick(PhantomData)
            }
        }
    )*};
}

picks! {
    0: [T, E, F] Result<Result<T, F>, E> => Fallible<Plain<Result<T, F>>, E>, Private, Unnested;
    0: [T, E, F] Result<Option<Result<T, F>>, E> => Fallible<Optional<Result<T, F>>, E>, Private, Unnested;
    0: [T, F] Option<Result<T, F>> => Optional<Result<T, F>>, Private, Unnested;
    1: [T, E: Clone + Send] Result<Option<T>, E> => Fallible<Optional<T>, E>, Copied;
    2: [T, E] Result<Option<T>, E> => Fallible<Optional<T>, E>, Private;
    3: [T, E: Clone + Send] Result<T, E> => Fallible<Plain<T>, E>, Copied;
    4: [T, E] Result<T, E> => Fallible<Plain<T>, E>, Private;
    4: [T] Option<T> => Optional<T>, Private;
    5: [T] T => Plain<T>, Private;
}

/// An error goes only to the caller whose load failed.
pub struct Private;
/// Waiters get a copy of the error.
pub struct Copied;

pub trait ErrorPolicy<S: Shape> {
    fn apply<K: Key>(builder: Builder<K, S>) -> Builder<K, S>;
}

impl<S: Shape> ErrorPolicy<S> for Private {
    fn apply<K: Key>(builder: Builder<K, S>) -> Builder<K, S> {
        builder
    }
}

impl<S: Shape, E: Clone + Send + 'static> ErrorPolicy<Fallible<S, E>> for Copied {
    fn apply<K: Key>(builder: Builder<K, Fallible<S, E>>) -> Builder<K, Fallible<S, E>> {
        builder.share_errors()
    }
}

/// The closure is never called, so none of its code is compiled.
///
/// An unfit value leaves the key unknown too, so that nothing after it raises a second error.
pub fn builder<K: Key, T: Value<S, Route>, S, Errors: ErrorPolicy<T::Shape>, Route>(
    _: impl FnOnce() -> Pick<T, S, Errors>,
    setup: &Setup,
    ttl: Duration,
) -> Builder<<T::Shape as Known<K>>::Then, T::Shape> {
    Errors::apply(Builder::blank(setup.name, ttl))
}

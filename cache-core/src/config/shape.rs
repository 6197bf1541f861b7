//! How a return type splits into what is stored and what is not.

use std::{any::Any, marker::PhantomData, sync::Arc};

use crate::base::{
    error::Error,
    value::{AnyValue, SharedError, take, view_any},
};

/// A way to read a return type. See [`Builder`](crate::Builder). The trait is sealed.
pub trait Shape: sealed::Sealed + Send + Sync + 'static {
    /// The whole return type.
    type Output: 'static;
    /// The output less its error.
    type Stored: Clone + Send + Sync + 'static;
    /// The output less its error and its `None`.
    type Value: 'static;

    #[doc(hidden)]
    fn output(stored: Self::Stored) -> Self::Output;
    #[doc(hidden)]
    fn stored(output: Self::Output) -> Result<Self::Stored, Self::Output>;
    #[doc(hidden)]
    fn value(stored: &Self::Stored) -> Option<&Self::Value>;
}

mod sealed {
    pub trait Sealed {}
    impl<T> Sealed for super::Plain<T> {}
    impl<T> Sealed for super::Optional<T> {}
    impl<S, E> Sealed for super::Fallible<S, E> {}
}

/// `T`: always stored.
#[derive(Debug)]
pub struct Plain<T>(PhantomData<fn() -> T>);

/// `Option<T>`: `None` is stored for `negative_ttl`.
#[derive(Debug)]
pub struct Optional<T>(PhantomData<fn() -> T>);

/// A `Result` around the shape `S`: `Err` is never stored.
#[derive(Debug)]
pub struct Fallible<S, E>(PhantomData<fn() -> (S, E)>);

impl<T: Clone + Send + Sync + 'static> Shape for Plain<T> {
    type Output = T;
    type Stored = T;
    type Value = T;

    fn output(stored: T) -> T {
        stored
    }
    fn stored(output: T) -> Result<T, T> {
        Ok(output)
    }
    fn value(stored: &T) -> Option<&T> {
        Some(stored)
    }
}

impl<T: Clone + Send + Sync + 'static> Shape for Optional<T> {
    type Output = Option<T>;
    type Stored = Option<T>;
    type Value = T;

    fn output(stored: Option<T>) -> Option<T> {
        stored
    }
    fn stored(output: Option<T>) -> Result<Option<T>, Option<T>> {
        Ok(output)
    }
    fn value(stored: &Option<T>) -> Option<&T> {
        stored.as_ref()
    }
}

impl<S: Shape, E: 'static> Shape for Fallible<S, E> {
    type Output = Result<S::Stored, E>;
    type Stored = S::Stored;
    type Value = S::Value;

    fn output(stored: S::Stored) -> Self::Output {
        Ok(stored)
    }
    fn stored(output: Self::Output) -> Result<S::Stored, Self::Output> {
        output.map_err(Err)
    }
    fn value(stored: &S::Stored) -> Option<&S::Value> {
        S::value(stored)
    }
}

/// Moves between the output `R` and the untyped read path.
pub(crate) struct Convert<R> {
    pub output: fn(AnyValue) -> R,
    pub stored: fn(R) -> Result<AnyValue, R>,
    pub share: fn(&R) -> Option<SharedError>,
    /// Makes a failed output. It is set with `timeout`.
    pub from_error: Option<fn(Error) -> R>,
}

impl<R> Clone for Convert<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Convert<R> {}

impl<R: 'static> Convert<R> {
    pub fn of<S: Shape<Output = R>>() -> Self {
        Self {
            output: |value| S::output(take(value)),
            stored: |output| Ok(Arc::new(S::stored(output)?)),
            share: |_| None,
            from_error: None,
        }
    }
}

/// The value inside what a cache of shape `S` stores, unless that is a `None`.
pub(crate) fn value_in<S: Shape>(stored: &dyn Any) -> Option<&dyn Any> {
    match S::value(view_any(stored)) {
        Some(value) => Some(value),
        None => None,
    }
}

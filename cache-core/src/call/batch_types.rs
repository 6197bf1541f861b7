//! The types that a batch function may return.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash},
};

use crate::base::value::{AnyError, unbox};
use crate::config::shape::{Fallible, Optional, Shape};

/// The types within what a batch function returns.
///
/// Its impls have no bounds. When the compiler proves a future `Send` it forgets lifetimes, so it
/// could not resolve these types for a `Box<dyn Error>` if that took proving it `'static`.
#[diagnostic::on_unimplemented(
    message = "a `batch` function returns `HashMap<Id, V>` or a `Result` of it, not `{Self}`"
)]
pub trait BatchTypes {
    /// The map's key.
    type Id;
    /// The map's value.
    type Value;
    /// The map's hasher.
    type Hasher;
    /// What the function would return for one id.
    type One;
}

impl<I, V, H> BatchTypes for HashMap<I, V, H> {
    type Id = I;
    type Value = V;
    type Hasher = H;
    type One = Option<V>;
}

impl<I, V, H, E> BatchTypes for Result<HashMap<I, V, H>, E> {
    type Id = I;
    type Value = V;
    type Hasher = H;
    type One = Result<Option<V>, E>;
}

/// What a batch function returns.
pub trait BatchOutput:
    BatchTypes<
        Id: Hash + Eq + Clone + Send + 'static,
        Value: Clone + Send + Sync + 'static,
        Hasher: BuildHasher + Default,
        One: 'static,
    > + Sized
    + 'static
{
    /// The shape of `One`.
    type Shape: Shape<Output = Self::One, Stored = Option<Self::Value>>;

    #[doc(hidden)]
    fn into_map(self) -> Result<Map<Self>, AnyError>;
    #[doc(hidden)]
    fn from_map(map: Map<Self>) -> Self;
    #[doc(hidden)]
    fn from_error(error: AnyError) -> Self;
}

pub(super) type Map<R> =
    HashMap<<R as BatchTypes>::Id, <R as BatchTypes>::Value, <R as BatchTypes>::Hasher>;

impl<I, V, H> BatchOutput for HashMap<I, V, H>
where
    I: Hash + Eq + Clone + Send + 'static,
    V: Clone + Send + Sync + 'static,
    H: BuildHasher + Default + 'static,
{
    type Shape = Optional<V>;

    fn into_map(self) -> Result<Self, AnyError> {
        Ok(self)
    }
    fn from_map(map: Self) -> Self {
        map
    }
    fn from_error(_: AnyError) -> Self {
        unreachable!("only a `Result` fails")
    }
}

impl<I, V, H, E: 'static> BatchOutput for Result<HashMap<I, V, H>, E>
where
    I: Hash + Eq + Clone + Send + 'static,
    V: Clone + Send + Sync + 'static,
    H: BuildHasher + Default + 'static,
{
    type Shape = Fallible<Optional<V>, E>;

    fn into_map(self) -> Result<HashMap<I, V, H>, AnyError> {
        self.map_err(|error| Box::new(error) as _)
    }
    fn from_map(map: HashMap<I, V, H>) -> Self {
        Ok(map)
    }
    fn from_error(error: AnyError) -> Self {
        Err(unbox(error))
    }
}

//! What keys and values must implement, checked so that an unfit type raises one error.
//!
//! A trait with a single blanket impl resolves its associated type even where the bound fails, and
//! each later use fails again. With a second impl that never applies, the type stays unknown, and
//! the compiler says no more about it. `Route` keeps the two apart and is inferred.

use super::arguments::Witness;
use crate::{
    base::key::Key,
    config::shape::{Plain, Shape},
};

pub struct Fit;
pub struct Decoy;
pub trait Never {}

/// Keeps the route open around an unknown type, as in `Option<&Unfit>`.
impl<T: Never> Never for Option<T> {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be part of a key",
    label = "needs `Hash + Eq + Clone + Serialize + Deserialize + Send + Sync + 'static`",
    note = "derive those, or list the argument in `skip(..)` if it does not affect the result",
    note = "to key on something inside it, skip it and add a part, as in `key(id: u64 = id)`"
)]
pub trait KeyPart<K, Route> {
    /// `K`, the whole key.
    type Checked;
}

#[diagnostic::do_not_recommend]
impl<T: Key, K> KeyPart<K, Fit> for T {
    type Checked = K;
}

#[diagnostic::do_not_recommend]
impl<T: Never, K> KeyPart<K, Decoy> for T {
    type Checked = ();
}

/// What a key holds for a `&T`.
pub type Owned<T> = <Fit as Referent<T>>::Owned;

/// A signature can't infer a `Route`, so this decoy is kept apart by a bound that no crate can meet.
#[diagnostic::on_unimplemented(
    message = "`{T}` can't be part of a key",
    label = "needs `Hash + Eq + Clone + Serialize + Deserialize + Send + Sync + 'static`",
    note = "derive those, or list the argument in `skip(..)` if it does not affect the result",
    note = "to key on something inside it, skip it and add a part, as in `key(id: u64 = id)`"
)]
pub trait Referent<T: ?Sized> {
    type Owned;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned + ?Sized> Referent<T> for Fit {
    type Owned = T::Owned;
}

#[diagnostic::do_not_recommend]
impl<T: ?Sized> Referent<T> for Fit
where
    Witness<T>: Never,
{
    type Owned = ();
}

/// `Then` is `T` once `Self` is known, so an unknown key can't be inferred from its uses.
pub trait Known<T> {
    type Then;
}

impl<K, T> Known<T> for K {
    type Then = T;
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be cached",
    label = "a cached value must be `Clone + Send + Sync + 'static`",
    note = "derive `Clone`, or return `Arc<{Self}>`"
)]
pub trait Value<S, Route> {
    type Shape: Shape;
}

#[diagnostic::do_not_recommend]
impl<T, S: Shape> Value<S, Fit> for T {
    type Shape = S;
}

#[diagnostic::do_not_recommend]
impl<T: Never, S> Value<S, Decoy> for T {
    type Shape = Plain<()>;
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` has a `Result` inside its value, and an `Err` must not be stored",
    label = "nested `Result`",
    note = "return a single `Result` as the outermost type, such as `Result<Option<T>, E>`"
)]
pub trait Unnested {}

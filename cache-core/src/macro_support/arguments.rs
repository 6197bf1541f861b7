//! Passing a function's arguments to a body that runs later, or more than once.

use std::marker::PhantomData;

use futures_util::FutureExt;

use crate::base::key::AsKey;

/// Stands for a type that the macro can't spell.
pub struct Witness<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: ?Sized> Witness<T> {
    pub fn of(_: &T) -> Self {
        Self(PhantomData)
    }

    pub fn of_option(_: Option<&T>) -> Self {
        Self(PhantomData)
    }

    /// Tells type inference that both stand for one type.
    pub fn same(self, _: Self) {}
}

impl<T: ?Sized> Clone for Witness<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Witness<T> {}

/// Makes the closure `FnOnce`, so that its result may hold what it captured.
pub fn call_once<T>(closure: impl FnOnce() -> T) -> T {
    closure()
}

#[diagnostic::on_unimplemented(
    message = "a refresh runs behind the call and needs its own copy of this `{Self}`",
    label = "this argument is not `Clone + Send + 'static`",
    note = "derive `Clone`, or pass it as `Arc<{Self}>` (for a receiver, `self: &Arc<Self>`)",
    note = "or remove `stale`, `early_refresh` and `audit`, and `soft_timeout` and `detach`"
)]
pub trait Detach {
    type Copy;

    fn detach(&self) -> Self::Copy;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send> + ?Sized> Detach for T {
    type Copy = T::Owned;

    fn detach(&self) -> T::Owned {
        self.to_owned()
    }
}

pub fn copy<T: Detach + ?Sized>(argument: &T) -> T::Copy {
    argument.detach()
}

pub fn copy_optional<T: Detach + ?Sized>(argument: Option<&T>) -> Option<T::Copy> {
    argument.map(T::detach)
}

/// [`Detach`] for an argument that may be a connection, where an `Arc` would be no help.
///
/// `Self` is a closure, which has no name, so the compiler can't suggest this trait as a bound.
#[diagnostic::on_unimplemented(
    message = "a refresh runs behind the call and needs its own copy of this `{T}`",
    label = "this argument is not `Clone + Send + 'static`",
    note = "in place of a connection or an executor, pass the pool, as in `db: &PgPool`",
    note = "or remove `stale`, `early_refresh` and `audit`, and `soft_timeout` and `detach`"
)]
pub trait DetachConnection<T: ?Sized> {
    type Copy;

    fn detach(argument: &T) -> Self::Copy;
}

#[diagnostic::do_not_recommend]
impl<F, T: ToOwned<Owned: Send> + ?Sized> DetachConnection<T> for F {
    type Copy = T::Owned;

    fn detach(argument: &T) -> T::Owned {
        argument.to_owned()
    }
}

pub fn copy_connection<T: ?Sized, F: DetachConnection<T>>(argument: &T, _: F) -> F::Copy {
    <F as DetachConnection<T>>::detach(argument)
}

#[diagnostic::on_unimplemented(
    message = "a `batch` function's body may run several times, and each needs this `{Self}`",
    label = "this argument is not `Clone`",
    note = "pass it by reference, or derive `Clone`"
)]
pub trait Repeat {
    fn repeat(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Clone> Repeat for T {
    fn repeat(&self) -> Self {
        self.clone()
    }
}

pub fn copy_for_round<T: Repeat>(argument: &T) -> T {
    argument.repeat()
}

/// Whether an expression in `key(..)` gave this part of the key.
pub fn is_part<Part, Form>(value: &impl AsKey<Part, Form>, part: &Part) -> bool {
    value.matches(part)
}

/// Whether a generic argument was given a `&mut` borrow. The compiler works it out.
#[inline]
pub fn is_exclusive_borrow<T>(_: &T) -> bool {
    std::any::type_name::<T>().starts_with("&mut ")
}

pub fn poll_once(future: impl Future) {
    tokio::task::coop::unconstrained(future).now_or_never();
}

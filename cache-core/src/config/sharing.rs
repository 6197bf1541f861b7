//! The ways to give a failed load's error to other callers.

use std::{any::Any, error::Error as StdError, io, ops::Deref, sync::Arc};

use parking_lot::Mutex;

use crate::base::{
    error::Error,
    value::{AnyError, SharedError, view_any},
};

/// An error whose message and causes can be read: one that implements [`std::error::Error`], or
/// points to one, as `anyhow::Error` and `Box<dyn Error>` do. `Form` is inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `std::error::Error`, and does not point to one"
)]
pub trait HasCauses<Form> {
    fn to_error(&self) -> Error;
}

pub struct Itself;
pub struct Pointee;

#[diagnostic::do_not_recommend]
impl<E: StdError + 'static> HasCauses<Itself> for E {
    fn to_error(&self) -> Error {
        let io_error = (self as &dyn Any).downcast_ref();
        Error::copy_of(self, self.source(), io_error.map(io::Error::kind))
    }
}

#[diagnostic::do_not_recommend]
impl<E: Deref<Target: StdError>> HasCauses<Pointee> for E {
    fn to_error(&self) -> Error {
        Error::copy_of(&&**self, self.source(), None)
    }
}

/// Makes a failed load's error available to other callers, if its type allows.
pub type Share = fn(&dyn Any) -> Option<SharedError>;

/// Makes a function's own error from one of ours.
pub type MakeError = fn(Error) -> AnyError;

pub(crate) fn not_at_all(_: &dyn Any) -> Option<SharedError> {
    None
}

pub(crate) fn by_clone<E: Clone + Send + 'static>(error: &dyn Any) -> Option<SharedError> {
    let error = Mutex::new(view_any::<E>(error).clone());
    Some(Arc::new(move || Box::new(error.lock().clone())))
}

/// Each caller gets what `make` makes from `describe`'s error.
pub(crate) fn by_message<E: 'static>(
    error: &dyn Any,
    describe: fn(&E) -> Error,
    make: MakeError,
) -> Option<SharedError> {
    let error = describe(view_any(error));
    Some(Arc::new(move || make(error.clone())))
}

pub(crate) fn make_error<E: From<Error> + 'static>(error: Error) -> AnyError {
    Box::new(E::from(error))
}

pub(crate) fn make_error_via_io<E: From<io::Error> + 'static>(error: Error) -> AnyError {
    Box::new(E::from(io::Error::from(error)))
}

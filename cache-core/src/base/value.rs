//! Values and errors without their types, so that the read path is compiled once.

use std::{any::Any, sync::Arc};

pub(crate) type AnyValue = Arc<dyn Any + Send + Sync>;

/// The `E` of a function that returns `Result<T, E>`.
pub(crate) type AnyError = Box<dyn Any>;

/// What a call returns.
pub(crate) type AnyOutput = Result<AnyValue, AnyError>;

/// Makes, for each waiter, a copy of the error of a failed load.
pub(crate) type SharedError = Arc<dyn Fn() -> AnyError + Send + Sync>;

pub(crate) fn unbox<T: 'static>(boxed: Box<dyn Any>) -> T {
    *boxed.downcast().expect("a cache has one output type")
}

pub(crate) fn view<V: 'static>(value: &AnyValue) -> &V {
    view_any(&**value)
}

pub(crate) fn view_any<V: 'static>(value: &dyn Any) -> &V {
    match value.downcast_ref() {
        Some(value) => value,
        None => wrong_type(),
    }
}

pub(crate) fn take<V: Clone + Send + Sync + 'static>(value: AnyValue) -> V {
    match value.downcast() {
        Ok(value) => Arc::unwrap_or_clone(value),
        Err(_) => wrong_type(),
    }
}

/// Not `expect`, which would be compiled for each type.
#[cold]
fn wrong_type() -> ! {
    unreachable!("a cache has one value type")
}

//! Values and errors without their types, so that the read path is compiled once.

use std::{any::Any, sync::Arc};

pub(crate) type AnyValue = Arc<dyn Any + Send + Sync>;

/// Makes, for each waiter, a copy of the output of a failed load.
pub(crate) type SharedError = Arc<dyn Fn() -> Box<dyn Any> + Send + Sync>;

pub(crate) fn copy_error<R: 'static>(error: &SharedError) -> R {
    *error().downcast().expect("a cache has one output type")
}

pub(crate) fn view<V: 'static>(value: &AnyValue) -> &V {
    view_any(&**value)
}

pub(crate) fn view_any<V: 'static>(value: &dyn Any) -> &V {
    value.downcast_ref().expect("a cache has one value type")
}

pub(crate) fn take<V: Clone + Send + Sync + 'static>(value: AnyValue) -> V {
    Arc::unwrap_or_clone(value.downcast().expect("a cache has one value type"))
}

//! What `#[invalidates]` needs to know about its function's arguments and result.

use std::{any::type_name, convert::identity, marker::PhantomData};

use super::{arguments::is_exclusive_borrow, list::List, probe::probe_type};
use crate::{
    api::{Cache, Write},
    base::key::{AsKey, Key},
};

/// References to the parts of a key. The last may be a list, which gives a key for each item.
#[diagnostic::on_unimplemented(
    message = "these are not the parts of the key `{K}`",
    label = "found `{Self}`",
    note = "give the arguments that the function does not skip, then its parts in `key(..)`"
)]
pub trait Keys<K, Form> {
    fn add_to<R: 'static>(self, write: &mut Write, cache: &Cache<K, R>);
}

pub struct One<Form>(Form);
pub struct Many<Form>(Form);

#[diagnostic::do_not_recommend]
impl<K: Key, Form, Q: AsKey<K, Form>> Keys<K, One<Form>> for Q {
    fn add_to<R: 'static>(self, write: &mut Write, cache: &Cache<K, R>) {
        write.key(cache, &self);
    }
}

macro_rules! many {
    ($(($($part:ident $Part:ident)*))*) => {$(
        #[diagnostic::do_not_recommend]
        #[allow(unused_parens)]
        impl<'a, K: Key, Form, $($Part: Copy,)* L: List + ?Sized> Keys<K, Many<Form>> for ($($Part,)* &'a L)
        where
            ($($Part,)* &'a L::Item): AsKey<K, Form>,
        {
            fn add_to<R: 'static>(self, write: &mut Write, cache: &Cache<K, R>) {
                let ($($part,)* list) = self;
                for item in list.items() {
                    write.key(cache, &($($part,)* item));
                }
            }
        }
    )*};
}

many! {
    () (a A) (a A b B) (a A b B c C) (a A b B c C d D) (a A b B c C d D e E)
    (a A b B c C d D e E f F) (a A b B c C d D e E f F g G)
}

pub fn add_keys<K, R: 'static, Form>(
    write: &mut Write,
    cache: &Cache<K, R>,
    keys: impl Keys<K, Form>,
) {
    keys.add_to(write, cache);
}

/// Whether an argument may borrow an open transaction. A borrowed connection may be one, and so may
/// any `&mut` borrow that is given for a generic type.
pub fn may_be_transaction<T>(argument: &T, is_generic: bool) -> bool {
    let Some(borrowed) = type_name::<T>().strip_prefix('&') else {
        return false;
    };
    let path = borrowed.split_once('<').map_or(borrowed, |(path, _)| path);
    let is_exclusive = is_exclusive_borrow(argument);
    path.ends_with("Transaction") || is_exclusive && (is_generic || path.ends_with("Connection"))
}

probe_type! {
    /// Asks about the return type of a function that writes.
    OutputProbe: 0 => 1, 1 => 2
}

pub fn probe_output<R>(_: &R) -> OutputProbe<R, 0> {
    OutputProbe(PhantomData)
}

macro_rules! failures {
    ($($step:literal: [$($generics:tt)*] $output:ty => |$result:pat_param| $has_failed:expr;)*) => {$(
        impl<$($generics)*> OutputProbe<$output, $step> {
            pub fn has_failed(&self, $result: &$output) -> bool {
                $has_failed
            }
        }
    )*};
}

failures! {
    0: [T, E, F] Result<Result<T, F>, E> => |result| !matches!(result, Ok(Ok(_)));
    0: [T, E] Option<Result<T, E>> => |result| matches!(result, Some(Err(_)));
    1: [T, E] Result<T, E> => |result| result.is_err();
    2: [R] R => |_| false;
}

/// A function's output `R`, kept as a `T` while the function waits for its invalidation.
pub struct Held<T, R>(T, fn(T) -> R);

impl<T, R> Held<T, R> {
    pub fn into_output(self) -> R {
        self.1(self.0)
    }
}

impl<T, E: Send> OutputProbe<Result<T, E>, 0> {
    #[expect(clippy::type_complexity, reason = "each step spells out its own types")]
    pub fn hold(
        &self,
        result: Result<T, E>,
    ) -> Result<Held<Result<T, E>, Result<T, E>>, Result<T, E>> {
        Ok(Held(result, identity))
    }
}

/// Holding this error would keep the future from being `Send`. So it is returned at once, and the
/// invalidation goes out behind the call.
impl<T, E> OutputProbe<Result<T, E>, 1> {
    pub fn hold(&self, result: Result<T, E>) -> Result<Held<T, Result<T, E>>, Result<T, E>> {
        result.map(|value| Held(value, Ok)).map_err(Err)
    }
}

impl<R> OutputProbe<R, 2> {
    pub fn hold(&self, result: R) -> Result<Held<R, R>, R> {
        Ok(Held(result, identity))
    }
}

#[diagnostic::on_unimplemented(
    message = "this function returns a future, so it would invalidate before its write has run",
    label = "write `async fn`, `impl Future<Output = T>` or `Pin<Box<dyn Future<Output = T>>>`"
)]
pub trait NoFuture {}

impl<R: Future> OutputProbe<R, 0> {
    pub fn is_no_future(&self)
    where
        R: NoFuture,
    {
    }
}

impl<R> OutputProbe<R, 1> {
    pub fn is_no_future(&self) {}
}

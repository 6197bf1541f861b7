//! The options that make or copy a function's error: `timeout` and `error_ttl`.

use std::{fmt::Display, ops::Deref, time::Duration};

use super::probe::Probe;
use crate::{
    api::Builder,
    base::{error::Error, key::Key},
    config::{
        shape::{Fallible, Shape},
        sharing::{self, HasCauses, Itself, Pointee, Share},
    },
};

#[diagnostic::on_unimplemented(
    message = "`timeout` needs a `Result` whose error is `From<cache_core::Error>`",
    label = "a call that times out has to return an error",
    note = "`anyhow::Error`, `Box<dyn Error>`, `std::io::Error` and `String` are",
    note = "give an enum of your own a variant with `#[from] cache_core::Error`"
)]
pub trait CanTimeOut: Shape {
    fn set<K: Key>(builder: Builder<K, Self>, timeout: Duration) -> Builder<K, Self>
    where
        Self: Sized;
}

#[diagnostic::do_not_recommend]
impl<S: Shape, E: From<Error> + 'static> CanTimeOut for Fallible<S, E> {
    fn set<K: Key>(builder: Builder<K, Self>, timeout: Duration) -> Builder<K, Self> {
        builder.timeout(timeout)
    }
}

pub fn timeout<K: Key, S: CanTimeOut>(builder: Builder<K, S>, timeout: Duration) -> Builder<K, S> {
    S::set(builder, timeout)
}

pub fn error_ttl<K: Key, S: Shape>(
    builder: Builder<K, S>,
    ttl: Duration,
    share: Share,
) -> Builder<K, S> {
    builder.keep_errors(ttl, share)
}

impl<T, E: Clone + Send + 'static> Probe<Result<T, E>, 0> {
    pub fn sharing(&self) -> Share {
        sharing::by_clone::<E>
    }
}

macro_rules! by_message {
    ($($step:literal: [$($bound:tt)*] => $describe:expr;)*) => {$(
        impl<T, E: From<Error> + 'static + $($bound)*> Probe<Result<T, E>, $step> {
            pub fn sharing(&self) -> Share {
                |error| sharing::by_message::<E>(error, $describe)
            }
        }
    )*};
}

by_message! {
    1: [std::error::Error] => <E as HasCauses<Itself>>::to_error;
    2: [Deref<Target: std::error::Error>] => <E as HasCauses<Pointee>>::to_error;
    3: [Display] => |error| Error::copy_of(error, None, None);
    4: [] => |_| Error::copy_of(&"a load for another caller failed", None, None);
}

#[diagnostic::on_unimplemented(
    message = "`error_ttl` needs a `Result` whose error is `Clone + Send` or `From<cache_core::Error>`",
    label = "other callers need a copy of the error",
    note = "derive `Clone`, or give the error a variant with `#[from] cache_core::Error`"
)]
pub trait CanShare {}

impl<R> Probe<R, 5> {
    pub fn sharing(&self) -> Share
    where
        R: CanShare,
    {
        sharing::not_at_all
    }
}

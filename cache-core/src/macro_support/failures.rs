//! The options that make or copy a function's error: `timeout` and `error_ttl`.

use std::{fmt::Display, io, ops::Deref, time::Duration};

use super::probe::Probe;
use crate::{
    api::Builder,
    base::{error::Error, key::Key},
    config::{
        shape::Shape,
        sharing::{self, HasCauses, Itself, MakeError, Pointee, Share},
    },
};

#[diagnostic::on_unimplemented(
    message = "`timeout` needs a `Result` whose error is `From<cache_core::Error>` or `From<std::io::Error>`",
    label = "a call that times out has to return an error",
    note = "`anyhow::Error`, `Box<dyn Error>`, `String`, `sqlx::Error` and `tonic::Status` are",
    note = "give an enum of your own a variant with `#[from] cache_core::Error`"
)]
pub trait CanTimeOut {}

impl<T, E: From<Error> + 'static> Probe<Result<T, E>, 0> {
    pub fn error_maker(&self) -> MakeError {
        sharing::make_error::<E>
    }
}

impl<T, E: From<io::Error> + 'static> Probe<Result<T, E>, 1> {
    pub fn error_maker(&self) -> MakeError {
        sharing::make_error_via_io::<E>
    }
}

impl<R> Probe<R, 2> {
    pub fn error_maker(&self) -> MakeError
    where
        R: CanTimeOut,
    {
        unreachable!("no type has this bound")
    }
}

pub fn timeout<K: Key, S: Shape>(
    builder: Builder<K, S>,
    timeout: Duration,
    make_error: MakeError,
) -> Builder<K, S> {
    builder.time_out(timeout, make_error)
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

/// Each row has a step for an error that is made from ours, and a later one for an `io::Error`.
macro_rules! by_message {
    ($($direct:literal, $via_io:literal: $bounds:tt => $describe:expr;)*) => {$(
        by_message!(@step $direct, Error, make_error, $bounds, $describe);
        by_message!(@step $via_io, io::Error, make_error_via_io, $bounds, $describe);
    )*};
    (@step $step:literal, $from:ty, $make:ident, [$($bound:tt)*], $describe:expr) => {
        impl<T, E: From<$from> + 'static + $($bound)*> Probe<Result<T, E>, $step> {
            pub fn sharing(&self) -> Share {
                |error| sharing::by_message::<E>(error, $describe, sharing::$make::<E>)
            }
        }
    };
}

by_message! {
    1, 5: [std::error::Error] => <E as HasCauses<Itself>>::to_error;
    2, 6: [Deref<Target: std::error::Error>] => <E as HasCauses<Pointee>>::to_error;
    3, 7: [Display] => |error| Error::copy_of(error, None, None);
    4, 8: [] => |_| Error::copy_of(&"a load for another caller failed", None, None);
}

#[diagnostic::on_unimplemented(
    message = "`error_ttl` needs a `Result` whose error is `Clone + Send`, `From<cache_core::Error>` or `From<std::io::Error>`",
    label = "other callers need a copy of the error",
    note = "derive `Clone`, or give the error a variant with `#[from] cache_core::Error`"
)]
pub trait CanShare {}

impl<R> Probe<R, 9> {
    pub fn sharing(&self) -> Share
    where
        R: CanShare,
    {
        sharing::not_at_all
    }
}

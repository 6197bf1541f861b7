//! Options whose misuse shows only in types. Each trait exists for its error message.

use std::{fmt::Display, time::Duration};

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    api::Builder,
    base::key::Key,
    config::shape::{Fallible, Optional, Shape},
};

#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be stored in Redis",
    label = "needs `Serialize` and `Deserialize`",
    note = "derive both, or write `tiers = l1`"
)]
pub trait Portable: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Portable for T {}

pub fn serialized<K: Key, S: Shape<Stored: Portable>>(builder: Builder<K, S>) -> Builder<K, S> {
    builder.serialized()
}

#[diagnostic::on_unimplemented(
    message = "`audit` compares values through `Serialize`, which `{Self}` does not implement",
    label = "derive `Serialize` for the value, or remove this"
)]
pub trait Comparable: Serialize {}

#[diagnostic::do_not_recommend]
impl<T: Serialize> Comparable for T {}

pub fn audit<K: Key, S: Shape<Stored: Comparable>>(
    builder: Builder<K, S>,
    share: impl Into<f64>,
) -> Builder<K, S> {
    builder.audit(share.into())
}

#[diagnostic::on_unimplemented(
    message = "`negative_ttl` has no effect on a function that can't return `None`",
    label = "remove this, or return `Option<T>` or `Result<Option<T>, E>`"
)]
pub trait HasNone: Shape {}

#[diagnostic::do_not_recommend]
impl<T> HasNone for Optional<T> where Self: Shape {}
#[diagnostic::do_not_recommend]
impl<T, E> HasNone for Fallible<Optional<T>, E> where Self: Shape {}

pub fn negative_ttl<K: Key, S: HasNone>(builder: Builder<K, S>, ttl: Duration) -> Builder<K, S> {
    builder.negative_ttl(ttl)
}

#[diagnostic::on_unimplemented(
    message = "`stale_if_error` has no effect on a function that can't fail",
    label = "remove this, or return a `Result`"
)]
pub trait HasErr: Shape {}

#[diagnostic::do_not_recommend]
impl<S, E> HasErr for Fallible<S, E> where Self: Shape {}

pub fn stale_if_error<K: Key, S: HasErr>(
    builder: Builder<K, S>,
    window: Duration,
) -> Builder<K, S> {
    builder.stale_if_error(window)
}

pub fn weigh<K: Key, S: Shape, N: Whole>(
    builder: Builder<K, S>,
    weigh: impl Fn(&S::Value) -> N + Send + Sync + 'static,
) -> Builder<K, S> {
    builder.weigh(move |value| count(weigh(value)))
}

/// Integer types. `i32` is what an expression such as `10 * 60` falls back to.
#[diagnostic::on_unimplemented(message = "expected a whole number, found `{Self}`")]
pub trait Whole: TryInto<usize> + Copy + Display + 'static {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "expected whole seconds or a `std::time::Duration`"
)]
pub trait IntoDuration {
    fn into_duration(self) -> Duration;
}

impl IntoDuration for Duration {
    fn into_duration(self) -> Duration {
        self
    }
}

macro_rules! whole {
    ($($integer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Whole for $integer {}

        #[diagnostic::do_not_recommend]
        impl IntoDuration for $integer {
            fn into_duration(self) -> Duration {
                Duration::from_secs(count(self))
            }
        }
    )*};
}

whole!(u8, u16, u32, u64, usize, i32, i64);

pub fn duration(value: impl IntoDuration) -> Duration {
    value.into_duration()
}

pub fn count<N: Whole + TryInto<T>, T>(number: N) -> T {
    let converted = TryInto::<T>::try_into(number);
    converted.unwrap_or_else(|_| panic!("an option of `#[cached]` is out of range: {number}"))
}

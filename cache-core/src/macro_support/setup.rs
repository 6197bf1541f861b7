//! The numbers and durations that options are given.

use std::{cell::Cell, sync::Arc, time::Duration};

use crate::{base::key::Key, config::TagsOfKey};

/// Integer types. `i32` is what an expression such as `10 * 60` falls back to.
#[diagnostic::on_unimplemented(message = "expected a whole number, found `{Self}`")]
pub trait Whole: TryInto<usize> + TryInto<u64> + 'static {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "expected whole seconds or a `std::time::Duration`"
)]
pub trait IntoDuration {
    fn into_duration(self) -> Option<Duration>;
}

impl IntoDuration for Duration {
    fn into_duration(self) -> Option<Duration> {
        Some(self)
    }
}

macro_rules! whole {
    ($($integer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Whole for $integer {}

        #[diagnostic::do_not_recommend]
        impl IntoDuration for $integer {
            fn into_duration(self) -> Option<Duration> {
                u64::try_from(self).ok().map(Duration::from_secs)
            }
        }
    )*};
}

whole!(u8, u16, u32, u64, usize, i32, i64);

/// What the expansion makes a function's builder from. It notes a number that is out of range.
pub struct Setup<'a> {
    pub(super) name: &'a str,
    pub(super) out_of_range: Cell<Option<&'static str>>,
    pub(super) tags: Cell<Option<TagsOfKey>>,
}

impl Setup<'_> {
    /// Comes before any option is evaluated. If one panics, callers still inherit the tags.
    pub fn tags<K: Key>(&self, tags: impl Fn(&K) -> Vec<String> + Send + Sync + 'static) {
        self.tags.set(Some(Arc::new(move |key| tags(key.get()))));
    }

    pub fn duration(&self, option: &'static str, value: impl IntoDuration) -> Duration {
        self.in_range(option, value.into_duration())
    }

    pub fn count<N: Whole + TryInto<T>, T: Default>(&self, option: &'static str, number: N) -> T {
        self.in_range(option, TryInto::<T>::try_into(number).ok())
    }

    fn in_range<T: Default>(&self, option: &'static str, value: Option<T>) -> T {
        if value.is_none() {
            self.out_of_range.set(Some(option));
        }
        value.unwrap_or_default()
    }
}

//! Keeps lists out of tags. `"user:{ids:?}"` would compile, and never match `"user:5"`.

use std::{
    fmt::{Display, LowerHex},
    ops::Deref,
};

use super::{list::List, probe::Probe};

/// A digest is one id.
pub trait Digest {}
impl<const N: usize> Digest for [u8; N] {}
impl<D: Digest> Digest for &D {}

#[diagnostic::on_unimplemented(
    message = "a tag can't be made from the list `{Self}`",
    label = "this would be one tag for the whole list, which no single item matches",
    note = "in a cached function, call `cache_core::tag(format!(..))` for each item",
    note = "in a function that writes, call `cache_core::invalidate_tags(..)`"
)]
pub trait NoList {}

macro_rules! accept {
    ($($step:literal: [$($bound:tt)*];)*) => {$(
        impl<T: ?Sized + $($bound)*> Probe<&T, $step> {
            pub fn tag_part<'a>(&self, part: &'a T) -> &'a T {
                part
            }
        }
    )*};
}

accept! {
    0: [Display];
    1: [LowerHex];
    2: [Digest];
    3: [Deref<Target: Digest>];
    7: [];
}

/// The text spares the user a second error, which would suggest `{ids:?}`.
macro_rules! refuse {
    ($($step:literal: [$($generics:tt)*] $part:ty;)*) => {$(
        impl<$($generics)*> Probe<&$part, $step> {
            pub fn tag_part(&self, _: &$part) -> &'static str where $part: NoList {
                ""
            }
        }
    )*};
}

refuse! {
    4: [T: List + ?Sized] T;
    5: [T: List] Option<T>;
    6: [T: Deref<Target: List>] T;
}

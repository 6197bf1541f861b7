//! Keeps lists out of tags. `"user:{ids:?}"` would compile, and never match `"user:5"`.

use std::{
    fmt::{Display, LowerHex},
    marker::PhantomData,
    ops::Deref,
};

use super::{list::List, probe::probe_type};

probe_type! {
    /// Asks about the type of a part of a tag.
    TagProbe: 0 => 1, 1 => 2, 2 => 3, 3 => 4, 4 => 5, 5 => 6, 6 => 7
}

pub fn probe_tag_part<R>(_: &R) -> TagProbe<R, 0> {
    TagProbe(PhantomData)
}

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
        impl<T: ?Sized + $($bound)*> TagProbe<&T, $step> {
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
        impl<$($generics)*> TagProbe<&$part, $step> {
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

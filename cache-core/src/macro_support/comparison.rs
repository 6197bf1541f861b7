//! Finds out whether a value's type has `PartialEq` and `Debug`.

use std::fmt::Debug;

use super::probe::Probe;
use crate::codec::{Equal, Print, equal};

pub struct Has;
pub struct Lacks;

impl<T: PartialEq> Probe<T, 0> {
    pub fn equality(&self) -> Has {
        Has
    }
}

impl<T: Debug + Clone> Probe<T, 0> {
    pub fn debug(&self) -> Has {
        Has
    }
}

impl<T> Probe<T, 1> {
    pub fn equality(&self) -> Lacks {
        Lacks
    }

    pub fn debug(&self) -> Lacks {
        Lacks
    }
}

pub trait MaybeEqual<T> {
    const EQUAL: Option<Equal> = None;
}

impl<T> MaybeEqual<T> for Lacks {}

impl<T: PartialEq + 'static> MaybeEqual<T> for Has {
    const EQUAL: Option<Equal> = Some(equal::<T>);
}

pub trait MaybeDebug<T> {
    const PRINT: Option<Print> = None;
}

impl<T> MaybeDebug<T> for Lacks {}

impl<T: Debug + Clone + 'static> MaybeDebug<T> for Has {
    const PRINT: Option<Print> = Some(Print::of::<T>());
}

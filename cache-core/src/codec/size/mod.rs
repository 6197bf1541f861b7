//! Estimates of the memory that a key or a value takes.

mod layout;
mod printed;
mod serialized;

use std::{
    any::{Any, type_name},
    mem::needs_drop,
};

use serde::Serialize;
use serialized::SerializedSize;

use super::compare::{Print, ValueIn, crates_in};

/// How the size of a cache's keys or values is found.
#[derive(Clone, Copy)]
pub(crate) enum Sizing {
    /// The type owns nothing on the heap.
    Exact,
    Serialized {
        size: SerializedSize,
        type_name: fn() -> &'static str,
    },
    Printed(Print, ValueIn),
    Unknown,
}

impl Sizing {
    /// For a type that may have neither `Serialize` nor `Debug`.
    pub const fn opaque<T>() -> Self {
        if needs_drop::<T>() {
            Self::Unknown
        } else {
            Self::Exact
        }
    }

    pub const fn serialized<T: Serialize + 'static>() -> Self {
        if !needs_drop::<T>() {
            return Self::Exact;
        }
        Self::Serialized {
            size: SerializedSize::new::<T>(),
            type_name: type_name::<T>,
        }
    }

    /// Whether no part of a value can go unseen. An application's own type may skip a large field.
    pub fn sees_everything(&self) -> bool {
        match self {
            Self::Exact => true,
            Self::Serialized { type_name, .. } => {
                let is_known =
                    |name| matches!(name, "core" | "alloc" | "std" | "serde_json" | "uuid");
                crates_in(type_name()).all(is_known)
            }
            Self::Printed(..) | Self::Unknown => false,
        }
    }

    /// The bytes that `stored` takes, with all that it owns. It stops counting soon after `most`.
    pub fn of(&self, stored: &dyn Any, most: usize) -> usize {
        let seen = match self {
            Self::Exact | Self::Unknown => 0,
            Self::Serialized { size, .. } => size.of(stored, most),
            Self::Printed(print, value_in) => match value_in(stored) {
                Some(value) => printed::size(print, value, most),
                None => 0,
            },
        };
        seen.max(size_of_val(stored))
    }
}

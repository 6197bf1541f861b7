//! Limits on what untrusted bytes can make a deserializer do.
//!
//! bincode has no limit on depth, rmp-serde's misses enums and options, and both hand a claimed
//! length straight to the visitor.

use std::{cell::Cell, fmt};

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::format::MAX_DEPTH;

/// In bincode a struct or a unit takes no bytes of its own, so elements can outnumber bytes.
const ELEMENTS_PER_BYTE: usize = 8;
const FREE_ELEMENTS: usize = 4096;

/// Reads a value from `size` bytes, with bounded depth, and time and memory linear in `size`.
pub(super) fn deserialize<'de, T: Deserialize<'de>>(
    inner: impl Deserializer<'de>,
    size: usize,
) -> Option<T> {
    let elements = size
        .saturating_mul(ELEMENTS_PER_BYTE)
        .saturating_add(FREE_ELEMENTS);
    let limits = Limits {
        depth: 0,
        elements: &Cell::new(elements),
    };
    T::deserialize(limits.on(inner)).ok()
}

#[derive(Clone, Copy)]
struct Limits<'a> {
    depth: u32,
    /// How many more elements the whole value may claim to have.
    elements: &'a Cell<usize>,
}

impl<'a> Limits<'a> {
    #[inline]
    fn on<T>(self, inner: T) -> Guard<'a, T> {
        Guard {
            inner,
            limits: self,
        }
    }

    /// Goes down a level. Both codecs yield no more elements than they announce, so a collection
    /// pays for them here, before its visitor can reserve room.
    #[inline]
    fn enter<T, E: Error>(self, inner: T, claimed: Option<usize>) -> Result<Guard<'a, T>, E> {
        match self.elements.get().checked_sub(claimed.unwrap_or(0)) {
            Some(left) if self.depth < MAX_DEPTH => {
                self.elements.set(left);
                let depth = self.depth + 1;
                Ok(Self { depth, ..self }.on(inner))
            }
            _ => Err(E::custom("too deep or too long")),
        }
    }
}

/// Wraps each party to deserialization, and all that it hands to another.
struct Guard<'a, T> {
    inner: T,
    limits: Limits<'a>,
}

type Name = &'static str;
type Names = &'static [Name];

macro_rules! guard_visitor {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Self::Error>
        where
            V: Visitor<'de>,
        {
            self.inner.$method($($argument,)* self.limits.on(visitor))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Guard<'_, D> {
    type Error = D::Error;

    guard_visitor! {
        deserialize_any() deserialize_ignored_any() deserialize_identifier()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_bool() deserialize_f32() deserialize_f64() deserialize_char()
        deserialize_str() deserialize_bytes()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_unit_struct(name: Name)
        deserialize_newtype_struct(name: Name)
        deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: Name, len: usize)
        deserialize_struct(name: Name, fields: Names)
        deserialize_enum(name: Name, variants: Names)
    }

    /// Borrows: for an owned string, bincode allocates the claimed length before it looks.
    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_str(visitor)
    }

    /// Borrows, for the same reason.
    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

macro_rules! pass_on {
    ($($method:ident($($type:ty)?))*) => {$(pass_on!(@one $method $(value: $type)?);)*};
    (@one $method:ident $($value:ident: $type:ty)?) => {
        #[inline]
        fn $method<E: Error>(self, $($value: $type)?) -> Result<Self::Value, E> {
            self.inner.$method($($value)?)
        }
    };
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Guard<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    pass_on! {
        visit_i8(i8) visit_i16(i16) visit_i32(i32) visit_i64(i64) visit_i128(i128)
        visit_u8(u8) visit_u16(u16) visit_u32(u32) visit_u64(u64) visit_u128(u128)
        visit_bool(bool) visit_f32(f32) visit_f64(f64) visit_char(char) visit_none() visit_unit()
        visit_str(&str) visit_borrowed_str(&'de str) visit_string(String)
        visit_bytes(&[u8]) visit_borrowed_bytes(&'de [u8]) visit_byte_buf(Vec<u8>)
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(self.limits.enter(content, None)?)
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, content: D) -> Result<V::Value, D::Error> {
        self.inner
            .visit_newtype_struct(self.limits.enter(content, None)?)
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<V::Value, A::Error> {
        let claimed = seq.size_hint();
        self.inner.visit_seq(self.limits.enter(seq, claimed)?)
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        let claimed = map.size_hint();
        self.inner.visit_map(self.limits.enter(map, claimed)?)
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        self.inner.visit_enum(self.limits.enter(variant, None)?)
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Guard<'_, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.limits.on(deserializer))
    }
}

macro_rules! guard_seed {
    ($($method:ident -> $output:ty;)*) => {$(
        #[inline]
        fn $method<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<$output, Self::Error> {
            self.inner.$method(self.limits.on(seed))
        }
    )*};
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Guard<'_, A> {
    type Error = A::Error;

    guard_seed! {
        next_element_seed -> Option<S::Value>;
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Guard<'_, A> {
    type Error = A::Error;

    guard_seed! {
        next_key_seed -> Option<S::Value>;
        next_value_seed -> S::Value;
    }

    fn size_hint(&self) -> Option<usize> {
        self.inner.size_hint()
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Guard<'a, A> {
    type Error = A::Error;
    type Variant = Guard<'a, A::Variant>;

    #[inline]
    fn variant_seed<S>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        let (name, content) = self.inner.variant_seed(self.limits.on(seed))?;
        Ok((name, self.limits.on(content)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Guard<'_, A> {
    type Error = A::Error;

    guard_visitor! {
        tuple_variant(len: usize)
        struct_variant(fields: Names)
    }

    #[inline]
    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.inner.newtype_variant_seed(self.limits.on(seed))
    }
}

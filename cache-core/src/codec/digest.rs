//! A hash of all that `Serialize` shows of a value: kinds, names and contents.
//!
//! Digests are stored, so any change here turns every stored entry into a miss.

use std::{any::Any, cell::Cell, fmt};

use serde::{Serialize, Serializer, ser};
use xxhash_rust::xxh3::xxh3_64;

use super::format::{MAX_DEPTH, Refusal, without_panic};
use crate::base::value::view_any;

/// The same on every platform. The order of a map's entries, a struct's fields and a sequence's
/// elements does not count, since two equal `HashSet`s list theirs differently; a tuple's does.
/// `None` if the value fails to serialize or nests too deep.
pub(crate) fn digest<T: Serialize + ?Sized>(value: &T) -> Option<u64> {
    let walk = Walk::new(usize::MAX);
    without_panic(|| value.serialize(Digester::new(&walk)).ok())
}

/// The [`digest`] of a value whose type is erased.
#[derive(Clone, Copy)]
pub(crate) struct AnyDigest(fn(&dyn Any, Digester) -> Digest);

impl AnyDigest {
    pub const fn new<T: Serialize + 'static>() -> Self {
        // Unlike a closure, this needs no second function to become a pointer.
        fn digest<T: Serialize + 'static>(value: &dyn Any, digester: Digester) -> Digest {
            view_any::<T>(value).serialize(digester)
        }
        Self(digest::<T>)
    }

    pub fn of(self, value: &dyn Any) -> Option<u64> {
        let (digest, _) = self.with_flattening(value, usize::MAX).ok()?;
        Some(digest)
    }

    /// Also says whether the value has a flattened struct, which hides the fields that it skips.
    ///
    /// It gives up on a value that can't be encoded in `max_size` bytes. What several `Arc`s share is
    /// shown once for each, so a small value can show twice as much with each level.
    pub fn with_flattening(self, value: &dyn Any, max_size: usize) -> Result<(u64, bool), Refusal> {
        let walk = Walk::new(max_size.saturating_add(FREE_COMPOUNDS));
        match without_panic(|| self.0(value, Digester::new(&walk)).ok()) {
            Some(digest) => Ok((digest, walk.has_flattened.get())),
            None if walk.compounds_left.get() == 0 => Err(Refusal::TooLarge),
            None => Err(Refusal::Lossy),
        }
    }
}

/// A struct or a collection takes at least a byte, except that bincode's structs take none.
const FREE_COMPOUNDS: usize = 4096;

/// What all levels of one value share.
struct Walk {
    has_flattened: Cell<bool>,
    compounds_left: Cell<usize>,
}

impl Walk {
    fn new(most_compounds: usize) -> Self {
        Self {
            has_flattened: Cell::new(false),
            compounds_left: Cell::new(most_compounds),
        }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Bool = 1,
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F32,
    F64,
    Char,
    Str,
    Bytes,
    None,
    Some,
    Unit,
    Newtype,
    Seq,
    Tuple,
    Map,
    Struct,
    Skipped,
}

impl Kind {
    #[inline]
    fn of(self, content: u64) -> u64 {
        mix(self as u64, content)
    }
}

/// Combines two words, in order, through SplitMix64's finalizer. A cheaper, nearly linear one would
/// give `[1, 4]` and `[2, 3]` the same sum.
#[inline]
fn mix(first: u64, second: u64) -> u64 {
    let word = first.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ second;
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

#[inline]
fn text(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}

#[inline]
fn path(name: &str, variant: &str) -> u64 {
    mix(text(name), text(variant))
}

#[inline]
fn halves(number: u128) -> u64 {
    mix((number >> 64) as u64, number as u64)
}

/// Serde's own error that carries no message, and so none of the value.
type Failed = fmt::Error;
type Digest = Result<u64, Failed>;

#[derive(Clone, Copy)]
struct Digester<'a> {
    depth: u32,
    walk: &'a Walk,
}

impl<'a> Digester<'a> {
    fn new(walk: &'a Walk) -> Self {
        Self { depth: 0, walk }
    }

    #[inline]
    fn nested(self) -> Result<Self, Failed> {
        let depth = self.depth + 1;
        if depth > MAX_DEPTH {
            return Err(fmt::Error);
        }
        Ok(Self { depth, ..self })
    }

    #[inline]
    fn wrap<T: Serialize + ?Sized>(self, label: u64, value: &T) -> Digest {
        Ok(mix(label, value.serialize(self.nested()?)?))
    }

    #[inline]
    fn open(self, label: u64) -> Result<Compound<'a>, Failed> {
        let left = &self.walk.compounds_left;
        left.set(left.get().checked_sub(1).ok_or(fmt::Error)?);
        Ok(Compound {
            inner: self.nested()?,
            label,
            contents: 0,
            key: 0,
        })
    }
}

macro_rules! scalars {
    ($($method:ident($value:ident: $type:ty) => $kind:ident, $word:expr;)*) => {$(
        #[inline]
        fn $method(self, $value: $type) -> Digest {
            Ok(Kind::$kind.of($word))
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($argument:tt: $type:ty),*) => $kind:ident, $name:expr;)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<Compound<'a>, Failed> {
            self.open(Kind::$kind.of($name))
        }
    )*};
}

type Name = &'static str;

impl<'a> Serializer for Digester<'a> {
    type Ok = u64;
    type Error = Failed;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    scalars! {
        serialize_bool(value: bool) => Bool, value.into();
        serialize_i8(value: i8) => I8, value as u64;
        serialize_i16(value: i16) => I16, value as u64;
        serialize_i32(value: i32) => I32, value as u64;
        serialize_i64(value: i64) => I64, value as u64;
        serialize_i128(value: i128) => I128, halves(value as u128);
        serialize_u8(value: u8) => U8, value.into();
        serialize_u16(value: u16) => U16, value.into();
        serialize_u32(value: u32) => U32, value.into();
        serialize_u64(value: u64) => U64, value;
        serialize_u128(value: u128) => U128, halves(value);
        serialize_f32(value: f32) => F32, value.to_bits().into();
        serialize_f64(value: f64) => F64, value.to_bits();
        serialize_char(value: char) => Char, value.into();
        serialize_str(value: &str) => Str, text(value);
        serialize_bytes(value: &[u8]) => Bytes, xxh3_64(value);
        serialize_unit_struct(name: Name) => Unit, text(name);
    }

    compounds! {
        serialize_seq(_: Option<usize>) => Seq, 0;
        serialize_tuple(_: usize) => Tuple, 0;
        serialize_tuple_struct(name: Name, _: usize) => Tuple, text(name);
        serialize_tuple_variant(name: Name, _: u32, variant: Name, _: usize)
            => Tuple, path(name, variant);
        serialize_struct(name: Name, _: usize) => Struct, text(name);
        serialize_struct_variant(name: Name, _: u32, variant: Name, _: usize)
            => Struct, path(name, variant);
    }

    /// A struct with `#[serde(flatten)]` is a map of unknown length.
    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Compound<'a>, Failed> {
        if length.is_none() {
            self.walk.has_flattened.set(true);
        }
        self.open(Kind::Map.of(0))
    }

    #[inline]
    fn serialize_none(self) -> Digest {
        Ok(Kind::None.of(0))
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Digest {
        self.wrap(Kind::Some.of(0), value)
    }

    #[inline]
    fn serialize_unit(self) -> Digest {
        Ok(Kind::Unit.of(0))
    }

    #[inline]
    fn serialize_unit_variant(self, name: Name, _: u32, variant: Name) -> Digest {
        Ok(Kind::Unit.of(path(name, variant)))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Digest {
        self.wrap(Kind::Newtype.of(text(name)), value)
    }

    #[inline]
    fn serialize_newtype_variant<T>(self, name: Name, _: u32, variant: Name, value: &T) -> Digest
    where
        T: Serialize + ?Sized,
    {
        self.wrap(Kind::Newtype.of(path(name, variant)), value)
    }

    /// The compact forms of ids and addresses need no formatting.
    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

struct Compound<'a> {
    inner: Digester<'a>,
    label: u64,
    contents: u64,
    /// In a map, the key whose value comes next.
    key: u64,
}

impl Compound<'_> {
    #[inline]
    fn add(&mut self, part: u64) {
        self.contents = self.contents.wrapping_add(part);
    }
}

macro_rules! compound {
    ($($trait:ident),+ => $methods:tt) => { $(compound!(@one $trait $methods);)+ };
    (@one $trait:ident { $($method:item)* }) => {
        impl ser::$trait for Compound<'_> {
            type Ok = u64;
            type Error = Failed;

            $(#[inline] $method)*

            #[inline]
            fn end(self) -> Digest {
                Ok(mix(self.label, self.contents))
            }
        }
    };
}

compound!(SerializeSeq => {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Failed> {
        self.add(value.serialize(self.inner)?);
        Ok(())
    }
});

compound!(SerializeTuple => {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Failed> {
        self.contents = mix(self.contents, value.serialize(self.inner)?);
        Ok(())
    }
});

compound!(SerializeTupleStruct, SerializeTupleVariant => {
    fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Failed> {
        ser::SerializeTuple::serialize_element(self, value)
    }
});

compound!(SerializeMap => {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Failed> {
        self.key = key.serialize(self.inner)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Failed> {
        self.add(mix(self.key, value.serialize(self.inner)?));
        Ok(())
    }
});

compound!(SerializeStruct, SerializeStructVariant => {
    fn serialize_field<T>(&mut self, name: Name, value: &T) -> Result<(), Failed>
    where
        T: Serialize + ?Sized,
    {
        self.add(mix(text(name), value.serialize(self.inner)?));
        Ok(())
    }

    fn skip_field(&mut self, name: Name) -> Result<(), Failed> {
        self.add(Kind::Skipped.of(text(name)));
        Ok(())
    }
});

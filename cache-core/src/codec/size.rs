//! An estimate of the memory that a value takes, from what `Serialize` shows of it.

use std::fmt;

use serde::{Serialize, Serializer, ser};

use super::format::{MAX_DEPTH, without_panic};

/// A pointer, a length and a capacity, and what the allocator adds to a block.
const COLLECTION: usize = 40;
/// What a map takes for each entry besides its key and value, mostly as empty places.
const MAP_ENTRY: usize = 16;
/// The walk stops here, since shared pointers can show far more than they hold.
const MOST: usize = u32::MAX as usize / 2;

/// If the value fails to serialize or nests too deep, it is what was seen until then.
pub(crate) fn size_of_serialized<T: Serialize>(value: &T) -> usize {
    let mut size = Size::default();
    size.walk(&mut |size| value.serialize(size));
    size.bytes.max(size_of::<T>())
}

#[derive(Default)]
struct Size {
    bytes: usize,
    depth: u32,
}

type Done = fmt::Result;
type Name = &'static str;

impl Size {
    fn walk(&mut self, serialize: &mut dyn FnMut(&mut Self) -> Done) {
        without_panic(|| serialize(self).ok());
    }

    #[inline]
    fn add(&mut self, bytes: usize) -> Done {
        self.bytes += bytes;
        Ok(())
    }

    #[inline]
    fn open(&mut self, bytes: usize) -> Result<&mut Self, fmt::Error> {
        self.bytes += bytes;
        self.depth += 1;
        match self.depth <= MAX_DEPTH && self.bytes < MOST {
            true => Ok(self),
            false => Err(fmt::Error),
        }
    }

    #[inline]
    fn close(&mut self) -> Done {
        self.depth -= 1;
        Ok(())
    }

    #[inline]
    fn wrap<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        value.serialize(self.open(0)?)?;
        self.close()
    }

    /// A field takes its own size at least, even if it shows less, as `None` does.
    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        let least = self.bytes + size_of_val(value);
        value.serialize(&mut *self)?;
        self.bytes = self.bytes.max(least);
        Ok(())
    }
}

macro_rules! methods {
    ($($method:ident($($argument:tt: $type:ty),*) -> $output:ty = $step:ident($with:expr);)*) => {$(
        #[inline]
        fn $method(self, $($argument: $type),*) -> Result<$output, fmt::Error> {
            self.$step($with)
        }
    )*};
}

impl Serializer for &mut Size {
    type Ok = ();
    type Error = fmt::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    methods! {
        serialize_bool(_: bool) -> () = add(1);
        serialize_i8(_: i8) -> () = add(1);
        serialize_i16(_: i16) -> () = add(2);
        serialize_i32(_: i32) -> () = add(4);
        serialize_i64(_: i64) -> () = add(8);
        serialize_i128(_: i128) -> () = add(16);
        serialize_u8(_: u8) -> () = add(1);
        serialize_u16(_: u16) -> () = add(2);
        serialize_u32(_: u32) -> () = add(4);
        serialize_u64(_: u64) -> () = add(8);
        serialize_u128(_: u128) -> () = add(16);
        serialize_f32(_: f32) -> () = add(4);
        serialize_f64(_: f64) -> () = add(8);
        serialize_char(_: char) -> () = add(4);
        serialize_str(text: &str) -> () = add(COLLECTION + text.len());
        serialize_bytes(bytes: &[u8]) -> () = add(COLLECTION + bytes.len());
        serialize_none() -> () = add(8);
        serialize_unit() -> () = add(0);
        serialize_unit_struct(_: Name) -> () = add(0);
        serialize_unit_variant(_: Name, _: u32, _: Name) -> () = add(1);
        serialize_seq(_: Option<usize>) -> Self = open(COLLECTION);
        serialize_map(_: Option<usize>) -> Self = open(COLLECTION);
        serialize_tuple(_: usize) -> Self = open(0);
        serialize_tuple_struct(_: Name, _: usize) -> Self = open(0);
        serialize_tuple_variant(_: Name, _: u32, _: Name, _: usize) -> Self = open(8);
        serialize_struct(_: Name, _: usize) -> Self = open(0);
        serialize_struct_variant(_: Name, _: u32, _: Name, _: usize) -> Self = open(8);
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.wrap(value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Done {
        self.wrap(value)
    }

    #[inline]
    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, value: &T) -> Done
    where
        T: Serialize + ?Sized,
    {
        self.wrap(value)
    }

    /// The compact forms of ids and addresses are closer to what they take in memory.
    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! compounds {
    ($($trait:ident { $($method:ident($($name:ty)?) |$size:ident, $value:ident| $body:expr;)+ })*) => {$(
        impl ser::$trait for &mut Size {
            type Ok = ();
            type Error = fmt::Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? $value: &T) -> Done {
                let $size = &mut **self;
                $body
            })+

            #[inline]
            fn end(self) -> Done {
                self.close()
            }
        }
    )*};
}

// The elements of a collection come as references, whose own size says nothing.
compounds! {
    SerializeSeq { serialize_element() |size, value| value.serialize(size); }
    SerializeTuple { serialize_element() |size, value| size.field(value); }
    SerializeTupleStruct { serialize_field() |size, value| size.field(value); }
    SerializeTupleVariant { serialize_field() |size, value| size.field(value); }
    SerializeStruct { serialize_field(Name) |size, value| size.field(value); }
    SerializeStructVariant { serialize_field(Name) |size, value| size.field(value); }
    SerializeMap {
        serialize_key() |size, key| size.add(MAP_ENTRY).and_then(|()| key.serialize(size));
        serialize_value() |size, value| value.serialize(size);
    }
}

//! The size of a value, from what `Serialize` shows of it.
//!
//! Each part of a value takes some bytes *in place*, in whatever holds it, and may own more on the
//! heap. The serializer returns the former and sums up the latter.

use std::{
    any::{Any, type_name},
    fmt,
    mem::needs_drop,
    ptr,
};

use foldhash::HashSet;
use serde::{Serialize, Serializer, ser};
use serde_json::{Map, Value};

use super::layout::{HANDLE, Layout, block};
use crate::{
    base::value::view_any,
    codec::format::{MAX_DEPTH, stack_position, without_panic},
};

const POINTER: usize = size_of::<usize>();

/// A field that took this many steps is remembered, in case an `Arc` leads to it again.
const STEPS_TO_REMEMBER: usize = 32;

/// That depends on serde_json's feature `preserve_order`.
const JSON_OBJECT: Layout = if size_of::<Map<String, Value>>() == HANDLE {
    Layout::Tree
} else {
    Layout::HashTable
};

/// Measures the values of one type. Only one small function is compiled for each type.
#[derive(Clone, Copy)]
pub(crate) struct SerializedSize(fn(&dyn Any, &mut Walk) -> InPlace);

impl SerializedSize {
    pub const fn new<T: Serialize + 'static>() -> Self {
        fn visit<T: Serialize + 'static>(value: &dyn Any, walk: &mut Walk) -> InPlace {
            view_any::<T>(value).serialize(walk)
        }
        Self(visit::<T>)
    }

    /// If the value fails to serialize, nests too deep or passes `most`, it is what was seen until then.
    pub fn of(self, value: &dyn Any, most: usize) -> usize {
        let mut walk = Walk {
            heap: 0,
            most,
            depth: 0,
            steps: 0,
            counted: None,
            stack_start: stack_position(),
        };
        let size = size_of_val(value);
        if let Some(shown) = without_panic(|| self.0(value, &mut walk).ok()) {
            walk.heap += behind_pointer(size, shown);
        }
        size + walk.heap
    }
}

/// A part that shows more in place than its size keeps that on the heap, as a `Box` or an `Arc` does.
fn behind_pointer(size: usize, shown: usize) -> usize {
    if size == POINTER && shown > size {
        block(shown + POINTER)
    } else {
        shown.saturating_sub(size)
    }
}

struct Walk {
    heap: usize,
    most: usize,
    depth: u32,
    steps: usize,
    /// The addresses of the large fields so far.
    counted: Option<HashSet<usize>>,
    stack_start: usize,
}

type InPlace = Result<usize, fmt::Error>;
type Name = &'static str;

impl Walk {
    /// Visits a part whose real size is known.
    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, value: &T) -> InPlace {
        let size = size_of_val(value);
        if !needs_drop::<T>() {
            // It may be a reference to the real field. A date or a decimal only shows as text.
            if align_of_val(value) >= align_of::<usize>() {
                value.serialize(&mut *self)?;
            }
            return Ok(size);
        }
        let address = ptr::from_ref(value).addr();
        if !self.has_counted(address) {
            let steps_before = self.steps;
            let shown = value.serialize(&mut *self)?;
            self.note_field(address, size, shown, self.steps - steps_before);
        }
        Ok(size)
    }

    #[inline]
    fn has_counted(&self, address: usize) -> bool {
        let counted = self.counted.as_ref();
        counted.is_some_and(|counted| counted.contains(&address))
    }

    fn note_field(&mut self, address: usize, size: usize, shown: usize, steps: usize) {
        self.heap += behind_pointer(size, shown);
        if steps >= STEPS_TO_REMEMBER && !self.is_temporary(address) {
            self.counted.get_or_insert_default().insert(address);
        }
    }

    /// A `Serialize` may make a field up as it goes. The next one then has the same address.
    fn is_temporary(&self, address: usize) -> bool {
        let here = stack_position();
        (here.min(self.stack_start)..here.max(self.stack_start)).contains(&address)
    }

    #[inline]
    fn text(&mut self, length: usize) -> InPlace {
        self.heap += block(length);
        Ok(HANDLE)
    }

    fn open(&mut self, layout: Option<Layout>, tag: usize) -> Result<Parts<'_>, fmt::Error> {
        self.depth += 1;
        self.steps += 1;
        if self.depth > MAX_DEPTH || self.heap > self.most || self.steps > self.most {
            return Err(fmt::Error);
        }
        Ok(Parts {
            walk: self,
            layout,
            count: 0,
            key: 0,
            bytes: tag,
            align: 1,
        })
    }

    #[inline]
    fn wrap<T: Serialize + ?Sized>(&mut self, tag: usize, value: &T) -> InPlace {
        let mut parts = self.open(None, tag)?;
        parts.field(value)?;
        parts.close()
    }
}

/// The fields of a struct, a tuple or a variant, or the items of a collection.
struct Parts<'a> {
    walk: &'a mut Walk,
    /// `None` if the parts are in place.
    layout: Option<Layout>,
    count: usize,
    /// The largest key of a map.
    key: usize,
    /// The sum of the fields, or the largest item: each variant of an enum takes as much as that.
    bytes: usize,
    align: usize,
}

impl Parts<'_> {
    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        self.bytes += self.walk.field(value)?;
        self.align = self.align.max(align_of_val(value));
        Ok(())
    }

    /// The items of a collection come as references, whose own size says nothing.
    #[inline]
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        let mut size = value.serialize(&mut *self.walk)?;
        let id = typeid::of::<T>();
        if id == typeid::of::<&Value>() || id == typeid::of::<Value>() {
            size = size_of::<Value>();
        }
        self.count += 1;
        self.bytes = self.bytes.max(size);
        Ok(())
    }

    fn close(self) -> InPlace {
        self.walk.depth -= 1;
        let Some(layout) = self.layout else {
            return Ok(self.bytes.next_multiple_of(self.align));
        };
        self.walk.steps += self.count;
        self.walk.heap += layout.heap(self.count, self.key + self.bytes);
        Ok(layout.handle())
    }
}

macro_rules! scalars {
    ($($method:ident($($type:ty),*) = $size:expr;)*) => {$(
        #[inline]
        fn $method(self, $(_: $type),*) -> InPlace {
            Ok($size)
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($type:ty),*) = $layout:expr, $tag:expr;)*) => {$(
        #[inline]
        fn $method(self, $(_: $type),*) -> Result<Parts<'a>, fmt::Error> {
            self.open($layout, $tag)
        }
    )*};
}

impl<'a> Serializer for &'a mut Walk {
    type Ok = usize;
    type Error = fmt::Error;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    scalars! {
        serialize_bool(bool) = 1;
        serialize_i8(i8) = 1;
        serialize_i16(i16) = 2;
        serialize_i32(i32) = 4;
        serialize_i64(i64) = 8;
        serialize_i128(i128) = 16;
        serialize_u8(u8) = 1;
        serialize_u16(u16) = 2;
        serialize_u32(u32) = 4;
        serialize_u64(u64) = 8;
        serialize_u128(u128) = 16;
        serialize_f32(f32) = 4;
        serialize_f64(f64) = 8;
        serialize_char(char) = 4;
        serialize_none() = POINTER;
        serialize_unit() = 0;
        serialize_unit_struct(Name) = 0;
        serialize_unit_variant(Name, u32, Name) = 1;
    }

    compounds! {
        serialize_seq(Option<usize>) = Some(Layout::List), 0;
        serialize_tuple(usize) = None, 0;
        serialize_tuple_struct(Name, usize) = None, 0;
        serialize_tuple_variant(Name, u32, Name, usize) = None, 1;
        serialize_struct(Name, usize) = None, 0;
        serialize_struct_variant(Name, u32, Name, usize) = None, 1;
    }

    #[inline]
    fn serialize_str(self, text: &str) -> InPlace {
        self.text(text.len())
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> InPlace {
        self.text(bytes.len())
    }

    /// A type that owns memory has a pointer, whose null stands for `None`.
    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> InPlace {
        self.wrap(usize::from(!needs_drop::<T>()), value)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> InPlace {
        self.wrap(0, value)
    }

    #[inline]
    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, value: &T) -> InPlace
    where
        T: Serialize + ?Sized,
    {
        self.wrap(1, value)
    }

    /// The standard maps use `collect_map`. A map of unknown length is a struct with `flatten`.
    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Parts<'a>, fmt::Error> {
        match length {
            Some(_) => self.open(Some(JSON_OBJECT), 0),
            None => self.open(None, 0),
        }
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> InPlace {
        let layout = Layout::named(type_name::<I>()).unwrap_or(Layout::List);
        let mut parts = self.open(Some(layout), 0)?;
        if typeid::of::<I::Item>() == typeid::of::<&u8>() {
            // A buffer may be large, and need not be read.
            parts.count = items.into_iter().count();
            parts.bytes = 1;
            return parts.close();
        }
        for item in items {
            parts.item(&item)?;
        }
        parts.close()
    }

    fn collect_map<K, V, I>(self, entries: I) -> InPlace
    where
        K: Serialize,
        V: Serialize,
        I: IntoIterator<Item = (K, V)>,
    {
        let layout = Layout::named(type_name::<I>()).unwrap_or(Layout::HashTable);
        let mut parts = self.open(Some(layout), 0)?;
        for (key, value) in entries {
            ser::SerializeMap::serialize_entry(&mut parts, &key, &value)?;
        }
        parts.close()
    }

    /// The compact forms of ids and addresses are closer to what they take in memory.
    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! parts {
    ($($trait:ident::$method:ident($($name:ty)?) = $step:ident;)*) => {$(
        impl ser::$trait for Parts<'_> {
            type Ok = usize;
            type Error = fmt::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> fmt::Result {
                self.$step(value)
            }

            #[inline]
            fn end(self) -> InPlace {
                self.close()
            }
        }
    )*};
}

parts! {
    SerializeSeq::serialize_element() = item;
    SerializeTuple::serialize_element() = field;
    SerializeTupleStruct::serialize_field() = field;
    SerializeTupleVariant::serialize_field() = field;
    SerializeStruct::serialize_field(Name) = field;
    SerializeStructVariant::serialize_field(Name) = field;
}

impl ser::SerializeMap for Parts<'_> {
    type Ok = usize;
    type Error = fmt::Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> fmt::Result {
        if self.layout.is_none() {
            return self.field(key);
        }
        self.key = self.key.max(key.serialize(&mut *self.walk)?);
        Ok(())
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        match self.layout {
            Some(_) => self.item(value),
            None => self.field(value),
        }
    }

    #[inline]
    fn end(self) -> InPlace {
        self.close()
    }
}

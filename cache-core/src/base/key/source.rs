//! Makes a key through `Deserialize`, from a source of integers and text.
//!
//! It asks for them in the order in which a derived `Hash` writes them.

use std::fmt;

use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, IntoDeserializer, MapAccess, SeqAccess,
    Unexpected, VariantAccess, Visitor,
};

pub(super) type Result<T> = std::result::Result<T, Unfit>;

pub(super) trait Source {
    /// Fills `bytes` with an integer, in the machine's byte order.
    fn integer(&mut self, bytes: &mut [u8]) -> Result<()>;
    fn boolean(&mut self) -> Result<bool>;
    fn character(&mut self) -> Result<char>;
    fn text(&mut self) -> Result<String>;
    fn bytes(&mut self) -> Result<Vec<u8>>;
    /// The length of a list or a map.
    fn length(&mut self) -> Result<usize>;
    /// The index of one of `count` variants.
    fn variant(&mut self, count: usize) -> Result<usize>;
    /// Comes before the items of a tuple or an array.
    fn open_tuple(&mut self, _length: usize) {}
}

/// Why the source makes no key of the type. It has no message, which could show a part of a key.
#[derive(Debug)]
pub(super) enum Unfit {
    /// The type does not take one of the integers, as `NonZeroU64` does not take zero.
    Integer,
    Other,
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("not a key of this type")
    }
}

impl std::error::Error for Unfit {}

impl de::Error for Unfit {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Other
    }

    fn invalid_value(value: Unexpected<'_>, _: &dyn de::Expected) -> Self {
        match value {
            Unexpected::Unsigned(_) | Unexpected::Signed(_) => Self::Integer,
            _ => Self::Other,
        }
    }
}

pub(super) struct Reader<'a>(pub &'a mut dyn Source);

type Name = &'static str;
type Names = &'static [Name];

macro_rules! integers {
    ($($method:ident $visit:ident $integer:ty;)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            let mut bytes = [0; size_of::<$integer>()];
            self.0.integer(&mut bytes)?;
            visitor.$visit(<$integer>::from_ne_bytes(bytes))
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Unfit;

    serde::forward_to_deserialize_any! { f32 f64 identifier ignored_any }

    integers! {
        deserialize_u8 visit_u8 u8;
        deserialize_u16 visit_u16 u16;
        deserialize_u32 visit_u32 u32;
        deserialize_u64 visit_u64 u64;
        deserialize_u128 visit_u128 u128;
        deserialize_i8 visit_i8 i8;
        deserialize_i16 visit_i16 i16;
        deserialize_i32 visit_i32 i32;
        deserialize_i64 visit_i64 i64;
        deserialize_i128 visit_i128 i128;
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Unfit::Other)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.0.boolean()?)
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_char(self.0.character()?)
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_string(self.0.text()?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_byte_buf(self.0.bytes()?)
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.0.variant(2)? {
            0 => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: Name, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: Name, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let length = self.0.length()?;
        visitor.visit_seq(self.items(length))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let length = self.0.length()?;
        visitor.visit_map(self.items(length))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        self.0.open_tuple(length);
        visitor.visit_seq(self.items(length))
    }

    fn deserialize_tuple_struct<V>(self, _: Name, length: usize, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        visitor.visit_seq(self.items(length))
    }

    fn deserialize_struct<V>(self, _: Name, fields: Names, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        visitor.visit_seq(self.items(fields.len()))
    }

    fn deserialize_enum<V>(self, _: Name, variants: Names, visitor: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        let index = self.0.variant(variants.len())?;
        visitor.visit_enum(Variant {
            index,
            content: self,
        })
    }

    /// A `Uuid` hashes its bytes, and not its text.
    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'a> Reader<'a> {
    fn items(self, left: usize) -> Items<'a> {
        Items {
            source: self.0,
            left,
        }
    }
}

struct Items<'a> {
    source: &'a mut dyn Source,
    left: usize,
}

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Unfit;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(Reader(self.source)).map(Some)
    }
}

impl<'de> MapAccess<'de> for Items<'_> {
    type Error = Unfit;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(Reader(self.source))
    }
}

struct Variant<'a> {
    index: usize,
    content: Reader<'a>,
}

impl<'a, 'de> EnumAccess<'de> for Variant<'a> {
    type Error = Unfit;
    type Variant = Reader<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Reader<'a>)> {
        let variant = seed.deserialize(self.index.into_deserializer())?;
        Ok((variant, self.content))
    }
}

impl<'de> VariantAccess<'de> for Reader<'_> {
    type Error = Unfit;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self.items(length))
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(self.items(fields.len()))
    }
}

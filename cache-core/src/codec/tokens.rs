//! MessagePack one token at a time, with limits on depth and on claimed lengths.

use std::fmt;

use rmp::Marker;

use super::format::MAX_DEPTH;

/// The bytes are not a value of the type. It has no message, which could show a part of the value.
#[derive(Debug)]
pub(super) struct Malformed;

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("malformed")
    }
}

impl std::error::Error for Malformed {}

impl serde::de::Error for Malformed {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

/// A plain value, or the length of what follows.
#[derive(Clone, Copy)]
pub(super) enum Token<'de> {
    Nil,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    F32(f32),
    F64(f64),
    Text(&'de str),
    Binary(usize),
    Array(usize),
    Map(usize),
}

pub(super) struct Tokens<'de> {
    input: &'de [u8],
    /// Lists of `u8` were written as binary, so a visitor that takes anything gets binary as a list.
    pub has_packed_lists: bool,
    /// Binary is being read as a list, so each byte is a number.
    pub is_in_binary: bool,
    depth: u32,
    /// How many more items the value may claim to have. Each takes at least a byte.
    items: usize,
}

impl<'de> Tokens<'de> {
    pub fn new(input: &'de [u8], has_packed_lists: bool) -> Self {
        Self {
            input,
            has_packed_lists,
            is_in_binary: false,
            depth: 0,
            items: input.len(),
        }
    }

    /// Goes down a level. A collection pays for its items here, before its visitor reserves room.
    #[inline]
    pub fn enter(&mut self, items: usize) -> Result<(), Malformed> {
        self.items = self.items.checked_sub(items).ok_or(Malformed)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Malformed);
        }
        Ok(())
    }

    #[inline]
    pub fn leave(&mut self) {
        self.depth -= 1;
    }

    #[inline]
    pub fn next(&mut self) -> Result<Token<'de>, Malformed> {
        let [byte] = self.array()?;
        if self.is_in_binary {
            return Ok(Token::Unsigned(byte.into()));
        }
        match Marker::from_u8(byte) {
            Marker::FixPos(number) => Ok(Token::Unsigned(number.into())),
            Marker::FixStr(length) => self.take_text(length.into()),
            marker => self.after(marker),
        }
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'de str, Malformed> {
        match self.next()? {
            Token::Text(text) => Ok(text),
            _ => Err(Malformed),
        }
    }

    /// Takes the next token if it is this short text, which spares checking it for UTF-8.
    #[inline]
    pub fn skip_text(&mut self, text: &str) -> bool {
        let Some((&marker, rest)) = self.input.split_first() else {
            return false;
        };
        let has_its_length =
            matches!(Marker::from_u8(marker), Marker::FixStr(n) if usize::from(n) == text.len());
        if has_its_length && let Some(rest) = rest.strip_prefix(text.as_bytes()) {
            self.input = rest;
            return true;
        }
        false
    }

    /// Takes the next token if it is nil.
    #[inline]
    pub fn skip_nil(&mut self) -> bool {
        if !self.is_in_binary
            && let Some(rest) = self.input.strip_prefix(&[Marker::Null.to_u8()])
        {
            self.input = rest;
            return true;
        }
        false
    }

    /// Takes the next token if it is binary.
    pub fn binary(&mut self) -> Option<&'de [u8]> {
        let before = self.input;
        if let Ok(Token::Binary(length)) = self.next()
            && let Ok(bytes) = self.take(length)
        {
            return Some(bytes);
        }
        self.input = before;
        None
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'de [u8], Malformed> {
        self.input.split_off(..length).ok_or(Malformed)
    }

    #[inline]
    fn take_text(&mut self, length: usize) -> Result<Token<'de>, Malformed> {
        let text = str::from_utf8(self.take(length)?);
        text.map(Token::Text).or(Err(Malformed))
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.input.split_first_chunk().ok_or(Malformed)?;
        self.input = rest;
        Ok(*bytes)
    }

    #[inline]
    fn after(&mut self, marker: Marker) -> Result<Token<'de>, Malformed> {
        macro_rules! read {
            ($number:ty) => {
                <$number>::from_be_bytes(self.array()?)
            };
        }
        let length = match marker {
            Marker::FixArray(length) | Marker::FixMap(length) => length.into(),
            Marker::Str8 | Marker::Bin8 => read!(u8).into(),
            Marker::Str16 | Marker::Bin16 | Marker::Array16 | Marker::Map16 => read!(u16).into(),
            Marker::Str32 | Marker::Bin32 | Marker::Array32 | Marker::Map32 => read!(u32) as usize,
            _ => 0,
        };
        Ok(match marker {
            Marker::Null => Token::Nil,
            Marker::True => Token::Bool(true),
            Marker::False => Token::Bool(false),
            Marker::U8 => Token::Unsigned(read!(u8).into()),
            Marker::U16 => Token::Unsigned(read!(u16).into()),
            Marker::U32 => Token::Unsigned(read!(u32).into()),
            Marker::U64 => Token::Unsigned(read!(u64)),
            Marker::FixNeg(number) => Token::Signed(number.into()),
            Marker::I8 => Token::Signed(read!(i8).into()),
            Marker::I16 => Token::Signed(read!(i16).into()),
            Marker::I32 => Token::Signed(read!(i32).into()),
            Marker::I64 => Token::Signed(read!(i64)),
            Marker::F32 => Token::F32(read!(f32)),
            Marker::F64 => Token::F64(read!(f64)),
            Marker::Str8 | Marker::Str16 | Marker::Str32 => self.take_text(length)?,
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => Token::Binary(length),
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => Token::Array(length),
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => Token::Map(length),
            _ => return Err(Malformed),
        })
    }
}

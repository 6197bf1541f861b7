//! The values that are bound to a query.
//!
//! sqlx has no way to read them back. So this file relies on how it keeps them, and its tests fail
//! if that changes.

use std::{
    cell::Cell,
    fmt::{self, Write},
};

use bytes::Buf;
use sqlx::{
    Arguments, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgArguments, PgTypeInfo},
};

use crate::schema::KeyType;

/// The arguments as they go to the server: each is a length, and then that many bytes.
pub(super) struct Bound(Vec<u8>);

/// An argument that copies those before it.
struct Copier<'a>(&'a Cell<Vec<u8>>);

impl Type<Postgres> for Copier<'_> {
    fn type_info() -> PgTypeInfo {
        <bool as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Copier<'_> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        self.0.set(buffer.to_vec());
        Ok(IsNull::Yes)
    }
}

impl Bound {
    pub fn copy(arguments: Option<&PgArguments>) -> Self {
        let bytes = Cell::default();
        if let Some(arguments) = arguments {
            _ = Arguments::add(&mut arguments.clone(), Copier(&bytes));
        }
        Self(bytes.take())
    }

    /// The values of `$number` as text, without nulls. `None` if they are not of that type.
    pub fn values(&self, number: usize, of: KeyType, is_array: bool) -> Option<Vec<Vec<u8>>> {
        let mut rest = &self.0[..];
        for _ in 1..number {
            take_value(&mut rest)?;
        }
        let mut elements = Vec::from_iter(take_value(&mut rest)?);
        if is_array && let Some(array) = elements.pop() {
            elements = elements_of(array)?;
        }
        elements
            .into_iter()
            .map(|bytes| as_text(bytes, of))
            .collect()
    }
}

/// The inner `None` is a null.
fn take_value<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(rest.try_get_i32().ok()?) {
        Ok(len) => rest.split_off(..len).map(Some),
        Err(_) => Some(None),
    }
}

fn elements_of(mut array: &[u8]) -> Option<Vec<&[u8]>> {
    // The header goes on with flags and a type, and then has two numbers for each dimension.
    let dimensions = usize::from(u8::try_from(array.try_get_i32().ok()?).ok()?);
    array.split_off(..8 + 8 * dimensions)?;
    let mut elements = Vec::new();
    while !array.is_empty() {
        elements.extend(take_value(&mut array)?);
    }
    Some(elements)
}

fn as_text(mut bytes: &[u8], of: KeyType) -> Option<Vec<u8>> {
    match (of, bytes.len()) {
        (KeyType::Integer, len @ (2 | 4 | 8)) => Some(bytes.get_int(len).to_string().into()),
        (KeyType::Uuid, 16) => {
            let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
            Some(
                groups
                    .map(|group| hex::encode(&bytes[group]))
                    .join("-")
                    .into(),
            )
        }
        (KeyType::Text, _) => Some(bytes.to_vec()),
        _ => None,
    }
}

/// A text that differs whenever the arguments' types do.
pub(super) fn signature(arguments: Option<&PgArguments>) -> String {
    /// `Debug` shows the types, and then a buffer with the values.
    struct UpToValues(String);
    impl Write for UpToValues {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if text == "PgArgumentBuffer" {
                Err(fmt::Error)
            } else {
                Ok(())
            }
        }
    }

    let mut signature = UpToValues(String::new());
    _ = write!(signature, "{arguments:?}");
    signature.0
}

#[cfg(test)]
mod tests {
    use super::*;

    macro_rules! arguments {
        ($($value:expr),*) => {{
            let mut arguments = PgArguments::default();
            $(Arguments::add(&mut arguments, $value).unwrap();)*
            arguments
        }};
    }

    #[test]
    fn bound_values_are_read_back() {
        let id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
        let uuid = uuid::Uuid::parse_str(id).unwrap();
        let list = vec![Some(1_i64 << 40), None, Some(-2)];
        let arguments = arguments![1.5, -7_i16, None::<i32>, "é", uuid, list, [""; 0]];
        let bound = Bound::copy(Some(&arguments));
        let values = |number, of, is_array| {
            let values = bound.values(number, of, is_array).unwrap();
            Vec::from_iter(
                values
                    .into_iter()
                    .map(|bytes| String::from_utf8(bytes).unwrap()),
            )
        };
        assert_eq!(values(2, KeyType::Integer, false), ["-7"]);
        assert_eq!(values(3, KeyType::Integer, false), [""; 0]);
        assert_eq!(values(4, KeyType::Text, false), ["é"]);
        assert_eq!(values(5, KeyType::Uuid, false), [id]);
        assert_eq!(values(6, KeyType::Integer, true), ["1099511627776", "-2"]);
        assert_eq!(values(7, KeyType::Text, true), [""; 0]);
        assert_eq!(bound.values(5, KeyType::Integer, false), None);
        assert_eq!(bound.values(9, KeyType::Text, false), None);
    }

    #[test]
    fn a_signature_follows_the_types_and_not_the_values() {
        let of = |arguments| signature(Some(&arguments));
        assert_eq!(of(arguments![1_i64, "a"]), of(arguments![2_i64, "bc"]));
        assert_ne!(of(arguments![1_i64, "a"]), of(arguments![1.0, "a"]));
    }
}

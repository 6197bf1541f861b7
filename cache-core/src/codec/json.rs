//! A payload as JSON, for people to read. It needs no knowledge of the value's type.

use serde_json::json;

use super::{
    compress::decompress,
    format::{self, Format},
    tokens::{Malformed, Token, Tokens},
};

/// The value in an entry's [payload](crate::l2::format::Stored::payload), if that is MessagePack.
///
/// Binary becomes a list of numbers, and a map's key that is no string becomes its own JSON in a
/// string. A float that is not finite becomes a string too.
pub fn payload_as_json(payload: &[u8]) -> Option<String> {
    let plain = decompress(payload, usize::MAX)?;
    let (format, _, body) = format::split(&plain)?;
    if !matches!(format, Format::Msgpack | Format::PackedMsgpack) {
        return None;
    }
    let mut text = String::new();
    write(&mut Tokens::new(body, false), false, &mut text).ok()?;
    Some(text)
}

/// Inside a key, further keys stay unquoted, since each round of quoting doubles the backslashes.
fn write(tokens: &mut Tokens<'_>, is_in_key: bool, out: &mut String) -> Result<(), Malformed> {
    let plain = match tokens.next()? {
        Token::Nil => json!(null),
        Token::Bool(value) => json!(value),
        Token::Unsigned(number) => json!(number),
        Token::Signed(number) => json!(number),
        Token::F32(number) if number.is_finite() => {
            *out += &serde_json::to_string(&number).or(Err(Malformed))?;
            return Ok(());
        }
        Token::F64(number) if number.is_finite() => json!(number),
        Token::F32(number) => json!(number.to_string()),
        Token::F64(number) => json!(number.to_string()),
        Token::Text(text) => json!(text),
        Token::Binary(length) => json!(tokens.take(length)?),
        Token::Array(length) => {
            return write_items(tokens, length, ['[', ']'], out, &|tokens, out| {
                write(tokens, is_in_key, out)
            });
        }
        Token::Map(length) => {
            return write_items(tokens, length, ['{', '}'], out, &|tokens, out| {
                let mut key = String::new();
                write(tokens, true, &mut key)?;
                if !is_in_key && !key.starts_with('"') {
                    key = json!(key).to_string();
                }
                out.extend([&key, ":"]);
                write(tokens, is_in_key, out)
            });
        }
    };
    *out += &plain.to_string();
    Ok(())
}

fn write_items(
    tokens: &mut Tokens<'_>,
    length: usize,
    [open, close]: [char; 2],
    out: &mut String,
    write_item: &dyn Fn(&mut Tokens<'_>, &mut String) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    tokens.enter(length)?;
    out.push(open);
    for index in 0..length {
        if index > 0 {
            out.push(',');
        }
        write_item(tokens, out)?;
    }
    out.push(close);
    tokens.leave();
    Ok(())
}

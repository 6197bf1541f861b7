//! The payload of a write-behind update. Released builds read it too, so it is always plain
//! MessagePack, and rmp-serde's reader, which allows a type to change more, reads it.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    digest::digest,
    format::{self, Format, Refusal, without_panic},
    guard,
};

/// Appends the payload of `update`, whose encoding may take `max_size` bytes.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(
    update: &T,
    out: &mut Vec<u8>,
    max_size: usize,
) -> Result<(), Refusal> {
    let start = out.len();
    let written = digest(update).ok_or(Refusal::Lossy)?;
    format::write(Format::Msgpack, written, out, max_size, &|writer| {
        writer.serialize(update)
    })?;
    let read = decode::<T>(&out[start..]).and_then(|(copy, _)| digest(&copy));
    if read != Some(written) {
        return Err(Refusal::Lossy);
    }
    Ok(())
}

/// The update, and the digest that it had when it was written.
pub(crate) fn decode<T: DeserializeOwned>(payload: &[u8]) -> Option<(T, u64)> {
    let (Format::Msgpack, digest, body) = format::split(payload)? else {
        return None;
    };
    let mut msgpack = rmp_serde::Deserializer::from_read_ref(body).with_human_readable();
    let update = without_panic(|| guard::deserialize(&mut msgpack, body.len()))?;
    Some((update, digest))
}

mod changes;
mod damage;
mod deploys;
mod format;
mod sizes;
mod values;

use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};

use super::{Codec, Refusal, ValueCodec};

const CODECS: &[Codec] = &[
    Codec::Msgpack,
    #[cfg(feature = "bincode")]
    Codec::Bincode,
];

trait Stored: Serialize + DeserializeOwned + Send + Sync + 'static {}
impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Stored for T {}

fn encode<T: Stored>(
    codec: Codec,
    value: &T,
    out: &mut Vec<u8>,
    max_size: usize,
) -> Result<(), Refusal> {
    let mut of_type = ValueCodec::of::<T>();
    of_type.codec = codec;
    of_type.encode(value, out, max_size)
}

fn payload<T: Stored>(codec: Codec, value: &T) -> Result<Vec<u8>, Refusal> {
    let mut out = Vec::new();
    encode(codec, value, &mut out, usize::MAX).map(|()| out)
}

fn decode<T: Stored>(payload: &[u8]) -> Option<T> {
    let value = ValueCodec::of::<T>().decode(payload, usize::MAX)?;
    Arc::into_inner(value.downcast().unwrap())
}

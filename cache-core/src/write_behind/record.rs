//! An update as a journal stores it: a format byte, then a MessagePack payload of key and update.
//!
//! Unlike an entry, an update can't be loaded again. So what a release wrote has to open in every
//! later one, and a build must not deliver a record of which it would lose a part.

use std::collections::HashMap;

use rmpv::Value;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    base::error::Error,
    codec::{self, Refusal, journal},
};

const FORMAT: u8 = 1;
/// The format, the codec and the digest.
const HEADER: usize = 10;
const LARGEST: usize = 1 << 20;

pub(super) fn encode<T: Serialize + DeserializeOwned>(update: &T) -> Result<Vec<u8>, Error> {
    encode_within(update, LARGEST)
        .map_err(|refusal| Error::invalid(format_args!("the update was refused: {refusal}")))
}

/// The error says why this build can't read the record.
pub(super) fn decode<T: Serialize + DeserializeOwned>(record: &[u8]) -> Result<T, &'static str> {
    let payload = record
        .strip_prefix(&[FORMAT])
        .ok_or("is in an unknown format")?;
    let (update, digest) = journal::decode(payload).ok_or("is of other types")?;
    if codec::digest(&update) == Some(digest) || loses_nothing(record, &update) == Some(true) {
        return Ok(update);
    }
    Err("has fields that this build would drop")
}

fn encode_within<T: Serialize + DeserializeOwned>(
    update: &T,
    size: usize,
) -> Result<Vec<u8>, Refusal> {
    let mut record = vec![FORMAT];
    journal::encode(update, &mut record, size)?;
    Ok(record)
}

/// Serde fills in a field that an older build lacked, which is welcome. It also skips one that a
/// newer build added, and during a deploy both builds take from the same journal.
fn loses_nothing<T: Serialize + DeserializeOwned>(record: &[u8], update: &T) -> Option<bool> {
    let kept = count_scalars(&encode_within(update, usize::MAX).ok()?)?;
    let is_kept = |(scalar, count)| kept.get(scalar) >= Some(count);
    Some(count_scalars(record)?.iter().all(is_kept))
}

/// How often each field name and plain value occurs. Order is left out, as sets have none.
fn count_scalars(record: &[u8]) -> Option<HashMap<String, usize>> {
    let mut values = vec![rmpv::decode::read_value(&mut record.get(HEADER..)?).ok()?];
    let mut counts = HashMap::new();
    while let Some(value) = values.pop() {
        match value {
            Value::Array(items) => values.extend(items),
            Value::Map(pairs) => values.extend(pairs.into_iter().flat_map(<[_; 2]>::from)),
            scalar => *counts.entry(scalar.to_string()).or_default() += 1,
        }
    }
    Some(counts)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        views: u32,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        views: u64,
        #[serde(default)]
        likes: u64,
    }

    /// Serde reads a tagged enum through a buffer of its own, where no deserializer sees a skip.
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged<T> {
        Add(T),
    }

    #[test]
    fn format_1_is_pinned() {
        let golden = "016d4f038df6ab0f116b92a16107";
        let update = ("a".to_owned(), 7_u64);
        assert_eq!(hex::encode(encode(&update).unwrap()), golden);
        assert_eq!(decode(&hex::decode(golden).unwrap()), Ok(update));

        let golden = "016d4480bc05de3fd233920581a5766965777303";
        let update = (5, Old { views: 3 });
        assert_eq!(hex::encode(encode(&update).unwrap()), golden);
        assert_eq!(decode(&hex::decode(golden).unwrap()), Ok(update));
    }

    #[test]
    fn an_added_field_is_filled_in_by_the_new_build_and_never_dropped_by_the_old() {
        let old = || Old { views: 3 };
        let new = |likes| New { views: 3, likes };
        assert_eq!(decode(&encode(&old()).unwrap()), Ok(new(0)));
        assert_eq!(
            decode(&encode(&Tagged::Add(old())).unwrap()),
            Ok(Tagged::Add(new(0)))
        );

        let refusal = "has fields that this build would drop";
        assert_eq!(decode::<Old>(&encode(&new(3)).unwrap()), Err(refusal));
        let tagged = encode(&Tagged::Add(new(3))).unwrap();
        assert_eq!(decode::<Tagged<Old>>(&tagged), Err(refusal));
    }

    #[test]
    fn a_later_format_other_types_and_a_cut_record_are_refused() {
        let mut record = encode(&(5, Old { views: 3 })).unwrap();
        assert_eq!(decode::<(u8, bool)>(&record), Err("is of other types"));
        for length in 0..record.len() {
            assert!(decode::<(u8, Old)>(&record[..length]).is_err());
        }
        record[0] += 1;
        assert_eq!(decode::<(u8, Old)>(&record), Err("is in an unknown format"));
    }
}

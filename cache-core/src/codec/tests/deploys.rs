//! An entry from a build with other types is the right value or a miss.

use serde::{Deserialize, Serialize};

use super::{CODECS, Stored, decode, payload};
use crate::codec::{Codec, Print, ValueCodec};

/// One build's types. The names are the same in all, so only the fields differ.
macro_rules! build {
    ($name:ident { $($fields:tt)* }) => {
        mod $name {
            #[derive(Clone, serde::Serialize, serde::Deserialize, PartialEq, Debug)]
            pub struct Row { $($fields)* }
        }
    };
}

build!(old { pub low: u32, pub high: u32 });
build!(reordered { pub high: u32, pub low: u32 });
build!(added { low: u32, high: u32, note: Option<u32> });
build!(defaulted {
    low: u32,
    high: u32,
    #[serde(default)]
    count: u32
});
build!(sparse { low: u32, high: u32, #[serde(skip_serializing_if = "Option::is_none")] note: Option<u32> });
build!(removed { low: u32 });
build!(renamed {
    low: u32,
    #[serde(default)]
    top: u32
});
build!(signed {
    low: i32,
    high: u32
});
build!(float {
    low: f64,
    high: u32
});
build!(optional { low: Option<u32>, high: u32 });

const OLD: old::Row = old::Row { low: 1, high: 2 };

#[derive(Serialize, Deserialize)]
struct Page<T> {
    rows: Vec<Option<T>>,
}

#[track_caller]
fn assert_miss<New: Stored>(codec: Codec) {
    assert!(decode::<New>(&payload(codec, &OLD).unwrap()).is_none());
    let nested = payload(
        codec,
        &Page {
            rows: vec![Some(OLD)],
        },
    )
    .unwrap();
    assert!(decode::<Page<old::Row>>(&nested).is_some());
    assert!(decode::<Page<New>>(&nested).is_none());
}

#[test]
fn an_added_removed_renamed_or_retyped_field_is_a_miss() {
    for &codec in CODECS {
        assert_miss::<added::Row>(codec);
        assert_miss::<defaulted::Row>(codec);
        assert_miss::<sparse::Row>(codec);
        assert_miss::<removed::Row>(codec);
        assert_miss::<renamed::Row>(codec);
        assert_miss::<signed::Row>(codec);
        assert_miss::<float::Row>(codec);
        assert_miss::<optional::Row>(codec);
    }
}

#[test]
fn reordered_fields_are_never_swapped() {
    let named = decode(&payload(Codec::Msgpack, &OLD).unwrap());
    assert_eq!(named, Some(reordered::Row { low: 1, high: 2 }));
    #[cfg(feature = "bincode")]
    assert_miss::<reordered::Row>(Codec::Bincode);
}

#[test]
fn reordered_variants_are_never_swapped() {
    #[derive(Serialize, Deserialize)]
    enum Role {
        Guest,
        Admin,
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(rename = "Role")]
    enum Reordered {
        Admin,
        Guest,
    }
    for &codec in CODECS {
        let read = decode(&payload(codec, &Role::Guest).unwrap());
        assert_eq!(read, (codec == Codec::Msgpack).then_some(Reordered::Guest));
    }
}

/// Serde writes such a struct as a map, and says nothing of what it leaves out.
#[test]
fn beside_flatten_a_new_field_that_is_left_out_when_empty_is_seen_through_debug() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Old {
        #[serde(flatten)]
        row: old::Row,
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Sparse {
        #[serde(flatten)]
        row: old::Row,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u32>,
    }
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Optional {
        #[serde(flatten)]
        row: old::Row,
        #[serde(flatten)]
        size: Option<std::time::Duration>,
    }
    fn codec<T: Stored + Clone + std::fmt::Debug>() -> ValueCodec {
        let mut codec = ValueCodec::of::<Vec<T>>();
        codec.comparison.print = Some(Print::of::<Vec<T>>());
        codec
    }

    let mut bytes = Vec::new();
    (codec::<Old>().encode(&vec![Old { row: OLD }], &mut bytes, 100)).unwrap();
    assert!(codec::<Old>().decode(&bytes, 100).is_some());
    assert!(codec::<Sparse>().decode(&bytes, 100).is_none());
    assert!(codec::<Optional>().decode(&bytes, 100).is_none());

    // A documented limit, for a type without `Debug`.
    let read = decode::<Sparse>(&payload(Codec::Msgpack, &Old { row: OLD }).unwrap());
    assert_eq!(read.unwrap().note, None);
}

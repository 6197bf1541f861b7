//! The stored bytes, which builds that run side by side must agree on.

use std::{collections::BTreeMap, ffi::CString, time::Duration};

use serde::{Deserialize, Serialize};

use super::{decode, payload};
use crate::codec::{Codec, digest};

#[test]
fn golden_payloads() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct User {
        id: u64,
        name: String,
    }
    let user = User {
        id: 5,
        name: "Ada".into(),
    };
    let check = |codec, golden| {
        assert_eq!(hex::encode(payload(codec, &user).unwrap()), golden);
        assert_eq!(decode(&hex::decode(golden).unwrap()).as_ref(), Some(&user));
    };
    check(
        Codec::Msgpack,
        "7047322f13c321700d82a2696405a46e616d65a3416461",
    );
    #[cfg(feature = "bincode")]
    check(Codec::Bincode, "6247322f13c321700d0503416461");
}

#[test]
fn golden_digest_of_every_kind() {
    #[derive(Serialize)]
    struct Unit;
    #[derive(Serialize)]
    struct Newtype(u8);
    #[derive(Serialize)]
    struct Pair(u8, u8);
    #[derive(Serialize)]
    enum Variant {
        Unit,
        Newtype(u8),
        Pair(u8, u8),
        Struct {
            #[serde(skip_serializing_if = "Option::is_none")]
            skipped: Option<u8>,
        },
    }
    let value = (
        (
            -1i8, -2i16, -3i32, -4i64, -5i128, 1u8, 2u16, 3u32, 4u64, 5u128,
        ),
        (true, 0.5f32, 0.25f64, 'c', "text", CString::from(c"bytes")),
        (
            None::<u8>,
            Some(1u8),
            (),
            Unit,
            Newtype(1),
            Pair(1, 2),
            Duration::ZERO,
        ),
        vec![Variant::Unit, Variant::Newtype(1), Variant::Pair(1, 2)],
        BTreeMap::from([(1u8, Variant::Struct { skipped: None })]),
    );
    assert_eq!(digest(&value), Some(9_477_995_216_977_095_447));
}

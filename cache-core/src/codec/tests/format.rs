//! The stored bytes, which builds that run side by side must agree on.

use std::{collections::BTreeMap, ffi::CString, time::Duration};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::{decode, payload};
use crate::codec::{
    Codec, digest,
    entry::{self, Header},
};

const HEADER: Header = Header {
    token: 0x0102_0304_0506_0708,
    stamp: 0x11,
    identity: 0x22,
    fresh: Duration::from_nanos(0x33),
    life: Duration::from_nanos(0x44),
    load_time: Duration::from_nanos(0x55),
};

fn sealed(header: &Header, payload: &[u8]) -> Vec<u8> {
    let mut bytes = entry::begin();
    bytes.extend(payload);
    entry::seal(&mut bytes, header);
    bytes
}

#[test]
fn golden_entry() {
    let golden = concat!(
        "01",
        "0807060504030201",
        "c9d8e1f7f9921718",
        "1100000000000000",
        "2200000000000000",
        "3300000000000000",
        "4400000000000000",
        "5500000000000000",
        "abcd",
    );
    assert_eq!(hex::encode(sealed(&HEADER, &[0xab, 0xcd])), golden);
}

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

#[test]
fn an_entry_opens_unless_any_bit_or_its_length_changed() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let [token, stamp, identity, fresh, life, load_time] = [(); 6].map(|()| rng.u64(..));
        let [fresh, life, load_time] = [fresh, life, load_time].map(Duration::from_nanos);
        let header = Header {
            token,
            stamp,
            identity,
            fresh,
            life,
            load_time,
        };
        let mut payload = vec![0; rng.usize(..300)];
        rng.fill(&mut payload);

        let intact = sealed(&header, &payload);
        assert_eq!(
            entry::open(&intact),
            Some((header, &payload[..])),
            "seed {seed}"
        );
        assert_eq!(
            entry::open(&[&intact[..], &[0]].concat()),
            None,
            "seed {seed}"
        );
        for at in 0..intact.len() {
            let mut flipped = intact.clone();
            flipped[at] ^= 1 << rng.u8(..8);
            assert_eq!(entry::open(&flipped), None, "seed {seed}");
            assert_eq!(entry::open(&intact[..at]), None, "seed {seed}");
        }
    }
}

#[test]
fn an_endless_life_is_cut_and_does_not_wrap() {
    let bytes = sealed(
        &Header {
            life: Duration::MAX,
            ..HEADER
        },
        &[],
    );
    assert_eq!(
        entry::open(&bytes).unwrap().0.life,
        Duration::from_nanos(u64::MAX)
    );
}

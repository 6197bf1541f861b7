//! A value comes back equal, or is refused.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap, HashSet},
    ffi::CString,
    fmt::Debug,
    net::IpAddr,
    time::Duration,
};

use chrono::{DateTime, NaiveDate};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;
use uuid::Uuid;

use super::{CODECS, Stored, decode, encode, payload};
use crate::codec::{Codec, Refusal, digest};

trait Value: Stored + PartialEq + Debug {}
impl<T: Stored + PartialEq + Debug> Value for T {}

#[track_caller]
fn all_carry(value: impl Value) {
    for &codec in CODECS {
        assert_eq!(
            decode(&payload(codec, &value).unwrap()).as_ref(),
            Some(&value)
        );
    }
}

#[track_caller]
fn only_msgpack_carries(value: impl Value) {
    let bytes = payload(Codec::Msgpack, &value).unwrap();
    assert_eq!(decode(&bytes).as_ref(), Some(&value));
    #[cfg(feature = "bincode")]
    assert_eq!(payload(Codec::Bincode, &value), Err(Refusal::Lossy));
}

#[test]
fn plain_data_is_carried() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Marker;
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    enum Shape {
        Dot,
        Circle(u8),
        Line(i8, i8),
        Box { side: u16 },
    }
    all_carry(());
    all_carry((Marker, true, 'é', u128::MAX, i128::MIN, i64::MIN, 0.1f32));
    all_carry([
        Shape::Dot,
        Shape::Circle(1),
        Shape::Line(-1, 1),
        Shape::Box { side: 2 },
    ]);
    all_carry((
        String::from("a\0語"),
        vec![0u8, 255],
        CString::from(c"bytes"),
    ));
    all_carry((None::<u8>, Some(Duration::MAX), vec![(); 1000]));
}

#[test]
fn ids_times_and_decimals_are_carried() {
    all_carry(Uuid::from_u128(0x1234_5678 << 70));
    all_carry(DateTime::from_timestamp(1_700_000_000, 123_456_789).unwrap());
    all_carry(DateTime::parse_from_rfc3339("2024-02-29T12:00:00+05:30").unwrap());
    all_carry(NaiveDate::from_ymd_opt(2024, 2, 29).unwrap());
    only_msgpack_carries(Decimal::new(-1_234_500, 4));
}

#[test]
fn hashed_collections_and_tuple_keys_are_carried() {
    all_carry((0..100).collect::<HashSet<u32>>());
    all_carry(
        (0..100)
            .map(|n| ((n, n.to_string()), n))
            .collect::<HashMap<_, u32>>(),
    );
}

#[test]
fn floats_keep_their_bits() {
    for &codec in CODECS {
        for float in [f64::NAN, -f64::NAN, -0.0, f64::INFINITY] {
            let back: f64 = decode(&payload(codec, &float).unwrap()).unwrap();
            assert_eq!(back.to_bits(), float.to_bits());
        }
    }
}

#[test]
fn self_describing_types_are_carried_by_msgpack() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(tag = "type")]
    enum Tagged {
        Login { from: IpAddr, session: Uuid },
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(tag = "type", content = "content")]
    enum Adjacent {
        Text(String),
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(untagged)]
    enum Untagged {
        Number(u32),
        Text(String),
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Flat {
        from: IpAddr,
        #[serde(flatten)]
        rest: BTreeMap<String, Uuid>,
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
        id: u8,
    }
    let (from, session) = (IpAddr::from([192, 0, 2, 1]), Uuid::max());
    only_msgpack_carries(json!({"a": [1, -2, 0.5, null, u64::MAX], "b": {"c": "d"}}));
    only_msgpack_carries(Tagged::Login { from, session });
    only_msgpack_carries(Adjacent::Text("a".into()));
    only_msgpack_carries([Untagged::Number(1), Untagged::Text("1".into())]);
    only_msgpack_carries(Flat {
        from,
        rest: [("a".into(), session)].into(),
    });
    only_msgpack_carries(Sparse { note: None, id: 0 });
}

#[test]
fn every_width_of_number_and_length_is_carried() {
    for bits in 0..64 {
        all_carry((1u64 << bits, (1u64 << bits) - 1, -1i64 << bits));
    }
    for length in [0, 15, 16, 31, 32, 255, 256, 65_535, 65_536] {
        all_carry(("a".repeat(length), vec![200u8; length], vec![true; length]));
        all_carry((0..length).map(|n| (n, ())).collect::<BTreeMap<_, _>>());
    }
}

#[test]
fn a_wide_number_that_is_written_narrow_is_carried() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Millis(#[serde(serialize_with = "narrow")] u128);
    fn narrow<S: Serializer>(millis: &u128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(*millis as u64)
    }
    let bytes = payload(Codec::Msgpack, &Millis(1 << 40)).unwrap();
    assert_eq!(decode(&bytes), Some(Millis(1 << 40)));
}

#[test]
fn bytes_and_lists_of_bytes_are_told_apart_where_a_type_asks_for_neither() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(untagged)]
    enum Item {
        Byte(u8),
        Text(String),
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(tag = "type")]
    enum Tagged {
        Both { list: Vec<u8>, bytes: CString },
    }
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    struct Flat {
        #[serde(flatten)]
        rest: BTreeMap<i8, Vec<u8>>,
    }
    only_msgpack_carries(vec![Item::Byte(1), Item::Text("a".into())]);
    only_msgpack_carries(Tagged::Both {
        list: vec![0xc0, 1],
        bytes: c"bytes".into(),
    });
    only_msgpack_carries(Flat {
        rest: [(-1, vec![0xc0])].into(),
    });
}

#[test]
fn what_would_come_back_changed_is_refused() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Width {
        Narrow(u8),
        Wide(u64),
    }
    #[derive(Serialize, Deserialize)]
    struct OneWay {
        #[serde(skip_deserializing)]
        total: u8,
    }
    let lossy = Err(Refusal::Lossy);
    assert_eq!(payload(Codec::Msgpack, &Some(None::<u8>)), lossy);
    assert_eq!(payload(Codec::Msgpack, &Some(json!(null))), lossy);
    assert_eq!(payload(Codec::Msgpack, &Width::Wide(1)), lossy);
    for &codec in CODECS {
        assert_eq!(payload(codec, &OneWay { total: 1 }), lossy);
    }
}

#[test]
fn a_failing_or_panicking_serializer_is_refused() {
    #[derive(Deserialize)]
    enum Broken {
        Fails,
        Panics,
    }
    impl Serialize for Broken {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            match self {
                Self::Fails => Err(serde::ser::Error::custom("no")),
                Self::Panics => panic!("no"),
            }
        }
    }
    for value in [Broken::Fails, Broken::Panics] {
        assert_eq!(digest(&value), None);
        assert_eq!(payload(Codec::Msgpack, &value), Err(Refusal::Lossy));
    }
}

#[test]
fn the_size_limit_is_exact_and_a_refusal_appends_nothing() {
    for &codec in CODECS {
        let ten_bytes = "123456789".to_owned();
        let mut out = vec![7];
        assert_eq!(
            encode(codec, &ten_bytes, &mut out, 9),
            Err(Refusal::TooLarge)
        );
        assert_eq!(out, [7]);
        assert_eq!(encode(codec, &ten_bytes, &mut out, 10), Ok(()));
        assert_eq!(decode(&out[1..]), Some(ten_bytes));
    }
}

#[test]
fn encoding_stops_at_the_size_limit() {
    thread_local!(static VISITS: Cell<usize> = const { Cell::new(0) });
    #[derive(Clone, Deserialize)]
    struct Counted;
    impl Serialize for Counted {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            VISITS.set(VISITS.get() + 1);
            serializer.serialize_u8(0)
        }
    }
    for &codec in CODECS {
        let refused = encode(codec, &vec![Counted; 1000], &mut Vec::new(), 10);
        assert_eq!(refused, Err(Refusal::TooLarge));
        assert!(VISITS.take() <= 1000 + 10, "one pass is the digest's");
    }
}

#[test]
fn near_values_have_different_digests() {
    let mut digests = vec![
        digest(&()),
        digest(&None::<u8>),
        digest(&Some(None::<u8>)),
        digest(&Some(())),
        digest(&0u8),
        digest(&0u16),
        digest(&0i8),
        digest(&0.0),
        digest(&-0.0),
        digest(""),
        digest(c""),
        digest(&("a", "bc")),
        digest(&("ab", "c")),
        digest(&vec![vec![1], vec![]]),
        digest(&vec![vec![1]]),
    ];
    for a in 0..60u8 {
        for b in 0..60u8 {
            digests.push(digest(&(a, b)));
            digests.push(digest(&BTreeMap::from([(0, a), (1, b)])));
            digests.extend((a <= b).then(|| digest(&vec![a, b])));
        }
    }
    let distinct: HashSet<_> = digests.iter().flatten().collect();
    assert_eq!(distinct.len(), digests.len());
}

//! Hostile bytes are a miss: no panic, no deep recursion, no large allocation.

use std::{collections::BTreeMap, ffi::CString, fmt};

use fastrand::Rng;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{SeqAccess, Visitor},
};

use super::{CODECS, decode, payload};
use crate::codec::{Codec, Refusal, digest, format::MAX_DEPTH};

#[derive(Serialize, Deserialize, PartialEq, Debug)]
enum Tree {
    Leaf,
    Link(Box<Tree>),
    List(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
    Pair(i64, Option<String>),
    Blob {
        bytes: CString,
        units: Vec<()>,
        list: Vec<u8>,
    },
}

fn random_tree(rng: &mut Rng, depth: u32) -> Tree {
    let children = 0..rng.usize(..4);
    let child = |rng: &mut Rng| random_tree(rng, depth - 1);
    match rng.u8(..if depth == 0 { 3 } else { 6 }) {
        0 => Tree::Leaf,
        1 => Tree::Pair(rng.i64(..), rng.bool().then(|| rng.char(..).into())),
        2 => Tree::Blob {
            bytes: c"bytes".into(),
            units: vec![(); children.end],
            list: vec![rng.u8(..); [0, 3, 2000][rng.usize(..3)]],
        },
        3 => Tree::Link(Box::new(child(rng))),
        4 => Tree::List(children.map(|_| child(rng)).collect()),
        _ => Tree::Map(children.map(|n| (n.to_string(), child(rng))).collect()),
    }
}

/// A payload of this codec around any body.
fn forge(codec: Codec, body: &[u8]) -> Vec<u8> {
    [&payload(codec, &()).unwrap()[..9], body].concat()
}

#[test]
fn a_damaged_payload_is_the_same_value_or_a_miss() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let tree = random_tree(&mut rng, 4);
        for &codec in CODECS {
            let intact = payload(codec, &tree).unwrap();
            assert_eq!(decode(&intact).as_ref(), Some(&tree), "seed {seed}");
            for _ in 0..30 {
                let cut = &intact[..rng.usize(..intact.len())];
                assert_eq!(decode::<Tree>(cut), None, "seed {seed}");

                let mut bytes = intact.clone();
                let at = rng.usize(..bytes.len());
                match rng.u8(..3) {
                    0 => bytes[at] = rng.u8(..),
                    1 => bytes.insert(at, rng.u8(0xc0..)),
                    _ => rng.fill(&mut bytes[at..]),
                }
                assert!(
                    decode::<Tree>(&bytes).is_none_or(|read| read == tree),
                    "seed {seed}"
                );
                assert_eq!(decode::<serde_json::Value>(&bytes), None, "seed {seed}");
            }
        }
    }
}

#[test]
fn endless_nesting_is_a_miss() {
    /// Recurses in MessagePack without reading a byte.
    #[derive(Serialize, Deserialize)]
    struct Chain(Option<Box<Chain>>);

    for &codec in CODECS {
        assert!(decode::<Chain>(&forge(codec, &[1; 1_000_000])).is_none());
    }
    let nested = |codec, level: &[u8]| forge(codec, &level.repeat(200_000));
    assert_eq!(
        decode::<Tree>(&nested(Codec::Msgpack, b"\x81\xa4Link")),
        None
    );
    assert_eq!(
        decode::<serde_json::Value>(&nested(Codec::Msgpack, b"\x91")),
        None
    );
    #[cfg(feature = "bincode")]
    for level in [&[1][..], &[2, 1], &[3, 1, 0]] {
        assert_eq!(decode::<Tree>(&nested(Codec::Bincode, level)), None);
    }
}

#[test]
fn a_value_may_nest_up_to_the_limit() {
    let chain = |depth| (0..depth).fold(Tree::Leaf, |tree, _| Tree::Link(Box::new(tree)));
    assert_eq!(digest(&chain(MAX_DEPTH + 1)), None);
    for &codec in CODECS {
        assert!(payload(codec, &chain(MAX_DEPTH - 1)).is_ok());
        assert_eq!(payload(codec, &chain(MAX_DEPTH + 1)), Err(Refusal::Lossy));
    }
}

#[test]
fn a_huge_claimed_length_is_a_miss() {
    /// Reserves whatever it is told, which would abort the process.
    #[derive(Serialize)]
    struct Trusting(Vec<u8>);
    impl<'de> Deserialize<'de> for Trusting {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_seq(Self(Vec::new()))
        }
    }
    impl<'de> Visitor<'de> for Trusting {
        type Value = Self;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a sequence")
        }
        fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self, A::Error> {
            Ok(Self(Vec::with_capacity(
                seq.size_hint().unwrap_or(0).saturating_mul(1 << 20),
            )))
        }
    }

    let claims = [
        forge(Codec::Msgpack, b"\xdd\xff\xff\xff\xff"),
        forge(Codec::Msgpack, b"\xdf\xff\xff\xff\xff"),
        forge(Codec::Msgpack, b"\xdb\xff\xff\xff\xff"),
        forge(Codec::Msgpack, b"\xc6\xff\xff\xff\xff"),
        #[cfg(feature = "bincode")]
        forge(Codec::Bincode, b"\xfd\0\0\0\0\0\0\0\x10"),
    ];
    for claim in claims {
        assert!(decode::<Trusting>(&claim).is_none());
        assert_eq!(decode::<String>(&claim), None);
        assert_eq!(decode::<CString>(&claim), None);
        assert_eq!(decode::<Vec<()>>(&claim), None);
        assert_eq!(decode::<BTreeMap<(), ()>>(&claim), None);
    }
}

#[cfg(feature = "bincode")]
#[test]
fn many_modest_claims_share_one_limit() {
    assert!(payload(Codec::Bincode, &vec![vec![(); 1000]; 2]).is_ok());
    assert_eq!(
        payload(Codec::Bincode, &vec![vec![(); 1000]; 100]),
        Err(Refusal::Lossy)
    );
}

#[test]
fn a_panicking_deserializer_is_a_miss() {
    #[derive(Serialize)]
    struct Panics;
    impl<'de> Deserialize<'de> for Panics {
        fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
            panic!("no")
        }
    }
    for &codec in CODECS {
        assert!(decode::<Panics>(&forge(codec, &[0])).is_none());
        assert_eq!(payload(codec, &Panics), Err(Refusal::Lossy));
    }
}

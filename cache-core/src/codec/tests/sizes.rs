//! Large values take little room, and a small payload can't ask for much.

use std::sync::Arc;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::{CODECS, decode, encode, payload};
use crate::codec::{Codec, Refusal, ValueCodec, journal};

fn random(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[test]
fn random_bytes_take_a_byte_each() {
    #[derive(Serialize, Deserialize, PartialEq, Debug)]
    #[serde(tag = "type")]
    enum File {
        Image { pixels: Vec<u8> },
    }
    let pixels = random(200_000);
    for &codec in CODECS {
        let bytes = payload(codec, &pixels).unwrap();
        assert!(bytes.len() < 200_020, "{}", bytes.len());
        assert_eq!(decode(&bytes).as_ref(), Some(&pixels));
    }
    let file = Some(File::Image { pixels });
    let bytes = payload(Codec::Msgpack, &file).unwrap();
    assert!(bytes.len() < 200_050, "{}", bytes.len());
    assert_eq!(decode(&bytes), Some(file));
}

#[test]
fn a_large_value_is_compressed_and_a_small_one_is_not() {
    let rows = |count| -> Vec<_> {
        let row = |id| (id, format!("customer {id} of the northern region"));
        (0..count).map(row).collect()
    };
    for &codec in CODECS {
        let bytes = payload(codec, &rows(1000u32)).unwrap();
        assert!(bytes.len() < 15_000, "{} of 40,000", bytes.len());
        assert_eq!(decode(&bytes), Some(rows(1000)));
        assert!(payload(codec, &"a".repeat(1000)).unwrap().len() > 1000);
    }
}

#[test]
fn nothing_is_decompressed_past_the_size_limit() {
    let (text, mut bytes) = ("a".repeat(9997), Vec::new());
    encode(Codec::Msgpack, &text, &mut bytes, 10_000).unwrap();
    assert!(bytes.len() < 100);
    let codec = ValueCodec::of::<String>();
    assert!(codec.decode(&bytes, 10_000).is_some());
    assert!(codec.decode(&bytes, 9999).is_none());

    bytes[1..5].copy_from_slice(&u32::MAX.to_le_bytes());
    let used = allocation_counter::measure(|| assert!(codec.decode(&bytes, usize::MAX).is_none()));
    assert_eq!(used.bytes_max, 0);
}

#[test]
fn a_journal_payload_is_neither_packed_nor_compressed() {
    let (update, mut bytes) = (vec![200u8; 2000], Vec::new());
    journal::encode(&update, &mut bytes, usize::MAX).unwrap();
    assert_eq!(bytes[0], b'm');
    assert_eq!(bytes[9..], rmp_serde::to_vec(&update).unwrap());
}

#[test]
fn a_value_that_doubles_with_each_level_is_too_large() {
    #[derive(Serialize, Deserialize)]
    struct Tree(Vec<Arc<Tree>>);

    let mut tree = Tree(Vec::new());
    for _ in 0..60 {
        let child = Arc::new(tree);
        tree = Tree(vec![child; 2]);
    }
    let encoded = ValueCodec::of::<Tree>().encode(&tree, &mut Vec::new(), 10_000);
    assert_eq!(encoded, Err(Refusal::TooLarge));
}

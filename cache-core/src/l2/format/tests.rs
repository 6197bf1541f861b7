//! The stored bytes, which builds that run side by side must agree on.

use fastrand::Rng;

use super::*;

const HEADER: Header = Header {
    token: 0x0102_0304_0506_0708,
    identity: 0x11,
    lineage: 0x22,
    fresh: Duration::from_nanos(0x33),
    life: Duration::from_nanos(0x44),
    load_time: Duration::from_nanos(0x55),
    stamp: 0x66,
    position: Position {
        epoch: 0x77,
        index: 0x88,
    },
    cap_after: 0x99,
};

fn dependencies() -> [Target; 2] {
    [Target::Key("g(1)".into()), Target::Tag("é".into())]
}

fn sealed(header: &Header, payload: &[u8]) -> Vec<u8> {
    let own = name_list(&[Target::Function("f".into())]);
    let dependencies = name_list(&dependencies());
    let mut bytes = begin(header, &own, &dependencies, &[[0xee; 8]]);
    bytes.extend(payload);
    seal(&mut bytes, header);
    bytes
}

#[test]
fn golden_entry() {
    let golden = concat!(
        "03",
        "0807060504030201",
        "837ad70827fa65c1",
        "1100000000000000",
        "2200000000000000",
        "3300000000000000",
        "4400000000000000",
        "5500000000000000",
        "6600000000000000",
        "7700000000000000",
        "88000000000000000000000000000000",
        "99000000",
        "04000000",
        "66010066",
        "0c000000",
        "6b040067283129",
        "740200c3a9",
        "08000000",
        "eeeeeeeeeeeeeeee",
        "abcd",
    );
    assert_eq!(hex::encode(sealed(&HEADER, &[0xab, 0xcd])), golden);
}

/// It lists no dependencies, though its value may have some.
#[test]
fn an_entry_of_format_1_is_a_miss() {
    let released = concat!(
        "010807060504030201c9d8e1f7f99217181100000000000000220000000000000033000000000000004400",
        "0000000000005500000000000000abcd",
    );
    assert_eq!(open(&hex::decode(released).unwrap()), None);
}

#[test]
fn an_entry_of_format_2_is_a_miss() {
    let released = concat!(
        "020807060504030201537c298f464dddb51100000000000000220000000000000033000000000000004400",
        "00000000000055000000000000002400000066000000000000007700000000000000880000000000000000",
        "00000000000000660100662c00000099000000000000007700000000000000aa0000000000000000000000",
        "000000006b040067283129740200c3a9abcd",
    );
    assert_eq!(open(&hex::decode(released).unwrap()), None);
}

#[test]
fn an_entry_opens_unless_any_bit_or_its_length_changed() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let [token, lineage, identity, fresh, life, load_time] = [(); 6].map(|()| rng.u64(..));
        let [fresh, life, load_time] = [fresh, life, load_time].map(Duration::from_nanos);
        let header = Header {
            token,
            identity,
            lineage,
            fresh,
            life,
            load_time,
            ..HEADER
        };
        let mut payload = vec![0; rng.usize(..300)];
        rng.fill(&mut payload);

        let intact = sealed(&header, &payload);
        let stored = open(&intact).unwrap();
        assert_eq!(
            (stored.header, stored.payload),
            (header, &payload[..]),
            "seed {seed}"
        );
        assert_eq!(stored.own.names().unwrap(), [Target::Function("f".into())]);
        assert_eq!(stored.dependencies.names().unwrap(), dependencies());
        assert_eq!(open(&[&intact[..], &[0]].concat()), None, "seed {seed}");
        for at in 0..intact.len() {
            let mut flipped = intact.clone();
            flipped[at] ^= 1 << rng.u8(..8);
            assert_eq!(open(&flipped), None, "seed {seed}");
            assert_eq!(open(&intact[..at]), None, "seed {seed}");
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
        open(&bytes).unwrap().header.life,
        Duration::from_nanos(u64::MAX)
    );
}

//! What `Serialize` does not show is compared by `PartialEq` and `Debug`.

use std::{
    collections::{HashMap, HashSet},
    fmt::{self, Debug},
    sync::{
        Arc, RwLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Instant,
};

use serde::{Deserialize, Serialize, Serializer};

use super::Stored;
use crate::codec::{Comparison, Equal, Print, ValueCodec, equal};

fn is_carried<T: Stored>(value: &T, equal: Option<Equal>, print: Option<Print>) -> bool {
    let mut codec = ValueCodec::of::<T>();
    codec.comparison = Comparison { equal, print };
    codec.encode(value, &mut Vec::new(), usize::MAX).is_ok()
}

fn by_debug<T: Stored + Debug + Clone>(value: &T) -> bool {
    is_carried(value, None, Some(Print::of::<T>()))
}

/// Whether the value is carried when it is compared by `==`, by `Debug`, and by both.
fn verdicts<T: Stored + PartialEq + Debug + Clone>(value: T) -> [bool; 3] {
    [
        is_carried(&value, Some(equal::<T>), None),
        by_debug(&value),
        is_carried(&value, Some(equal::<T>), Some(Print::of::<T>())),
    ]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flagged<T> {
    value: T,
    #[serde(skip)]
    flag: bool,
}

fn flagged<T>(value: T, flag: bool) -> Flagged<T> {
    Flagged { value, flag }
}

#[test]
fn a_skipped_field_is_refused_unless_it_has_its_default() {
    assert_eq!(verdicts(flagged(1, true)), [false; 3]);
    assert_eq!(verdicts(vec![Some(flagged(1, true))]), [false; 3]);
    assert_eq!(verdicts(flagged(1, false)), [true; 3]);
}

#[test]
fn a_skipped_field_that_is_made_anew_is_refused() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Fetched(#[serde(skip, default = "later")] Instant, u8);
    fn later() -> Instant {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        Instant::now()
            + std::time::Duration::from_secs(COUNT.fetch_add(1, Ordering::Relaxed).into())
    }
    assert_eq!(verdicts(Fetched(Instant::now(), 0)), [false; 3]);
}

#[test]
fn masking_sorting_and_untagged_twins_are_refused() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Card(#[serde(serialize_with = "mask")] String);
    fn mask<S: Serializer>(_: &str, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("****")
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Ranking {
        #[serde(serialize_with = "sort")]
        ids: Vec<u32>,
    }
    fn sort<S: Serializer>(ids: &[u32], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(ids.iter().collect::<std::collections::BTreeSet<_>>())
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Owner {
        User(u32),
        Team(u32),
    }
    assert_eq!(verdicts(Card("0x1234567890ab".into())), [false; 3]);
    assert_eq!(verdicts(Ranking { ids: vec![2, 1] }), [false; 3]);
    assert_eq!(verdicts(Owner::Team(1)), [false; 3]);
    assert_eq!(verdicts(Owner::User(1)), [true; 3]);
}

#[test]
fn the_order_of_maps_and_sets_does_not_count_whatever_text_they_hold() {
    let texts = ["\"", "{", "}, ", "'", "a: b", ":-)", "\\", " x "];
    let set = |n: u32| (0..n).collect::<HashSet<_>>();
    let map: HashMap<_, _> = (texts.map(String::from).into_iter().zip((0..).map(set))).collect();
    assert_eq!(verdicts(flagged(map.clone(), false)), [true; 3]);
    assert_eq!(verdicts(flagged(map, true)), [false; 3]);
}

#[test]
fn nan_is_carried_and_hides_nothing_from_debug() {
    assert_eq!(verdicts(vec![f64::NAN]), [true; 3]);
    assert_eq!(verdicts(flagged(f64::NAN, false)), [true; 3]);
    assert_eq!(verdicts(flagged(f64::NAN, true)), [true, false, false]);
}

#[test]
fn debug_sees_what_equality_by_id_ignores() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct ById(Flagged<u32>);
    impl PartialEq for ById {
        fn eq(&self, other: &Self) -> bool {
            self.0.value == other.0.value
        }
    }
    assert_eq!(verdicts(ById(flagged(1, true))), [true, false, false]);
}

#[test]
fn addresses_and_spare_capacity_do_not_count() {
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    struct Buffer(Vec<u32>);
    impl Debug for Buffer {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(
                f,
                "Buffer@{:p} capacity={}",
                self.0.as_ptr(),
                self.0.capacity()
            )
        }
    }
    let roomy = || {
        let mut numbers = Vec::with_capacity(100);
        numbers.push(1);
        Buffer(numbers)
    };
    assert_eq!(verdicts(flagged(roomy(), false)), [true; 3]);
    assert_eq!(verdicts(flagged(roomy(), true)), [false; 3]);
    assert!(verdicts(Arc::new(roomy()))[2]);
}

#[test]
fn a_field_that_is_only_named_capacity_counts() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Venue {
        #[serde(skip)]
        capacity: u32,
    }
    assert_eq!(verdicts(Venue { capacity: 9 }), [false; 3]);
}

#[test]
fn a_debug_that_changes_by_itself_or_panics_is_not_asked() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Odd(bool);
    impl Debug for Odd {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            static TICKS: AtomicU32 = AtomicU32::new(0);
            assert!(self.0);
            TICKS.fetch_add(1, Ordering::Relaxed).fmt(f)
        }
    }
    assert!(by_debug(&Odd(true)));
    assert!(by_debug(&Odd(false)));
}

#[test]
fn a_cycle_in_a_skipped_field_is_refused() {
    #[derive(Clone, Debug, Default, Serialize, Deserialize)]
    struct Node {
        #[serde(skip)]
        next: Arc<RwLock<Option<Node>>>,
        text: String,
    }
    let mut node = Node::default();
    *node.next.write().unwrap() = Some(node.clone());
    node.text = "a".repeat(1 << 20);
    assert!(!by_debug(&node));
}

/// Prints a text that is no part of its encoding.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Shown(usize);

const MASKS: &[&str] = &[
    "SecretBox<str>([REDACTED])",
    "Secret([REDACTED alloc::string::String])",
    "***",
    "<redacted>",
    "Key { id: 1, .. }",
    "Key(..)",
    "Key(...)",
    "Key { text: \"***\" }",
    "Key { text: \"[redacted]\" }",
];

impl Debug for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASKS[self.0])
    }
}

#[test]
fn a_masked_value_is_refused_unless_it_has_equality() {
    for (mask, text) in MASKS.iter().enumerate() {
        assert_eq!(verdicts(Shown(mask)), [true, false, true], "{text}");
        let beside_text = ('"', String::from("a \" \\"), Shown(mask), String::new());
        assert!(!by_debug(&beside_text), "{text}");
    }
    assert!(!by_debug(&(String::from("***"), Shown(7))));
}

#[test]
fn text_ranges_and_names_are_not_masks() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    enum State {
        Redacted,
        Hidden { redacted: bool },
    }
    for text in MASKS.iter().chain(&["...", "[REDACTED]", "a \" .. \\"]) {
        assert!(by_debug(&flagged(('"', text.to_string()), false)), "{text}");
    }
    assert!(by_debug(&flagged((1..5, 1.., ..5, 1..=5, 'a'..'f'), false)));
    assert!(by_debug(&flagged(
        String::from("a")..String::from("z"),
        false
    )));
    assert!(by_debug(&vec![
        State::Redacted,
        State::Hidden { redacted: true }
    ]));
    assert!(by_debug(&flagged(Arc::new(RwLock::new(1)), false)));
}

//! Keys that are equal but serialise differently.

use std::{
    any::type_name,
    collections::BTreeMap,
    hash::{Hash, Hasher},
    num::NonZeroU64,
    str::FromStr,
};

use cache_core::{Builder, Cache, Key, cached, l2::L2, named};
use chrono::{DateTime, FixedOffset};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use testkit::memory::Store;
use tokio::{join, time::sleep};
use uuid::Uuid;

use crate::support::*;

#[cached(ttl = 600, skip(db), name = "tax")]
async fn tax(db: &Db, rate: Decimal) -> Row {
    _ = rate;
    db.get(1).await
}

#[cached(ttl = 600, skip(db))]
async fn receipt(db: &Db) -> Row {
    tax(db, rate("19.0")).await
}

fn rate(text: &str) -> Decimal {
    Decimal::from_str(text).unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_reaches_every_spelling_in_both_tiers() {
    for way in ["handle", "name", "name and text", "name, from a writer"] {
        let (db, store) = (Db::default(), Store::new(1));
        let (a, b) = (Node::join(&store).await, Node::join(&store).await);
        a.run(receipt(&db)).await.unwrap();
        b.run(tax(&db, rate("19.000"))).await.unwrap();
        db.set(1, 1);
        let (other, writer) = (rate("19.00"), Node::join(&store).await);
        let by_name = async { named("tax").invalidate(&other).await };
        let reach = match way {
            "handle" => a.run(async { tax_cache().invalidate(&other).await }).await,
            "name" => a.run(by_name).await,
            "name and text" => {
                a.run(async { named("tax").invalidate("19.00").await })
                    .await
            }
            _ => writer.run(by_name).await,
        };
        reach.unwrap();
        settle().await;
        for node in [Node::join(&store).await, a, b] {
            assert_eq!(node.run(receipt(&db)).await.unwrap(), Some(1), "{way}");
            for text in ["19.000", "19.0"] {
                assert_eq!(
                    node.run(tax(&db, rate(text))).await.unwrap(),
                    Some(1),
                    "{way}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_instant_in_two_offsets_is_one_key() {
    #[cached(ttl = 600, skip(db), tiers = l2)]
    async fn slot(db: &Db, room: u64, at: DateTime<FixedOffset>) -> Row {
        _ = (room, at);
        db.get(1).await
    }
    let at = |text| DateTime::parse_from_rfc3339(text).unwrap();
    let (db, a, _b) = pair().await;
    let _entered = a.instance.enter();
    let berlin = at("2030-01-01T13:00:00+01:00");
    slot(&db, 7, berlin).await.unwrap();
    slot(&db, 8, berlin).await.unwrap();
    db.set(1, 1);
    slot_cache()
        .invalidate(&(7, at("2030-01-01T12:00:00Z")))
        .await
        .unwrap();
    assert_eq!(slot(&db, 7, berlin).await.unwrap(), Some(1));
    assert_eq!(
        slot(&db, 8, berlin).await.unwrap(),
        Some(0),
        "another key stays"
    );
}

#[tokio::test(start_paused = true)]
async fn a_write_through_replaces_every_spelling() {
    let (db, a, b) = pair().await;
    a.run(tax(&Db::default(), rate("7"))).await.unwrap();
    b.run(receipt(&db)).await.unwrap();
    db.set(1, 7);
    let write = async {
        tax_cache()
            .write_through(&rate("19.00"), async { Ok(Some(7)) })
            .await
    };
    a.run(write).await.unwrap();
    settle().await;
    for node in [&a, &b] {
        assert_eq!(node.run(tax(&db, rate("19.00"))).await.unwrap(), Some(7));
    }
    assert_eq!(db.loads(), 1, "the written value is in both tiers");
    assert_eq!(b.run(receipt(&db)).await.unwrap(), Some(7));
}

#[tokio::test(start_paused = true)]
async fn racing_writes_of_two_spellings_never_leave_a_loser_cached() {
    let mut rng = fastrand::Rng::with_seed(5);
    for round in 0..300 {
        let (db, a, b) = pair().await;
        for node in [&a, &b] {
            node.run(tax(&Db::default(), rate("7"))).await.unwrap();
            node.set_delay(ms(3));
        }
        let write = async |text, value, [before, after]: [u64; 2]| {
            let write = async {
                sleep(ms(before)).await;
                db.set(1, value);
                sleep(ms(after)).await;
                Ok(Some(value))
            };
            tax_cache().write_through(&rate(text), write).await
        };
        let mut pauses = || [rng.u64(..15), rng.u64(..15)];
        let (other, text) = ([&a, &b][round % 2], ["19.0", "19.00"][round / 2 % 2]);
        let _ = join!(
            a.run(write("19.0", 1, pauses())),
            other.run(write(text, 2, pauses())),
            after(ms(pauses()[0]), b.run(tax(&db, rate("19")))),
        );
        let truth = db.get(1).await.unwrap();
        for (node, text) in [(&a, "19"), (&b, "19.0"), (&b, "19.00")] {
            assert_eq!(
                node.run(tax(&db, rate(text))).await.unwrap(),
                truth,
                "round {round}"
            );
        }
    }
}

fn build<K: Key>() -> Cache<K, u32> {
    Builder::new("keyed", secs(600)).build().unwrap()
}

/// The bytes of the key's entry, and the log messages of a write and two invalidations.
async fn cost<K: Key>(key: K) -> (u64, u128) {
    let store = Store::new(1);
    let node = Node::join(&store).await;
    let _entered = node.instance.enter();
    let cache = build::<K>();
    cache.get_or_load(&key, async || 0).await;
    let bytes = cache.stats().bytes;
    cache.write_through(&key, async { 1 }).await;
    cache.invalidate(&key).await.unwrap();
    named("keyed").invalidate(&key).await.unwrap();
    let messages = store.link().log_end(secs(1)).await.unwrap().index;
    (bytes, messages)
}

macro_rules! derived {
    ($($item:item)*) => {$(
        #[derive(Clone, Hash, PartialEq, Eq, Serialize, Deserialize)]
        $item
    )*};
}

#[tokio::test(start_paused = true)]
async fn a_key_of_plain_fields_costs_what_its_fields_do() {
    derived! {
        struct UserId(u64);
        struct OrderId(Uuid);
        struct Positive(NonZeroU64);
        struct Digest([u8; 32]);
        struct Query { user: UserId, text: String }
        #[repr(u8)]
        enum Order { Newest, Cheapest }
        enum Only { One(char) }
        enum Filter {
            All,
            Of(UserId, bool),
            Page { after: Option<i32>, order: Order, ids: Vec<u16> },
            Any(Vec<Filter>),
            Labels(BTreeMap<String, Only>),
        }
    }
    let plain = cost(5_u64).await;
    assert_eq!(cost(UserId(5)).await, plain);
    assert_eq!(cost(Positive(NonZeroU64::MAX)).await, plain);
    assert_eq!(cost(OrderId(Uuid::max())).await, cost(Uuid::max()).await);
    assert_eq!(cost(Digest([7; 32])).await, cost([7_u8; 32]).await);
    assert_eq!(cost((UserId(2), 7_u8)).await, cost((2_u64, 7_u8)).await);
    let query = Query {
        user: UserId(5),
        text: "Tea ".into(),
    };
    assert_eq!(cost(query).await, cost((5_u64, "Tea ".to_owned())).await);

    let page = |after, order, ids| Filter::Page { after, order, ids };
    let filters = [
        Filter::All,
        Filter::Of(UserId(0), true),
        page(None, Order::Newest, vec![]),
        Filter::Any(vec![page(Some(-1), Order::Cheapest, vec![1, 2])]),
        Filter::Labels([(String::new(), Only::One('é'))].into()),
    ];
    for filter in filters {
        assert_eq!(cost(filter).await.1, plain.1);
    }
}

/// Defines a key whose `Eq` and `Hash` see only what the closure returns.
macro_rules! compared_by {
    ($name:ident($($field:ty),*), |$key:ident| $seen:expr) => {
        #[derive(Clone, Eq, Serialize, Deserialize)]
        struct $name($($field),*);

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                let seen = |$key: &Self| $seen.to_owned();
                seen(self) == seen(other)
            }
        }

        impl Hash for $name {
            fn hash<H: Hasher>(&self, hasher: &mut H) {
                let $key = self;
                $seen.hash(hasher);
            }
        }
    };
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Handle,
    WriteThrough,
    Name,
    /// From a process that does not have the cache.
    NameAlone,
}

/// Stores a value and a dependent under `stored`, and checks that invalidating `given` reaches both.
async fn reaches<K: Key>(stored: &K, given: &K, way: Way) {
    let store = Store::new(1);
    let join = async || {
        let node = Node::join(&store).await;
        let _entered = node.instance.enter();
        let outer = Builder::new("outer", secs(600)).build().unwrap();
        (build::<K>(), outer, node)
    };
    let read = async |(inner, outer, node): &(Cache<K, u32>, Cache<u8, u32>, Node), row| {
        let load = || inner.get_or_load(stored, async move || row);
        [
            node.run(outer.get_or_load(&0_u8, load)).await,
            node.run(load()).await,
        ]
    };
    let reader = join().await;
    let writer = join().await;
    assert_eq!(read(&reader, 0).await, [0, 0]);

    let (cache, _, node) = &writer;
    let by_name = async { named("keyed").invalidate(given).await.unwrap() };
    match way {
        Way::Handle => _ = cache.invalidate(given).await.unwrap(),
        Way::WriteThrough => _ = cache.write_through(given, async { 1 }).await,
        Way::Name => _ = node.run(by_name).await,
        Way::NameAlone => _ = Node::join(&store).await.run(by_name).await,
    }
    settle().await;
    for node in [&join().await, &reader, &writer] {
        assert_eq!(read(node, 1).await, [1, 1], "{}, {way:?}", type_name::<K>());
    }
}

async fn reach_each_other<K: Key>(one: K, other: K, ways: &[Way]) {
    assert!(one == other);
    for &way in ways {
        reaches(&one, &other, way).await;
        reaches(&other, &one, way).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_spelling_that_looks_plain_and_one_that_does_not_reach_each_other() {
    compared_by!(Email(String), |key| key.0.to_lowercase());
    compared_by!(Trimmed(String), |key| key.0.trim());
    compared_by!(Folder(String), |key| key.0.trim_end_matches('/'));
    compared_by!(Traced(u32, Option<u8>), |key| key.0);
    compared_by!(Pair(u32, u32), |key| (key.0.min(key.1), key.0.max(key.1)));
    compared_by!(Page(u32), |key| key.0.max(1));
    derived! {
        enum Login { Id(u64), Email(Email) }
    }

    let ways = &[Way::Handle, Way::WriteThrough, Way::Name, Way::NameAlone];
    reach_each_other(Email("ann".into()), Email("Ann".into()), ways).await;
    reach_each_other(Trimmed("a".into()), Trimmed("a ".into()), ways).await;
    reach_each_other(Folder("a".into()), Folder("a/".into()), ways).await;
    reach_each_other(Traced(1, None), Traced(1, Some(2)), ways).await;
    reach_each_other(Pair(1, 2), Pair(2, 1), ways).await;
    reach_each_other(Page(1), Page(0), ways).await;
    let login = |text: &str| Login::Email(Email(text.into()));
    reach_each_other(login("ann"), login("Ann"), ways).await;
    reach_each_other(Login::Id(1), Login::Id(1), ways).await;
}

#[tokio::test(start_paused = true)]
async fn spellings_that_no_made_up_key_has_share_an_id() {
    compared_by!(Sku(String), |key| key.0.trim_start_matches("legacy-sku:"));

    let short = Sku("7".into());
    let long = Sku("legacy-sku:7".into());
    assert_eq!(cost(short.clone()).await, cost("7".to_owned()).await);
    reaches(&long, &long, Way::NameAlone).await;
    reaches(&long, &short, Way::NameAlone).await;
    reach_each_other(short, long, &[Way::Handle, Way::WriteThrough, Way::Name]).await;
}

//! Keys that are equal but serialise differently.

use std::str::FromStr;

use cache_core::{cached, named};
use chrono::{DateTime, FixedOffset};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use testkit::memory::Store;
use tokio::{join, time::sleep};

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
        [&a, &b].iter().for_each(|node| node.set_delay(ms(3)));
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

#[tokio::test(start_paused = true)]
async fn only_keys_of_other_types_than_integers_and_text_cost_a_second_message() {
    use cache_core::l2::L2;

    #[derive(Clone, Hash, PartialEq, Eq, Serialize, Deserialize)]
    struct Own(u32);

    #[cached(ttl = 600)]
    async fn plain(id: u64, name: &str, kinds: Option<Vec<uuid::Uuid>>) {
        _ = (id, name, kinds);
    }
    #[cached(ttl = 600)]
    async fn own(id: Own) {
        _ = id;
    }
    let store = Store::new(1);
    let (node, link) = (Node::join(&store).await, store.link());
    let _entered = node.instance.enter();
    join!(plain(1, "", None), own(Own(1)));
    plain_cache()
        .invalidate(&(1, String::new(), None::<Vec<uuid::Uuid>>))
        .await
        .unwrap();
    assert_eq!(link.log_end(secs(1)).await.unwrap().index, 1);
    own_cache().invalidate(&Own(1)).await.unwrap();
    assert_eq!(link.log_end(secs(1)).await.unwrap().index, 3);
}

//! A value inherits the limits of what it was built from.

use std::{collections::HashMap, time::Duration};

use cache_core::{Builder, Cache, Instance, cached, invalidate_tag, l2::Settings, untracked};
use testkit::memory::Store;
use tokio::time::{sleep, timeout};

use crate::support::*;

rows! {
    by_option(ttl = 3600, max_age = |_| secs(60));
    beyond_its_ttl(ttl = 10, max_age = |_| secs(60));
    short(ttl = 10);
    standing_in(ttl = 1, stale_if_error = 3600);
    plain(ttl = 3600);
}

#[cached(ttl = 3600, skip(db))]
async fn by_call(db: &Db, id: u32, seconds: u64) -> Row {
    cache_core::max_age(secs(seconds));
    db.get(id).await
}

#[cached(ttl = 3600, skip(db), batch, max_age = |_| secs(60))]
async fn batched(db: &Db, ids: &[u32]) -> anyhow::Result<HashMap<u32, u32>> {
    db.get_all(ids).await
}

#[cached(ttl = 3600, skip(inner))]
async fn around(depth: u8, inner: impl Future<Output = ()>) {
    let _ = depth;
    inner.await;
}

/// How many seconds a value that is built on `inner`, two calls deep, lasts in L1 and in L2.
async fn lifetimes(a: &Node, b: &Node, inner: impl Future) -> [u64; 2] {
    let inner = async { drop(inner.await) };
    a.run(around(0, around(1, inner))).await;
    let mut lifetimes = [0; 2];
    let mut is_in_l2 = true;
    for _ in 0..100 {
        lifetimes[0] += u64::from(a.run(async { around_cache().peek(&0) }).await.is_some());
        // Being switched off empties L1.
        b.instance.set_enabled(false);
        b.instance.set_enabled(true);
        let missed = async {
            is_in_l2 = false;
            cache_core::max_age(Duration::ZERO);
        };
        b.run(around(0, missed)).await;
        lifetimes[1] += u64::from(is_in_l2);
        sleep(secs(1)).await;
    }
    lifetimes
}

#[tokio::test(start_paused = true)]
async fn a_cap_is_inherited_through_both_tiers() {
    let (db, a, b) = pair().await;
    assert_eq!(lifetimes(&a, &b, by_option(&db, 1)).await, [60; 2]);
    let (db, a, b) = pair().await;
    assert_eq!(lifetimes(&a, &b, by_call(&db, 1, 60)).await, [60; 2]);
    let (db, a, b) = pair().await;
    assert_eq!(lifetimes(&a, &b, by_call(&db, 1, 0)).await, [0; 2]);
    let (db, a, b) = pair().await;
    assert_eq!(lifetimes(&a, &b, batched(&db, &[1, 2])).await, [60; 2]);
}

#[tokio::test(start_paused = true)]
async fn what_is_left_of_a_cap_is_inherited_from_a_hit_in_either_tier() {
    for is_from_l2 in [false, true] {
        let (db, a, b) = pair().await;
        let loader = if is_from_l2 { &b } else { &a };
        loader.run(beyond_its_ttl(&db, 1)).await.unwrap();
        sleep(secs(5)).await;
        assert_eq!(lifetimes(&a, &b, beyond_its_ttl(&db, 1)).await, [55; 2]);
        assert_eq!(db.loads(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_ttl_and_an_untracked_cap_do_not_spread() {
    let (db, a, b) = pair().await;
    assert_eq!(lifetimes(&a, &b, short(&db, 1)).await, [100; 2]);
    let (db, a, b) = pair().await;
    let left_out = untracked(by_option(&db, 1));
    assert_eq!(lifetimes(&a, &b, left_out).await, [100; 2]);
    let (db, a, b) = pair().await;
    db.state().failing = true;
    assert_eq!(lifetimes(&a, &b, untracked(plain(&db, 1))).await, [100; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_went_without_an_inner_one_lasts_its_negative_ttl() {
    let (db, a, b) = pair().await;
    db.state().failing = true;
    assert_eq!(lifetimes(&a, &b, plain(&db, 1)).await, [30; 2]);

    let (db, a, b) = pair().await;
    let given_up = async { timeout(ms(1), plain(&db, 1)).await };
    assert_eq!(lifetimes(&a, &b, given_up).await, [30; 2]);

    let (db, a, b) = pair().await;
    a.run(standing_in(&db, 1)).await.unwrap();
    sleep(secs(2)).await;
    db.state().failing = true;
    let stood_in = async { standing_in(&db, 1).await.unwrap() };
    assert_eq!(lifetimes(&a, &b, stood_in).await, [30; 2]);
}

#[tokio::test(start_paused = true)]
async fn negative_ttl_sets_that_time_for_a_function_with_no_none() {
    #[cached(ttl = 3600, stale = 3600, negative_ttl = 2, skip(db))]
    async fn total(db: &Db) -> u32 {
        plain(db, 1).await.unwrap_or(None).unwrap_or(0)
    }
    let (db, _entered) = alone();
    db.set(1, 7);
    db.state().failing = true;
    assert_eq!(total(&db).await, 0);
    db.state().failing = false;
    assert_eq!(total(&db).await, 0);
    sleep(secs(2)).await;
    assert_eq!(total(&db).await, 7);
}

fn tag_owner(row: &Row) {
    if let Ok(Some(owner)) = row {
        cache_core::tag(format!("user:{owner}"));
    }
}

#[cached(ttl = 3600, skip(db))]
async fn session(db: &Db, id: u32) -> Row {
    let row = db.get(id).await;
    tag_owner(&row);
    row
}

#[cached(ttl = 3600, skip(db))]
async fn dependent(db: &Db, id: u32) -> Row {
    plain(db, id).await
}

#[tokio::test(start_paused = true)]
async fn a_written_value_goes_with_whatever_a_loaded_one_would() {
    for loader in [None, Some(0), Some(1)] {
        let (db, a, b) = pair().await;
        if let Some(loader) = loader {
            let both = async { (session(&db, 1).await, dependent(&db, 1).await) };
            _ = [&a, &b][loader].run(both).await;
        }
        let written = || async { Ok(Some(5)) };
        let extend = async { session_cache().write_through(&1, written()).await };
        a.run(extend).await.unwrap();
        db.set(1, None);
        b.run(invalidate_tag("user:5")).await.unwrap();
        settle().await;
        for node in [&a, &b] {
            assert_eq!(node.run(session(&db, 1)).await.unwrap(), None, "{loader:?}");
        }

        let write = async { dependent_cache().write_through(&1, written()).await };
        a.run(write).await.unwrap();
        let invalidate = async { plain_cache().invalidate(&1).await };
        b.run(invalidate).await.unwrap();
        settle().await;
        for node in [&a, &b] {
            assert_eq!(
                node.run(dependent(&db, 1)).await.unwrap(),
                None,
                "{loader:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_tags_only_some_values_keeps_no_written_one() {
    #[cached(ttl = 3600, skip(found))]
    async fn search(found: Vec<u32>) -> Vec<u32> {
        for id in &found {
            cache_core::tag(format!("user:{id}"));
        }
        found
    }
    let _alone = alone();
    search(vec![]).await;
    search_cache().write_through(&(), async { vec![5] }).await;
    assert_eq!(search_cache().peek(&()), None);
}

#[tokio::test(start_paused = true)]
async fn a_written_value_is_kept_for_good_only_once_a_load_has_been_seen() {
    let (db, a, b) = pair().await;
    let write = async || plain_cache().write_through(&1, async { Ok(Some(5)) }).await;
    a.run(write()).await.unwrap();
    assert_eq!(a.run(plain(&db, 1)).await.unwrap(), Some(5));
    sleep(secs(30)).await;
    assert_eq!(b.run(plain(&db, 1)).await.unwrap(), Some(0));

    // The writer has loaded nothing, but finds the other's entry.
    a.run(write()).await.unwrap();
    a.run(invalidate_tag("unrelated")).await.unwrap();
    sleep(secs(600)).await;
    for node in [&a, &b] {
        assert_eq!(node.run(plain(&db, 1)).await.unwrap(), Some(5));
    }
}

/// Reads `billing`, which is built on `seats` through `plan`, on a new instance of some build.
async fn billing(store: &Store, seats_version: u32, build: &str, origin: u32) -> [u32; 2] {
    let instance = Instance::for_test();
    let mut settings = Settings::default();
    settings.version = build.into();
    instance.attach(store.link(), settings).await.unwrap();
    let _entered = instance.enter();
    let cache = |name, version| -> Cache<(), u32> {
        Builder::new(name, secs(600))
            .version(version)
            .build()
            .unwrap()
    };
    let seats = cache("seats", seats_version);
    let plan = cache("plan", 0);
    let billing = cache("billing", 0);
    let read_seats = || seats.get_or_load(&(), || async { origin });
    let read_plan = || plan.get_or_load(&(), read_seats);
    read_plan().await;
    [
        billing.get_or_load(&(), read_plan).await,
        read_seats().await,
    ]
}

#[tokio::test(start_paused = true)]
async fn a_change_to_an_inner_function_retires_what_was_built_on_it() {
    let store = Store::new(1);
    assert_eq!(billing(&store, 1, "", 4).await, [4, 4]);
    assert_eq!(billing(&store, 1, "", 3).await, [4, 4]);
    assert_eq!(billing(&store, 2, "", 3).await, [3, 3]);
}

#[tokio::test(start_paused = true)]
async fn builds_with_different_versions_share_no_values() {
    let store = Store::new(1);
    assert_eq!(billing(&store, 1, "a", 4).await, [4, 4]);
    assert_eq!(billing(&store, 1, "a", 3).await, [4, 4]);
    assert_eq!(billing(&store, 1, "b", 3).await, [3, 3]);
}

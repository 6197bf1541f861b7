use std::time::Duration;

use cache_core::{Health, Instance, cached};
use testkit::memory::{Store, Wire};
use tokio::time::sleep;

use crate::support::*;

rows! {
    row(ttl = 10);
    lasting(ttl = 600);
    local(ttl = 600, tiers = l1);
    remote(ttl = 600, tiers = l2);
    remote_swr(ttl = 10, stale = 600, tiers = l2);
    brief(ttl = 600, l1_ttl = 5);
    stubborn(ttl = 600, max_lag = never);
}

#[tokio::test(start_paused = true)]
async fn an_l2_hit_with_a_second_left_gets_no_new_ttl() {
    let (db, a, b) = pair().await;
    a.run(row(&db, 1)).await.unwrap();
    db.set(1, 1);
    sleep(secs(9)).await;
    assert_eq!(b.run(row(&db, 1)).await.unwrap(), Some(0));
    sleep(secs(1)).await;
    assert_eq!(b.run(row(&db, 1)).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn each_tier_can_be_used_alone() {
    let (db, a, b) = pair().await;
    for node in [&a, &a, &b] {
        node.run(local(&db, 1)).await.unwrap();
        node.run(remote(&db, 2)).await.unwrap();
    }
    assert_eq!(db.state().reads, [[1], [2], [1]]);
    let stats = a.run(async { remote_cache().stats() }).await;
    assert_eq!((stats.entries, stats.l2_hits), (0, 1));

    let (db, _entered) = alone();
    let _ = tokio::join!(remote(&db, 1), remote(&db, 1));
    remote(&db, 1).await.unwrap();
    assert_eq!(db.loads(), 2);
}

#[tokio::test(start_paused = true)]
async fn with_no_l1_a_stale_value_is_still_served_during_its_refresh() {
    let (db, a, _b) = pair().await;
    let _entered = a.instance.enter();
    remote_swr(&db, 1).await.unwrap();
    db.set(1, 1);
    sleep(secs(11)).await;
    for _ in 0..4 {
        assert_eq!(remote_swr(&db, 1).await.unwrap(), Some(0));
        sleep(ms(10)).await;
    }
    settle().await;
    assert_eq!(
        (remote_swr(&db, 1).await.unwrap(), db.loads()),
        (Some(1), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn l1_ttl_sends_a_call_back_to_l2() {
    let (db, a, _b) = pair().await;
    let _entered = a.instance.enter();
    for pause in [4, 1, 0] {
        brief(&db, 1).await.unwrap();
        sleep(secs(pause)).await;
    }
    let stats = brief_cache().stats();
    assert_eq!((stats.misses, stats.l1_hits, stats.l2_hits), (1, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_instance_trusts_l1_for_max_lag_and_then_catches_up() {
    let (db, a, _b) = pair().await;
    let _entered = a.instance.enter();
    let _ = tokio::join!(lasting(&db, 1), stubborn(&db, 1));
    sleep(secs(60)).await;
    a.set_wire(Wire::Down);
    sleep(secs(4)).await;
    assert_eq!(a.instance.health(), Health::Disconnected);
    assert!(lasting_cache().peek(&1).is_some());
    sleep(secs(2)).await;
    assert!(lasting_cache().peek(&1).is_none() && stubborn_cache().peek(&1).is_some());
    a.set_wire(Wire::Up);
    sleep(secs(1)).await;
    assert_eq!(a.instance.health(), Health::Connected);
    assert!(lasting_cache().peek(&1).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_silent_l2_costs_a_call_the_budget_in_total() {
    let (db, a, _b) = pair().await;
    a.set_delay(ms(150));
    for id in 0..50 {
        let (row, took) = timed(a.run(lasting(&db, id))).await;
        assert!(row.is_ok() && took <= LOAD + ms(250), "{took:?}");
    }
    for (id, wire, extra) in [
        (50, Wire::Silent, ms(250)),
        (51, Wire::Down, Duration::ZERO),
    ] {
        a.set_wire(wire);
        assert_eq!(timed(a.run(lasting(&db, id))).await.1, LOAD + extra);
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_above_the_size_limit_is_returned_counted_and_kept_in_l1() {
    #[cached(ttl = 600)]
    async fn large() -> String {
        "x".repeat(5 << 20)
    }
    let (_, a, b) = pair().await;
    for node in [&a, &b] {
        let _entered = node.instance.enter();
        assert_eq!(large().await.len() + large().await.len(), 10 << 20);
        let stats = large_cache().stats();
        assert_eq!((stats.loads, stats.l2_refused, stats.l1_hits), (1, 1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn entries_from_before_the_install_are_not_trusted_and_a_second_is_refused() {
    let (db, _entered) = alone();
    let (store, instance) = (Store::new(1), Instance::current());
    stubborn(&db, 1).await.unwrap();
    instance
        .attach(store.link(), Default::default())
        .await
        .unwrap();
    assert!(stubborn_cache().peek(&1).is_none());
    assert!(
        instance
            .attach(store.link(), Default::default())
            .await
            .unwrap_err()
            .is_invalid()
    );
}

#[tokio::test(start_paused = true)]
async fn with_l2_alone_a_call_takes_nothing_from_a_flight_older_than_an_invalidation() {
    rows! {
        remote(ttl = 600, tiers = l2, tags = ["row:{id}"]);
    }
    for by_tag in [false, true] {
        let (db, a, b) = pair().await;
        db.state().delay = Some(ms(500));
        // The follower's next request is lost, so the invalidation goes unheard.
        a.set_wire(Wire::Silent);
        tokio::time::sleep(ms(300)).await;
        a.set_wire(Wire::Up);
        let write_then_read = async {
            db.set(1, 7);
            match by_tag {
                true => b.run(cache_core::invalidate_tag("row:1")).await.unwrap(),
                false => b
                    .run(async { remote_cache().invalidate(&1).await })
                    .await
                    .unwrap(),
            };
            a.run(remote(&db, 1)).await.unwrap()
        };
        let (_, later) = tokio::join!(a.run(remote(&db, 1)), after(ms(480), write_then_read));
        assert_eq!(later, Some(7));
    }
}

#[tokio::test(start_paused = true)]
async fn with_l2_alone_a_cut_off_call_takes_nothing_from_an_older_load() {
    rows! {
        remote(ttl = 600, tiers = l2, tags = ["row:{id}"]);
    }
    let (db, a, b) = pair().await;
    db.state().delay = Some(ms(500));
    a.set_wire(Wire::Silent);
    tokio::time::sleep(ms(3000)).await;
    let write_then_read = async {
        db.set(1, 7);
        b.run(cache_core::invalidate_tag("row:1")).await.unwrap();
        let (one, other) = tokio::join!(a.run(remote(&db, 1)), a.run(remote(&db, 1)));
        [one.unwrap(), other.unwrap()]
    };
    let (_, later) = tokio::join!(a.run(remote(&db, 1)), after(ms(400), write_then_read));
    assert_eq!((later, db.loads()), ([Some(7); 2], 2));
}

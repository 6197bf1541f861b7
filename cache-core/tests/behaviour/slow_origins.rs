//! `timeout`, `soft_timeout`, `detach`, `error_ttl`, `refresh`, `observe` and `set_enabled`.

use cache_core::{
    Builder, Cache, Error, Instance, cached, flush, invalidate_tag, observe, refresh,
};
use futures_util::future::join_all;
use testkit::memory::Wire;
use tokio::{
    join,
    time::{sleep, timeout},
};

use crate::support::*;

rows! {
    plain(ttl = 600);
    stale(ttl = 1, stale = 60);
    detached(ttl = 600, detach);
    timed_out(ttl = 600, timeout = "100ms", max_loads = 1);
    detached_late(ttl = 600, timeout = "100ms", detach);
    covered(ttl = 1, stale_if_error = "1h", timeout = "100ms");
    soft(ttl = 1, stale_if_error = "1h", soft_timeout = "100ms");
    soft_remote(ttl = 1, stale_if_error = "1h", soft_timeout = "100ms", tiers = l2);
    sharing(ttl = 600, error_ttl = 2, tags = ["row:{id}"]);
    lasting(ttl = 600, stale_if_error = "1h");
}

fn is_timeout(row: Row) -> bool {
    row.is_err_and(|error| error.downcast_ref().is_some_and(Error::is_timeout))
}

#[tokio::test(start_paused = true)]
async fn a_detached_load_is_stored_although_every_caller_gives_up() {
    let (db, a, b) = pair().await;
    db.state().delay = Some(ms(300));
    let impatient = async |n: u64| {
        sleep(ms(40 * n)).await;
        timeout(ms(100), a.run(detached(&db, 1))).await
    };
    let answered = join_all((0..100).map(impatient)).await;
    assert!(answered[..5].iter().all(Result::is_err) && answered[6..].iter().all(Result::is_ok));
    assert_eq!(
        (b.run(detached(&db, 1)).await.unwrap(), db.loads()),
        (Some(0), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_detached_load_loses_to_an_invalidation_and_gives_its_caller_its_own_error() {
    let (db, _entered) = alone();
    assert!(timeout(ms(10), detached(&db, 1)).await.is_err());
    db.set(1, 7);
    detached_cache().invalidate(&1).await.unwrap();
    flush().await;
    assert_eq!(detached(&db, 1).await.unwrap(), Some(7));

    db.state().failing = true;
    assert_eq!(
        detached(&db, 2).await.unwrap_err().to_string(),
        "the origin is down"
    );
}

#[tokio::test(start_paused = true)]
async fn a_detached_load_that_hangs_is_given_up() {
    let (db, _entered) = alone();
    db.state().delay = Some(secs(3600));
    assert!(timeout(ms(10), detached(&db, 1)).await.is_err());
    assert_eq!(timed(flush()).await.1, secs(30) - ms(10));
    assert_eq!(
        (db.state().running, detached_cache().stats().load_errors),
        (0, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_timeout_covers_loading_waiting_and_queueing() {
    let (db, _entered) = alone();
    db.state().delay = Some(secs(3600));
    let calls = [(0, 1), (30, 1), (60, 2)].map(|(at, id)| after(ms(at), timed(timed_out(&db, id))));
    for (row, took) in join_all(calls).await {
        assert!(is_timeout(row));
        assert_eq!(took, ms(100));
    }
    assert_eq!(db.state().running, 0);
    db.state().delay = None;
    assert_eq!(timed_out(&db, 1).await.unwrap(), Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_covers_a_wait_for_another_instance_and_a_silent_l2() {
    let (db, a, b) = pair().await;
    db.state().delay = Some(ms(300));
    let call = || timed(detached_late(&db, 1));
    let (first, second) = join!(a.run(call()), after(ms(1), b.run(call())));
    for (row, took) in [first, second] {
        assert!(is_timeout(row) && took == ms(100));
    }
    assert_eq!(
        (after(ms(300), b.run(call())).await.0.unwrap(), db.loads()),
        (Some(0), 1)
    );

    a.set_wire(Wire::Silent);
    let (row, took) = timed(a.run(timed_out(&db, 1))).await;
    assert!(is_timeout(row) && took == ms(100));
}

#[tokio::test(start_paused = true)]
async fn an_old_value_stands_in_for_a_load_that_times_out() {
    let (db, _entered) = alone();
    covered(&db, 1).await.unwrap();
    sleep(secs(2)).await;
    db.state().delay = Some(secs(3600));
    for (row, took) in join_all((0..10).map(|_| timed(covered(&db, 1)))).await {
        assert_eq!((row.unwrap(), took), (Some(0), ms(100)));
    }
    let (row, took) = timed(covered(&db, 1)).await;
    assert_eq!(
        (row.unwrap(), took, db.loads()),
        (Some(0), ms(0), 2),
        "it backs off"
    );

    let invalidate = async { covered_cache().invalidate(&1).await.unwrap() };
    let (row, _) = after(secs(1), async {
        join!(covered(&db, 1), after(ms(10), invalidate))
    })
    .await;
    assert!(is_timeout(row), "an invalidated value never stands in");
}

#[tokio::test(start_paused = true)]
async fn a_soft_timeout_returns_the_old_value_and_the_load_finishes_behind_it() {
    let (db, a, cold) = pair().await;
    db.state().delay = Some(ms(300));
    assert_eq!(
        timed(a.run(soft(&db, 1))).await.1,
        ms(300),
        "there is no old value"
    );
    sleep(secs(2)).await;
    db.set(1, 7);
    // The cold instance has the old value only from L2, and waits for the other's lease.
    let calls = [
        (&a, 0, 100),
        (&a, 60, 40),
        (&a, 150, 0),
        (&cold, 10, 100),
        (&cold, 10, 100),
    ];
    let calls = calls.map(async |(node, at, waits)| {
        let (row, took) = after(ms(at), timed(node.run(soft(&db, 1)))).await;
        assert_eq!((row.unwrap(), took), (Some(0), ms(waits)), "at {at}");
    });
    join_all(calls).await;
    a.run(flush()).await;
    assert_eq!(
        (cold.run(soft(&db, 1)).await.unwrap(), db.loads()),
        (Some(7), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn a_soft_timeout_works_with_l2_alone_and_leaves_a_quick_load_alone() {
    let (db, a, _b) = pair().await;
    let _entered = a.instance.enter();
    soft_remote(&db, 1).await.unwrap();
    db.set(1, 7);
    assert_eq!(after(secs(2), soft_remote(&db, 1)).await.unwrap(), Some(7));

    sleep(secs(2)).await;
    db.set(1, 8);
    db.state().delay = Some(secs(3600));
    for (row, took) in
        join_all([0, 50, 500].map(|at| after(ms(at), timed(soft_remote(&db, 1))))).await
    {
        assert_eq!(row.unwrap(), Some(7));
        assert!(took <= ms(100), "{took:?}");
    }
    assert_eq!(db.loads(), 3);
}

#[tokio::test(start_paused = true)]
async fn error_ttl_shares_a_failure_until_it_ends_or_is_invalidated() {
    #[cached(ttl = 600, error_ttl = 2, skip(db))]
    async fn outer(db: &Db) -> Row {
        sharing(db, 1).await
    }
    let (db, _entered) = alone();
    db.state().failing = true;
    for row in join_all((0..200).map(|_| sharing(&db, 1))).await {
        assert_eq!(row.unwrap_err().to_string(), "the origin is down");
    }
    assert!(after(secs(1), outer(&db)).await.is_err());
    assert_eq!(db.loads(), 1);
    assert!(after(secs(1), sharing(&db, 1)).await.is_err());
    assert_eq!(db.loads(), 2);

    db.state().failing = false;
    assert!(outer(&db).await.is_err());
    invalidate_tag("row:1").await.unwrap();
    assert_eq!(outer(&db).await.unwrap(), Some(0));
}

#[tokio::test(start_paused = true)]
async fn the_options_work_on_a_builder() {
    let (db, _entered) = alone();
    let builder = Builder::new("built", secs(1))
        .optional()
        .fallible()
        .stale_if_error(secs(60));
    let builder = builder
        .timeout(ms(200))
        .soft_timeout(ms(100))
        .detach()
        .error_ttl_by_message(secs(2));
    let cache: Cache<u32, Row> = builder.build().unwrap();
    let call = async |id| {
        let load = || {
            let db = db.clone();
            async move { db.get(id).await }
        };
        timed(cache.get_or_refresh(&id, load)).await
    };
    db.state().delay = Some(ms(300));
    assert!(is_timeout(call(1).await.0));
    assert_eq!(call(1).await.1, ms(100), "it joins the detached load");
    assert_eq!(after(secs(2), call(1)).await.1, ms(100));
    (db.state().failing, db.state().delay) = (true, None);
    assert!(call(2).await.0.is_err() && call(2).await.0.is_err());
    assert_eq!(db.loads(), 3);
}

#[tokio::test(start_paused = true)]
async fn refresh_replaces_the_entry_everywhere_and_keeps_it_if_the_load_fails() {
    #[cached(ttl = 600, skip(db))]
    async fn outer(db: &Db) -> Row {
        lasting(db, 1).await
    }
    let (db, a, b) = pair().await;
    b.run(outer(&db)).await.unwrap();
    db.set(1, 7);
    assert_eq!(
        a.run(refresh(outer(&db))).await.unwrap(),
        Some(0),
        "only direct calls load anew"
    );

    db.state().failing = true;
    assert!(a.run(refresh(lasting(&db, 1))).await.is_err());
    sleep(secs(40)).await;
    for node in [&a, &b] {
        assert_eq!(node.run(lasting(&db, 1)).await.unwrap(), Some(0));
    }

    db.state().failing = false;
    assert_eq!(a.run(refresh(lasting(&db, 1))).await.unwrap(), Some(7));
    assert_eq!(
        (after(ms(1), b.run(outer(&db))).await.unwrap(), db.loads()),
        (Some(7), 3)
    );
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_beats_an_explicit_refresh() {
    for is_remote in [false, true] {
        let (db, a, b) = pair().await;
        let write = [&a, &b][usize::from(is_remote)].run(async {
            db.set(1, 7);
            plain_cache().invalidate(&1).await.unwrap()
        });
        let _ = join!(a.run(refresh(plain(&db, 1))), after(ms(10), write));
        for node in [a, b] {
            assert_eq!(node.run(plain(&db, 1)).await.unwrap(), Some(7));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn observe_tells_hits_from_loads_and_gives_the_oldest_age() {
    #[cached(ttl = 600, skip(db))]
    async fn outer(db: &Db) -> Row {
        plain(db, 1).await
    }
    async fn seen(future: impl Future) -> (bool, u64) {
        let (_, observed) = observe(future).await;
        (
            observed.is_hit(),
            observed.age().as_secs_f64().round() as u64,
        )
    }
    let (db, a, b) = pair().await;
    let both = join!(
        a.run(seen(plain(&db, 1))),
        a.run(seen(plain(&db, 1))),
        b.run(seen(plain(&db, 1)))
    );
    assert_eq!(both, ((false, 0), (false, 0), (false, 0)));
    a.run(stale(&db, 1)).await.unwrap();
    sleep(secs(10)).await;

    assert_eq!(a.run(seen(plain(&db, 1))).await, (true, 10));
    assert_eq!(
        b.run(seen(stale(&db, 1))).await,
        (true, 10),
        "a stale value from L2"
    );
    assert_eq!(
        a.run(seen(outer(&db))).await,
        (false, 0),
        "an inner call is not direct"
    );
    let two = async { (seen(plain(&db, 1)).await, plain(&db, 2).await) };
    assert_eq!(a.run(seen(two)).await, (false, 10));
    assert_eq!(seen(async {}).await, (true, 0));
}

#[tokio::test(start_paused = true)]
async fn flush_waits_for_a_refresh() {
    let (db, _entered) = alone();
    stale(&db, 1).await.unwrap();
    db.set(1, 7);
    assert_eq!(after(secs(2), stale(&db, 1)).await.unwrap(), Some(0));
    flush().await;
    assert_eq!(stale_cache().peek(&1).unwrap().unwrap(), Some(7));
}

#[tokio::test(start_paused = true)]
async fn an_entry_past_max_lag_stands_in_while_both_l2_and_the_origin_are_down() {
    #[cached(ttl = 0, skip(db))]
    async fn outer(db: &Db) -> Row {
        lasting(db, 1).await
    }
    let (db, a, _b) = pair().await;
    let _entered = a.instance.enter();
    lasting(&db, 1).await.unwrap();
    plain(&db, 1).await.unwrap();
    a.set_wire(Wire::Down);
    db.state().failing = true;
    sleep(secs(10)).await;
    for _ in 0..500 {
        assert_eq!(after(ms(10), lasting(&db, 1)).await.unwrap(), Some(0));
        assert_eq!(outer(&db).await.unwrap(), Some(0));
    }
    assert!(db.loads() < 10, "{} loads", db.loads());
    assert!(plain(&db, 1).await.is_err(), "only under `stale_if_error`");

    db.set(1, 7);
    db.state().failing = false;
    assert_eq!(after(secs(10), lasting(&db, 1)).await.unwrap(), Some(7));
    db.state().failing = true;
    lasting_cache().invalidate(&1).await.unwrap_err();
    assert!(after(secs(10), lasting(&db, 1)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_disabled_instance_runs_every_body_and_keeps_up_with_invalidations() {
    let (db, a, b) = pair().await;
    for node in [&a, &b] {
        join_all([1, 2, 3].map(|id| node.run(plain(&db, id)))).await;
    }
    a.instance.set_enabled(false);
    join_all([3, 3].map(|id| a.run(plain(&db, id)))).await;
    assert_eq!(db.loads(), 5);
    assert!(a.run(async { plain_cache().peek(&3) }).await.is_none());

    db.set(1, 7);
    db.set(2, 7);
    b.run(async { plain_cache().invalidate(&1).await })
        .await
        .unwrap();
    a.run(async { plain_cache().write_through(&2, async { Ok(Some(7)) }).await })
        .await
        .unwrap();
    settle().await;
    a.instance.set_enabled(true);
    for (node, id, row) in [(&a, 1, 7), (&a, 2, 7), (&b, 2, 7), (&a, 3, 0)] {
        assert_eq!(node.run(plain(&db, id)).await.unwrap(), Some(row));
    }
    assert_eq!(db.loads(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_disabled_instance_keeps_to_max_loads() {
    let (db, _entered) = alone();
    Instance::current().set_enabled(false);
    join_all([1, 2].map(|id| timed_out(&db, id))).await;
    assert_eq!((db.loads(), db.state().peak), (2, 1));
}

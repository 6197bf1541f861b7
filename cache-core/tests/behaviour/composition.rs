//! The origin keeps its protection when functions call each other, or share a run.

use std::collections::HashMap;

use cache_core::cached;
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use testkit::memory::Wire;
use tokio::{join, time::sleep};

use crate::support::*;

rows! {
    inner(ttl = 600);
    price(ttl = 600, max_loads = 4);
}

#[cached(ttl = 600, skip(db))]
async fn outer(db: &Db, _id: u32) -> Row {
    inner(db, 1).await
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_an_inner_call_hits_whenever_a_direct_one_would() {
    #[cached(ttl = 600)]
    async fn binom(n: u64, k: u64) -> u64 {
        if k == 0 || k == n {
            return 1;
        }
        binom(n - 1, k - 1).await + binom(n - 1, k).await
    }

    for wire in [Wire::Down, Wire::Silent] {
        let (db, a, _b) = pair().await;
        let _entered = a.instance.enter();
        inner(&db, 1).await.unwrap();
        a.set_wire(wire);
        join_all((0..1000).map(|id| outer(&db, id))).await;
        assert_eq!(db.loads(), 1);
    }
    let (_, a, _b) = pair().await;
    let _entered = a.instance.enter();
    a.set_wire(Wire::Down);
    assert_eq!(binom(20, 10).await, 184_756);
    assert_eq!(binom_cache().stats().loads, 120);
}

#[tokio::test(start_paused = true)]
async fn a_value_built_in_an_outage_is_trusted_no_longer_than_its_source() {
    let (db, a, b) = pair().await;
    a.run(inner(&db, 1)).await.unwrap();
    a.set_wire(Wire::Down);
    db.set(1, 7);
    b.run(async { inner_cache().invalidate(&1).await.unwrap() })
        .await;
    let early = after(secs(4), a.run(outer(&db, 0))).await;
    let past_max_lag = after(secs(1), a.run(outer(&db, 0))).await;
    assert_eq!((early.unwrap(), past_max_lag.unwrap()), (Some(0), Some(7)));
}

#[tokio::test(start_paused = true)]
async fn that_holds_if_the_source_runs_out_during_a_load_in_between() {
    #[cached(ttl = 600, skip(db))]
    async fn slow(db: &Db) -> Row {
        let row = inner(db, 1).await;
        after(secs(2), async { row }).await
    }
    #[cached(ttl = 600, skip(db))]
    async fn outermost(db: &Db) -> Row {
        slow(db).await
    }

    let (db, a, _b) = pair().await;
    let _entered = a.instance.enter();
    inner(&db, 1).await.unwrap();
    a.set_wire(Wire::Down);
    db.set(1, 7);
    assert_eq!(after(secs(4), outermost(&db)).await.unwrap(), Some(0));
    assert_eq!(outermost(&db).await.unwrap(), Some(7));
}

#[tokio::test(start_paused = true)]
async fn max_loads_holds_for_calls_inside_writes() {
    let (db, _entered) = alone();
    let cache = price_cache();
    let write = async |id| cache.write_through(&id, price(&db, id + 1000)).await;
    join_all((0..200).map(write)).await;
    assert_eq!((db.loads(), db.state().peak), (200, 4));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_does_not_give_way_to_its_own_inner_calls() {
    #[cached(ttl = 1, stale = 600, max_loads = 1, max_age = |sum| secs(600 * u64::from(*sum > 1)))]
    fn sum(node: u32) -> BoxFuture<'static, u32> {
        Box::pin(async move {
            sleep(LOAD).await;
            if node > 0 {
                return 1;
            }
            let (left, right) = cache_core::untracked(async { join!(sum(1), sum(2)) }).await;
            left + right
        })
    }

    let (_, _entered) = alone();
    sum(0).await;
    after(secs(2), sum(0)).await;
    cache_core::flush().await;
    assert_eq!(sum_cache().peek(&0), Some(2));
}

#[tokio::test(start_paused = true)]
async fn max_loads_holds_at_any_depth() {
    #[cached(ttl = 600, skip(db), max_loads = 50)]
    async fn page(db: &Db, id: u32) -> Row {
        price(db, id).await
    }
    #[cached(ttl = 600, skip(db))]
    async fn site(db: &Db, id: u32) -> Row {
        let (direct, in_page) = join!(price(db, id + 1000), page(db, id));
        direct.and(in_page)
    }

    let (db, a, _b) = pair().await;
    join_all((0..200).map(|id| a.run(site(&db, id)))).await;
    assert_eq!((db.loads(), db.state().peak), (400, 4));
}

#[tokio::test(start_paused = true)]
async fn max_loads_holds_for_a_function_that_fans_out_to_itself() {
    /// Node 0 is the root, and each node has five children, down to 156 nodes in all.
    #[cached(ttl = 600, skip(db), max_loads = 2)]
    fn size(db: &Db, node: u32) -> BoxFuture<'_, u32> {
        Box::pin(async move {
            db.get(node).await.unwrap();
            let children = (5 * node + 1..=5 * node + 5).filter(|child| *child < 156);
            let sizes = join_all(children.map(|child| size(db, child))).await;
            db.get(node).await.unwrap();
            1 + sizes.into_iter().sum::<u32>()
        })
    }

    let (db, _entered) = alone();
    let (sizes, took) = timed(join_all([0, 3, 20, 1].map(|node| size(&db, node)))).await;
    assert_eq!((sizes, db.loads()), (vec![156, 31, 6, 31], 2 * 156));
    assert_eq!(db.state().peak, 2);
    assert!(took < LOAD * 2 * 156, "{took:?}");
}

#[cached(ttl = 600, max_loads = 1, takeover_after = "1h")]
fn even(n: u32) -> BoxFuture<'static, u32> {
    Box::pin(async move {
        sleep(LOAD).await;
        if n == 0 { 0 } else { between(n - 1).await + 1 }
    })
}

#[cached(ttl = 600, takeover_after = "1h")]
fn between(n: u32) -> BoxFuture<'static, u32> {
    Box::pin(after(LOAD / 5, odd(n)))
}

#[cached(ttl = 600, max_loads = 1, takeover_after = "1h")]
fn odd(n: u32) -> BoxFuture<'static, u32> {
    Box::pin(async move {
        sleep(LOAD).await;
        if n == 0 { 0 } else { even(n - 1).await + 1 }
    })
}

#[tokio::test(start_paused = true)]
async fn limited_functions_in_a_circle_do_not_deadlock_on_any_instance() {
    let mut rng = fastrand::Rng::with_seed(5);
    for round in 0..100 {
        let (_, a, b) = pair().await;
        let calls = (0..6).map(|_| {
            let function = [even, between, odd][rng.usize(..3)];
            let node = [&a, &b][rng.usize(..=round % 2)];
            let n = rng.u32(..8);
            let call = node.run(after(ms(rng.u64(..100)), async move { function(n).await }));
            call.map(move |depth| assert_eq!(depth, n))
        });
        let (_, took) = timed(join_all(calls)).await;
        assert!(took < secs(3), "round {round} took {took:?}");
    }
}

type Rows = Result<HashMap<u32, u32>, String>;

/// Refuses id 0, and panics at id 9.
async fn strict_rows(db: &Db, ids: &[u32]) -> Rows {
    let rows = db.get_all(ids).await.unwrap();
    assert!(!ids.contains(&9), "id 9 is not to be asked for");
    if ids.contains(&0) {
        return Err("there is no id 0".into());
    }
    Ok(rows)
}

#[cached(ttl = 600, skip(db), batch, window = "5ms", error_ttl = 60)]
async fn merged(db: &Db, ids: &[u32]) -> Rows {
    strict_rows(db, ids).await
}

#[cached(ttl = 600, skip(db), batch, error_ttl = 60)]
async fn unmerged(db: &Db, ids: &[u32]) -> Rows {
    strict_rows(db, ids).await
}

#[tokio::test(start_paused = true)]
async fn a_call_that_would_succeed_alone_succeeds_merged() {
    for ids in [[0, 1, 2], [1, 0, 2], [9, 1, 2], [1, 2, 9]] {
        let (db, a, _b) = pair().await;
        let _entered = a.instance.enter();
        let succeeds = async |id| {
            let call = std::panic::AssertUnwindSafe(async { merged(&db, &[id]).await });
            matches!(call.catch_unwind().await, Ok(Ok(_)))
        };
        let is_good = ids.map(|id| id != 0 && id != 9);
        assert_eq!(join_all(ids.map(succeeds)).await, is_good);
        assert_eq!(db.loads(), 1 + 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_batchs_error_is_shared_only_with_calls_that_ask_for_all_its_ids() {
    let (db, _entered) = alone();
    let (both, one) = join!(biased; unmerged(&db, &[0, 1, 2]), unmerged(&db, &[1]));
    assert!(both.is_err() && one.is_ok());
    assert!(unmerged(&db, &[2]).await.is_ok());

    assert!(unmerged(&db, &[0, 3]).await.is_err());
    let loads = db.loads();
    assert!(unmerged(&db, &[3, 4, 0]).await.is_err());
    assert_eq!(db.loads(), loads);
}

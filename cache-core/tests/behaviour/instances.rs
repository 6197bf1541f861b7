use cache_core::{Instance, bypass, cached};
use futures_util::FutureExt;
use tokio::join;

use crate::support::*;

rows! {
    row(ttl = 600);
}

#[tokio::test]
async fn instances_have_their_own_entries_and_their_own_time() {
    #[cached(ttl = 600, skip(value))]
    async fn first(value: u32) -> u32 {
        value
    }
    let (a, b) = (Instance::for_test(), Instance::for_test());
    assert_eq!(
        (
            a.scope(first(1)).await,
            b.scope(first(2)).await,
            first(3).await
        ),
        (1, 2, 3)
    );
    a.advance(secs(600));
    assert_eq!(
        (
            a.scope(first(4)).await,
            b.scope(first(5)).await,
            first(6).await
        ),
        (4, 2, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_refresh_inherits_the_instance() {
    #[cached(ttl = 1, stale = 600, skip(db))]
    async fn outer(db: &Db) -> Row {
        row(db, 1).await
    }
    let (db, instance) = (Db::default(), Instance::for_test());
    instance.scope(outer(&db)).await.unwrap();
    after(secs(2), instance.scope(outer(&db))).await.unwrap();
    settle().await;
    assert_eq!(
        instance.scope(async { row_cache().stats().l1_hits }).await,
        1
    );
}

#[tokio::test(start_paused = true)]
async fn bypass_neither_reads_nor_stores_nor_merges_but_invalidates() {
    let (db, a, b) = pair().await;
    let entered = a.instance.enter();
    row(&db, 1).await.unwrap();
    db.set(1, 1);
    let (one, two, _) = bypass(async { join!(row(&db, 1), row(&db, 1), row(&db, 2)) }).await;
    assert_eq!(
        (one.unwrap(), two.unwrap(), db.loads()),
        (Some(1), Some(1), 4)
    );
    assert_eq!(row(&db, 1).await.unwrap(), Some(0));
    bypass(row_cache().invalidate(&1)).await.unwrap();
    assert_eq!(row_cache().stats().entries, 0);
    drop(entered);
    b.run(row(&db, 2)).await.unwrap();
    assert_eq!(db.loads(), 5);
}

#[test]
fn the_default_instance_outlives_a_runtime_and_needs_none() {
    #[cached(ttl = 600)]
    async fn doubled(n: u32) -> u32 {
        n * 2
    }
    rows! {
        slow(ttl = 600);
    }
    let db = Db::default();
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
    };
    let loading = db.clone();
    runtime().block_on(async {
        tokio::spawn(async move { slow(&loading, 1).await });
        tokio::task::yield_now().await;
    });
    assert_eq!(
        (db.loads(), runtime().block_on(timed(slow(&db, 1))).1),
        (1, LOAD)
    );
    assert_eq!(doubled(2).now_or_never(), Some(4));
}

#[test]
fn calls_wait_on_a_runtime_that_has_no_timers() {
    #[cache_core::cached(ttl = 600, timeout = 600, max_loads = 1, batch, window = "1ms")]
    async fn doubles(ids: &[u32]) -> anyhow::Result<std::collections::HashMap<u32, u32>> {
        tokio::task::yield_now().await;
        Ok(ids.iter().map(|id| (*id, id * 2)).collect())
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let calls = async { tokio::join!(doubles(&[1]), doubles(&[1, 2])) };
    let (first, second) = runtime.block_on(cache_core::Instance::new().scope(calls));
    assert_eq!((first.unwrap()[&1], second.unwrap()[&2]), (2, 4));
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_is_entered_inside_a_wrapper_stays_across_awaits() {
    #[cache_core::cached(ttl = 600)]
    async fn answer() -> u32 {
        tokio::task::yield_now().await;
        42
    }
    let instance = cache_core::Instance::for_test();
    cache_core::untracked(async {
        let _entered = instance.enter();
        answer().await;
        answer().await;
    })
    .await;
    assert_eq!(instance.report()[0].requests(), 2);
    assert!(
        cache_core::Instance::current()
            .report()
            .iter()
            .all(|stats| !stats.name.ends_with("::answer"))
    );
}

use cache_core::{Instance, cached};
use futures_util::{FutureExt, future::join_all, poll};
use tokio::{
    join,
    runtime::Builder,
    task::yield_now,
    time::{sleep, timeout},
};

use crate::support::*;

rows! {
    limited(ttl = 600, max_loads = 3);
    single(ttl = 10, stale = 600, max_loads = 1, takeover_after = 2);
}

#[tokio::test(start_paused = true)]
async fn loads_queue_in_order_behind_the_limit() {
    let (db, _entered) = alone();
    let calls = join_all((0..30).map(|id| limited(&db, id)));
    let queued = after(ms(1), async { limited_cache().stats().queued });
    let ((_, took), queued) = join!(timed(calls), queued);
    assert_eq!((took, queued, db.state().peak), (LOAD * 10, 27, 3));
    assert_eq!(db.state().reads.concat(), Vec::from_iter(0..30));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_gives_way_to_a_caller() {
    let (db, _entered) = alone();
    single(&db, 1).await.unwrap();
    after(secs(11), single(&db, 1)).await.unwrap();
    let (_, took) = after(ms(1), timed(single(&db, 2))).await;
    assert_eq!((took, db.loads(), db.state().peak), (LOAD, 3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_with_no_room_is_dropped_and_tried_on_a_later_hit() {
    let (db, _entered) = alone();
    single(&db, 1).await.unwrap();
    sleep(secs(11)).await;
    let _ = join!(single(&db, 2), after(ms(1), single(&db, 1)));
    settle().await;
    assert_eq!(db.loads(), 2);
    single(&db, 1).await.unwrap();
    settle().await;
    assert_eq!(db.loads(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_is_no_longer_polled_gives_up_its_permit() {
    let (db, _entered) = alone();
    let mut forgotten = single(&db, 1).boxed();
    assert!(poll!(&mut forgotten).is_pending());
    assert_eq!(timed(single(&db, 2)).await.1, secs(2) + LOAD);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_needs_a_queued_key_does_not_deadlock() {
    #[cached(ttl = 600, max_loads = 1)]
    async fn chain(n: u32) -> u32 {
        sleep(LOAD).await;
        if n == 0 { 0 } else { chain(n - 1).await + 1 }
    }
    let (_, _entered) = alone();
    let (values, took) = timed(join_all([2, 1, 0].map(chain))).await;
    assert_eq!(
        (values, took, chain_cache().stats().loads),
        (vec![2, 1, 0], LOAD * 3, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn waiting_for_another_instance_holds_no_permit() {
    let (db, a, b) = pair().await;
    db.state().delay = Some(secs(1));
    let other_key = async {
        db.state().delay = None;
        timed(b.run(single(&db, 2))).await.1
    };
    let (.., took) = join!(
        a.run(single(&db, 1)),
        after(ms(1), b.run(single(&db, 1))),
        after(ms(100), other_key)
    );
    assert_eq!(took, LOAD);
}

/// As in a synchronous wrapper that keeps a runtime for each thread.
#[test]
fn a_runtime_that_is_no_longer_driven_keeps_no_permit() {
    #[cached(
        ttl = "1ms",
        stale = 600,
        max_loads = 1,
        takeover_after = "100ms",
        skip(hangs)
    )]
    async fn same(id: u32, hangs: bool) -> u32 {
        if hangs {
            std::future::pending().await
        }
        id
    }
    let _entered = Instance::new().enter();
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    let load_elsewhere =
        |id| runtime().block_on(async { timeout(secs(30), same(id, false)).await });

    let idle = runtime();
    idle.block_on(same(1, false));
    assert_eq!(load_elsewhere(2), Ok(2), "a finished load kept its permit");

    idle.block_on(async {
        while same_cache().stats().refreshes == 0 {
            same(1, true).await;
            yield_now().await;
        }
    });
    assert_eq!(load_elsewhere(3), Ok(3), "a refresh kept its permit");
}

use cache_core::cached;
use futures_util::{FutureExt, future::join_all, poll};
use tokio::{join, time::timeout};

use crate::support::*;

rows! {
    row(ttl = 600);
    merged(ttl = 0);
    impatient(ttl = 600, takeover_after = 1);
}

#[tokio::test(start_paused = true)]
async fn concurrent_callers_share_one_load_and_other_keys_do_not_wait() {
    let (db, _entered) = alone();
    let (rows, took) = timed(join_all((0..1000).map(|n| row(&db, n % 4)))).await;
    assert!(rows.into_iter().all(|row| row.unwrap() == Some(0)));
    assert_eq!((db.loads(), took), (4, LOAD));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_of_zero_merges_and_stores_nothing() {
    let (db, _entered) = alone();
    for round in 1..=2 {
        join_all((0..10).map(|_| merged(&db, 1))).await;
        assert_eq!(db.loads(), round);
    }
    assert_eq!(merged_cache().stats().entries, 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_takes_over_from_a_cancelled_caller_a_thousand_times() {
    let (db, _entered) = alone();
    let mut leader = row(&db, 1).boxed();
    assert!(poll!(&mut leader).is_pending());
    for loads in 2..=1000 {
        let mut waiter = row(&db, 1).boxed();
        assert!(poll!(&mut waiter).is_pending());
        leader = waiter;
        assert!(
            tokio::task::unconstrained(async { poll!(&mut leader) })
                .await
                .is_pending()
        );
        assert_eq!(db.loads(), loads);
    }
    assert_eq!(leader.await.unwrap(), Some(0));
}

#[tokio::test(start_paused = true)]
async fn a_panic_frees_the_key() {
    let (db, _entered) = alone();
    db.state().panicking = true;
    let panics = std::panic::AssertUnwindSafe(row(&db, 1)).catch_unwind();
    let waits = async {
        db.state().panicking = false;
        timed(row(&db, 1)).await
    };
    let (panicked, (waited, took)) = join!(biased; panics, waits);
    assert!(panicked.is_err());
    assert_eq!((waited.unwrap(), took), (Some(0), LOAD * 2));
    assert_eq!(row_cache().stats().load_errors, 1);
}

#[tokio::test(start_paused = true)]
async fn a_load_that_is_no_longer_polled_is_taken_over_and_does_not_overwrite() {
    let (db, _entered) = alone();
    let mut forgotten = impatient(&db, 1).boxed();
    assert!(poll!(&mut forgotten).is_pending());
    db.set(1, 1);
    let (value, took) = timed(impatient(&db, 1)).await;
    assert_eq!((value.unwrap(), took), (Some(1), secs(1) + LOAD));
    assert_eq!(forgotten.await.unwrap(), Some(0));
    assert_eq!(impatient(&db, 1).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn after_a_takeover_the_first_to_finish_stores() {
    let (db, a, b) = pair().await;
    db.state().delay = Some(secs(4));
    let second = async {
        db.set(1, 1);
        b.run(impatient(&db, 1)).await
    };
    let (first, second) = join!(a.run(impatient(&db, 1)), after(ms(10), second));
    assert_eq!((first.unwrap(), second.unwrap()), (Some(0), Some(1)));
    assert_eq!(
        (b.run(impatient(&db, 1)).await.unwrap(), db.loads()),
        (Some(0), 2)
    );
}

#[tokio::test(start_paused = true)]
async fn waiters_on_a_failing_load_share_one_more_and_then_load_at_once() {
    let (db, _entered) = alone();
    db.state().failing = true;
    let (rows, took) = timed(join_all((0..200).map(|_| row(&db, 1)))).await;
    assert!(rows.iter().all(Result::is_err));
    assert_eq!((took, db.state().peak), (LOAD * 3, 198));
}

#[tokio::test(start_paused = true)]
async fn waiters_across_instances_are_back_within_four_failing_loads() {
    let (db, a, b) = pair().await;
    db.state().failing = true;
    let calls = (0..200).map(|n| [&a, &b][n % 2].run(row(&db, 1)));
    let (rows, took) = timed(join_all(calls)).await;
    assert!(rows.iter().all(Result::is_err));
    assert!(took < LOAD * 4, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn an_error_that_can_be_cloned_is_shared_and_not_stored() {
    #[cached(ttl = 600, skip(db))]
    async fn shared(db: &Db) -> Result<Option<u32>, String> {
        db.get(1).await.map_err(|error| error.to_string())
    }
    let (db, _entered) = alone();
    db.state().failing = true;
    let rows = join_all((0..200).map(|_| shared(&db))).await;
    assert!(
        rows.iter()
            .all(|row| *row == Err("the origin is down".into()))
    );
    db.state().failing = false;
    assert_eq!((db.loads(), shared(&db).await), (1, Ok(Some(0))));
}

#[tokio::test(start_paused = true)]
async fn recursion_is_memoised_with_and_without_l2() {
    #[cached(ttl = 600, max_loads = 1)]
    async fn fibonacci(n: u64) -> u64 {
        if n < 2 {
            n
        } else {
            fibonacci(n - 1).await + fibonacci(n - 2).await
        }
    }
    let (_, connected, cut_off) = pair().await;
    cut_off.set_wire(testkit::memory::Wire::Down);
    for instance in [
        cache_core::Instance::for_test(),
        connected.instance.clone(),
        cut_off.instance.clone(),
    ] {
        let _entered = instance.enter();
        assert_eq!(fibonacci(30).await, 832_040);
        assert_eq!(fibonacci_cache().stats().loads, 31);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_to_its_own_key_does_not_hang_or_store() {
    #[cached(ttl = 600, skip(depth))]
    async fn reentrant(depth: u32) -> u32 {
        if depth == 0 {
            0
        } else {
            reentrant(depth - 1).await + 1
        }
    }
    let (_, node, _) = pair().await;
    assert_eq!(timeout(ms(10), node.run(reentrant(3))).await, Ok(3));
    assert_eq!(node.run(reentrant(0)).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_chain_of_failed_loads_may_be_of_any_length() {
    rows! {
        failing(ttl = 600);
    }
    let (db, _entered) = alone();
    db.state().failing = true;
    // Each caller waits for the load before, and inherits its count of failures.
    let calls = (0..600).map(|n| after(LOAD / 2 + LOAD * n, failing(&db, 1)));
    let first = failing(&db, 1);
    let (_, rows) = tokio::join!(first, futures_util::future::join_all(calls));
    assert!(rows.iter().all(Result::is_err));
}

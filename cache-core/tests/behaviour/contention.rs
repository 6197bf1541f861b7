//! Calls return, and the origin is spared, when writes never pause or a load is held up.

use std::{
    sync::{
        Arc, Barrier,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use cache_core::{Instance, cached, invalidate_tag};
use futures_util::future::join_all;
use rayon::prelude::*;
use testkit::wait_until;
use tokio::{
    join,
    sync::{Semaphore, SemaphorePermit},
    time::sleep,
};

use crate::support::*;

const SLOW_LOAD: Duration = ms(100);

rows! {
    hot(ttl = 600, tags = ["hot"]);
    hot_remote(ttl = 600, tags = ["hot"], tiers = l2);
    refreshed(ttl = 1, stale = 600, timeout = 1);
    softened(ttl = 1, stale_if_error = 600, soft_timeout = "100ms", timeout = 1);
    detached(ttl = 600, detach, timeout = 1);
}

#[cached(ttl = 600, tags = ["hot"])]
async fn hot_part() {}

#[cached(ttl = 600, skip(db))]
async fn built_on_hot_part(db: &Db, id: u32) -> Row {
    hot_part().await;
    db.get(id).await
}

#[cached(ttl = 600, skip(db))]
async fn tagged_late(db: &Db, id: u32) -> Row {
    let row = db.get(id).await;
    cache_core::tag("hot");
    row
}

/// Two instances call `read` every 5 ms for 3 s, while the first writes every `period`. Gives the
/// longest call and the number of loads.
async fn under_writes(period: Duration, read: impl AsyncFn(&Db) -> Row) -> (Duration, usize) {
    let (db, a, b) = pair().await;
    a.set_delay(ms(1));
    b.set_delay(ms(2));
    db.state().delay = Some(SLOW_LOAD);
    let acknowledged = AtomicUsize::new(0);
    let writes = (1..secs(4).div_duration_f64(period) as u32).map(async |count| {
        sleep(period * count).await;
        db.set(1, count);
        a.run(invalidate_tag("hot")).await.unwrap();
        sleep(ms(10)).await;
        acknowledged.fetch_max(count as usize, SeqCst);
    });
    let reads = (0..1200).map(async |count| {
        sleep(ms(5) * (count / 2)).await;
        let least = acknowledged.load(SeqCst) as u32;
        let (row, took) = timed([&a, &b][count as usize % 2].run(read(&db))).await;
        assert!(row.unwrap() >= Some(least));
        took
    });
    let (_, times) = join!(join_all(writes), join_all(reads));
    (times.into_iter().max().unwrap(), db.loads())
}

#[tokio::test(start_paused = true)]
async fn a_call_returns_within_three_loads_at_any_rate_of_invalidation() {
    for period in [2, 20, 50, 90, 130].map(ms) {
        let runs = [
            under_writes(period, async |db| hot(db, 1).await).await,
            under_writes(period, async |db| hot_remote(db, 1).await).await,
            under_writes(period, async |db| built_on_hot_part(db, 1).await).await,
            under_writes(period, async |db| tagged_late(db, 1).await).await,
        ];
        for (longest, loads) in runs {
            assert!(longest < 3 * SLOW_LOAD + ms(50), "{period:?}: {runs:?}");
            // Each instance has two loads running, for the 3.3 s that the calls last.
            assert!(loads <= 2 * 2 * 33, "{period:?}: {runs:?}");
        }
    }
}

/// Runs `calls` on another thread, and fails if they take half as long as `takeover_after`.
fn without_stalling(calls: impl FnOnce() + Send + 'static) {
    let calls = thread::spawn(calls);
    let began = std::time::Instant::now();
    wait_until("the calls have returned", || calls.is_finished());
    assert!(began.elapsed() < secs(15));
    calls.join().unwrap();
}

#[test]
fn a_body_gets_the_threads_of_a_pool_that_all_wait_for_it() {
    static LOADS: AtomicUsize = AtomicUsize::new(0);
    #[cached(ttl = 600, skip(pool, all_wait))]
    fn sum(pool: &rayon::ThreadPool, all_wait: impl FnOnce()) -> u64 {
        LOADS.fetch_add(1, SeqCst);
        all_wait();
        pool.install(|| (0..1000).into_par_iter().sum())
    }

    without_stalling(|| {
        let pool = Arc::new(
            rayon::ThreadPoolBuilder::new()
                .num_threads(8)
                .build()
                .unwrap(),
        );
        let started = Arc::new(Barrier::new(9));
        let all_wait = || {
            let (inner_pool, inner_started) = (pool.clone(), started.clone());
            pool.spawn_broadcast(move |_| {
                inner_started.wait();
                assert_eq!(sum(&inner_pool, || {}), 499_500);
            });
            started.wait();
        };
        assert_eq!(sum(&pool, all_wait), 499_500);
    });
    assert_eq!(LOADS.load(SeqCst), 2, "the waiters share their load");
}

#[test]
fn jobs_of_a_pool_may_call_a_function_that_uses_the_pool() {
    #[cached(ttl = 600)]
    fn work(id: u64) -> u64 {
        let step = |part| {
            thread::yield_now();
            id + part
        };
        (0..2000).into_par_iter().map(step).sum()
    }

    without_stalling(|| {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(8)
            .build()
            .unwrap();
        let is_right = |job: u64| work(job % 40) == 2000 * (job % 40) + 1_999_000;
        assert!(pool.install(|| (0..4000).into_par_iter().all(is_right)));
    });
}

/// As sqlx's: a pool, or a connection that was taken from one.
trait Executor: Send {
    fn query(self) -> impl Future<Output = u32> + Send;
}

impl Executor for &Semaphore {
    async fn query(self) -> u32 {
        self.acquire().await.unwrap().query().await
    }
}

impl Executor for &mut SemaphorePermit<'_> {
    async fn query(self) -> u32 {
        after(LOAD, async { 7 }).await
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_hold_all_connections_do_not_wait_for_a_load_that_needs_one() {
    #[cached(ttl = 600, skip(db))]
    async fn title(db: impl Executor) -> u32 {
        db.query().await
    }
    #[cached(ttl = 600, skip(db))]
    async fn named<E: Executor>(db: E) -> u32 {
        db.query().await
    }

    let _entered = Instance::for_test().enter();
    let pool = Semaphore::new(3);
    let holders = (0..3).map(async |_| {
        let mut connection = pool.acquire().await.unwrap();
        sleep(ms(2)).await;
        title(&mut connection).await + named(&mut connection).await
    });
    let crowd = (0..100).map(|_| after(ms(1), async { join!(title(&pool), named(&pool)) }));
    let ((held, _), took) = timed(async { join!(join_all(holders), join_all(crowd)) }).await;
    assert_eq!((held, took), (vec![14; 3], ms(2) + 3 * LOAD));
    assert_eq!(
        title_cache().stats().loads,
        3 + 1,
        "the crowd shares one load"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hung_load_keeps_its_key_for_twice_the_timeout() {
    async fn recovers(read: impl AsyncFn(&Db) -> Row, has_old_value: bool) {
        let (db, a, b) = pair().await;
        if has_old_value {
            a.run(read(&db)).await.unwrap();
            sleep(secs(2)).await;
        }
        db.set(1, 7);
        db.state().delay = Some(secs(3600));
        let hung = a.run(read(&db));
        let healthy_again = async {
            sleep(ms(10)).await;
            db.state().delay = None;
            sleep(ms(2000)).await;
            _ = a.run(read(&db)).await;
            settle().await;
        };
        _ = join!(hung, healthy_again);
        for node in [a, b] {
            assert_eq!(node.run(read(&db)).await.unwrap(), Some(7));
        }
    }
    recovers(async |db| refreshed(db, 1).await, true).await;
    recovers(async |db| softened(db, 1).await, true).await;
    recovers(async |db| detached(db, 1).await, false).await;
}

#[tokio::test(start_paused = true)]
async fn a_slow_detached_load_is_stored_and_gets_few_rivals() {
    let (db, a, b) = pair().await;
    db.state().delay = Some(secs(10));
    let calls = (0..100).map(|count| after(ms(100) * count + ms(1), a.run(detached(&db, 1))));
    let rows = join_all(calls).await;
    assert!(rows[..90].iter().all(Result::is_err) && rows[91..].iter().all(Result::is_ok));
    assert_eq!(b.run(detached(&db, 1)).await.unwrap(), Some(0));
    assert_eq!(db.loads(), 3, "at 0, 2 and 6 seconds");
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_load_that_hangs_holds_up_nobody() {
    for hung in 0..2 {
        let (db, _entered) = alone();
        let call = async |place: u32| {
            sleep(ms(1) * place).await;
            db.state().delay = (place == hung).then_some(secs(3600));
            invalidate_tag("hot").await.unwrap();
            tokio::time::timeout(secs(1), timed(hot(&db, 1))).await
        };
        let last = join_all([0, 1, 2].map(call)).await.pop().unwrap();
        assert!(last.unwrap().1 <= 2 * LOAD);
    }
}

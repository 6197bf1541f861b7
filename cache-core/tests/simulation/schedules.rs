//! Races that few seeds reach, written out.

use std::{collections::HashMap, sync::Arc, time::Duration};

use cache_core::{Builder, Cache, Instance, cached, l2::Settings};
use futures_util::future::join_all;
use testkit::memory::{Faults, Link, Store, Wire};
use tokio::time::{Instant, sleep, timeout};

type Output = Result<u8, ()>;

const SECOND: Duration = Duration::from_secs(1);

async fn after(time: Duration, output: Output) -> Output {
    sleep(time).await;
    output
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_refreshes_in_place_gets_no_value_past_its_life() {
    let _entered = Instance::for_test().enter();
    let builder = Builder::new("f", SECOND).fallible().stale(2 * SECOND);
    let cache: Cache<u8, Output> = builder.build().unwrap();
    assert_eq!(cache.get_or_load(&0, || async { Ok(1) }).await, Ok(1));
    let loaded = Instant::now();

    sleep(2 * SECOND).await;
    assert_eq!(
        cache.get_or_load(&0, || after(9 * SECOND, Err(()))).await,
        Ok(1)
    );
    assert_eq!(loaded.elapsed(), 3 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_queued_call_takes_a_value_that_overtook_it() {
    let _entered = Instance::for_test().enter();
    let builder = Builder::new("f", 60 * SECOND).fallible().max_loads(1);
    let cache: Cache<u8, Output> = builder.build().unwrap();
    // A written value is kept once a load has shown what the body does.
    assert_eq!(cache.get_or_load(&9, || async { Ok(9) }).await, Ok(9));
    let (_, queued, _) = tokio::join!(
        biased;
        cache.get_or_load(&0, || after(SECOND, Ok(0))),
        cache.get_or_load(&1, || async { panic!("a needless load") }),
        cache.write_through(&1, async { Ok(1) }),
    );
    assert_eq!(queued, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_only_queues_is_not_taken_over() {
    let _entered = Instance::for_test().enter();
    let builder = Builder::new("f", 60 * SECOND).fallible().max_loads(2);
    let cache: Cache<u8, Output> = builder.takeover_after(3 * SECOND).build().unwrap();
    let call = async |key| cache.get_or_load(&key, || after(2 * SECOND, Ok(key))).await;
    join_all([0, 1, 2, 3, 4, 4].map(call)).await;
    assert_eq!(cache.stats().loads, 5);
}

#[tokio::test(start_paused = true)]
async fn a_queued_takeover_takes_the_value_of_the_load_that_was_late() {
    let _entered = Instance::for_test().enter();
    let builder = Builder::new("f", 60 * SECOND).fallible().max_loads(1);
    let cache: Cache<u8, Output> = builder.takeover_after(3 * SECOND).build().unwrap();
    let (_, _, taken_over) = tokio::join!(
        biased;
        cache.get_or_load(&0, || after(4 * SECOND, Ok(0))),
        cache.get_or_load(&1, || after(2 * SECOND, Ok(1))),
        cache.get_or_load(&0, || async { Ok(2) }),
    );
    assert_eq!(taken_over, Ok(0));
}

type Rows = Result<HashMap<u16, u8>, ()>;

/// Takes a second. Each id has `output`, but only a load of id 0 alone can fail.
async fn read_rows(output: Output, ids: Vec<u16>) -> Rows {
    let output = if ids == [0] { output } else { output.or(Ok(1)) };
    let value = after(SECOND, output).await?;
    Ok(ids.into_iter().map(|id| (id, value)).collect())
}

#[cached(ttl = 2, stale = 60, stale_if_error = 60, batch, skip(output))]
async fn rows(output: Output, ids: Vec<u16>) -> Rows {
    read_rows(output, ids).await
}

#[cached(ttl = 2, stale = 60, max_loads = 1, batch, skip(output))]
async fn limited(output: Output, ids: Vec<u16>) -> Rows {
    read_rows(output, ids).await
}

#[cached(ttl = 60, audit = 1.0, batch, skip(output))]
async fn audited(output: Output, ids: Vec<u16>) -> Rows {
    read_rows(output, ids).await
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_does_not_bring_back_what_was_invalidated_before_it() {
    let _entered = Instance::for_test().enter();
    rows(Ok(1), vec![0]).await.unwrap();
    sleep(3 * SECOND).await;

    // The batch takes the stale id 0, and starts its refresh once id 1 is loaded.
    let invalidate = async { rows_cache().invalidate(&0).await.unwrap() };
    let (served, _) = tokio::join!(biased; rows(Err(()), vec![0, 1]), invalidate);
    assert_eq!(served.unwrap()[&0], 1);
    assert_ne!(rows(Ok(2), vec![0]).await, Ok([(0, 1)].into()));
}

#[tokio::test(start_paused = true)]
async fn a_value_invalidated_since_it_was_served_is_not_audited() {
    let _entered = Instance::for_test().enter();
    audited(Ok(1), vec![0]).await.unwrap();
    let invalidate = async { audited_cache().invalidate(&0).await.unwrap() };
    let (served, _) = tokio::join!(biased; audited(Ok(2), vec![0, 1]), invalidate);
    assert_eq!(served.unwrap()[&0], 1);
    sleep(2 * SECOND).await;
    assert_eq!(audited_cache().stats().loads, 2);
}

#[tokio::test(start_paused = true)]
async fn the_refresh_of_one_chunk_does_not_take_the_permit_of_the_next() {
    let _entered = Instance::for_test().enter();
    limited(Ok(1), (0..1000).collect()).await.unwrap();
    sleep(3 * SECOND).await;

    let found = timeout(20 * SECOND, limited(Ok(2), (0..1001).collect())).await;
    assert_eq!(found.expect("a deadlock").unwrap().len(), 1001);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_used_the_only_permit_still_refreshes() {
    let _entered = Instance::for_test().enter();
    limited(Ok(1), vec![0]).await.unwrap();
    sleep(3 * SECOND).await;

    limited(Ok(2), vec![0, 1]).await.unwrap();
    sleep(2 * SECOND).await;
    assert_eq!(limited_cache().peek(&0), Some(Ok(Some(2))));
}

pub async fn join(store: &Store) -> (Instance, Arc<Link>) {
    let (instance, link) = (Instance::for_test(), store.link());
    let attached = instance.attach(link.clone(), Settings::default());
    attached.await.unwrap();
    (instance, link)
}

fn set_wire(link: &Link, wire: Wire) {
    link.set_faults(Faults {
        wire,
        ..Faults::default()
    });
}

#[tokio::test(start_paused = true)]
async fn a_store_that_l2_refused_does_not_fill_l1() {
    let store = Store::new(1);
    let [slow, fast] = [join(&store).await, join(&store).await].map(|(instance, _)| {
        let _entered = instance.enter();
        let builder = Builder::new("f", 60 * SECOND).fallible();
        let cache: Cache<u8, Output> = builder.takeover_after(SECOND).build().unwrap();
        cache
    });
    let loaded = tokio::join!(
        biased;
        slow.get_or_load(&0, || after(3 * SECOND, Ok(1))),
        fast.get_or_load(&0, || async { Ok(2) }),
    );
    assert_eq!(loaded, (Ok(1), Ok(2)));
    assert_eq!(slow.get_or_load(&0, || async { Ok(3) }).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_value_built_on_a_stand_in_goes_when_the_missed_invalidation_is_heard() {
    let store = Store::new(1);
    let ((reader, link), (writer, _)) = (join(&store).await, join(&store).await);
    let _entered = reader.enter();
    let inner = Builder::new("inner", SECOND).fallible();
    let inner: Cache<u8, Output> = inner.stale_if_error(60 * SECOND).build().unwrap();
    let outer: Cache<u8, Output> = Builder::new("outer", 60 * SECOND)
        .fallible()
        .build()
        .unwrap();
    assert_eq!(inner.get_or_load(&0, || async { Ok(1) }).await, Ok(1));
    sleep(2 * SECOND).await;

    set_wire(&link, Wire::Down);
    sleep(SECOND).await;
    let invalidate = async { cache_core::named("inner").invalidate(&0).await };
    writer.scope(invalidate).await.unwrap();
    let nested = async || {
        sleep(SECOND / 2).await;
        inner.get_or_load(&0, || async { Ok(2) }).await
    };
    let (derived, within_max_lag) = tokio::join!(
        biased;
        outer.get_or_load(&0, nested),
        inner.get_or_load(&0, || after(SECOND, Err(()))),
    );
    assert_eq!((derived, within_max_lag), (Ok(1), Ok(1)));

    set_wire(&link, Wire::Up);
    sleep(SECOND / 2).await;
    assert_eq!(outer.get_or_load(&0, nested).await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_row_stays_deleted_when_l2_missed_its_short_lived_none() {
    let (instance, link) = join(&Store::new(1)).await;
    let _entered = instance.enter();
    let builder = Builder::new("f", 2 * SECOND).optional().stale(60 * SECOND);
    let cache: Cache<u8, Option<u8>> = builder.build().unwrap();
    assert_eq!(cache.get_or_load(&0, || async { Some(1) }).await, Some(1));
    sleep(3 * SECOND).await;

    set_wire(&link, Wire::Down);
    assert_eq!(cache.get_or_load(&0, || async { None }).await, None);
    set_wire(&link, Wire::Up);
    sleep(3 * SECOND).await;
    assert_eq!(cache.get_or_refresh(&0, || async { None }).await, None);
}

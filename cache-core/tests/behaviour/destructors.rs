//! Values whose `Drop` uses the cache or panics, and threads that exit with a call under way.

use std::{
    cell::RefCell,
    future,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
};

use cache_core::{Builder, Entered, Instance, cached};
use futures_util::{FutureExt, future::BoxFuture};

use crate::support::*;

struct OnDrop(Box<dyn Fn() + Send + Sync>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0();
    }
}

fn on_drop(action: impl Fn() + Send + Sync + 'static) -> Arc<OnDrop> {
    Arc::new(OnDrop(Box::new(action)))
}

#[cached(ttl = 600, tiers = l1, capacity = 100, skip(value))]
async fn keep(_id: u32, value: Arc<OnDrop>) -> Arc<OnDrop> {
    value
}

#[test]
fn a_value_may_invalidate_its_own_key_as_it_is_dropped() {
    let (dropped, drops) = mpsc::channel();
    thread::spawn(move || {
        let _entered = Instance::for_test().enter();
        let value = |id: u32| {
            let (cache, dropped) = (keep_cache(), dropped.clone());
            on_drop(move || {
                cache.invalidate(&id).now_or_never().unwrap().unwrap();
                _ = dropped.send(id);
            })
        };
        let cache = keep_cache();
        keep(1, value(1)).now_or_never().unwrap();
        cache.invalidate(&1).now_or_never().unwrap().unwrap();

        keep(2, value(2)).now_or_never().unwrap();
        let write = cache.write_through(&2, async { on_drop(|| ()) });
        write.now_or_never().unwrap();

        for id in 3..1000 {
            keep(id, value(id)).now_or_never().unwrap();
        }
    });
    // Invalidated, replaced, and then evicted.
    for _ in 0..800 {
        drops.recv_timeout(secs(30)).expect("no deadlock");
    }
}

#[test]
fn a_value_may_invalidate_as_a_repeat_drops_it() {
    let (dropped, drops) = mpsc::channel();
    let instance = Instance::for_test();
    let _entered = instance.enter();
    instance.set_replica_lag(secs(300));
    let cache = keep_cache();
    cache.invalidate(&1).now_or_never().unwrap().unwrap();
    let value = on_drop(move || {
        cache.invalidate(&2).now_or_never().unwrap().unwrap();
        _ = dropped.send(());
    });
    keep(1, value).now_or_never().unwrap();
    instance.advance(secs(300));
    drops.recv_timeout(secs(30)).expect("no deadlock");
}

#[tokio::test]
async fn eviction_goes_on_after_a_drop_has_panicked() {
    #[cached(ttl = 600, tiers = l1, capacity = 100, weigh = |value| value.0, skip(value))]
    async fn weighed(_id: u32, value: (usize, Arc<OnDrop>)) -> (usize, Arc<OnDrop>) {
        value
    }
    let _entered = Instance::for_test().enter();
    let is_armed = Arc::new(AtomicBool::new(true));
    let bomb = on_drop(move || assert!(!is_armed.swap(false, SeqCst), "the drop panics"));
    weighed(0, (1, bomb)).await;
    for id in 1..1000 {
        // The heavy one evicts all the others, so the panic comes in the middle of that.
        let value = (if id == 90 { 100 } else { 1 }, on_drop(|| ()));
        weighed(id, value).await;
    }
    Instance::current().advance(secs(1));
    assert_eq!(weighed_cache().stats().entries, 100);
}

#[tokio::test(start_paused = true)]
async fn an_instance_follows_the_log_after_a_drop_has_panicked() {
    let (_, a, b) = pair().await;
    b.run(keep(1, on_drop(|| panic!("the drop panics")))).await;
    let here = a.run(async { keep_cache() }).await;
    let there = b.run(async { keep_cache() }).await;
    for id in [1, 2] {
        b.run(keep(id, on_drop(|| ()))).await;
        assert!(there.peek(&id).is_some());
        here.invalidate(&id).await.unwrap();
        settle().await;
        assert!(there.peek(&id).is_none());
    }
}

#[test]
fn a_thread_may_exit_with_an_entered_instance_in_a_thread_local() {
    thread_local!(static ENTERED: RefCell<Option<Entered>> = const { RefCell::new(None) });
    let enter = || ENTERED.with_borrow_mut(|slot| *slot = Some(Instance::for_test().enter()));
    thread::spawn(enter).join().unwrap();
}

/// As when a runtime that lives in a thread-local still has a task.
#[test]
fn a_thread_may_exit_with_a_call_in_a_thread_local() {
    thread_local!(static CALL: RefCell<Option<BoxFuture<'static, u32>>> = const { RefCell::new(None) });
    let _entered = Instance::for_test().enter();
    let cache = Builder::new("exit", secs(60)).build().unwrap();
    let theirs = cache.clone();
    let start = move || {
        CALL.with_borrow_mut(|slot| {
            for _ in 0..2 {
                theirs.get_or_load(&0, || async { 0 }).now_or_never();
            }
            let call = async move { theirs.get_or_load(&1, future::pending).await };
            assert_eq!(slot.insert(call.boxed()).now_or_never(), None);
        });
    };
    thread::spawn(start).join().unwrap();
    let load = cache.get_or_load(&1, || async { 7 });
    assert_eq!((load.now_or_never(), cache.stats().misses), (Some(7), 3));
}

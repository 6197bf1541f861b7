//! Values and keys whose own code uses the cache, blocks or panics, and threads that exit with a
//! call under way.

use std::{
    cell::RefCell,
    future,
    hash::{Hash, Hasher},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
};

use cache_core::{
    Builder, Cache, Entered, Health, Instance, cached,
    l2::{Intent, L2, Settings, Target},
};
use futures_util::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Deserializer, Serialize};
use testkit::{eventually, memory::Store};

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

/// An instance on the real clock, whose tasks run on the thread that follows the log.
async fn join_in_real_time(store: &Store) -> Instance {
    let instance = Instance::new();
    let attached = instance.attach(store.link(), Settings::default());
    attached.await.unwrap();
    instance
}

fn follows_the_log() -> bool {
    thread::current().name() == Some("cache-link")
}

#[derive(Clone, Copy, Debug)]
enum Route {
    Log,
    Repeat,
    OverdueIntent,
}

impl Route {
    const ALL: [Self; 3] = [Self::Log, Self::Repeat, Self::OverdueIntent];

    /// Has key 0 of the cache `name` invalidated behind the calls of `instance`, after `fill`.
    async fn invalidate(self, store: &Store, instance: &Instance, name: &str, fill: impl FnOnce()) {
        let key = Target::Key(format!("{name}(0)"));
        match self {
            Self::Log => {
                fill();
                store.link().publish(1, &[key], secs(30)).await.unwrap();
            }
            Self::Repeat => {
                instance.set_replica_lag(secs(2));
                instance.invalidate_targets(vec![key]).await.unwrap();
                fill();
            }
            Self::OverdueIntent => {
                fill();
                let intents = [Intent {
                    id: 1,
                    targets: vec![key],
                    repeat_in: None,
                }];
                store.link().hold_intents(&intents, secs(30)).await.unwrap();
            }
        }
    }
}

#[tokio::test]
async fn no_value_is_dropped_on_the_thread_that_follows_the_log() {
    /// More than a walk of dependents frees in one step.
    const DEPENDENTS: u32 = 600;
    #[cached(ttl = 600, tiers = l1, name = "source", skip(value))]
    fn source(_id: u32, value: Arc<OnDrop>) -> Arc<OnDrop> {
        value
    }
    #[cached(ttl = 600, tiers = l1, skip(value))]
    fn dependent(_id: u32, value: Arc<OnDrop>) -> Arc<OnDrop> {
        source(0, on_drop(|| ()));
        value
    }

    for route in Route::ALL {
        let store = Store::new(1);
        let instance = join_in_real_time(&store).await;
        let _entered = instance.enter();
        let drops = Arc::new(Mutex::new(Vec::new()));
        let value = || {
            let drops = drops.clone();
            on_drop(move || drops.lock().unwrap().push(follows_the_log()))
        };
        let fill = || {
            source(0, value());
            for id in 0..DEPENDENTS {
                dependent(id, value());
            }
        };
        route.invalidate(&store, &instance, "source", fill).await;
        let count = || drops.lock().unwrap().len();
        eventually("all are dropped", async || count() > DEPENDENTS as usize).await;
        assert!(!drops.lock().unwrap().contains(&true), "{route:?}");
    }
}

#[tokio::test]
async fn an_instance_follows_the_log_while_a_drop_blocks() {
    let store = Store::new(1);
    let writer = join_in_real_time(&store).await;
    let reader = join_in_real_time(&store).await;
    let gate = Arc::new(tokio::sync::Mutex::new(()));
    let _closed = gate.clone().lock_owned().await;
    let _entered = reader.enter();
    for id in [1, 2] {
        let gate = gate.clone();
        keep(
            id,
            on_drop(move || drop(futures_executor::block_on(gate.lock()))),
        )
        .await;
    }
    for id in [1, 2] {
        let invalidate = async { keep_cache().invalidate(&id).await };
        writer.scope(invalidate).await.unwrap();
        eventually("it is heard", async || {
            keep_cache().stats().entries == u64::from(2 - id)
        })
        .await;
    }
}

/// A key whose own code notes whether it ever ran on the thread that follows the log.
#[derive(Clone, Debug, Serialize)]
struct Watched(u32);

static KEY_FOLLOWED_THE_LOG: AtomicBool = AtomicBool::new(false);

impl Watched {
    fn note() {
        KEY_FOLLOWED_THE_LOG.fetch_or(follows_the_log(), SeqCst);
    }
}

impl<'de> Deserialize<'de> for Watched {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::note();
        u32::deserialize(deserializer).map(Self)
    }
}

impl Hash for Watched {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Self::note();
        self.0.hash(state);
    }
}

impl PartialEq for Watched {
    fn eq(&self, other: &Self) -> bool {
        Self::note();
        self.0 == other.0
    }
}

impl Eq for Watched {}

impl Drop for Watched {
    fn drop(&mut self) {
        Self::note();
    }
}

#[tokio::test]
async fn no_code_of_a_key_runs_on_the_thread_that_follows_the_log() {
    for route in Route::ALL {
        let store = Store::new(1);
        let instance = join_in_real_time(&store).await;
        let _entered = instance.enter();
        let cache: Cache<Watched, u32> = Builder::new("watched", secs(600)).build().unwrap();
        let fill = || assert_eq!(cache.get_or_load_blocking(&Watched(0), || 1), 1);
        // The second time, the cache knows the type of its keys.
        for route in [Route::Log, route] {
            route.invalidate(&store, &instance, "watched", fill).await;
            eventually("it is invalidated", async || cache.stats().entries == 0).await;
        }
        assert!(!KEY_FOLLOWED_THE_LOG.load(SeqCst), "{route:?}");
    }
}

#[tokio::test]
async fn health_shows_that_a_key_holds_up_the_log() {
    static GATE: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
    struct Gated(u32);
    impl<'de> Deserialize<'de> for Gated {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            drop(futures_executor::block_on(GATE.lock()));
            u32::deserialize(deserializer).map(Self)
        }
    }

    let store = Store::new(1);
    let instance = join_in_real_time(&store).await;
    let _entered = instance.enter();
    let _cache: Cache<Gated, u32> = Builder::new("gated", secs(600)).build().unwrap();
    let comes_to_be =
        async |health| eventually("health changes", async || instance.health() == health).await;
    comes_to_be(Health::Connected).await;

    let closed = GATE.lock().await;
    Route::Log
        .invalidate(&store, &instance, "gated", || ())
        .await;
    comes_to_be(Health::Disconnected).await;
    drop(closed);
    comes_to_be(Health::Connected).await;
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

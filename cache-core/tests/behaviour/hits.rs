use std::{collections::HashMap, sync::Arc};

use cache_core::{Builder, Instance, cached, invalidate_tag};
use futures_util::FutureExt;

use crate::support::*;

#[cached(ttl = 600, stale = 60, tags = ["user:{name}"])]
async fn shared(name: &str, id: u64) -> anyhow::Result<Option<Arc<str>>> {
    Ok((id > 0).then(|| name.into()))
}

#[tokio::test(start_paused = true)]
async fn a_hit_allocates_nothing_and_never_waits() {
    let (_, node, _) = pair().await;
    for instance in [Instance::current(), node.instance.clone()] {
        let _entered = (instance.health() != cache_core::Health::Local).then(|| instance.enter());
        let cache = shared_cache();
        let hits = || {
            assert!(shared("a", 1).now_or_never().is_some());
            assert!(shared("a", 0).now_or_never().is_some());
            assert!(
                cache
                    .get_or_load(&("a", 1), || async { unreachable!() })
                    .now_or_never()
                    .is_some()
            );
            assert!(cache.peek(&("a", 1)).is_some());
        };
        let _ = tokio::join!(shared("a", 1), shared("a", 0));
        hits();
        assert_eq!(
            allocation_counter::measure(|| (0..100).for_each(|_| hits())).count_total,
            0
        );
        let observed = async {
            allocation_counter::measure(|| shared("a", 1).now_or_never().map_or((), drop))
        };
        assert_eq!(cache_core::observe(observed).await.0.count_total, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_oldest_unused_entry_is_evicted() {
    #[cached(ttl = 600, capacity = 100)]
    async fn same(id: u32) -> u32 {
        id
    }
    let (_, _entered) = alone();
    for id in 1..=1000 {
        same(id).await;
        same(0).await;
    }
    let stats = same_cache().stats();
    assert_eq!(
        (stats.loads, stats.entries, stats.evictions),
        (1001, 100, 901)
    );
    // By chance an older key can stay, if it is taken for one that came back.
    assert!((906..=1000).all(|id| same_cache().peek(&id).is_some()));
}

#[tokio::test(start_paused = true)]
async fn weights_bound_l1_and_one_too_heavy_evicts_nothing() {
    #[cached(ttl = 600, capacity = 1000, weigh = |text| text.len())]
    async fn text(id: u32, len: usize) -> String {
        id.to_string().repeat(len)
    }
    let (_, _entered) = alone();
    for id in 0..10 {
        text(id, 300).await;
        assert!(text_cache().stats().entries <= 3);
    }
    assert_eq!(text(1, 1001).await.len(), 1001);
    assert!((7..10).all(|id| text_cache().peek(&(id, 300)).is_some()));
}

#[tokio::test(start_paused = true)]
async fn an_idle_cache_frees_what_expired_or_was_invalidated() {
    let (_, _entered) = alone();
    let cache = Builder::new("freed", secs(10))
        .tags(|id: &u32| vec![id.to_string()])
        .build_l1_only()
        .unwrap();
    let value = Arc::new(());
    for id in 0..10 {
        cache.get_or_load(&id, || async { value.clone() }).await;
    }
    invalidate_tag("3").await.unwrap();
    Instance::current().advance(secs(1));
    assert_eq!(Arc::strong_count(&value), 1 + 9);
    Instance::current().advance(secs(9));
    assert_eq!(Arc::strong_count(&value), 1);
}

#[tokio::test]
async fn one_heavy_entry_evicts_all_it_must_at_once() {
    const CAPACITY: u32 = 30_000;
    #[cached(ttl = 600, tiers = l1, capacity = 30_000, weigh = |weight| *weight as usize, skip(weight))]
    async fn weighed(_id: u32, weight: u32) -> u32 {
        weight
    }
    let (_, _entered) = alone();
    for id in 0..CAPACITY {
        weighed(id, 1).await;
    }
    weighed(CAPACITY, CAPACITY).await;
    assert_eq!(weighed_cache().stats().entries, 1);
    assert_eq!(weighed_cache().peek(&CAPACITY), Some(CAPACITY));
}

#[tokio::test(start_paused = true)]
async fn a_full_cache_holds_exactly_its_capacity_and_frees_what_it_evicts() {
    let (_, _entered) = alone();
    for capacity in [1, 1000, 5000] {
        let cache = Builder::new("full", secs(600)).capacity(capacity);
        let (cache, value) = (cache.build_l1_only().unwrap(), Arc::new(()));
        for id in 1..3 * capacity {
            cache.get_or_load(&id, async || value.clone()).await;
            assert_eq!(Arc::strong_count(&value) as u64 - 1, id.min(capacity));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_entry_gets_in_even_if_all_others_are_in_use() {
    let (_, _entered) = alone();
    let cache = Builder::new("busy", secs(600)).capacity(4).build().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for id in (0..2000).map(|_| rng.u8(..7)) {
        cache.get_or_load(&id, async || id).await;
        assert_eq!(cache.peek(&id), Some(id));
    }
}

#[tokio::test(start_paused = true)]
async fn a_scan_does_not_displace_keys_that_are_read_again() {
    let (_, _entered) = alone();
    let cache = Builder::new("scanned", secs(600)).capacity(4000);
    let cache = cache.build().unwrap();
    for id in (0..2000).cycle().take(6000).chain(10_000..30_000) {
        cache.get_or_load(&id, async || id).await;
    }
    // A hit on one of the newest entries does not count, so a few are lost.
    let kept = (0..2000).filter_map(|id| cache.peek(&id)).count();
    assert!(kept > 1950, "{kept}");
}

#[tokio::test(start_paused = true)]
async fn few_heavy_entries_in_a_large_capacity_keep_their_hot_keys() {
    let (_, _entered) = alone();
    let cache = Builder::new("heavy", secs(600)).capacity(1 << 30);
    let cache = cache.weigh(|_| 1 << 25).build().unwrap();
    for id in 100..1100 {
        cache.get_or_load(&id, async || id).await;
        cache.get_or_load(&(id % 4), async || id).await;
    }
    assert_eq!(cache.stats().misses, 1000 + 4);
}

#[tokio::test(start_paused = true)]
async fn inserts_free_dead_entries_without_waiting_for_a_sweep() {
    let (_, _entered) = alone();
    let cache = Builder::new("brief", secs(1)).capacity(10_000_000);
    let cache = cache.build().unwrap();
    for id in 1..=60_000 {
        cache.get_or_load(&id, async || id).await;
        if id % 100 == 0 {
            // Unlike `Instance::advance`, this does not sweep.
            tokio::time::advance(secs(1) / 100).await;
            assert!(cache.stats().entries < 12_000);
        }
    }
    cache.invalidate_all().await.unwrap();
    for id in 0..4000 {
        cache.get_or_load(&id, async || 0).await;
    }
    assert_eq!(cache.stats().entries, 4000);
}

/// Entries with lifetimes of their own move between slots as others come and go.
#[tokio::test(start_paused = true)]
async fn a_sweep_frees_exactly_the_entries_that_are_dead() {
    let (_, _entered) = alone();
    let cache = Builder::new("mixed", secs(600)).max_age(|life: &u64| secs(*life));
    let (cache, mut rng) = (cache.build().unwrap(), fastrand::Rng::with_seed(1));
    let mut ends = HashMap::new();
    for now in 0..200 {
        for _ in 0..if now < 150 { 300 } else { 0 } {
            let (id, life) = (rng.u16(..9000), rng.u64(1..50));
            if rng.u8(..8) == 0 {
                cache.invalidate(&id).await.unwrap();
                ends.remove(&id);
            } else {
                let (life, _) = *ends.entry(id).or_insert((life, now + life));
                assert_eq!(cache.get_or_load(&id, async || life).await, life);
            }
        }
        if now == 100 {
            cache.invalidate_all().await.unwrap();
            ends.clear();
        }
        Instance::current().advance(secs(1));
        ends.retain(|_, (_, end)| *end > now + 1);
        assert_eq!(cache.stats().entries, ends.len() as u64, "at {now}");
    }
    assert_eq!(cache.stats().bytes, 0);
}

#[tokio::test]
async fn a_loop_of_hits_lets_other_tasks_run() {
    #[cached(ttl = 600)]
    async fn one() -> u8 {
        1
    }
    #[cached(ttl = 600, batch)]
    async fn many(ids: Vec<u8>) -> HashMap<u8, u8> {
        ids.into_iter().zip(1..).collect()
    }
    async fn yields<T>(call: impl AsyncFn() -> T) -> bool {
        call().await;
        let other = tokio::spawn(async {});
        for _ in 0..10_000 {
            call().await;
        }
        other.is_finished()
    }
    let (_, _entered) = alone();
    let cache = one_cache();
    assert!(yields(async || one().await).await);
    assert!(yields(async || many(vec![1]).await).await);
    assert!(yields(async || cache.get_or_load(&(), async || 1).await).await);
    assert!(yields(async || cache.get_or_refresh(&(), || async { 1 }).await).await);
    // A caller that polls only once always gets its hit.
    assert!((0..10_000).all(|_| one().now_or_never().is_some()));
}

#[tokio::test(start_paused = true)]
async fn weights_may_be_as_large_as_the_capacity_can() {
    #[cached(ttl = 600, tiers = l1, capacity = usize::MAX, weigh = |_| usize::MAX / 2)]
    async fn huge(id: u32) -> u32 {
        id
    }
    let (_, _entered) = alone();
    for id in 0..5 {
        huge(id).await;
    }
    assert_eq!(huge_cache().stats().entries, 2);
}

#[tokio::test(start_paused = true)]
async fn keys_that_all_hash_alike_get_right_answers_in_bounded_memory() {
    #[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    struct Alike(u32);
    impl std::hash::Hash for Alike {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }
    let (_, _entered) = alone();
    let cache = Builder::new("alike", secs(600))
        .capacity(9)
        .build()
        .unwrap();
    for id in (0..200).chain(0..200) {
        assert_eq!(cache.get_or_load(&Alike(id), async || id).await, id);
    }
    let stats = cache.stats();
    assert_eq!((stats.entries, stats.evictions), (4, 0));
}

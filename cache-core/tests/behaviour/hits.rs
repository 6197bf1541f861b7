use std::sync::Arc;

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
    }
}

#[tokio::test(start_paused = true)]
async fn the_least_recently_used_entry_is_evicted() {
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
    assert!((902..=1000).all(|id| same_cache().peek(&id).is_some()));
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
}

#[tokio::test(start_paused = true)]
async fn a_full_cache_holds_just_under_its_capacity_and_frees_what_it_evicts() {
    let (_, _entered) = alone();
    let cache = Builder::new("full", secs(600)).capacity(1000);
    let (cache, value) = (cache.build_l1_only().unwrap(), Arc::new(()));
    for id in 1..3000 {
        cache.get_or_load(&id, async || value.clone()).await;
        let alive = Arc::strong_count(&value) - 1;
        assert!((id.min(990)..=1000).contains(&alive), "{alive} of {id}");
    }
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

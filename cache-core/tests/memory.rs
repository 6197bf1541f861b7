//! What L1 takes of the heap. Allocations are counted by thread.

use std::{collections::HashMap, ops::Range, thread, time::Duration};

use allocation_counter::measure;
use cache_core::{Builder, Instance, cached, invalidate_tag};
use futures_util::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

#[cached(ttl = 600, capacity = 100, tags = ["tag:{id}"])]
async fn same(id: u32) -> u32 {
    id
}

fn churn(ids: Range<u32>) {
    for id in ids {
        assert_eq!(same(id).now_or_never(), Some(id));
        let invalidation = invalidate_tag(format!("unused:{id}"));
        invalidation.now_or_never().unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn memory_is_flat_under_endless_new_keys_and_tags() {
    let _entered = Instance::for_test().enter();
    churn(0..3000);
    let grown = measure(|| churn(3000..23_000)).bytes_current;
    // A leak of one word for each key would be twice this.
    assert!(grown < 80_000, "{grown}");
}

#[test]
fn memory_is_flat_when_keys_expire_before_the_cache_is_full() {
    #[cached(ttl = 600)]
    async fn brief(id: u32) -> u32 {
        id
    }
    let instance = Instance::for_test();
    let _entered = instance.enter();
    let growth = |round: u32| {
        let ids = round * 2000..(round + 1) * 2000;
        let fill = measure(|| ids.for_each(|id| assert_eq!(brief(id).now_or_never(), Some(id))));
        // As on the real clock, the thread that sweeps is not the one that stores.
        let sweep = || measure(|| instance.advance(Duration::from_secs(600)));
        let sweep = thread::scope(|scope| scope.spawn(sweep).join().unwrap());
        fill.bytes_current + sweep.bytes_current
    };
    (0..2).for_each(|round| _ = growth(round));
    let mut grown = 0;
    for round in 2..40 {
        grown += growth(round);
        // The entries of one round take over 200,000.
        assert!(grown < 50_000, "{grown} in round {round}");
    }
}

/// The heap that 20,000 such entries take, as a share of what `stats` says.
fn heap_over_estimate<V>(value: impl Fn(u32) -> V) -> f64
where
    V: Clone + Send + Sync + Serialize + DeserializeOwned + 'static,
{
    let _entered = Instance::for_test().enter();
    let cache = Builder::new("sized", Duration::from_secs(600)).capacity(20_000);
    let cache = cache.build().unwrap();
    let fill = |id| drop(cache.get_or_load(&id, async || value(id)).now_or_never());
    let heap = measure(|| (0..20_000).for_each(fill)).bytes_current;
    heap as f64 / cache.stats().bytes as f64
}

#[test]
fn the_estimate_of_an_entry_is_near_its_heap() {
    let text = |id: u32| format!("{id:30}");
    let map = |id| (id..id + 10).map(|id| (id, text(id)));
    let ratios = [
        heap_over_estimate(u64::from),
        heap_over_estimate(|_| vec![0_u8; 500]),
        heap_over_estimate(|id| (id, text(id), None::<String>)),
        heap_over_estimate(|id| vec![text(id); 10]),
        heap_over_estimate(|id| map(id).collect::<HashMap<_, _>>()),
    ];
    let is_near = |ratio| (0.7..1.3).contains(ratio);
    assert!(ratios.iter().all(is_near), "{ratios:?}");
}

#[test]
fn a_cache_gives_its_memory_back_when_its_entries_expire() {
    let instance = Instance::for_test();
    let _entered = instance.enter();
    let cache = Builder::new("spike", Duration::from_secs(1));
    let cache = cache.build().unwrap();
    let left = measure(|| {
        for id in 0..20_000 {
            cache.get_or_load(&id, async || id).now_or_never();
        }
        instance.advance(Duration::from_secs(1));
    });
    assert!(
        left.bytes_max > 1_000_000 && left.bytes_current < 50_000,
        "{left:?}"
    );
}

//! In a process of their own: allocations are counted by thread, and another test's thread could
//! free their garbage.

use std::{ops::Range, thread, time::Duration};

use allocation_counter::measure;
use cache_core::{Instance, cached, invalidate_tag};
use futures_util::FutureExt;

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
        // One table of the index takes up to 74,000.
        assert!(grown < 250_000, "{grown} in round {round}");
    }
}

//! Each option reaches the cache.

use std::time::Duration;

use cache_core::cached;

use crate::{advance, isolate, load, loads, settle};

const MINUTE: Duration = Duration::new(60, 0);
const SECONDS: u64 = 60;

macro_rules! lasts_a_minute {
    ($($name:ident: $ttl:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            #[cached(ttl = $ttl)]
            async fn get() -> u32 {
                load()
            }

            let _instance = isolate();
            assert_eq!(get().await, 1);
            advance(59);
            assert_eq!(get().await, 1);
            advance(2);
            assert_eq!(get().await, 2);
        }
    )*};
}

lasts_a_minute! {
    seconds: 60;
    text: "1m";
    compound_text: "59s 1000ms";
    text_without_a_unit: "60";
    duration_constant: MINUTE;
    integer_constant: SECONDS;
    arithmetic: 6 * 10;
}

#[tokio::test]
async fn options_are_evaluated_once() {
    #[cached(ttl = load() + 60)]
    async fn get() {}

    let _instance = isolate();
    get().await;
    assert_eq!(get_cache().peek(&()), Some(()));
    let _other = cache_core::Instance::for_test().enter();
    get().await;
    assert_eq!(loads(), 1);
}

#[tokio::test]
async fn a_ttl_of_zero_only_merges_and_needs_no_serde() {
    #[derive(Clone)]
    struct Opaque(u32);
    #[cached(ttl = 0)]
    async fn get() -> Opaque {
        settle().await;
        Opaque(load())
    }

    let _instance = isolate();
    let (first, second) = tokio::join!(get(), get());
    assert_eq!([first.0, second.0, get().await.0], [1, 1, 2]);
}

#[tokio::test]
async fn stale_if_error() {
    #[cached(ttl = 10, stale_if_error = 10)]
    async fn get() -> Result<u32, u32> {
        if load() == 1 { Ok(1) } else { Err(0) }
    }

    let _instance = isolate();
    for expected in [Ok(1), Ok(1), Err(0)] {
        assert_eq!(get().await, expected);
        advance(11);
    }
}

#[tokio::test]
async fn max_age_and_weigh_see_the_value() {
    #[cached(
        ttl = 60,
        max_age = |text| Duration::from_secs(text.len() as u64),
        capacity = 1000,
        weigh = |text| u32::try_from(text.len()).unwrap()
    )]
    async fn get(length: usize) -> Result<Option<String>, ()> {
        Ok(Some("x".repeat(length)))
    }

    let _instance = isolate();
    let _ = (get(5).await, get(20).await);
    advance(10);
    assert_eq!(
        [5, 20].map(|length| get_cache().peek(&length).is_some()),
        [false, true]
    );
}

#[tokio::test]
async fn l2_alone_keeps_nothing_in_process() {
    #[cached(ttl = 60, tiers = "l2", codec = msgpack, version = 2)]
    async fn get() -> u32 {
        load()
    }

    let _instance = isolate();
    assert_eq!([get().await, get().await], [1, 2]);
}

#[tokio::test]
async fn audit_loads_behind_a_hit() {
    #[cached(ttl = 60, audit = 1)]
    async fn get() -> u8 {
        let _ = load();
        7
    }

    let _instance = isolate();
    assert_eq!([get().await, get().await], [7, 7]);
    settle().await;
    assert_eq!(loads(), 2);
}

#[tokio::test]
async fn max_loads() {
    #[cached(ttl = 60, max_loads = 1)]
    async fn get(id: u8) -> [u32; 2] {
        let start = load();
        settle().await;
        [start, loads()]
    }

    let _instance = isolate();
    assert_eq!(tokio::join!(get(1), get(2)), ([1, 1], [2, 2]));
}

#[tokio::test]
async fn the_remaining_spellings() {
    const NAME: &str = "spellings";
    const PREFIX: &str = "shop";
    #[cached(
        ttl = 60,
        jitter = "500ms",
        early_refresh = true,
        batch = false,
        l1_ttl = 30,
        max_lag = never,
        tiers = both,
        capacity = 10_usize,
        takeover_after = MINUTE,
        version = env!("CARGO_PKG_VERSION"),
        name = NAME,
        tags = "{PREFIX}:{{{id:03}}}:{id}",
    )]
    async fn get(id: u8) -> u32 {
        load() + u32::from(id - 7)
    }

    let _instance = isolate();
    assert_eq!([get(7).await, get(7).await], [1, 1]);
    let _ = cache_core::invalidate_tag("shop:{007}:7").await.unwrap();
    assert_eq!(get(7).await, 2);
    let _ = cache_core::named(NAME).invalidate(&7_u8).await.unwrap();
    assert_eq!(get(7).await, 3);
}

#[cfg(feature = "bincode")]
#[tokio::test]
async fn bincode() {
    #[cached(ttl = 60, codec = bincode)]
    async fn get() -> u32 {
        load()
    }

    let _instance = isolate();
    assert_eq!([get().await, get().await], [1, 1]);
}

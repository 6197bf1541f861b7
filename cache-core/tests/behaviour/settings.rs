//! No setting fails a read, and a value that would come back changed stays out of L2.

use std::time::Duration;

use cache_core::{Builder, cached};
use serde::{Deserialize, Serialize};

use crate::support::*;

fn configured<T>(value: T) -> T {
    value
}

/// How many loads two calls of each function take.
macro_rules! loads_of {
    ($db:ident: $($function:ident),*) => {[$({
        let before = $db.loads();
        for _ in 0..2 {
            assert_eq!($function(&$db, 1).await.unwrap(), Some(0));
        }
        $db.loads() - before
    }),*]};
}

#[tokio::test(start_paused = true)]
async fn a_computed_zero_stores_nothing() {
    rows! {
        no_ttl(ttl = configured(0), jitter = 5, stale = 5, stale_if_error = 5, negative_ttl = 5, audit = 1);
        no_room(ttl = 60, capacity = configured(0), weigh = |_| 1, l1_ttl = 5);
        no_room_in_l1(ttl = 60, tiers = l1, capacity = configured(0), stale = 5);
    }
    let (db, _entered) = alone();
    assert_eq!(loads_of!(db: no_ttl, no_room, no_room_in_l1), [2; 3]);
    let (one, other) = tokio::join!(no_ttl(&db, 1), no_ttl(&db, 1));
    assert_eq!(
        (one.unwrap(), other.unwrap(), db.loads()),
        (Some(0), Some(0), 7)
    );

    let builder = Builder::new("off", secs(0)).stale(secs(5)).capacity(0);
    let cache = builder.build().unwrap();
    for value in [1, 2] {
        assert_eq!(cache.get_or_load(&1, || async { value }).await, value);
    }
}

#[tokio::test(start_paused = true)]
async fn a_capacity_of_zero_leaves_l2_in_use() {
    rows! { row(ttl = 60, capacity = configured(0)); }
    let (db, a, _) = pair().await;
    assert_eq!(a.run(async { loads_of!(db: row) }).await, [1]);
    assert!(a.run(async { row_cache().peek(&1).is_none() }).await);
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_can_not_work_leaves_the_function_uncached() {
    rows! {
        negative(ttl = 60, stale = configured(-60));
        no_room(ttl = 60, capacity = configured(-1));
        no_loads(ttl = 60, max_loads = configured(0));
        no_patience(ttl = 60, takeover_after = configured(0));
        no_time(ttl = 60, timeout = configured(0));
        no_share(ttl = 60, audit = configured(f64::NAN));
        no_name(ttl = 60, name = "");
        unparsed(ttl = "soon".parse::<u64>().unwrap());
    }
    let (db, _entered) = alone();
    let loads = loads_of!(db: negative, no_room, no_loads, no_patience, no_time, no_share, no_name, unparsed);
    assert_eq!(loads, [2; 8]);
}

#[tokio::test(start_paused = true)]
async fn a_closure_that_panics_or_overflows_keeps_its_value_out() {
    rows! {
        no_age(ttl = 60, max_age = |row| secs((*row).into()) - secs(1));
        no_weight(ttl = 60, capacity = 9, weigh = |row| 1 / row);
        negative_weight(ttl = 60, capacity = 9, weigh = |_| -1);
    }
    let (db, _entered) = alone();
    assert_eq!(loads_of!(db: no_age, no_weight, negative_weight), [2; 3]);
}

#[tokio::test(start_paused = true)]
async fn the_largest_numbers_work() {
    const MAX: Duration = Duration::MAX;
    rows! {
        longest(
            ttl = MAX, jitter = MAX, stale = MAX, stale_if_error = MAX, negative_ttl = MAX,
            l1_ttl = MAX, max_lag = MAX, takeover_after = MAX, timeout = MAX, soft_timeout = MAX,
            error_ttl = MAX, max_age = |_| MAX, early_refresh
        );
        largest(ttl = u64::MAX, capacity = u64::MAX, max_loads = usize::MAX);
        endless(ttl = never, tiers = l1);
    }
    let (db, a, _) = pair().await;
    let loads = || a.run(async { loads_of!(db: longest, largest, endless) });
    assert_eq!(loads().await, [1; 3]);

    let (db, _entered) = alone();
    assert_eq!(loads_of!(db: endless), [1]);
    cache_core::Instance::current().advance(secs(50 * 365 * 24 * 3600));
    assert_eq!(loads_of!(db: endless), [0]);
}

#[tokio::test(start_paused = true)]
async fn an_error_inside_a_value_is_never_stored() {
    #[cached(ttl = 60, skip(outcome))]
    async fn outcomes(outcome: Result<u8, u8>) -> Vec<Result<u8, u8>> {
        vec![outcome]
    }
    let (_, _entered) = alone();
    assert_eq!(outcomes(Err(1)).await, [Err(1)]);
    assert_eq!(outcomes(Ok(2)).await, [Ok(2)]);
}

#[tokio::test(start_paused = true)]
async fn the_second_function_with_a_name_is_uncached_but_still_invalidates() {
    rows! {
        first(ttl = 60, name = "taken");
        second(ttl = 60, name = "taken");
    }
    let (db, a, b) = pair().await;
    assert_eq!(a.run(async { loads_of!(db: first, second) }).await, [1, 2]);
    for writer in [&a, &b] {
        let handle = writer.run(async { second_cache() }).await;
        handle.invalidate(&1).await.unwrap();
        settle().await;
        assert_eq!(a.run(async { loads_of!(db: first) }).await, [1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_whose_name_a_builder_took_is_uncached() {
    rows! { row(ttl = 60, name = "built"); }
    let (db, _entered) = alone();
    let built = Builder::new("built", secs(60)).build().unwrap();
    assert_eq!(built.get_or_load(&1, || async { 7 }).await, 7);
    assert_eq!(loads_of!(db: row), [2]);
    assert_eq!(built.peek(&1), Some(7));
}

macro_rules! flagged {
    ($name:ident: $($derive:ident),*) => {
        #[derive(Clone, Serialize, Deserialize, $($derive),*)]
        struct $name {
            id: u32,
            #[serde(skip)]
            flag: bool,
        }
    };
}

flagged!(ByEq: PartialEq);
flagged!(ByDebug: Debug);

#[tokio::test(start_paused = true)]
async fn a_skipped_field_is_right_on_every_instance() {
    #[cached(ttl = 60, skip(db))]
    async fn by_eq(db: &Db, flag: bool) -> anyhow::Result<Option<ByEq>> {
        Ok(db.get(1).await?.map(|id| ByEq { id, flag }))
    }
    #[cached(ttl = 60, skip(db))]
    async fn by_debug(db: &Db, flag: bool) -> Vec<ByDebug> {
        let id = db.get(1).await.unwrap().unwrap();
        vec![ByDebug { id, flag }]
    }
    let (db, a, b) = pair().await;
    for (flag, loads) in [(false, 2), (true, 2 + 4)] {
        for node in [&a, &b] {
            assert_eq!(
                node.run(by_eq(&db, flag)).await.unwrap().unwrap().flag,
                flag
            );
            assert_eq!(node.run(by_debug(&db, flag)).await[0].flag, flag);
        }
        assert_eq!(db.loads(), loads);
    }
}

#[tokio::test(start_paused = true)]
async fn a_builder_compares_by_what_it_is_told_to() {
    let (_, a, b) = pair().await;
    for node in [&a, &b] {
        node.run(async {
            let by_eq = Builder::new("eq", secs(60)).compare_by_eq().optional();
            let load = || async { Some(ByEq { id: 1, flag: true }) };
            assert!(
                by_eq
                    .build()
                    .unwrap()
                    .get_or_load(&1, load)
                    .await
                    .unwrap()
                    .flag
            );

            let by_debug = Builder::new("debug", secs(60)).compare_by_debug();
            let load = || async { ByDebug { id: 1, flag: true } };
            assert!(by_debug.build().unwrap().get_or_load(&1, load).await.flag);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_value_that_stays_in_process_is_sized_if_it_has_serialize() {
    #[cached(ttl = 60, tiers = l1)]
    async fn text() -> Option<String> {
        Some("a".repeat(100_000))
    }
    let (_, _entered) = alone();
    text().await;
    assert!((100_000..101_000).contains(&text_cache().stats().bytes));
}

#[tokio::test(start_paused = true)]
async fn brackets_in_a_string_do_not_hide_a_skipped_field() {
    #[cached(ttl = 60)]
    async fn page(text: String) -> (String, ByDebug) {
        (text.repeat(600), ByDebug { id: 1, flag: true })
    }
    let (_db, a, b) = pair().await;
    for text in [r#"{"id":1},"#, ":(\n"] {
        for node in [&a, &b] {
            assert!(node.run(page(text.into())).await.1.flag, "{text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_function_whose_option_panics_still_passes_on_its_tags() {
    #[cached(ttl = "unset".parse::<u64>().unwrap(), skip(db), tags = ["row:{id}"])]
    async fn row(db: &Db, id: u32) -> anyhow::Result<Option<u32>> {
        db.get(id).await
    }
    #[cached(ttl = 60, skip(db))]
    async fn page(db: &Db, id: u32) -> anyhow::Result<Option<u32>> {
        row(db, id).await
    }
    let (db, _entered) = alone();
    assert_eq!(loads_of!(db: page), [1]);
    cache_core::invalidate_tag("row:1").await.unwrap();
    assert_eq!(loads_of!(db: page), [1]);
}

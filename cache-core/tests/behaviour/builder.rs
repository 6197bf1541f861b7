use std::time::Duration;

use cache_core::{Builder, Cache, Error};
use tokio::time::sleep;

use crate::support::*;

fn rows(version: u32) -> Cache<u32, Row> {
    let builder = Builder::new("rows", secs(10)).optional().fallible();
    builder.stale(secs(60)).version(version).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn built_caches_share_l2_until_the_version_changes() {
    let (db, a, b) = pair().await;
    for (node, version, loads) in [(&a, 1, 1), (&b, 1, 1), (&b, 2, 2)] {
        let cache = node.run(async { rows(version) }).await;
        assert_eq!(cache.get_or_load(&1, || db.get(1)).await.unwrap(), Some(0));
        assert_eq!(db.loads(), loads);
    }
}

#[tokio::test(start_paused = true)]
async fn a_borrowing_load_refreshes_in_place_and_an_owning_one_behind() {
    let (db, _entered) = alone();
    let cache = rows(1);
    let borrowing = || timed(cache.get_or_load(&1, || db.get(1)));
    borrowing().await.0.unwrap();
    db.set(1, 1);
    sleep(secs(11)).await;
    let ((new, waited), (old, at_once)) = tokio::join!(biased; borrowing(), borrowing());
    assert_eq!(
        (new.unwrap(), waited, old.unwrap(), at_once),
        (Some(1), LOAD, Some(0), Duration::ZERO)
    );

    db.set(1, 2);
    sleep(secs(11)).await;
    let owning = || {
        let db = db.clone();
        async move { db.get(1).await }
    };
    assert_eq!(cache.get_or_refresh(&1, owning).await.unwrap(), Some(1));
    settle().await;
    assert_eq!(cache.peek(&1).unwrap().unwrap(), Some(2));
}

#[test]
fn contradictions_are_refused_with_their_cause() {
    fn refusal<R>(built: Result<Cache<u32, R>, Error>) -> String {
        built.unwrap_err().to_string()
    }
    let (_, _entered) = alone();
    let plain = || Builder::<u32, cache_core::shape::Plain<u32>>::new("plain", secs(1));
    let _taken = plain().build().unwrap();
    for (refusal, cause) in [
        (refusal(plain().build()), "two caches are named `plain`"),
        (
            refusal::<Result<u32, String>>(Builder::new("a", secs(1)).build()),
            "call `fallible`",
        ),
        (
            refusal::<Option<u32>>(Builder::new("a", secs(1)).build()),
            "call `optional`",
        ),
        (
            refusal::<u32>(Builder::new(" ", secs(1)).build()),
            "the name is empty",
        ),
        (
            refusal(plain().stale_if_error(secs(1)).build()),
            "needs a `Result`",
        ),
        (refusal(plain().l2_only().build_l1_only()), "neither tier"),
        (
            refusal(plain().version(2).build_l1_only()),
            "`version` has no effect with `tiers = l1`",
        ),
        (
            refusal(plain().l2_only().max_lag(secs(1)).build()),
            "`max_lag` has no effect with `tiers = l2`",
        ),
        (
            refusal(plain().soft_timeout(secs(1)).build()),
            "without `stale_if_error`",
        ),
        (
            refusal(plain().fallible::<String>().timeout(secs(0)).build()),
            "`timeout` must be above zero",
        ),
        (refusal(plain().max_loads(0).build()), "must be above zero"),
        (refusal(plain().audit(f64::NAN).build()), "from 0 to 1"),
    ] {
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn the_shape_may_be_given_after_the_options_that_look_at_a_value() {
    let (_, _entered) = alone();
    let builder = Builder::new("late", secs(10)).capacity(5).audit(0.0);
    let builder = builder
        .weigh(|text: &String| text.len())
        .max_age(|text| secs(text.len() as u64));
    let cache = builder.optional().fallible::<()>().build().unwrap();
    for (text, is_kept) in [("fits", true), ("too heavy", false), ("", false)] {
        let value = Ok(Some(text.to_owned()));
        assert_eq!(
            cache.get_or_load(text, || async { value.clone() }).await,
            value
        );
        assert_eq!(cache.peek(text).is_some(), is_kept, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_for_many_keys_load_only_what_is_missing_and_share_a_window() {
    let (db, a, b) = pair().await;
    let build = || async {
        let builder = Builder::new("many", secs(60)).optional().fallible();
        builder.window(ms(2)).build().unwrap()
    };
    let (cache, other): (Cache<u32, Row>, _) = (a.run(build()).await, b.run(build()).await);
    let db = &db;
    let query = |ids: Vec<u32>| async move { db.get_all(&ids).await };
    db.set(3, None);

    let calls = (0..50).map(|id| cache.get_or_load_many([id], query));
    for (id, rows) in (0..).zip(futures_util::future::join_all(calls).await) {
        assert_eq!(
            rows.unwrap(),
            (id != 3).then_some((id, 0)).into_iter().collect()
        );
    }
    assert_eq!(db.loads(), 1);
    let rows = other.get_or_load_many(&[3, 49, 50], query).await.unwrap();
    assert_eq!(
        (rows, &db.state().reads[1..]),
        ([(49, 0), (50, 0)].into(), &[vec![50]][..])
    );

    db.state().failing = true;
    assert!(cache.get_or_load_many([1, 60], query).await.is_err());
}

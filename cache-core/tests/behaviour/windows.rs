//! `window`, and rows that a batch's body was not asked for.

use std::collections::HashMap;

use cache_core::{cached, flush};
use futures_util::future::join_all;
use tokio::{join, time::timeout};

use crate::support::*;

type Rows = anyhow::Result<HashMap<u32, u32>>;

#[cached(ttl = 600, skip(db), batch, window = "5ms", max_loads = 1)]
async fn merged(db: &Db, tenant: &str, ids: &[u32]) -> Rows {
    _ = tenant;
    db.get_all(ids).await
}

#[cached(ttl = 600, skip(db), batch, window = "5ms", detach, timeout = "80ms")]
async fn detached(db: &Db, ids: &[u32]) -> Rows {
    db.get_all(ids).await
}

async fn one(db: &Db, id: u32) -> u32 {
    merged(db, "a", &[id]).await.unwrap()[&id]
}

#[tokio::test(start_paused = true)]
async fn calls_within_a_window_share_one_run_and_one_permit() {
    let (db, a, b) = pair().await;
    (0..50).for_each(|id| db.set(id, id));
    let (rows, took) = timed(join_all((0..50).map(|id| a.run(one(&db, id))))).await;
    assert_eq!((rows, took), ((0..50).collect(), ms(5) + LOAD));
    join_all((0..50).map(|id| b.run(one(&db, id)))).await;
    assert_eq!(db.loads(), 1, "each id went to L2 under its own lease");
    let stats = a.run(async { merged_cache().stats() }).await;
    assert_eq!((stats.requests(), stats.loads), (50, 1));
}

#[tokio::test(start_paused = true)]
async fn other_key_parts_and_later_calls_get_runs_of_their_own() {
    let (db, _entered) = alone();
    let _ = join!(
        one(&db, 1),
        merged(&db, "b", &[2]),
        after(ms(4), one(&db, 3)),
        after(ms(6), one(&db, 4))
    );
    let mut reads = db.state().reads.clone();
    reads.sort();
    assert_eq!(reads, [vec![1, 3], vec![2], vec![4]]);
}

#[tokio::test(start_paused = true)]
async fn a_run_starts_early_at_a_thousand_ids() {
    let (db, _entered) = alone();
    let calls = join_all((0..2500).map(|id| timed(one(&db, id)))).await;
    assert_eq!(calls[0].1, LOAD);
    let sizes: Vec<_> = db.state().reads.iter().map(Vec::len).collect();
    assert_eq!(sizes, [1000, 1000, 500]);
}

#[tokio::test(start_paused = true)]
async fn any_caller_may_be_cancelled_at_any_time() {
    for (leaver, at) in (0..2).flat_map(|leaver| [0, 2, 5, 20, 54].map(|at| (leaver, at))) {
        let (db, a, _b) = pair().await;
        let patience = |id| ms(if id == leaver { at } else { 200 });
        let rows = join_all((0..10).map(|id| timeout(patience(id), a.run(one(&db, id))))).await;
        assert_eq!(rows.iter().flatten().count(), 9, "{leaver} at {at}");
        assert!(db.loads() <= 2, "{leaver} at {at}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_can_move_goes_on_when_its_first_caller_leaves() {
    let (db, _entered) = alone();
    let (_, second) = join!(timeout(ms(40), detached(&db, &[1])), detached(&db, &[2]));
    assert_eq!(second.unwrap().len(), 1);
    flush().await;
    assert!(detached_cache().peek(&1).is_some());
    assert_eq!(db.loads(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_during_a_merged_run_takes_only_its_own_id() {
    let (db, a, b) = pair().await;
    let write = b.run(async {
        db.set(2, 7);
        merged_cache().invalidate(&("a", 2)).await.unwrap()
    });
    let _ = join!(
        join_all([1, 2, 3].map(|id| a.run(one(&db, id)))),
        after(ms(20), write)
    );
    for node in [b, a] {
        assert_eq!(
            join_all([1, 2, 3].map(|id| node.run(one(&db, id)))).await,
            [0, 7, 0]
        );
    }
    assert_eq!(db.state().reads, [vec![1, 2, 3], vec![2]]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_fails_each_caller() {
    let (db, _entered) = alone();
    db.state().failing = true;
    let rows = join_all((0..5).map(async |id| merged(&db, "a", &[id]).await)).await;
    assert!(rows.iter().all(Result::is_err));
}

type Accounts = HashMap<String, u32>;

/// Ignores case, as some databases do.
async fn find_accounts(db: &Db, addresses: &[String]) -> Accounts {
    db.get(0).await.unwrap();
    let found = addresses.iter().filter(|address| *address != "gone");
    found.map(|address| (address.to_lowercase(), 1)).collect()
}

#[cached(ttl = 600, skip(db), batch)]
async fn accounts(db: &Db, addresses: &[String]) -> Accounts {
    find_accounts(db, addresses).await
}

#[cached(ttl = 600, skip(db), batch, window = "5ms")]
async fn merged_accounts(db: &Db, addresses: &[String]) -> Accounts {
    find_accounts(db, addresses).await
}

fn only(address: &str) -> Accounts {
    [(address.to_owned(), 1)].into()
}

#[tokio::test(start_paused = true)]
async fn rows_that_nobody_asked_for_reach_the_caller_and_no_id_is_stored_as_absent() {
    let (db, a, b) = pair().await;
    let asked = ["0xAB".to_owned()];
    for _ in 0..2 {
        for found in join_all([&a, &a, &b].map(|node| node.run(accounts(&db, &asked)))).await {
            assert_eq!(found, only("0xab"));
        }
    }
    let _entered = a.instance.enter();
    accounts(&db, &["0xCD", "0xef", "gone"].map(String::from)).await;
    let kept = ["0xCD", "0xef", "gone"].map(|address| accounts_cache().peek(address));
    assert_eq!(kept, [None, Some(Some(1)), None]);
}

#[tokio::test(start_paused = true)]
async fn in_a_merged_run_such_rows_reach_only_the_caller_whose_they_are() {
    let (db, _entered) = alone();
    let asked = ["0xAB", "0xcd", "0xEF"];
    let found =
        join_all(asked.map(async |address| merged_accounts(&db, &[address.into()]).await)).await;
    assert_eq!(found, [only("0xab"), only("0xcd"), only("0xef")]);
}

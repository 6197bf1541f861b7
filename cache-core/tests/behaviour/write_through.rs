use std::time::Duration;

use cache_core::bypass;
use testkit::memory::Wire;
use tokio::{
    join,
    time::{sleep, timeout},
};

use crate::support::*;

rows! {
    row(ttl = 600);
    local(ttl = 600, tiers = l1);
}

/// Instances that have seen a load, and so keep written values in both tiers.
async fn warm_pair() -> (Db, Node, Node) {
    let (db, a, b) = pair().await;
    for node in [&a, &b] {
        node.run(row(&Db::default(), 2)).await.unwrap();
    }
    (db, a, b)
}

/// Commits after `before` and returns after `after` more.
async fn write(db: &Db, value: u32, before: Duration, after: Duration) -> Row {
    let write = async {
        sleep(before).await;
        db.set(1, value);
        sleep(after).await;
        Ok(Some(value))
    };
    row_cache().write_through(&1, write).await
}

#[tokio::test(start_paused = true)]
async fn a_lone_write_is_cached_for_every_instance() {
    let (db, a, b) = pair().await;
    b.run(row(&db, 1)).await.unwrap();
    assert_eq!(a.run(write(&db, 7, ms(5), ms(5))).await.unwrap(), Some(7));
    assert_eq!(
        a.run(async { row_cache().peek(&1) })
            .await
            .unwrap()
            .unwrap(),
        Some(7)
    );
    assert_eq!(after(ms(1), b.run(row(&db, 1))).await.unwrap(), Some(7));
    assert_eq!(db.loads(), 1);

    let (db, _entered) = alone();
    write(&db, 7, ms(5), ms(5)).await.unwrap();
    assert_eq!((row(&db, 1).await.unwrap(), db.loads()), (Some(7), 0));
}

#[tokio::test(start_paused = true)]
async fn with_l1_alone_other_instances_drop_the_key() {
    let (db, a, b) = pair().await;
    b.run(local(&db, 1)).await.unwrap();
    db.set(1, 7);
    a.run(async { local_cache().write_through(&1, async { Ok(Some(7)) }).await })
        .await
        .unwrap();
    for (node, loads) in [(a, 1), (b, 2)] {
        assert_eq!(
            (
                after(ms(1), node.run(local(&db, 1))).await.unwrap(),
                db.loads()
            ),
            (Some(7), loads)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn racing_writers_and_readers_never_leave_a_loser_cached() {
    let mut rng = fastrand::Rng::with_seed(3);
    for round in 0..200 {
        let (db, a, b) = warm_pair().await;
        let other = if round % 2 == 0 { &a } else { &b };
        let mut pause = || ms(rng.u64(..40));
        let _ = join!(
            after(pause(), a.run(write(&db, 1, pause(), pause()))),
            after(pause(), other.run(write(&db, 2, pause(), pause()))),
            after(pause(), other.run(row(&db, 1))),
        );
        let truth = db.get(1).await.unwrap();
        for node in [a, b] {
            assert_eq!(node.run(row(&db, 1)).await.unwrap(), truth, "round {round}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_fails_is_cancelled_or_is_bypassed_invalidates() {
    for ending in ["fails", "cancelled", "bypassed"] {
        let (db, a, b) = warm_pair().await;
        let _ = join!(a.run(row(&db, 1)), b.run(row(&db, 1)));
        db.set(1, 7);
        let entered = a.instance.enter();
        match ending {
            "fails" => assert!(
                row_cache()
                    .write_through(&1, async { anyhow::bail!("no") })
                    .await
                    .is_err()
            ),
            "cancelled" => assert!(timeout(ms(5), write(&db, 7, ms(1), secs(1))).await.is_err()),
            _ => assert!(bypass(write(&db, 7, ms(1), ms(1))).await.is_ok()),
        }
        assert!(row_cache().peek(&1).is_none(), "{ending}");
        drop(entered);
        assert_eq!(
            after(ms(1), b.run(row(&db, 1))).await.unwrap(),
            Some(7),
            "{ending}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_succeeds_while_l2_is_silent_and_is_heard_of_later() {
    let (db, a, b) = warm_pair().await;
    b.run(row(&db, 1)).await.unwrap();
    a.set_wire(Wire::Silent);
    let (written, took) = timed(a.run(write(&db, 7, ms(5), ms(5)))).await;
    assert_eq!((written.unwrap(), took), (Some(7), ms(260)));
    a.set_wire(Wire::Up);
    assert_eq!(after(secs(1), b.run(row(&db, 1))).await.unwrap(), Some(7));
}

#[tokio::test(start_paused = true)]
async fn a_write_may_read_its_own_key() {
    let (db, a, _b) = warm_pair().await;
    let _entered = a.instance.enter();
    let increment = async {
        let value = row(&db, 1).await?.map(|value| value + 1);
        db.set(1, value);
        Ok(value)
    };
    assert_eq!(
        timed(row_cache().write_through(&1, increment)).await.1,
        LOAD
    );
    assert_eq!(row(&db, 1).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_commits_after_it_was_cancelled_or_failed_is_seen() {
    for (is_cancelled, commits_at) in [(true, 200), (false, 200), (true, 4000), (false, 20_000)] {
        let (db, a, b) = warm_pair().await;
        let given_up = async {
            sleep(ms(if is_cancelled { 99 } else { 49 })).await;
            anyhow::bail!("the statement timed out")
        };
        let write = a.run(async { row_cache().write_through(&1, given_up).await });
        assert!(!matches!(timeout(ms(50), write).await, Ok(Ok(_))));
        assert_eq!(b.run(row(&db, 1)).await.unwrap(), Some(0));
        sleep(ms(commits_at - 100)).await;
        assert_eq!(b.run(row(&db, 1)).await.unwrap(), Some(0));
        db.set(1, 7);
        let next_repeat = [1000, 5000, 30_000].into_iter().find(|at| *at > commits_at);
        sleep(ms(next_repeat.unwrap() - commits_at + 100)).await;
        assert_eq!(b.run(row(&db, 1)).await.unwrap(), Some(7), "{commits_at}");
    }
}

#[tokio::test(start_paused = true)]
async fn another_instance_invalidates_for_a_writer_that_went_silent() {
    let (db, a, b) = warm_pair().await;
    b.run(row(&db, 1)).await.unwrap();
    let dies = async {
        sleep(ms(10)).await;
        a.set_wire(Wire::Down);
        after(secs(5), b.run(row(&db, 1))).await.unwrap()
    };
    let (_, seen) = join!(a.run(write(&db, 7, ms(5), secs(60))), dies);
    assert_eq!(seen, Some(7));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_ends_leaves_no_intent_behind() {
    let (db, a, b) = warm_pair().await;
    a.run(write(&db, 7, secs(10), ms(5))).await.unwrap();
    assert_eq!(
        (
            after(secs(60), b.run(row(&db, 1))).await.unwrap(),
            db.loads()
        ),
        (Some(7), 0)
    );
}

//! Bursts. The `overload` benchmark has them at full size, with the default settings.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use cache_core::l2::{LEASE_LIFE, LeaseAction, LeaseUpdate, Snapshot, Target};
use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;
use testkit::{Gateway, Proxy, Ruling, Server, conformance::claim, eventually};
use tokio::{
    task::{JoinSet, yield_now},
    time::sleep,
};

use crate::{
    app::{AMPLE, App, By, Db, Tiers, calls, patient},
    store::address,
};

#[tokio::test]
async fn a_burst_of_cold_keys_is_stored_and_then_served() {
    let server = Server::start();
    let db = Db::default();
    let (a, b) = App::pair(patient(&server.url()), &db).await;
    for app in [a, b] {
        let mut calls = JoinSet::new();
        for id in 0..5000 {
            let app = app.clone();
            calls.spawn(async move { app.get(Tiers::L2, id).await });
        }
        calls.join_all().await;
        let wrong = (0..5000).filter(|&id| db.loads(id) != 1).count();
        assert_eq!(wrong, 0, "keys that were not loaded exactly once");
    }
}

/// In a burst, a call may see the grant of its lease only after the lease would have run out.
#[tokio::test]
async fn a_lease_whose_grant_is_seen_late_still_stores() {
    let server = Server::start();
    let db = Db::default();
    let proxy = Proxy::to(server.port());
    let app = App::start(patient(&proxy.url()), &db).await;
    proxy.hold_replies("shop:{l2(1)}:lease");
    let delay = async {
        eventually("the grant is held", async || proxy.is_holding()).await;
        // Renewals name the lease too, and must not be held.
        proxy.count("");
        sleep(2 * LEASE_LIFE).await;
        proxy.heal();
    };
    tokio::join!(app.get(Tiers::L2, 1), delay);
    app.get(Tiers::L2, 1).await;
    assert_eq!(db.loads(1), 1);
}

/// Blocking the thread is the fault under test, and no length of it is too long.
#[tokio::test]
async fn time_in_which_the_runtime_is_busy_does_not_count() {
    let server = Server::start();
    let store = patient(&server.url()).connect().await.unwrap();
    let (addresses, limit) = ([address(1)], Duration::from_secs(1));
    for is_sent in [false, true] {
        let served = calls(&server, "mget");
        let mut read = store.read(&addresses, false, limit);
        assert!((&mut read).now_or_never().is_none());
        while is_sent && calls(&server, "mget") == served {
            yield_now().await;
        }
        thread::sleep(2 * limit);
        assert!(read.await[0].is_ok());
        assert!(store.server_time(2 * limit) < limit);
    }
}

#[tokio::test]
async fn a_frozen_server_fails_the_whole_queue_and_is_charged_for_it() {
    let (server, limit) = (Server::start(), Duration::from_secs(1));
    let store = patient(&server.url())
        .time_budget(limit)
        .connect()
        .await
        .unwrap();
    let addresses: Vec<_> = (0..20_000).map(address).collect();
    server.freeze();
    let replies = store.read(&addresses, false, limit).await;
    assert!(replies.iter().all(Result::is_err) && !store.is_healthy());
    assert!(store.server_time(AMPLE) > limit * 9 / 10);
    // The queue's own limit has another message.
    assert!(
        replies[0]
            .as_ref()
            .unwrap_err()
            .to_string()
            .contains("did not answer")
    );
}

#[tokio::test]
async fn an_invalidation_overtakes_queued_reads_of_which_few_are_in_flight() {
    let (server, seen) = (Server::start(), Arc::new(Mutex::new(Vec::new())));
    let gateway = Gateway::to(server.port(), {
        let seen = Arc::clone(&seen);
        move |words| {
            seen.lock().extend(
                words
                    .iter()
                    .filter(|word| word.starts_with("shop:{f(") || *word == "urgent")
                    .cloned(),
            );
            Ruling::Pass
        }
    });
    let store = patient(&gateway.url()).connect().await.unwrap();
    let addresses: Vec<_> = (0..20_000).map(address).collect();
    let targets = [Target::Tag("urgent".into())];
    let (read, published) = tokio::join!(biased; store.read(&addresses, false, AMPLE), store.publish(1, &targets, AMPLE));
    assert!(read.iter().all(Result::is_ok) && published.is_ok());
    let reads_before = seen
        .lock()
        .iter()
        .position(|word| word == "urgent")
        .unwrap();
    assert!(reads_before <= 4096, "{reads_before}");
}

#[tokio::test]
async fn large_entries_are_asked_for_a_few_at_a_time() {
    let (server, asked) = (Server::start(), Arc::new(AtomicUsize::new(0)));
    let proxy = Proxy::to(server.port());
    let gateway = Gateway::to(proxy.port(), {
        let asked = Arc::clone(&asked);
        move |words| {
            asked.fetch_add(
                words
                    .iter()
                    .filter(|word| word.starts_with("shop:{f("))
                    .count(),
                SeqCst,
            );
            Ruling::Pass
        }
    });
    let store = patient(&gateway.url()).connect().await.unwrap();
    let addresses: Vec<_> = (0..40).map(address).collect();
    for at in &addresses {
        server.run(&["SETRANGE", &format!("shop:{{{}}}", at.id), "3000000", "x"]);
    }
    // First with no idea of their size, and then with the right one.
    for most in [16, 6] {
        asked.store(0, SeqCst);
        proxy.hold_replies("shop:{f(");
        let look = async {
            eventually("a reply is held", async || proxy.is_holding()).await;
            assert!(asked.load(SeqCst) <= most);
            proxy.heal();
        };
        let (found, ()) = tokio::join!(store.read(&addresses, false, AMPLE), look);
        assert!(
            found
                .into_iter()
                .all(|found| found.unwrap().entry.len() > 2_900_000)
        );
    }
}

#[tokio::test]
async fn concurrent_invalidations_share_a_script_and_a_refused_one_fails_alone() {
    let server = Server::start();
    let gateway = Gateway::to(server.port(), |words| {
        match words.iter().any(|word| word == "refused") {
            true => Ruling::Refuse("ERR not this one"),
            false => Ruling::Pass,
        }
    });
    let store = patient(&gateway.url()).connect().await.unwrap();
    let publish = async |tag: String| store.publish(1, &[Target::Tag(tag)], AMPLE).await.is_ok();
    let scripts = calls(&server, "evalsha");
    assert_eq!(
        join_all((0..20).map(|n| publish(n.to_string()))).await,
        [true; 20]
    );
    assert_eq!(calls(&server, "evalsha") - scripts, 2);
    let tags = ["first", "second", "refused", "fourth"].map(String::from);
    assert_eq!(join_all(tags.map(publish)).await, [true, true, false, true]);
}

#[tokio::test]
async fn one_dead_connection_is_replaced_and_is_no_outage() {
    let (server, budget) = (Server::start(), Duration::from_secs(2));
    let proxy = Proxy::to(server.port());
    let store = patient(&proxy.url())
        .time_budget(budget)
        .connect()
        .await
        .unwrap();
    proxy.hold_replies("shop:{f(1)}");
    assert!(store.read(&[address(1)], false, budget).await[0].is_err());
    assert!(store.is_healthy());
    assert!(store.read(&[address(2)], false, budget).await[0].is_ok());
}

#[tokio::test]
async fn renewals_share_scripts() {
    let server = Server::start();
    let store = patient(&server.url()).connect().await.unwrap();
    let (addresses, seen) = (
        (0..1000).map(address).collect::<Vec<_>>(),
        Snapshot::default(),
    );
    let claims: Vec<_> = addresses
        .iter()
        .step_by(2)
        .map(|at| claim(at, &seen, 1))
        .collect();
    store.claim(&claims, AMPLE).await;
    let renew = |address| LeaseUpdate {
        address,
        token: 1,
        action: LeaseAction::Renew { lock: LEASE_LIFE },
    };
    let renewals: Vec<_> = addresses.iter().cloned().map(renew).collect();
    let scripts = calls(&server, "evalsha");
    let held = store.update_leases(&renewals, AMPLE).await;
    assert!(
        held.into_iter()
            .map(Result::unwrap)
            .eq((0..1000).map(|id| id % 2 == 0))
    );
    assert_eq!(calls(&server, "evalsha") - scripts, 4);
}

#[tokio::test]
async fn a_burst_of_invalidations_touches_nothing_else_even_on_a_full_server() {
    let (server, db) = (Server::start(), Db::default());
    let (a, b) = App::pair(patient(&server.url()), &db).await;
    let others = async || (a.get(Tiers::L2, 1).await, b.get(Tiers::L1, 2).await);
    others().await;
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    a.get(Tiers::L2, 3).await;
    assert!(!a.is_healthy());
    let invalidate = |id| {
        let a = a.clone();
        tokio::spawn(async move { a.invalidate(Tiers::Both, By::Key, id).await.unwrap() })
    };
    assert!(
        join_all((0..12_000).map(invalidate))
            .await
            .iter()
            .all(Result::is_ok)
    );
    a.is_heard_by(&b).await;
    others().await;
    assert_eq!((db.loads(1), db.loads(2)), (1, 1));
}

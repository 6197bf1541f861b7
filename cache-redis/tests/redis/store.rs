//! What the store does beyond the contract that all stores share.

use std::{slice, sync::Arc, time::Duration};

use cache_core::l2::{Address, ClaimReply, Continuity, Journal, Snapshot, Take, Target};
use futures_util::future::join_all;
use testkit::{Cluster, Proxy, Server, conformance::claim, eventually, wait_until};

use crate::app::{AMPLE, calls, patient};

pub fn address(id: u64) -> Arc<Address> {
    Arc::new(Address {
        id: format!("f({id})"),
        function: "f".into(),
        tags: vec![format!("tag:{id}")],
    })
}

#[tokio::test]
async fn an_entry_that_was_seen_before_its_versions_is_read_again() {
    let (server, address) = (Server::start(), address(1));
    let store = patient(&server.url()).connect().await.unwrap();
    let ask = async |seen: &Snapshot, token| {
        let claims = [claim(&address, seen, token)];
        store.claim(&claims, AMPLE).await.remove(0).unwrap()
    };
    let mut seen = store
        .read(slice::from_ref(&address), false, AMPLE)
        .await
        .remove(0)
        .unwrap();
    assert!(matches!(ask(&seen, 1).await, ClaimReply::Granted { .. }));
    server.run(&["SET", "shop:{f(1)}", "bytes"]);
    server.run(&["DEL", "shop:{f(1)}:lease"]);

    // What a Cluster answers if the entry's shard is asked this much later.
    seen.entry = b"bytes".into();
    assert_eq!(ask(&seen, 2).await, ClaimReply::Changed);
    let seen = store
        .read(slice::from_ref(&address), false, AMPLE)
        .await
        .remove(0)
        .unwrap();
    assert!(matches!(ask(&seen, 3).await, ClaimReply::Granted { .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn of_four_cold_claims_exactly_one_is_granted() {
    let cluster = Cluster::start();
    let builder = patient(&cluster.url());
    let stores = join_all((0..4).map(async |_| builder.connect().await.unwrap())).await;
    for id in 0..200 {
        let (address, seen) = (address(id), Snapshot::default());
        let claims = stores.iter().zip(1..).map(async |(store, token)| {
            let claim = claim(&address, &seen, token);
            store.claim(&[claim], AMPLE).await.remove(0).unwrap()
        });
        let claimed = join_all(claims).await;
        assert_eq!(
            claimed
                .iter()
                .filter(|claimed| matches!(claimed, ClaimReply::Granted { .. }))
                .count(),
            1
        );
    }
}

#[tokio::test]
async fn a_read_follows_ask_and_moved() {
    let cluster = Cluster::start();
    let store = patient(&cluster.url()).connect().await.unwrap();
    let read = async || {
        assert_eq!(
            store
                .read(&[address(1)], false, AMPLE)
                .await
                .remove(0)
                .unwrap()
                .entry,
            b"bytes"
        )
    };
    let key = "shop:{f(1)}";
    let owner = cluster.owner(key);
    cluster.nodes[owner].run(&["SET", key, "bytes<expiry>"]);
    cluster.move_slot(key, (owner + 1) % 3, read()).await;
    read().await;
}

#[tokio::test]
async fn a_connection_that_takes_longer_than_the_budget_to_make_is_used() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let budget = Duration::from_millis(400);
    let store = patient(&format!("{}/1", proxy.url()))
        .time_budget(budget)
        .connect()
        .await
        .unwrap();
    proxy.delay(budget * 5 / 8);
    proxy.drop_connections();
    eventually("a read succeeds", async || {
        store.read(&[address(1)], false, budget).await[0].is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_restart_is_a_gap_and_a_failover_though_the_log_survives() {
    let mut server = Server::start();
    let store = patient(&server.url()).connect().await.unwrap();
    let before = store.follow(None).await.unwrap();
    assert!(!before.failed_over);
    server.run(&["SAVE"]);
    server.restart();
    let after = store.follow(Some(before.position)).await.unwrap();
    assert_eq!(
        (after.continuity, after.failed_over),
        (Continuity::Gap, true)
    );
    assert_ne!(after.position.epoch, before.position.epoch);
}

#[tokio::test]
async fn without_info_a_lost_connection_stops_reads_until_the_log_is_checked() {
    let mut server = Server::with("user default on nopass ~* +@all -info");
    let store = patient(&server.url()).connect().await.unwrap();
    let can_read = async || store.read(&[address(1)], false, AMPLE).await[0].is_ok();
    let mut position = store.follow(None).await.unwrap().position;
    server.restart();
    assert!(!can_read().await);

    let page = store.follow(Some(position)).await.unwrap();
    assert_eq!(page.continuity, Continuity::Suspect);
    assert!(!can_read().await);
    position = page.position;
    eventually("reads work again", async || {
        store.follow(Some(position)).await.is_ok() && can_read().await
    })
    .await;
}

#[tokio::test]
async fn the_log_is_capped_once_its_messages_are_old() {
    const LOG: &str = "shop:{shop}:log";
    let server = Server::start();
    let store = patient(&server.url()).connect().await.unwrap();
    let start = store.follow(None).await.unwrap().position;
    // The log takes its time from its last id, so this stops its clock.
    server.run(&["XSETID", LOG, "4000000000000-0"]);
    let targets = vec![Target::Key("f(1)".into()); 1000];
    for _ in 0..105 {
        store.publish(1, &targets, AMPLE).await.unwrap();
    }
    let page = store.follow(Some(start)).await.unwrap();
    assert_eq!(page.continuity, Continuity::Unbroken);

    server.run(&["XSETID", LOG, "4000000011000-0"]);
    store.publish(1, &targets, AMPLE).await.unwrap();
    assert!((100_000..102_000).contains(&server.query(&["XLEN", LOG])));
}

const JOURNAL: &str = "shop:{shop}:journal:views";
const TAKE: Take = Take {
    consumer: 1,
    size: 10,
    age: Duration::ZERO,
    idle: Duration::ZERO,
};

#[tokio::test]
async fn a_batch_is_read_in_pages_and_its_bytes_are_bounded() {
    let server = Server::start();
    let store = patient(&server.url()).connect().await.unwrap();
    let (small, large) = (store.journal("small"), store.journal("large"));
    let updates: Vec<_> = (0..2500_u32).map(|n| n.to_le_bytes().to_vec()).collect();
    let mut appends = redis::pipe();
    for update in &updates {
        appends
            .cmd("XADD")
            .arg(&["shop:{shop}:journal:small", "*", "update"])
            .arg(update);
    }
    appends.exec(&mut server.connect().unwrap()).unwrap();
    server.run(&["CONFIG", "RESETSTAT"]);
    let take = Take { size: 2400, ..TAKE };
    let taken = small.take(take).await.unwrap().updates;
    assert!(taken.iter().map(|(_, bytes)| bytes).eq(&updates[..2400]));
    let holds = server.info("cmdstat_xclaim").unwrap();
    assert!(holds.starts_with("calls=3,"), "one for each page: {holds}");

    for _ in 0..80 {
        large.append(&vec![0; 1 << 20], usize::MAX).await.unwrap();
    }
    assert!((1..80).contains(&large.take(take).await.unwrap().updates.len()));
}

async fn views(server: &Server) -> Arc<dyn Journal> {
    let store = patient(&server.url()).connect().await.unwrap();
    store.journal("views")
}

#[tokio::test]
async fn a_full_server_refuses_updates_and_lets_the_journal_drain() {
    let server = Server::start();
    let journal = views(&server).await;
    journal.append(b"first", 10).await.unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let error = journal.append(b"second", 10).await.unwrap_err();
    assert!(error.to_string().contains("out of memory"), "{error}");

    journal.take(TAKE).await.unwrap();
    let taken = journal
        .take(Take {
            consumer: 2,
            ..TAKE
        })
        .await
        .unwrap();
    journal.keep(2).await.unwrap();
    journal
        .acknowledge(2, &taken.source, taken.backlog.last)
        .await
        .unwrap();
    assert_eq!(server.query::<usize>(&["XLEN", JOURNAL]), 0);
    assert_eq!(
        server.query::<Vec<redis::Value>>(&["XINFO", "CONSUMERS", JOURNAL, &taken.source]),
        []
    );
}

#[tokio::test]
async fn a_lost_journal_has_a_new_source_and_its_ids_grow_under_a_clock_set_back() {
    let server = Server::start();
    let journal = views(&server).await;
    let lost = journal.take(TAKE).await.unwrap().source;
    server.run(&["DEL", JOURNAL]);
    journal.append(b"update", 10).await.unwrap();
    server.run(&["XSETID", JOURNAL, "4000000000000-1048573"]);
    for _ in 0..5 {
        journal.append(b"update", 10).await.unwrap();
    }
    let taken = journal.take(TAKE).await.unwrap();
    assert_ne!(taken.source, lost);
    assert_eq!(taken.updates.len(), 6);
    assert!(taken.updates.is_sorted_by(|a, b| a.0 < b.0));
}

#[tokio::test]
async fn a_server_that_closes_idle_connections_loses_no_update() {
    let server = Server::with("timeout 1");
    let store = patient(&server.url()).connect().await.unwrap();
    assert!(store.journal("views").append(b"first", 2).await.unwrap());
    // This blocks, so the runtime does not see the connection close.
    wait_until("the idle connection is closed", || {
        !server
            .query::<String>(&["CLIENT", "LIST"])
            .contains("cmd=evalsha")
    });
    assert!(store.journal("views").append(b"update", 2).await.unwrap());
}

#[tokio::test]
async fn a_poll_names_the_holder_of_a_released_instance_and_reads_no_version() {
    let server = Server::start();
    let store = patient(&server.url()).connect().await.unwrap();
    let address = address(1);
    let seen = Snapshot::default();
    let mut poll = claim(&address, &seen, 1);
    poll.is_poll = true;
    let holder = u64::MAX.to_string();
    server.run(&[
        "HSET",
        "shop:{f(1)}:lease",
        "versions",
        "5",
        &holder,
        "1 9000000000000",
    ]);
    server.run(&["CONFIG", "RESETSTAT"]);
    let busy = ClaimReply::Busy {
        failures: 0,
        holder: u64::MAX,
    };
    assert_eq!(store.claim(&[poll], AMPLE).await.remove(0).unwrap(), busy);
    for (command, count) in [("hgetall", 1), ("get", 0), ("set", 0), ("pttl", 0)] {
        assert_eq!(calls(&server, command), count, "{command}");
    }
}

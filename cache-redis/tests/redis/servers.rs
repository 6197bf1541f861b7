//! Faults of a single server.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use testkit::{Port, Server, eventually};

use crate::app::{App, By, Db, EVERY_WAY, Tiers, hasty, new_runtime, patient, unused_id};

async fn survives(begin: impl Fn(&mut Server), end: impl Fn(&mut Server)) {
    let (mut server, db) = (Server::start(), Db::default());
    let (a, b) = App::pair(hasty(&server.url()), &db).await;
    a.warm(Tiers::Both, 1).await;
    b.warm(Tiers::Both, 1).await;

    begin(&mut server);
    assert_eq!(a.get(Tiers::Both, 2).await, 0);
    db.update(1);
    assert!(
        a.invalidate(Tiers::Both, By::Key, 1)
            .await
            .unwrap_err()
            .is_unavailable()
    );
    assert_eq!(a.get(Tiers::Both, 1).await, 1);
    eventually("calls no longer wait for Redis", async || {
        a.get(Tiers::L2, unused_id()).now_or_never().is_some()
    })
    .await;
    assert!(!a.is_healthy());

    end(&mut server);
    a.recovers().await;
    b.recovers().await;
    b.comes_to_see(Tiers::Both, 1, 1).await;
}

#[tokio::test]
async fn a_frozen_server_is_survived() {
    survives(|server| server.freeze(), |server| server.thaw()).await;
}

#[tokio::test]
async fn a_killed_server_is_survived() {
    survives(Server::kill, Server::restart).await;
}

#[tokio::test]
async fn a_demoted_server_is_survived() {
    let nobody = Port::reserve();
    let demote =
        |server: &mut Server| server.run(&["REPLICAOF", "127.0.0.1", &nobody.number().to_string()]);
    survives(demote, |server| server.run(&["REPLICAOF", "NO", "ONE"])).await;
}

/// Heartbeats keep their connection, so each one ends the outage that the last call began.
#[tokio::test]
async fn a_server_with_too_many_clients_is_not_flooded_with_more() {
    let (server, db) = (Server::start(), Db::default());
    let app = App::start(patient(&server.url()), &db).await;
    let mut admin = server.connect().unwrap();
    let limit = |admin: &mut redis::Connection, clients: u32| {
        let mut command = redis::cmd("CONFIG");
        command.arg("SET").arg("maxclients").arg(clients);
        command.exec(admin).unwrap();
    };
    limit(&mut admin, 1);
    // Another runtime needs a connection of its own.
    let started = Instant::now();
    let calls = || {
        new_runtime().block_on(eventually("connections are rejected", async || {
            for _ in 0..100 {
                app.get(Tiers::L2, 1).await;
            }
            let stats: redis::InfoDict = redis::cmd("INFO").arg("stats").query(&mut admin).unwrap();
            stats.get("rejected_connections") >= Some(14)
        }))
    };
    thread::scope(|scope| _ = scope.spawn(calls));
    // Each of two runtimes may try once between pauses. These double from 20 ms,
    // and a slow machine only lengthens them.
    assert!(started.elapsed() > Duration::from_millis(20 + 40 + 80 + 160 + 320));
    limit(&mut admin, 100);
    app.recovers().await;
}

#[tokio::test]
async fn flushall_empties_l1_and_fences_a_load() {
    let (server, db) = (Server::start(), Db::default());
    let (a, b) = App::pair(patient(&server.url()), &db).await;
    a.warm(Tiers::Both, 1).await;
    let stall = db.stall().await;
    let flush = async {
        db.until_loads(2, 1).await;
        db.update(1);
        db.update(2);
        server.run(&["FLUSHALL"]);
        drop(stall);
    };
    tokio::join!(a.get(Tiers::L2, 2), flush);
    assert_eq!(b.get(Tiers::L2, 2).await, 1);
    a.comes_to_see(Tiers::Both, 1, 1).await;
    b.is_heard_by(&a).await;
}

#[tokio::test]
async fn lost_scripts_are_sent_again() {
    let (server, db) = (Server::start(), Db::default());
    let app = App::start(patient(&server.url()), &db).await;
    server.run(&["SCRIPT", "FLUSH"]);
    assert!(app.caches(Tiers::L2, 1).await);
    app.invalidate(Tiers::L2, By::Tag, 1).await.unwrap();
}

#[tokio::test]
async fn a_full_server_serves_hits_and_carries_invalidations() {
    let (server, db) = (Server::with("maxmemory-policy noeviction"), Db::default());
    let (a, b) = App::pair(patient(&server.url()), &db).await;
    a.warm(Tiers::L2, 10).await;
    for (id, by) in (0..).zip(EVERY_WAY) {
        b.warm(Tiers::Both, id).await;
        server.run(&["CONFIG", "SET", "maxmemory", "1"]);
        db.update(id);
        a.invalidate(Tiers::Both, by, id).await.unwrap();
        assert_eq!(a.get(Tiers::Both, id).await, 1);
        b.comes_to_see(Tiers::Both, id, 1).await;
        assert!(!a.caches(Tiers::L2, unused_id()).await);
        a.get(Tiers::L2, 10).await;
        assert_eq!(db.loads(10), 1);
        server.run(&["CONFIG", "SET", "maxmemory", "0"]);
    }
}

#[tokio::test]
async fn a_full_server_gets_a_new_log() {
    let (server, db) = (
        Server::with("maxmemory 1\nmaxmemory-policy noeviction"),
        Db::default(),
    );
    let a = App::install(patient(&server.url()), &db).await.unwrap();
    let b = App::install(patient(&server.url()), &db).await.unwrap();
    a.is_heard_by(&b).await;
    let mut keys: Vec<String> = server.query(&["KEYS", "*"]);
    keys.sort();
    assert_eq!(keys, ["shop:{shop}:histories", "shop:{shop}:log"]);
}

#[tokio::test]
async fn eviction_brings_nothing_back() {
    let (server, db) = (Server::with("maxmemory-policy allkeys-lru"), Db::default());
    let (a, b) = App::pair(patient(&server.url()), &db).await;
    let used: usize = server.info("used_memory").unwrap().parse().unwrap();
    server.run(&["CONFIG", "SET", "maxmemory", &(used + 200_000).to_string()]);
    let filler = "x".repeat(10_000);
    for round in 0..150 {
        let (id, by) = (round % 7, EVERY_WAY[round as usize % 3]);
        b.get(Tiers::L2, id).await;
        let value = db.update(id);
        a.invalidate(Tiers::L2, by, id).await.unwrap();
        let _ = server.try_query::<()>(&["SET", &format!("filler:{round}"), &filler]);
        assert_eq!(b.get(Tiers::L2, id).await, value);
    }
    assert_ne!(server.info("evicted_keys").unwrap(), "0");
    a.is_heard_by(&b).await;
}

#[tokio::test]
async fn after_a_failed_bgsave_hits_are_served_and_invalidations_wait() {
    let (server, db) = (Server::with("save 3600 1"), Db::default());
    let (a, b) = App::pair(patient(&server.url()), &db).await;
    a.warm(Tiers::L2, 1).await;
    a.warm(Tiers::L2, 2).await;
    let obstacle = server.dir().join("dump.rdb");
    fs::create_dir(&obstacle).unwrap();
    server.run(&["BGSAVE"]);
    eventually("the save has failed", async || {
        server.info("rdb_last_bgsave_status").unwrap() == "err"
    })
    .await;

    db.update(1);
    let error = a.invalidate(Tiers::L2, By::Key, 1).await.unwrap_err();
    assert!(error.to_string().contains("can't save"), "{error}");
    assert_eq!(
        (a.get(Tiers::L2, 1).await, a.get(Tiers::L2, 3).await),
        (1, 0)
    );
    b.get(Tiers::L2, 2).await;
    assert_eq!(db.loads(2), 1);

    fs::remove_dir(obstacle).unwrap();
    eventually("a save succeeds", async || {
        server.try_query::<()>(&["SAVE"]).is_ok()
    })
    .await;
    a.flush().await;
    assert_eq!(b.get(Tiers::L2, 1).await, 1);
}

/// Caches rows 0 to 2, saves, and then updates them with an invalidation of each kind.
async fn outdate_a_snapshot(server: &Server, app: &App, db: &Db) {
    for id in 0..3 {
        app.warm(Tiers::L2, id).await;
    }
    server.run(&["SAVE"]);
    for (id, by) in (0..).zip(EVERY_WAY) {
        db.update(id);
        app.invalidate(Tiers::L2, by, id).await.unwrap();
    }
}

async fn assert_nothing_came_back(app: &App) {
    for id in 0..3 {
        assert_eq!(app.get(Tiers::L2, id).await, 1);
    }
}

#[tokio::test]
async fn an_old_snapshot_is_not_served_by_a_survivor() {
    let (mut server, db) = (Server::start(), Db::default());
    let (writer, survivor) = App::pair(patient(&server.url()), &db).await;
    outdate_a_snapshot(&server, &writer, &db).await;
    drop(writer);
    server.restart();
    assert_nothing_came_back(&survivor).await;
    survivor.recovers().await;
    assert_nothing_came_back(&survivor).await;
}

#[tokio::test]
async fn an_old_snapshot_is_not_served_when_no_instance_survives() {
    let (mut server, db) = (Server::start(), Db::default());
    let proxy = testkit::Proxy::to(server.port());
    outdate_a_snapshot(&server, &App::start(patient(&proxy.url()), &db).await, &db).await;
    proxy.cut();
    server.restart();
    assert!(server.query::<bool>(&["EXISTS", "shop:{l2(0)}"]));
    assert_nothing_came_back(&App::start(patient(&server.url()), &db).await).await;
}

#[tokio::test]
async fn without_info_a_survivor_notices_an_old_snapshot() {
    let (mut server, db) = (
        Server::with("user default on nopass ~* +@all -info"),
        Db::default(),
    );
    let (writer, survivor) = App::pair(patient(&server.url()), &db).await;
    outdate_a_snapshot(&server, &writer, &db).await;
    writer.is_heard_by(&survivor).await;
    drop(writer);
    server.restart();
    assert_nothing_came_back(&survivor).await;
    survivor.recovers().await;
    assert_nothing_came_back(&survivor).await;
}

#[tokio::test]
async fn without_info_a_replica_still_counts_as_down() {
    let (server, db) = (
        Server::with("user default on nopass ~* +@all -info"),
        Db::default(),
    );
    let app = App::start(
        patient(&server.url()).max_lag(Duration::from_secs(600)),
        &db,
    )
    .await;
    let nobody = Port::reserve();
    server.run(&["REPLICAOF", "127.0.0.1", &nobody.number().to_string()]);
    eventually("the demotion is known", async || !app.is_healthy()).await;
}

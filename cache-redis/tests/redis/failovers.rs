//! Planned failovers and moves keep both tiers. Whatever may have lost a write does not.

use std::{ops::Range, time::Duration};

use cache_core::l2::Continuity;
use futures_util::future::join_all;
use testkit::{Cluster, Gateway, Proxy, Ruling, Server, eventually, wait_until};

use crate::{
    app::{AMPLE, App, By, Db, Tiers, patient, unused_id},
    store::address,
};

const LOG: &str = "shop:{shop}:log";
const IN_L1: Range<u64> = 0..10;
const IN_L2: Range<u64> = 10..60;

async fn read_all(app: &App) {
    join_all(IN_L1.map(|id| app.get(Tiers::L1, id))).await;
    join_all(IN_L2.map(|id| app.get(Tiers::L2, id))).await;
}

fn loads(db: &Db) -> usize {
    (0..IN_L2.end).map(|id| db.loads(id)).sum()
}

/// Checks that a survivor and a newcomer at `url` load nothing, and still hear each other.
async fn assert_warm(survivor: &App, url: &str, db: &Db) {
    survivor.recovers().await;
    let newcomer = App::start(patient(url), db).await;
    newcomer.is_heard_by(survivor).await;
    survivor.is_heard_by(&newcomer).await;
    read_all(survivor).await;
    join_all(IN_L2.map(|id| newcomer.get(Tiers::L2, id))).await;
    assert_eq!(loads(db), IN_L2.end as usize);
}

#[tokio::test]
async fn a_planned_failover_and_the_one_back_cost_no_load() {
    let (first, db) = (Server::start(), Db::default());
    let (second, name) = (first.replica(), Proxy::to(first.port()));
    let app = App::start(patient(&name.url()), &db).await;
    // What was invalidated just before is not invalidated again.
    app.invalidate(Tiers::L2, By::Key, IN_L2.start)
        .await
        .unwrap();
    read_all(&app).await;
    for (old, new) in [(&first, &second), (&second, &first)] {
        old.hand_over_to(new);
        name.point_at(new.port());
        assert_warm(&app, &new.url(), &db).await;
    }
}

#[tokio::test]
async fn a_planned_failover_that_no_instance_saw_costs_no_load() {
    let (old, db) = (Server::start(), Db::default());
    let (new, proxy) = (old.replica(), Proxy::to(old.port()));
    read_all(&App::start(patient(&proxy.url()), &db).await).await;
    proxy.cut();
    old.hand_over_to(&new);
    let app = App::start(patient(&new.url()), &db).await;
    join_all(IN_L2.map(|id| app.get(Tiers::L2, id))).await;
    assert_eq!(loads(&db), IN_L2.end as usize);
}

/// Caches row 1, and then invalidates it while the replicas hear nothing.
async fn outdate_replicas(primary: &Server, replicas: &[&Server], db: &Db) {
    let proxy = Proxy::to(primary.port());
    let app = App::start(patient(&proxy.url()), db).await;
    app.warm(Tiers::L2, 1).await;
    wait_until("the replicas are level", || {
        let offset = |server: &Server| server.info("master_repl_offset");
        replicas
            .iter()
            .all(|replica| offset(replica) == offset(primary))
    });
    wait_until("no copy for a replica is being made", || {
        primary.try_query::<()>(&["SAVE"]).is_ok()
    });
    primary.run(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    primary.run(&["CLIENT", "KILL", "TYPE", "replica"]);
    db.update(1);
    app.invalidate(Tiers::L2, By::Tag, 1).await.unwrap();
    proxy.cut();
}

#[tokio::test]
async fn only_the_old_primarys_own_process_can_show_that_nothing_was_lost() {
    for witness in [
        "the old primary",
        "another replica",
        "the old primary, restarted",
    ] {
        let (mut old, db) = (Server::with("repl-ping-replica-period 3600"), Db::default());
        let (new, other) = (old.replica(), old.replica());
        outdate_replicas(&old, &[&new, &other], &db).await;
        new.run(&["REPLICAOF", "NO", "ONE"]);
        if witness.ends_with("restarted") {
            old.restart();
        }
        let follower = if witness == "another replica" {
            &other
        } else {
            &old
        };
        follower.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
        wait_until("it follows", || {
            follower.info("master_replid") == new.info("master_replid")
        });
        assert!(new.query::<bool>(&["EXISTS", "shop:{shop}:tag:row:1"]));
        let app = App::start(patient(&new.url()), &db).await;
        assert_eq!(app.get(Tiers::L2, 1).await, 1, "{witness}");
    }
}

#[tokio::test]
async fn a_restart_from_a_snapshot_is_no_planned_failover() {
    let (mut primary, db) = (Server::with("repl-ping-replica-period 3600"), Db::default());
    let replica = primary.replica();
    outdate_replicas(&primary, &[&replica], &db).await;
    primary.restart();
    wait_until("the replica follows", || {
        replica.info("master_replid") == primary.info("master_replid")
    });
    let app = App::start(patient(&primary.url()), &db).await;
    assert_eq!(app.get(Tiers::L2, 1).await, 1);
}

#[tokio::test]
async fn a_lost_record_of_histories_is_put_back() {
    let (old, db) = (Server::start(), Db::default());
    let (new, name) = (old.replica(), Proxy::to(old.port()));
    let app = App::start(patient(&name.url()).max_lag(Duration::from_secs(2)), &db).await;
    app.warm(Tiers::L2, 1).await;
    old.hand_over_to(&new);
    name.point_at(new.port());
    let fields = || new.query::<usize>(&["HLEN", "shop:{shop}:histories"]);
    eventually("the new primary is recorded", async || fields() == 2).await;
    new.run(&["DEL", "shop:{shop}:histories"]);
    eventually("it is recorded again", async || fields() == 1).await;
    App::start(patient(&new.url()), &db)
        .await
        .get(Tiers::L2, 1)
        .await;
    assert_eq!(db.loads(1), 1);
}

#[tokio::test]
async fn a_planned_failover_of_any_shard_costs_no_load() {
    let (mut cluster, db) = (Cluster::start(), Db::default());
    let with_log = cluster.owner(LOG);
    let replicas = [with_log, (with_log + 1) % 3].map(|primary| cluster.add_replica(primary));
    let app = App::start(patient(&cluster.url()), &db).await;
    read_all(&app).await;
    for replica in replicas {
        cluster.hand_over_to(replica);
        read_all(&app).await;
        assert_warm(&app, &cluster.url(), &db).await;
    }
}

#[tokio::test]
async fn moving_an_entrys_slot_costs_a_running_instance_no_load() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let app = App::start(patient(&cluster.url()), &db).await;
    read_all(&app).await;
    let key = "shop:{l2(10)}";
    for _ in 0..3 {
        let to = (cluster.owner(key) + 1) % 3;
        cluster.move_slot(key, to, read_all(&app)).await;
        read_all(&app).await;
        assert_eq!(loads(&db), IN_L2.end as usize);
    }
}

#[tokio::test]
async fn the_log_is_followed_while_its_slot_moves() {
    let cluster = Cluster::start();
    let builder = patient(&cluster.url()).max_lag(Duration::from_secs(1));
    let store = builder.connect().await.unwrap();
    let start = store.follow(None).await.unwrap().position;
    let moving = cluster.begin_move(LOG, (cluster.owner(LOG) + 1) % 3);
    moving.carry_all();
    let moved = store.follow(Some(start)).await.unwrap();
    assert_eq!(
        (moved.continuity, moved.failed_over),
        (Continuity::Gap, true)
    );

    let follow = async || {
        let page = store.follow(Some(moved.position)).await.unwrap();
        assert_eq!(
            (page.continuity, page.failed_over),
            (Continuity::Unbroken, false)
        );
        assert!(store.read(&[address(1)], true, AMPLE).await[0].is_ok());
    };
    follow().await;
    moving.finish();
    follow().await;
}

#[tokio::test]
async fn what_a_rolled_back_shard_hands_on_stays_invalid() {
    for (key, by) in [(LOG, By::Tag), ("shop:{l2(1)}", By::Key)] {
        let (mut cluster, db) = (Cluster::start(), Db::default());
        let (first, app) = (
            cluster.owner(key),
            App::start(patient(&cluster.url()), &db).await,
        );
        app.warm(Tiers::L2, 1).await;
        let second = (1..3)
            .map(|n| (first + n) % 3)
            .find(|&node| node != cluster.owner(LOG))
            .unwrap();
        cluster.move_slot(key, second, async {}).await;
        app.get(Tiers::L2, 1).await;
        cluster.nodes[second].run(&["SAVE"]);
        db.update(1);
        app.invalidate(Tiers::L2, by, 1).await.unwrap();
        drop(app);
        cluster.nodes[second].restart();
        wait_until("it serves", || {
            cluster.nodes[second]
                .try_query::<()>(&["EXISTS", key])
                .is_ok()
        });
        let last = if key == LOG {
            first
        } else {
            3 - first - second
        };
        cluster.move_slot(key, last, async {}).await;
        let app = App::start(patient(&cluster.url()), &db).await;
        assert_eq!(app.get(Tiers::L2, 1).await, 1, "{key}");
    }
}

/// The name moves from the first port to the second, and the old server stays up.
async fn moves_over(old: u16, new: u16) {
    let (name, db) = (Proxy::to(old), Db::default());
    let older = App::start(patient(&name.url()).max_lag(Duration::from_secs(2)), &db).await;
    older.warm(Tiers::Both, 1).await;
    name.point_at(new);
    let newer = App::start(patient(&name.url()), &db).await;
    newer.warm(Tiers::Both, 2).await;
    db.update(1);
    newer.invalidate(Tiers::Both, By::Key, 1).await.unwrap();
    // The old server acknowledges this, unless the instance has moved already.
    db.update(2);
    let _ = older.invalidate(Tiers::Both, By::Key, 2).await;

    older.comes_to_see(Tiers::Both, 1, 1).await;
    newer.comes_to_see(Tiers::Both, 2, 1).await;
    eventually("they share entries", async || {
        let id = unused_id();
        older.get(Tiers::L2, id).await;
        newer.get(Tiers::L2, id).await;
        db.loads(id) == 1
    })
    .await;
    newer.is_heard_by(&older).await;
}

#[tokio::test]
async fn an_instance_follows_its_url_to_another_server() {
    let (old, new) = (Server::start(), Server::start());
    moves_over(old.port(), new.port()).await;
}

#[tokio::test]
async fn an_instance_follows_its_url_without_info() {
    let [old, new] = [(); 2].map(|()| Server::with("user default on nopass ~* +@all -info"));
    moves_over(old.port(), new.port()).await;
}

#[tokio::test]
async fn an_instance_follows_its_url_to_another_cluster() {
    let (old, new) = (Cluster::start(), Cluster::start());
    moves_over(old.nodes[0].port(), new.nodes[0].port()).await;
}

#[tokio::test]
async fn without_a_replication_id_a_restart_still_brings_nothing_back() {
    let (mut server, db) = (Server::start(), Db::default());
    let start = |port| {
        Gateway::to(port, |words| match words {
            [info, section] if info == "INFO" && section == "replication" => {
                Ruling::Answer("role:master\r\n")
            }
            _ => Ruling::Pass,
        })
    };
    let gateway = start(server.port());
    let app = App::start(patient(&gateway.url()), &db).await;
    app.warm(Tiers::L2, 1).await;
    server.run(&["SAVE"]);
    db.update(1);
    app.invalidate(Tiers::L2, By::Key, 1).await.unwrap();
    drop((app, gateway));
    server.restart();
    let gateway = start(server.port());
    assert_eq!(
        App::start(patient(&gateway.url()), &db)
            .await
            .get(Tiers::L2, 1)
            .await,
        1
    );
}

#[tokio::test]
async fn an_old_primary_that_still_takes_writes_shows_nothing() {
    let (old, db) = (Server::with("replica-read-only no"), Db::default());
    let (new, proxy) = (old.replica(), Proxy::to(old.port()));
    let app = App::start(patient(&proxy.url()), &db).await;
    app.warm(Tiers::L2, 1).await;
    proxy.cut();
    old.hand_over_to(&new);
    // An invalidation that the failover held up.
    db.update(1);
    old.run(&["DEL", "shop:{shop}:tag:row:1"]);
    let app = App::start(patient(&new.url()), &db).await;
    assert_eq!(app.get(Tiers::L2, 1).await, 1);
}

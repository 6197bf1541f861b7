//! Slots of a Cluster that are half moved, or whose move is abandoned.

use cache_core::{cached, consistent, invalidate_tags};
use testkit::{Cluster, eventually};

use crate::app::{App, By, Db, EVERY_WAY, Tiers, calls, patient};

const LOG: &str = "shop:{shop}:log";
const SHARED: [Tiers; 2] = [Tiers::Both, Tiers::L2];

/// The next node after the one that serves `key`.
fn other_node(cluster: &Cluster, key: &str) -> usize {
    (cluster.owner(key) + 1) % 3
}

fn function(tiers: Tiers) -> String {
    format!("{tiers:?}").to_lowercase()
}

fn entry(tiers: Tiers, id: u64) -> String {
    format!("shop:{{{}({id})}}", function(tiers))
}

/// The key in Redis that an invalidation deletes.
fn deleted_by(by: By, tiers: Tiers, id: u64) -> String {
    match by {
        By::Key => entry(tiers, id),
        By::Tag => format!("shop:{{shop}}:tag:row:{id}"),
        By::Function => format!("shop:{{shop}}:fn:{}", function(tiers)),
    }
}

async fn start(cluster: &Cluster, db: &Db) -> App {
    // The default `max_lag`, after a quarter of which an instance notices that the log has moved.
    let builder = cache_redis::Builder::new(cluster.url(), "shop");
    App::start(builder.time_budget(crate::app::AMPLE), db).await
}

async fn get_consistently(app: &App, tiers: Tiers, id: u64) -> u64 {
    app.instance.scope(consistent(app.get(tiers, id))).await
}

#[tokio::test]
async fn a_key_is_invalidated_while_its_slot_is_half_moved() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let (a, b) = App::pair(patient(&cluster.url()), &db).await;
    let mut id = 0;
    for tiers in SHARED {
        for has_entry_moved in [false, true] {
            id += 1;
            let key = entry(tiers, id);
            b.warm(tiers, id).await;
            let moving = cluster.begin_move(&key, other_node(&cluster, &key));
            if has_entry_moved {
                moving.carry(&key);
            }
            db.update(id);
            a.invalidate(tiers, By::Key, id).await.unwrap();
            assert_eq!(get_consistently(&b, tiers, id).await, 1);
            moving.finish();
            assert_eq!(start(&cluster, &db).await.get(tiers, id).await, 1);
        }
    }
}

#[tokio::test]
async fn a_load_is_fenced_while_its_slot_is_half_moved() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let (a, b) = App::pair(patient(&cluster.url()), &db).await;
    let key = entry(Tiers::L2, 1);
    let stalled = db.stall().await;
    let write = async {
        db.until_loads(1, 1).await;
        let moving = cluster.begin_move(&key, other_node(&cluster, &key));
        db.update(1);
        a.invalidate(Tiers::L2, By::Key, 1).await.unwrap();
        moving.finish();
        drop(stalled);
    };
    assert_eq!(tokio::join!(b.get(Tiers::L2, 1), write).0, 0);
    let owner = &cluster.nodes[cluster.owner(&key)];
    assert!(!owner.query::<bool>(&["EXISTS", &key]));
}

#[tokio::test]
async fn invalidations_get_through_while_the_logs_slot_is_half_moved() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let a = start(&cluster, &db).await;
    let b = start(&cluster, &db).await;
    let mut id = 0;
    for by in EVERY_WAY {
        for moved in ["a version", "the log"] {
            id += 1;
            b.warm(Tiers::L2, id).await;
            b.warm(Tiers::Both, id).await;
            let moving = cluster.begin_move(LOG, other_node(&cluster, LOG));
            match moved {
                "the log" => moving.carry(LOG),
                _ => moving.carry(&deleted_by(By::Tag, Tiers::Both, id)),
            }
            db.update(id);
            for tiers in SHARED {
                a.invalidate(tiers, by, id).await.unwrap();
            }
            for tiers in SHARED {
                assert_eq!(get_consistently(&b, tiers, id).await, 1, "{by:?}, {moved}");
            }
            moving.finish();
            a.is_heard_by(&b).await;
        }
    }
}

#[tokio::test]
async fn a_version_is_deleted_while_its_slot_is_half_moved() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let app = start(&cluster, &db).await;
    app.warm(Tiers::L2, 1).await;
    let moving = cluster.begin_move(LOG, other_node(&cluster, LOG));
    db.update(1);
    let tags = invalidate_tags(["row:1", "never used"]);
    app.instance.scope(tags).await.unwrap();
    moving.abandon();
    // It has not heard the message, and no key has moved, so it goes by the versions.
    assert_eq!(start(&cluster, &db).await.get(Tiers::L2, 1).await, 1);
}

/// Moves `keys`, abandons the move, runs `meanwhile`, and has `redis-cli` bring the keys back.
async fn while_out_of_reach(cluster: &Cluster, keys: &[&str], meanwhile: impl Future) {
    let moving = cluster.begin_move(keys[0], other_node(cluster, keys[0]));
    for key in keys {
        moving.carry(key);
    }
    moving.abandon();
    meanwhile.await;
    cluster.fix();
    let owner = &cluster.nodes[cluster.owner(keys[0])];
    assert!(owner.query::<bool>(&["EXISTS", keys[0]]));
}

#[tokio::test]
async fn what_a_repaired_move_brings_back_stays_invalid() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let survivor = start(&cluster, &db).await;
    let mut id = 0;
    for by in EVERY_WAY {
        for tiers in SHARED {
            for is_read_by_a_newcomer in [false, true] {
                id += 1;
                survivor.warm(tiers, id).await;
                let write = async {
                    db.update(id);
                    survivor.invalidate(tiers, by, id).await.unwrap();
                };
                while_out_of_reach(&cluster, &[&deleted_by(by, tiers, id)], write).await;
                let reader = if is_read_by_a_newcomer {
                    start(&cluster, &db).await
                } else {
                    survivor.clone()
                };
                let case = format!("{by:?}, {tiers:?}, {is_read_by_a_newcomer}");
                assert_eq!(reader.get(tiers, id).await, 1, "{case}");
            }
        }
    }
}

#[tokio::test]
async fn a_repair_is_noticed_at_once_though_the_logs_shard_took_no_part() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let app = App::start(patient(&cluster.url()), &db).await;
    let source = other_node(&cluster, LOG);
    let is_on_source = |id: &u64| cluster.owner(&entry(Tiers::L2, *id)) == source;
    let id = (0..).find(is_on_source).unwrap();
    let key = entry(Tiers::L2, id);
    // The repair gives the slot to the node that has most of its keys.
    for neighbour in ["a", "b"] {
        cluster.nodes[source].run(&["SET", &format!("{key}:{neighbour}"), ""]);
    }
    app.warm(Tiers::L2, id).await;
    let write = async {
        db.update(id);
        app.invalidate(Tiers::L2, By::Key, id).await.unwrap();
    };
    while_out_of_reach(&cluster, &[&key], write).await;
    assert_eq!(cluster.owner(&key), source);
    assert_eq!(app.get(Tiers::L2, id).await, 1);
}

#[cached(ttl = 600, skip(app), name = "outer", tiers = l2)]
async fn outer(app: &App, id: u64) -> u64 {
    app.get(Tiers::L1, id).await
}

#[tokio::test]
async fn a_repaired_move_brings_back_no_dependent() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let app = start(&cluster, &db).await;
    app.instance.scope(outer(&app, 1)).await;
    let write = async {
        db.update(1);
        app.invalidate(Tiers::L1, By::Key, 1).await.unwrap();
    };
    while_out_of_reach(&cluster, &["shop:{shop}:key:l1(1)"], write).await;
    let newcomer = start(&cluster, &db).await;
    assert_eq!(newcomer.instance.scope(outer(&newcomer, 1)).await, 1);
}

#[tokio::test]
async fn a_repaired_move_brings_back_no_value_that_was_written_over() {
    #[cached(ttl = 600, skip(origin), name = "written", tiers = l2)]
    async fn written(origin: u64, id: u64) -> u64 {
        origin
    }

    let cluster = Cluster::start();
    let app = start(&cluster, &Db::default()).await;
    let _entered = app.instance.enter();
    written(0, 8).await;
    written_cache().write_through(&7, async { 1 }).await;
    assert_eq!(written(0, 7).await, 1, "its own announcement spares it");
    let write = async { written_cache().write_through(&7, async { 2 }).await };
    while_out_of_reach(&cluster, &["shop:{written(7)}"], write).await;
    assert_eq!(written(2, 7).await, 2);
}

#[tokio::test]
async fn a_log_that_comes_back_vouches_for_nothing() {
    let (cluster, db) = (Cluster::start(), Db::default());
    // Each instance is gone before the next step, so none sees the log go back.
    let reader = start(&cluster, &db).await;
    reader.warm(Tiers::Both, 1).await;
    drop(reader);
    let write = async {
        let writer = start(&cluster, &db).await;
        db.update(1);
        writer.invalidate(Tiers::Both, By::Tag, 1).await.unwrap();
    };
    let tag = deleted_by(By::Tag, Tiers::Both, 1);
    while_out_of_reach(&cluster, &[LOG, &tag], write).await;
    assert_eq!(start(&cluster, &db).await.get(Tiers::Both, 1).await, 1);
}

#[tokio::test]
async fn a_log_that_comes_back_is_followed_by_an_invalidation_of_everything() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let app = start(&cluster, &db).await;
    // It stands for an instance that is cut off, and finds its place in the log still there.
    let absent = patient(&cluster.url()).connect().await.unwrap();
    let place = absent.follow(None).await.unwrap().position;
    let meanwhile = async {
        let writer = start(&cluster, &db).await;
        // The first shows that `app` has left the old log, and the second that it is in the new.
        writer.is_heard_by(&app).await;
        writer.is_heard_by(&app).await;
    };
    while_out_of_reach(&cluster, &[LOG], meanwhile).await;
    eventually("it hears of it", async || {
        let page = absent.follow(Some(place)).await.unwrap();
        let mut targets = page.messages.into_iter().map(|message| message.target);
        targets.any(|target| target == cache_core::l2::Target::Namespace)
    })
    .await;
}

#[tokio::test]
async fn an_entry_that_the_log_vouches_for_asks_only_its_own_shard() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let (a, b) = App::pair(patient(&cluster.url()), &db).await;
    let with_log = cluster.owner(LOG);
    let is_elsewhere = |id: &u64| cluster.owner(&entry(Tiers::Both, *id)) != with_log;
    let id = (0..).find(is_elsewhere).unwrap();
    a.get(Tiers::Both, id).await;
    let reads = || calls(&cluster.nodes[with_log], "mget");
    let before = reads();
    b.get(Tiers::Both, id).await;
    assert_eq!((db.loads(id), reads()), (1, before));

    // A newer instance has to ask, and has a hit too.
    let newcomer = start(&cluster, &db).await;
    newcomer.get(Tiers::Both, id).await;
    assert_eq!(db.loads(id), 1);
}

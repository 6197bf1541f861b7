use std::{collections::HashMap, fs};

use cache_core::cached;
use testkit::{Cluster, Server, eventually};

use crate::app::{App, By, Db, Tiers, calls, hasty, patient, works};

const LOG: &str = "shop:{shop}:log";

fn entry(id: u64) -> String {
    format!("shop:{{l2({id})}}")
}

/// A row whose entry is on this node.
fn row_on(cluster: &Cluster, node: usize) -> u64 {
    (0..).find(|&id| cluster.owner(&entry(id)) == node).unwrap()
}

#[tokio::test]
async fn any_node_will_do_as_the_seed() {
    let mut cluster = Cluster::start();
    let replica = cluster.add_replica(0);
    works(patient(&cluster.nodes[replica].url())).await;
}

#[tokio::test]
async fn a_single_server_at_a_former_nodes_address_does_not_replace_the_cluster() {
    let (mut cluster, db) = (Cluster::start(), Db::default());
    let former = cluster.add_replica(0);
    eventually("the seed lists the replica", async || {
        let ranges: Vec<Vec<redis::Value>> = cluster.nodes[0].query(&["CLUSTER", "SLOTS"]);
        ranges.iter().any(|range| range.len() > 3)
    })
    .await;
    let app = App::start(patient(&cluster.url()), &db).await;
    // With its nodes down, the instance can't learn that this one has left.
    cluster.nodes.iter_mut().for_each(Server::kill);
    let config = cluster.nodes[former].dir().join("config");
    let single = fs::read_to_string(&config).unwrap() + "cluster-enabled no\n";
    fs::write(config, single).unwrap();
    cluster.nodes[former].restart();

    let single = &cluster.nodes[former];
    eventually("it has been asked a few times", async || {
        calls(single, "hello") > 3
    })
    .await;
    assert!(!app.caches(Tiers::L2, 1).await);
    assert!(!app.is_healthy());
}

#[tokio::test]
async fn odd_keys_stay_apart_and_spread_over_all_shards() {
    #[cached(ttl = 600, skip(db), tiers = l2, name = "{odd}", tags = ["{text}"])]
    async fn echo(db: &Db, text: &str, copy: u8) -> (String, u8) {
        db.load(1).await;
        (text.into(), copy)
    }

    let (cluster, db) = (Cluster::start(), Db::default());
    let app = App::start(
        cache_redis::Builder::new(cluster.url(), "{a} b%").time_budget(crate::app::AMPLE),
        &db,
    )
    .await;
    let sizes = || {
        cluster
            .nodes
            .iter()
            .map(|node| node.query::<Vec<Vec<u8>>>(&["KEYS", "*odd%7D(*"]).len())
            .collect::<Vec<_>>()
    };
    let huge = "x".repeat(1 << 20);
    for text in [
        "",
        "{same}",
        "%7Bsame%7D",
        "}{",
        "{}",
        "a:b",
        "a b\r\n",
        "\0",
        "ключ 鍵",
        &huge,
    ] {
        let copies = if text == huge { 2 } else { 30 };
        let (before, loads) = (sizes(), db.loads(1));
        for copy in (0..copies).chain(0..copies) {
            assert!(app.instance.scope(echo(&db, text, copy)).await == (text.into(), copy));
        }
        assert_eq!(db.loads(1) - loads, usize::from(copies));
        assert!(
            text == huge
                || sizes()
                    .iter()
                    .zip(before)
                    .all(|(&after, before)| after > before)
        );

        app.instance
            .scope(cache_core::invalidate_tag(text))
            .await
            .unwrap();
        app.instance.scope(echo(&db, text, 0)).await;
        assert_eq!(db.loads(1) - loads, usize::from(copies) + 1);
    }
}

#[tokio::test]
async fn a_batch_spans_the_shards() {
    #[cached(ttl = 600, skip(db), batch, tiers = l2, tags = ["row:{ids}"])]
    async fn rows(db: &Db, ids: Vec<u64>) -> HashMap<u64, u64> {
        let mut rows = HashMap::new();
        for id in ids {
            rows.insert(id, id + db.load(id).await);
        }
        rows
    }

    let (cluster, db) = (Cluster::start(), Db::default());
    let (a, b) = App::pair(patient(&cluster.url()), &db).await;
    a.instance.scope(rows(&db, (0..1000).collect())).await;
    db.update(7);
    a.invalidate(Tiers::L2, By::Tag, 7).await.unwrap();
    let found = b.instance.scope(rows(&db, (0..1500).collect())).await;
    for id in 0..1500 {
        assert_eq!(
            (found[&id], db.loads(id)),
            if id == 7 { (8, 2) } else { (id, 1) }
        );
    }
}

#[tokio::test]
async fn a_frozen_shard_takes_only_its_own_keys() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let control = cluster.owner(LOG);
    let (frozen, healthy) = ((control + 1) % 3, (control + 2) % 3);
    let (lost, kept) = (row_on(&cluster, frozen), row_on(&cluster, healthy));
    let (a, b) = App::pair(hasty(&cluster.nodes[frozen].url()), &db).await;
    a.warm(Tiers::L2, lost).await;
    b.warm(Tiers::L1, lost).await;

    cluster.nodes[frozen].freeze();
    assert!(!a.caches(Tiers::L2, lost).await);
    a.warm(Tiers::L2, kept).await;
    db.update(lost);
    let _ = a.invalidate(Tiers::L2, By::Tag, lost).await;
    a.flush().await;
    b.comes_to_see(Tiers::L1, lost, 1).await;

    cluster.nodes[frozen].thaw();
    a.warm(Tiers::L2, lost).await;
    assert_eq!(a.get(Tiers::L2, lost).await, 1);
}

/// Kills a primary whose replica has missed an invalidation.
async fn fails_over(shards_past_the_logs: usize) {
    let (mut cluster, db) = (Cluster::start(), Db::default());
    let primary = (cluster.owner(LOG) + shards_past_the_logs) % 3;
    let (replica, id) = (cluster.add_replica(primary), row_on(&cluster, primary));
    let (a, b) = App::pair(patient(&cluster.nodes[primary].url()), &db).await;
    a.warm(Tiers::L2, id).await;
    eventually("the entry is replicated", async || {
        !cluster.nodes[replica]
            .query::<Vec<String>>(&["KEYS", &entry(id)])
            .is_empty()
    })
    .await;

    cluster.nodes[primary].run(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    cluster.nodes[primary].run(&["CLIENT", "KILL", "TYPE", "replica"]);
    db.update(id);
    a.invalidate(Tiers::L2, By::Key, id).await.unwrap();
    cluster.nodes[primary].kill();

    eventually("the replica serves the row", async || {
        assert_eq!(b.get(Tiers::L2, id).await, 1);
        b.caches(Tiers::L2, id).await
    })
    .await;
    a.recovers().await;
    b.recovers().await;
    a.is_heard_by(&b).await;
}

#[tokio::test]
async fn the_shard_with_the_log_fails_over() {
    fails_over(0).await;
}

#[tokio::test]
async fn another_shard_fails_over() {
    fails_over(1).await;
}

#[tokio::test]
async fn moving_slots_lose_no_invalidation() {
    let (cluster, db) = (Cluster::start(), Db::default());
    let (a, b) = App::pair(patient(&cluster.url()), &db).await;
    let id = row_on(&cluster, (cluster.owner(LOG) + 1) % 3);
    for (key, by) in [(entry(id), By::Key), (LOG.into(), By::Tag)] {
        a.warm(Tiers::L2, id).await;
        let value = db.update(id);
        let halfway = async {
            let _ = a.invalidate(Tiers::L2, by, id).await;
            assert_eq!(a.get(Tiers::L2, id).await, value);
        };
        cluster
            .move_slot(&key, (cluster.owner(&key) + 1) % 3, halfway)
            .await;
        a.flush().await;
        assert_eq!(b.get(Tiers::L2, id).await, value);
        b.warm(Tiers::L2, id).await;
        a.is_heard_by(&b).await;
    }
}

//! What is, and what should not be, under the cache's keys.

use cache_core::cached;
use cache_redis::Builder;
use testkit::Server;

use crate::app::{App, By, Db, EXPIRE_IN, Tiers, patient, unused_id};

#[tokio::test]
async fn foreign_bytes_and_types_heal() {
    let (server, db) = (Server::start(), Db::default());
    let (a, b) = App::pair(patient(&server.url()), &db).await;
    let damages: [&[&str]; 7] = [
        &["SET", ""],
        &["SET", "junk"],
        &["SET", "0000000000000000"],
        &["SET", "+123456789abcdef"],
        &["RPUSH", "junk"],
        &["HSET", "junk", "junk"],
        &["HSET", "versions", "junk"],
    ];
    for damage in damages {
        for key in [
            "{l2(#)}",
            "{l2(#)}:lease",
            "{shop}:version",
            "{shop}:fn:l2",
            "{shop}:tag:row:#",
            "{shop}:log",
        ] {
            let id = unused_id();
            let key = format!("shop:{}", key.replace('#', &id.to_string()));
            server.run(&["DEL", &key]);
            // The log may be back already.
            let _ = server.try_query::<()>(&[&[damage[0], &key], &damage[1..]].concat());
            assert!(a.caches(Tiers::L2, id).await, "{damage:?} at {key}");
            db.update(id);
            a.invalidate(Tiers::L2, By::Tag, id).await.unwrap();
            assert_eq!(b.get(Tiers::L2, id).await, 1);
        }
        a.is_heard_by(&b).await;
    }
}

#[tokio::test]
async fn a_damaged_or_undying_entry_is_replaced() {
    let (server, db) = (Server::start(), Db::default());
    let app = App::start(patient(&server.url()), &db).await;
    let truncate = "redis.call('SET', KEYS[1], redis.call('GETRANGE', KEYS[1], 0, -2), 'KEEPTTL')";
    let key = "shop:{l2(1)}";
    let damages: [&[&str]; 3] = [
        &["EVAL", truncate, "1", key],
        &["APPEND", key, "x"],
        &["EVAL", EXPIRE_IN, "1", key, "0"],
    ];
    for damage in damages {
        app.warm(Tiers::L2, 1).await;
        server.run(damage);
        let value = db.update(1);
        assert_eq!(app.get(Tiers::L2, 1).await, value);
        assert!(server.query::<i64>(&["PTTL", key]) > 0);
    }
}

#[tokio::test]
async fn a_message_that_is_not_understood_empties_l1() {
    let (server, db) = (Server::start(), Db::default());
    let app = App::start(patient(&server.url()), &db).await;
    app.warm(Tiers::L1, 1).await;
    db.update(1);
    server.run(&["XADD", "shop:{shop}:log", "*", "unheard", "of"]);
    app.comes_to_see(Tiers::L1, 1, 1).await;
}

#[tokio::test]
async fn namespaces_share_nothing() {
    let (server, db) = (Server::start(), Db::default());
    for namespace in ["shop", "shop:", "shop:{shop}", "shop:%7Bshop%7D"] {
        let app = App::start(Builder::new(server.url(), namespace), &db).await;
        let value = db.update(1);
        app.warm(Tiers::L2, 1).await;
        assert_eq!(app.get(Tiers::L2, 1).await, value);
    }
}

#[tokio::test]
async fn a_value_over_the_limit_is_returned_and_kept_out() {
    #[cached(ttl = 600, name = "filler")]
    async fn text(len: usize) -> String {
        "x".repeat(len)
    }

    let (server, db) = (Server::start(), Db::default());
    let app = App::start(patient(&server.url()).max_value_size(2 << 20), &db).await;
    for (len, is_stored) in [(1 << 20, true), (3 << 20, false)] {
        assert_eq!(app.instance.scope(text(len)).await.len(), len);
        assert_eq!(
            server.query::<bool>(&["EXISTS", &format!("shop:{{filler({len})}}")]),
            is_stored
        );
    }
}

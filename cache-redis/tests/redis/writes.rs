//! Write-through, and the intents of writes.

use cache_core::cached;
use futures_util::future::join_all;
use testkit::{Proxy, Server, eventually};
use tokio::task::yield_now;

use crate::app::{App, Db, Tiers, patient};

#[cached(ttl = 600, skip(db))]
async fn row(db: &Db, id: u64) -> u64 {
    db.load(id).await
}

/// Dawdles for some turns before the update, and for some after it.
async fn write(app: &App, db: &Db, id: u64, turns: [u64; 2]) -> u64 {
    let dawdle = async |turns| {
        for _ in 0..turns {
            yield_now().await;
        }
    };
    let update = async {
        dawdle(turns[0]).await;
        let value = db.update(id);
        dawdle(turns[1]).await;
        value
    };
    let write = async { row_cache().write_through(&id, update).await };
    app.instance.scope(write).await
}

#[tokio::test]
async fn a_lone_write_is_cached_for_all_and_succeeds_without_redis() {
    let (mut server, db) = (Server::start(), Db::default());
    let (a, b) = App::pair(patient(&server.url()), &db).await;
    let read = async |app: &App| app.instance.scope(row(&db, 1)).await;
    assert_eq!((read(&b).await, write(&a, &db, 1, [0, 0]).await), (0, 1));
    eventually("the write is seen", async || read(&b).await == 1).await;
    assert_eq!((read(&a).await, db.loads(1)), (1, 1));

    server.kill();
    assert_eq!((write(&a, &db, 1, [0, 0]).await, read(&a).await), (2, 2));
}

/// One or two come before the write and two after it, and each side has a time budget of its own.
#[tokio::test]
async fn a_write_takes_three_round_trips_once_its_versions_are_known() {
    let (server, db) = (Server::start(), Db::default());
    let proxy = Proxy::to(server.port());
    let (a, b) = App::pair(patient(&proxy.url()), &db).await;
    // A written value goes to Redis only from an instance that has seen a loaded one.
    for app in [&a, &b] {
        app.instance.scope(row(&db, 2)).await;
    }
    // A writer's first guess at the namespace's and the function's version may be wrong.
    for (writer, reader, round_trips) in [(&a, &b, 4), (&a, &b, 3), (&b, &a, 4), (&b, &a, 3)] {
        proxy.count("::row(");
        let value = write(writer, &db, 1, [0, 0]).await;
        assert!(
            (3..=round_trips).contains(&proxy.round_trips()),
            "{}",
            proxy.round_trips()
        );
        writer.is_heard_by(reader).await;
        assert_eq!(reader.instance.scope(row(&db, 1)).await, value);
    }
    assert_eq!(db.loads(1), 0);
}

#[tokio::test]
async fn racing_writers_and_a_reader_leave_the_last_value() {
    let (server, db) = (Server::start(), Db::default());
    let apps = join_all((0..3).map(|_| App::start(patient(&server.url()), &db))).await;
    for app in &apps {
        app.instance.scope(row(&db, 100)).await;
    }
    let turns = |seed: u64| [seed % 3 * 50, seed / 3 % 3 * 50];
    for id in 0..81 {
        tokio::join!(
            write(&apps[0], &db, id, turns(id)),
            write(&apps[1], &db, id, turns(id / 9)),
            apps[2].instance.scope(row(&db, id)),
        );
    }
    for writer in &apps[..2] {
        writer.flush().await;
        for app in &apps {
            writer.is_heard_by(app).await;
        }
    }
    for (app, id) in apps.iter().flat_map(|app| (0..81).map(move |id| (app, id))) {
        assert_eq!(app.instance.scope(row(&db, id)).await, 2, "row {id}");
    }
}

const DEADLINES: &str = "shop:{shop}:intents:deadlines";
const TARGETS: &str = "shop:{shop}:intents:targets";

/// Leaves overdue intents in their stored format, each for one row and for a tag that all share.
fn leave_intents(server: &Server, count: usize) {
    let script = "for id = 1, ARGV[1] do
        local tag = 'row:' .. id
        redis.call('HSET', KEYS[1], id, 1)
        redis.call('HSET', KEYS[2], id, 'tag ' .. #tag .. ' ' .. tag .. 'tag 7 listing')
    end";
    server.run(&["EVAL", script, "2", DEADLINES, TARGETS, &count.to_string()]);
}

async fn drains(server: &Server, count: usize) {
    let db = Db::default();
    let survivor = App::start(patient(&server.url()), &db).await;
    for id in [0, 7] {
        survivor.get(Tiers::Both, id).await;
        db.update(id);
    }
    leave_intents(server, count);
    for left in [count * 2 / 3, count / 3, 0] {
        eventually("the backlog shrinks", async || {
            server.query::<usize>(&["HLEN", TARGETS]) <= left
        })
        .await;
    }
    assert_eq!(survivor.get(Tiers::Both, 7).await, 1);
    assert_eq!(survivor.get(Tiers::Both, 0).await, 0, "no intent names it");
}

#[tokio::test]
async fn a_backlog_of_intents_drains_and_each_is_taken_once() {
    const BACKLOG: usize = 138_000;
    let server = Server::start();
    drains(&server, BACKLOG).await;
    let calls = |command: &str| -> usize {
        let stats = server.info(&format!("cmdstat_{command}"));
        stats.map_or(0, |stats| {
            stats.split(['=', ',']).nth(1).unwrap().parse().unwrap()
        })
    };
    assert!(calls("hgetall") < 10, "each page reads the whole backlog");
    assert!(calls("hget") < BACKLOG + BACKLOG / 10, "{}", calls("hget"));
}

#[tokio::test]
async fn a_backlog_of_intents_drains_where_hscan_is_refused() {
    let server = Server::with("user default on nopass ~* +@all -hscan");
    drains(&server, 3000).await;
}

//! What a hit, a query and a write cost with a `Db`. The sides of each ratio take turns.

use std::{
    cell::Cell,
    hint::black_box,
    time::{Duration, Instant},
};

use cache_core::{Instance, cached, consistent};
use cache_postgres::Db;
use futures_util::future::join_all;
use sqlx::PgPool;
use testkit::Server;

use crate::{
    block_on,
    fleet::{
        Fleet, IDS, Node,
        Table::{self, Items},
        database, loads, number, pool,
    },
    race::Race,
};

const ROUND: Duration = Duration::from_millis(50);

/// A round in which so many callers each repeat `call`. It gives the nanoseconds that a call took.
fn round<T>(callers: usize, call: impl AsyncFn() -> T) -> impl FnMut() -> f64 {
    move || {
        let began = Instant::now();
        let caller = async |_| {
            let mut calls = 0;
            while began.elapsed() < ROUND {
                black_box(call().await);
                calls += 1;
            }
            (began.elapsed(), calls)
        };
        let (times, calls): (Vec<Duration>, Vec<u32>) =
            block_on(join_all((0..callers).map(caller)))
                .into_iter()
                .unzip();
        times.iter().sum::<Duration>().as_nanos() as f64 / f64::from(calls.iter().sum::<u32>())
    }
}

fn any_id() -> i32 {
    fastrand::i32(0..IDS)
}

/// Each call has a new key, so each is a miss that is then stored in L1.
pub fn queries(title: &str) {
    #[cached(ttl = "1h", skip(pool))]
    async fn on_pool(pool: &PgPool, _key: u64) -> i64 {
        Items.select(pool, any_id()).await
    }

    #[cached(ttl = "1h", skip(db))]
    async fn on_db(db: &Db, _key: u64) -> i64 {
        Items.select(db, any_id()).await
    }

    let postgres = database("");
    let Node { instance, db } = block_on(Node::start(&postgres, None));
    let pool = db.pool();
    let _entered = instance.enter();
    Race::new(title)
        .rounds(21)
        .with(
            "The bare pool",
            round(1, async || Items.select(pool, any_id()).await),
        )
        .with(
            "Db, outside a load",
            round(1, async || Items.select(&db, any_id()).await),
        )
        .with(
            "The bare pool, in a load",
            round(1, async || on_pool(pool, fastrand::u64(..)).await),
        )
        .with(
            "Db, in a load",
            round(1, async || on_db(&db, fastrand::u64(..)).await),
        )
        .run();
    for statement in db.report().statements {
        assert_eq!(statement.refusal, None, "the loads were not stored");
    }
}

/// It gives the time that each write takes. The first side has a server that nobody follows.
pub fn writes(title: &str, writers: usize) {
    let unfollowed = database("");
    let bare = block_on(pool(&unfollowed));
    let fleet = block_on(Fleet::start());
    let postgres = database("");
    let alone = block_on(Node::start(&postgres, None));
    let through = |node: &Node| {
        let Node { instance, db } = node.clone();
        round(writers, async move || {
            instance.scope(Items.update(&db, any_id())).await
        })
    };
    Race::new(title)
        .rounds(11)
        .with(
            "The bare pool, with no feed",
            round(writers, async || Items.update(&bare, any_id()).await),
        )
        .with(
            "The bare pool",
            round(writers, async || {
                Items.update(fleet.holder.db.pool(), any_id()).await
            }),
        )
        .with("Db, on the slot's holder", through(&fleet.holder))
        .with("Db, on another instance", through(&fleet.follower))
        .with("Db, without Redis", through(&alone))
        .run();
}

pub fn consistent_hits(title: &str) {
    let fleet = block_on(Fleet::start());
    let postgres = database("");
    let alone = block_on(Node::start(&postgres, None));
    let calls = &Cell::new(0);
    let on = |node: &Node| {
        block_on(node.read(Items, 0));
        let Node { instance, db } = node.clone();
        round(1, async move || {
            calls.set(calls.get() + 1);
            instance
                .scope(async { consistent(number(&db, Items, 0)).await })
                .await
        })
    };
    let race = Race::new(title)
        .with(
            "The query, with no cache",
            round(1, async || Items.select(&fleet.outside, 0).await),
        )
        .with("On the slot's holder", on(&fleet.holder))
        .with("On another instance", on(&fleet.follower))
        .with("Without Redis", on(&alone));
    let before = loads();
    race.run();
    println!("  {} of {} calls were loads", loads() - before, calls.get());
}

/// It uses the process's own instance, whose hits are the quickest. That can't lose its `Db` again,
/// so the figure without one is taken first.
pub fn hits(title: &str) {
    const CALLS: u32 = 1000;

    #[cached(ttl = "1h")]
    async fn plain(_table: Table, id: i32) -> i64 {
        id.into()
    }

    fn hits(call: impl AsyncFn(i32) -> i64) -> impl FnMut() -> f64 {
        let mut round = round(1, async move || {
            for _ in 0..CALLS {
                black_box(call(black_box(0)).await);
            }
        });
        move || round() / f64::from(CALLS)
    }

    let postgres = database("");
    let redis = Server::start();
    block_on(cache_redis::install(redis.url(), "bench")).unwrap();
    Race::new(format!("{title}, before there is a Db"))
        .with("Any value", hits(async |id| plain(Items, id).await))
        .run();

    let db = block_on(async { Db::new(pool(&postgres).await).await }).unwrap();
    Race::new(format!("{title}, with a Db"))
        .with(
            "A value from elsewhere",
            hits(async |id| plain(Items, id).await),
        )
        .with(
            "A value from the database",
            hits(async |id| number(&db, Items, id).await),
        )
        .run();
    for stats in Instance::current().report().iter() {
        assert!(
            stats.loads <= 2,
            "the calls of {} were not hits",
            stats.name
        );
    }
}

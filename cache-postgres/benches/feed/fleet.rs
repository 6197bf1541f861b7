//! The servers, the instances in front of them, and the cached function that they call.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use cache_core::{Instance, cached};
use cache_postgres::{Db, FeedState};
use sqlx::{PgExecutor, PgPool, postgres::PgPoolOptions, query_scalar};
use testkit::{Postgres, Server};

use crate::SHRINK;

/// The rows of each table.
pub const IDS: i32 = 100_000 / SHRINK;

static LOADS: AtomicU64 = AtomicU64::new(0);

/// The loads so far, on all instances.
pub fn loads() -> u64 {
    LOADS.load(SeqCst)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Table {
    Items,
    Others,
}

impl Table {
    pub async fn select(self, executor: impl PgExecutor<'_>, id: i32) -> i64 {
        let sql = match self {
            Self::Items => "SELECT number FROM items WHERE id = $1",
            Self::Others => "SELECT number FROM others WHERE id = $1",
        };
        query_scalar(sql)
            .bind(id)
            .fetch_one(executor)
            .await
            .unwrap()
    }

    /// Adds one to the row's number, and returns the sum.
    pub async fn update(self, executor: impl PgExecutor<'_>, id: i32) -> i64 {
        let sql = match self {
            Self::Items => "UPDATE items SET number = number + 1 WHERE id = $1 RETURNING number",
            Self::Others => "UPDATE others SET number = number + 1 WHERE id = $1 RETURNING number",
        };
        query_scalar(sql)
            .bind(id)
            .fetch_one(executor)
            .await
            .unwrap()
    }
}

#[cached(ttl = "1h", skip(db))]
pub async fn number(db: &Db, table: Table, id: i32) -> i64 {
    LOADS.fetch_add(1, SeqCst);
    table.select(db, id).await
}

/// A server with the two tables.
pub fn database(config: &str) -> Postgres {
    let postgres = Postgres::with(&format!("shared_buffers = 128MB\n{config}"));
    postgres.run(&format!(
        "CREATE TABLE items (id int PRIMARY KEY, number bigint NOT NULL DEFAULT 0);
         CREATE TABLE others (LIKE items INCLUDING ALL);
         INSERT INTO items SELECT generate_series(0, {IDS} - 1);
         INSERT INTO others SELECT id FROM items;
         ANALYZE;
         CREATE PUBLICATION cache FOR TABLE items, others"
    ));
    postgres
}

pub async fn pool(postgres: &Postgres) -> PgPool {
    let options = PgPoolOptions::new().max_connections(32);
    options.connect(&postgres.url()).await.unwrap()
}

/// One instance of the service.
#[derive(Clone)]
pub struct Node {
    pub instance: Instance,
    pub db: Db,
}

impl Node {
    pub async fn start(postgres: &Postgres, redis: Option<&Server>) -> Self {
        let instance = Instance::new();
        if let Some(redis) = redis {
            let install = cache_redis::install(redis.url(), "bench");
            instance.scope(install).await.unwrap();
        }
        let db = instance.scope(Db::new(pool(postgres).await)).await.unwrap();
        Self { instance, db }
    }

    pub async fn stop(self) {
        self.db.pool().close().await;
    }

    pub fn is_holder(&self) -> bool {
        self.db.health().state == FeedState::Leading
    }

    fn is_silent(&self) -> bool {
        self.db.health().state == FeedState::Silent
    }

    pub async fn read(&self, table: Table, id: i32) -> i64 {
        self.instance.scope(number(&self.db, table, id)).await
    }

    /// Reads these rows, and returns how many of them were loaded.
    pub async fn read_all(&self, table: Table, ids: Range<i32>) -> u64 {
        let before = loads();
        for id in ids {
            self.read(table, id).await;
        }
        loads() - before
    }

    /// Reads these rows, and returns how many differ from the database.
    pub async fn count_stale(&self, table: Table, ids: Range<i32>) -> u64 {
        let mut stale = 0;
        for id in ids {
            let cached = self.read(table, id).await;
            stale += u64::from(cached != table.select(self.db.pool(), id).await);
        }
        stale
    }

    /// The time until the start of the first call that gets this number, which leaves out its load.
    ///
    /// It blocks its thread between calls, since tokio's timers count whole milliseconds.
    async fn time_until(&self, table: Table, id: i32, number: i64) -> Duration {
        let began = Instant::now();
        loop {
            let waited = began.elapsed();
            // Past `max_lag`, the row is loaded anew although the change has not arrived.
            if !self.is_silent() && self.read(table, id).await >= number {
                return waited;
            }
            assert!(waited < Duration::from_secs(60), "a change never arrived");
            thread::sleep(Duration::from_micros(20).max(waited / 50));
        }
    }
}

/// Two instances with Redis, and a pool that writes from outside.
pub struct Fleet {
    pub holder: Node,
    pub follower: Node,
    pub outside: PgPool,
    pub postgres: Postgres,
    _redis: Server,
}

impl Fleet {
    pub async fn start() -> Self {
        Self::on(database("")).await
    }

    pub async fn on(postgres: Postgres) -> Self {
        let redis = Server::start();
        let holder = Node::start(&postgres, Some(&redis)).await;
        let follower = Node::start(&postgres, Some(&redis)).await;
        assert!(holder.is_holder() && !follower.is_holder());
        Self {
            holder,
            follower,
            outside: pool(&postgres).await,
            postgres,
            _redis: redis,
        }
    }

    /// Changes a row that the node has cached, and times it from the commit's return. The feed keeps
    /// the order of commits, so all earlier ones have then arrived too.
    pub async fn probe(&self, node: &Node) -> Duration {
        let id = IDS - 1;
        node.read(Table::Others, id).await;
        let number = Table::Others.update(&self.outside, id).await;
        node.time_until(Table::Others, id, number).await
    }
}

/// The time that this share of the times do not exceed, in milliseconds.
pub fn percentile(times: &mut [Duration], share: f64) -> f64 {
    times.sort();
    let index = (times.len() - 1) as f64 * share;
    times[index.round() as usize].as_secs_f64() * 1000.0
}

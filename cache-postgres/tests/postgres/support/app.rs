use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::{Duration, Instant},
};

use cache_core::{Health, Instance, cached, consistent};
use cache_postgres::{Db, FeedState, Statement};
use cache_redis::Builder;
use sqlx::PgPool;
use testkit::{Proxy, Server, eventually};

use super::{AMPLE, Database, Query, TRACKER, query, run};

#[cached(ttl = "1h", stale_if_error = "1h", skip(db, has_run))]
async fn rows(db: &Db, has_run: &AtomicBool, query: &Query) -> sqlx::Result<String> {
    has_run.store(true, SeqCst);
    query.fetch(db).await
}

pub const HASTY_LAG: Duration = Duration::from_millis(1500);

/// For tests in which neither Redis nor the feed may count as silent.
pub fn patient(url: &str) -> Builder {
    Builder::new(url, "tracker").time_budget(AMPLE)
}

/// For tests that wait for a silence, a takeover or a look at the schema.
pub fn hasty(url: &str) -> Builder {
    Builder::new(url, "tracker").max_lag(HASTY_LAG)
}

/// Holds back the stream that goes through `proxy`, and loses none of it, until it is healed.
pub async fn hold_feed(database: &Database, proxy: &Proxy) {
    const STATUS_UPDATE: &str = "d\0\0\0\x26r";
    proxy.hold_replies(STATUS_UPDATE);
    eventually("the feed is held up", async || {
        database
            .run("INSERT INTO probe VALUES (1); DELETE FROM probe")
            .await;
        proxy.is_holding()
    })
    .await;
}

pub struct Answer {
    pub rows: String,
    pub is_hit: bool,
}

/// One instance of an application.
#[derive(Clone)]
pub struct App {
    pub instance: Instance,
    pub db: Db,
    /// Where the assertions write.
    pub outside: PgPool,
}

impl App {
    pub async fn local(database: &Database) -> Self {
        Self::on(Instance::new(), database, database.pool()).await
    }

    pub async fn with_redis(database: &Database, redis: Builder) -> Self {
        Self::on(Self::instance(redis).await, database, database.pool()).await
    }

    /// The instance that holds the slot, and one that follows it through Redis.
    pub async fn pair(database: &Database, redis: &Server) -> (Self, Self) {
        let holder = Self::with_redis(database, patient(&redis.url())).await;
        holder.until_state(FeedState::Leading).await;
        let follower = Self::with_redis(database, patient(&redis.url())).await;
        (holder, follower)
    }

    pub async fn on(instance: Instance, database: &Database, pool: PgPool) -> Self {
        let db = instance.scope(Db::new(pool)).await.unwrap();
        Self::of(instance, database, db)
    }

    /// On another database of the server, which gets the schema [`TRACKER`].
    pub async fn in_database(instance: Instance, database: &Database, name: &str) -> Self {
        let outside = PgPool::connect_lazy(&database.server.url_for("postgres", name)).unwrap();
        Database::set_up(&outside, TRACKER).await;
        let app = Self::on(instance, database, outside.clone()).await;
        Self { outside, ..app }
    }

    /// Only the feed goes through `port`.
    pub async fn fed_through(instance: Instance, database: &Database, port: u16) -> Self {
        let connect = async {
            let builder = Db::builder(database.pool());
            let url = Database::url_at(port);
            builder.replication_url(&url).connect().await
        };
        let db = instance.scope(connect).await.unwrap();
        Self::of(instance, database, db)
    }

    pub fn of(instance: Instance, database: &Database, db: Db) -> Self {
        let outside = database.outside.clone();
        Self {
            instance,
            db,
            outside,
        }
    }

    /// A new instance that has reached Redis.
    pub async fn instance(redis: Builder) -> Instance {
        let instance = Instance::new();
        instance.scope(redis.install()).await.unwrap();
        eventually("Redis is reached", async || {
            instance.health() == Health::Connected
        })
        .await;
        instance
    }

    pub async fn try_read(&self, query: &Query) -> sqlx::Result<Answer> {
        let has_run = AtomicBool::new(false);
        let rows = self.instance.scope(rows(&self.db, &has_run, query)).await?;
        let is_hit = !has_run.load(SeqCst);
        Ok(Answer { rows, is_hit })
    }

    pub async fn read(&self, query: &Query) -> Answer {
        let answer = self.try_read(query).await;
        answer.unwrap_or_else(|error| panic!("{query:?}: {error}"))
    }

    pub async fn consistent<T>(&self, future: impl Future<Output = T>) -> T {
        self.instance.scope(consistent(future)).await
    }

    /// What the database says now.
    pub async fn truth(&self, query: &Query) -> String {
        let rows = query.fetch(self.db.pool()).await;
        rows.unwrap_or_else(|error| panic!("{query:?}: {error}"))
    }

    /// Waits until all commits so far are in force. A hit shows that `consistent` did not give up.
    pub async fn settle(&self) {
        let probe = query("SELECT id FROM public.probe WHERE id = 0");
        eventually("the feed has caught up", async || {
            self.consistent(self.read(&probe)).await.is_hit
        })
        .await;
    }

    /// Waits until the database's answer is served from the cache, and returns it.
    pub async fn warm(&self, query: &Query) -> String {
        let truth = self.truth(query).await;
        eventually(&format!("{query:?} is a hit with {truth}"), async || {
            let answer = self.read(query).await;
            answer.is_hit && answer.rows == truth
        })
        .await;
        truth
    }

    /// Gives the cache every chance to store an answer, where it is free not to.
    pub async fn tempt(&self, query: &Query) {
        let start = Instant::now();
        eventually("the query is stored or given up", async || {
            self.read(query).await.is_hit || start.elapsed() > Duration::from_millis(1500)
        })
        .await;
    }

    pub async fn until_state(&self, state: FeedState) {
        eventually(&format!("the feed is {state:?}"), async || {
            self.db.health().state == state
        })
        .await;
    }

    /// The report's entry for a query that has no string literal.
    pub fn statement(&self, query: &Query) -> Statement {
        let report = self.db.report();
        let shown = report.to_string();
        let is_it = |statement: &Statement| {
            let words = statement.sql.split_whitespace();
            words.eq(query.sql.split_whitespace())
        };
        let statement = report.statements.into_iter().find(is_it);
        statement.unwrap_or_else(|| panic!("{query:?} is not in:\n{shown}"))
    }

    pub async fn assert_current(&self, query: &Query) {
        let rows = self.read(query).await.rows;
        assert_eq!(rows, self.truth(query).await, "{query:?} is stale");
    }

    /// The query is cached, and `write` gives it a new answer.
    pub async fn assert_reloads(&self, query: &Query, write: &str) {
        self.settle().await;
        self.warm(query).await;
        self.assert_sees(query, write).await;
    }

    /// `write` gives the query a new answer, whether or not it is cached.
    pub async fn assert_sees(&self, query: &Query, write: &str) {
        self.settle().await;
        let before = self.read(query).await.rows;
        run(&self.outside, write).await;
        self.settle().await;
        let truth = self.truth(query).await;
        let rows = self.read(query).await.rows;
        assert_eq!(rows, truth, "{query:?} is stale after {write}");
        assert_ne!(before, truth, "{write} does not change {query:?}");
    }

    /// The query is cached, and stays so after `write`.
    pub async fn assert_keeps(&self, query: &Query, write: &str) {
        self.settle().await;
        self.warm(query).await;
        run(&self.outside, write).await;
        self.settle().await;
        let answer = self.read(query).await;
        assert!(answer.is_hit, "{query:?} was dropped by {write}");
        assert_eq!(answer.rows, self.truth(query).await, "{query:?}, {write}");
    }

    /// Each call runs the query, although the feed works.
    pub async fn assert_uncached(&self, query: &Query) {
        self.settle().await;
        for _ in 0..3 {
            assert!(!self.read(query).await.is_hit, "{query:?} was stored");
        }
    }
}

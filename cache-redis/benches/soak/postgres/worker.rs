//! One process of the service: readers, and writers that go through `Db` or around it.

use std::{sync::Mutex, time::Duration};

use cache_core::consistent;
use cache_postgres::{Db, FeedState};
use fastrand::Rng;
use sqlx::{AssertSqlSafe, PgExecutor, PgPool, query, query_as};
use tokio::time::{sleep, timeout};

use super::{Access, Feed, Query, Table, status::Status};
use crate::{
    check::SLACK,
    record::{Event, Function, Mode, Read, Version, Via, now},
    shop::{HOT_IDS, IDS},
    soak::WORKERS,
    watch::{Settings, Watch, millis, pick},
};

const READERS: usize = 6;
const WRITERS: usize = 3;
/// A debug build pauses for longer, or its own work would keep the feed from the processor.
const PACE: u64 = if cfg!(debug_assertions) { 5 } else { 1 };
/// The readers keep to one in this many cold rows, and so come back to each within `max_lag`.
const STRIDE: u32 = 10;

struct Worker {
    watch: &'static Watch,
    index: usize,
    db: Db,
    /// It stands for another service, of which the cache knows nothing.
    outside: PgPool,
    max_lag: Duration,
    is_sloppy: bool,
    last_old_hit: Mutex<Duration>,
}

#[derive(Clone, Copy)]
enum Way {
    Outside,
    Statement,
    Transaction,
    /// Its commit returns before the WAL is flushed, and so before it can be streamed.
    Asynchronous,
    /// A transaction that stays open for this long, which holds up a new slot.
    Slow(Duration),
}

#[tokio::main(worker_threads = 2)]
pub async fn run(settings: Settings, access: Access) {
    let watch = Watch::start(&settings);
    let max_lag = access.feed.max_lag();
    if access.feed != Feed::Alone {
        let builder = cache_redis::Builder::new(&settings.url, "soak").max_lag(max_lag);
        builder.install().await.unwrap();
    }
    let worker: &Worker = Box::leak(Box::new(Worker {
        watch,
        index: access.worker,
        db: connect(&access).await,
        outside: PgPool::connect_lazy(&access.pool_url).unwrap(),
        max_lag,
        is_sloppy: settings.is_sloppy,
        last_old_hit: Mutex::default(),
    }));

    let mut rng = Rng::with_seed(settings.seed);
    for _ in 0..READERS {
        tokio::spawn(worker.keep_reading(rng.fork()));
    }
    for _ in 0..WRITERS {
        tokio::spawn(worker.keep_writing(rng.fork()));
    }
    tokio::spawn(worker.keep_writing_slowly(rng.fork()));
    loop {
        let state = worker.db.health().state;
        let status = Status {
            holds_the_slot: state == FeedState::Leading,
            is_silent: state == FeedState::Silent,
            last_old_hit: *worker.last_old_hit.lock().unwrap(),
        };
        status.write(&settings.dir, access.worker);
        sleep(millis(100)).await;
    }
}

/// A process may start while the database is down.
async fn connect(access: &Access) -> Db {
    loop {
        let pool = PgPool::connect_lazy(&access.pool_url).unwrap();
        let builder = Db::builder(pool).replication_url(&access.replication_url);
        match builder.connect().await {
            Ok(db) => return db,
            Err(error) => tracing::warn!("the worker can't start yet: {error}"),
        }
        sleep(millis(200)).await;
    }
}

async fn update(executor: impl PgExecutor<'_>, table: Table, id: u32) -> sqlx::Result<Version> {
    let update = query_as(AssertSqlSafe(table.write("id = $1"))).bind(id as i32);
    Ok(table.version(update.fetch_one(executor).await?))
}

impl Worker {
    async fn keep_reading(&self, mut rng: Rng) {
        loop {
            let query = if rng.bool() {
                self.query_of(rng.choice(Table::ALL).unwrap())
            } else {
                rng.choice(Query::COMPOUND).unwrap()
            };
            let mut id = pick(&mut rng);
            if id >= HOT_IDS {
                id -= id % STRIDE;
            }
            match rng.u8(..100) {
                0..5 => self.read(query, id, Mode::Consistent).await,
                5..8 => {
                    _ = timeout(millis(rng.u64(..3)), self.read(query, id, Mode::Ordinary)).await
                }
                _ => self.read(query, id, Mode::Ordinary).await,
            }
            sleep(millis(rng.u64(..20 * PACE))).await;
        }
    }

    /// Reads each row before its write, so that there is an old value, and again right after it.
    async fn keep_writing(&self, mut rng: Rng) {
        loop {
            let table = rng.choice(Table::ALL).unwrap();
            let id = pick(&mut rng);
            let (way, mode) = match rng.u8(..10) {
                _ if self.avoids_db() => (Way::Outside, Mode::Ordinary),
                0..4 => (Way::Outside, Mode::Consistent),
                4..7 => (Way::Statement, Mode::Ordinary),
                7..9 => (Way::Transaction, Mode::Ordinary),
                _ => (Way::Asynchronous, Mode::Ordinary),
            };
            self.read(self.query_of(table), id, Mode::Ordinary).await;
            self.write(table, id, way).await;
            self.read(self.query_of(table), id, mode).await;
            sleep(millis(rng.u64(..300 * PACE))).await;
        }
    }

    /// These are under way whenever a slot is made or the schema changes.
    async fn keep_writing_slowly(&self, mut rng: Rng) {
        loop {
            let table = rng.choice(Table::ALL).unwrap();
            let id = rng.u32(HOT_IDS..IDS);
            sleep(millis(rng.u64(..100 * PACE))).await;
            if self.avoids_db() {
                continue;
            }
            self.write(table, id, Way::Slow(millis(rng.u64(..400))))
                .await;
            self.read(self.query_of(table), id, Mode::Ordinary).await;
        }
    }

    /// After a write through `Db` that the feed does not confirm, an instance serves no old values.
    /// That would hide one that it trusts for too long, so the workers take turns to make none.
    fn avoids_db(&self) -> bool {
        let turn = now().as_secs() / 20;
        turn as usize % WORKERS == self.index
    }

    fn query_of(&self, table: Table) -> Query {
        if self.is_sloppy && table == Table::Prices {
            return Query::Untracked;
        }
        Query::Row(table)
    }

    async fn read(&self, query: Query, id: u32, mode: Mode) {
        let function = Function::Sql(query);
        let _call = self.watch.begin_call(function);
        let call = query.call(&self.db, id);
        let began = now();
        let result = match mode {
            Mode::Consistent => consistent(call).await,
            _ => call.await,
        };
        let value = match result {
            Ok(value) => value,
            Err(error) => return self.failed(function, began, &error),
        };
        if query != Query::StandIn && began > value.loaded + self.max_lag + SLACK {
            *self.last_old_hit.lock().unwrap() = began;
        }
        self.watch.record.add(Event::Read(Read {
            function,
            mode,
            began,
            loaded: value.loaded,
            asked: function.rows(id),
            got: value.rows,
        }));
    }

    /// A write that failed may have been committed. No read is held to it.
    async fn write(&self, table: Table, id: u32, way: Way) {
        let _call = self.watch.begin_call(Function::Write);
        let via = match way {
            Way::Outside => Via::Outside,
            _ => Via::Db,
        };
        let began = now();
        match self.commit(table, id, way).await {
            Ok(write) => {
                let time = began..now();
                self.watch.record.add(Event::Written { write, time, via });
            }
            Err(error) => self.failed(Function::Write, began, &error),
        }
    }

    async fn commit(&self, table: Table, id: u32, way: Way) -> sqlx::Result<Version> {
        let mut tx = match way {
            Way::Outside => return update(&self.outside, table, id).await,
            Way::Statement => return update(&self.db, table, id).await,
            _ => self.db.begin().await?,
        };
        let write = update(&mut *tx, table, id).await?;
        match way {
            Way::Asynchronous => {
                query("SET LOCAL synchronous_commit = off")
                    .execute(&mut *tx)
                    .await?;
            }
            Way::Slow(pause) => sleep(pause).await,
            _ => {}
        }
        tx.commit().await?;
        Ok(write)
    }

    fn failed(&self, function: Function, began: Duration, error: &sqlx::Error) {
        self.watch.record.add(Event::Failed {
            function,
            time: began..now(),
            error: error.to_string(),
        });
    }
}

//! A small application: a database, cached functions over it, and instances that call them.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use cache_core::{Error, Health, Instance, cached};
use cache_redis::Builder;
use parking_lot::Mutex;
use testkit::{Proxy, Server, eventually};
use tokio::{
    runtime::{self, Runtime},
    sync::{Notify, RwLock, RwLockWriteGuard},
};

/// A time that a busy machine does not take, for tests in which Redis must not count as down.
pub const AMPLE: Duration = Duration::from_secs(20);

/// Rows that count their updates.
#[derive(Clone, Default)]
pub struct Db(Arc<Tables>);

#[derive(Default)]
struct Tables {
    rows: Mutex<HashMap<u64, u64>>,
    loads: Mutex<HashMap<u64, usize>>,
    load_began: Notify,
    gate: RwLock<()>,
}

impl Db {
    pub async fn load(&self, id: u64) -> u64 {
        let value = self.0.rows.lock().get(&id).copied().unwrap_or_default();
        *self.0.loads.lock().entry(id).or_default() += 1;
        self.0.load_began.notify_waiters();
        drop(self.0.gate.read().await);
        value
    }

    pub fn update(&self, id: u64) -> u64 {
        *self
            .0
            .rows
            .lock()
            .entry(id)
            .and_modify(|value| *value += 1)
            .or_insert(1)
    }

    pub fn loads(&self, id: u64) -> usize {
        self.0.loads.lock().get(&id).copied().unwrap_or_default()
    }

    /// Waits until this many loads of the row have begun.
    pub async fn until_loads(&self, id: u64, count: usize) {
        loop {
            let began = self.0.load_began.notified();
            if self.loads(id) >= count {
                return;
            }
            tokio::time::timeout(AMPLE, began)
                .await
                .expect("no load began");
        }
    }

    /// While this is held, loads read their row and then wait.
    pub async fn stall(&self) -> RwLockWriteGuard<'_, ()> {
        self.0.gate.write().await
    }
}

#[cached(ttl = 600, skip(db), name = "both", tags = ["row:{id}"])]
async fn both(db: &Db, id: u64) -> u64 {
    db.load(id).await
}

#[cached(ttl = 600, skip(db), name = "l1", tags = ["row:{id}"], tiers = l1)]
async fn l1(db: &Db, id: u64) -> u64 {
    db.load(id).await
}

#[cached(ttl = 600, skip(db), name = "l2", tags = ["row:{id}"], tiers = l2)]
async fn l2(db: &Db, id: u64) -> u64 {
    db.load(id).await
}

/// Chooses one of the functions above.
#[derive(Clone, Copy, Debug)]
pub enum Tiers {
    Both,
    L1,
    L2,
}

#[derive(Clone, Copy, Debug)]
pub enum By {
    Key,
    Tag,
    Function,
}

pub const EVERY_WAY: [By; 3] = [By::Key, By::Tag, By::Function];

/// For tests in which no request may time out.
pub fn patient(url: &str) -> Builder {
    Builder::new(url, "shop").time_budget(AMPLE).max_lag(AMPLE)
}

/// For tests in which requests must time out.
pub fn hasty(url: &str) -> Builder {
    Builder::new(url, "shop")
}

/// One instance of the application.
#[derive(Clone)]
pub struct App {
    pub instance: Instance,
    db: Db,
}

impl App {
    pub fn local(db: &Db) -> Self {
        Self {
            instance: Instance::new(),
            db: db.clone(),
        }
    }

    pub async fn install(builder: Builder, db: &Db) -> Result<Self, Error> {
        let app = Self::local(db);
        app.instance.scope(builder.install()).await?;
        Ok(app)
    }

    /// Returns once the instance uses Redis.
    pub async fn start(builder: Builder, db: &Db) -> Self {
        let app = Self::install(builder, db).await.unwrap();
        app.recovers().await;
        app
    }

    pub async fn pair(builder: Builder, db: &Db) -> (Self, Self) {
        (
            Self::start(builder.clone(), db).await,
            Self::start(builder, db).await,
        )
    }

    pub async fn get(&self, tiers: Tiers, id: u64) -> u64 {
        match tiers {
            Tiers::Both => self.instance.scope(both(&self.db, id)).await,
            Tiers::L1 => self.instance.scope(l1(&self.db, id)).await,
            Tiers::L2 => self.instance.scope(l2(&self.db, id)).await,
        }
    }

    pub async fn invalidate(&self, tiers: Tiers, by: By, id: u64) -> Result<(), Error> {
        let invalidation = async {
            let cache = match tiers {
                Tiers::Both => both_cache(),
                Tiers::L1 => l1_cache(),
                Tiers::L2 => l2_cache(),
            };
            match by {
                By::Key => cache.invalidate(&id).await,
                By::Tag => cache_core::invalidate_tag(&format!("row:{id}")).await,
                By::Function => cache.invalidate_all().await,
            }
        };
        self.instance.scope(invalidation).await.map(drop)
    }

    /// Waits until the pending invalidations are in Redis.
    pub async fn flush(&self) {
        let flushed = tokio::time::timeout(AMPLE, self.instance.scope(cache_core::flush()));
        flushed.await.expect("invalidations are still pending");
    }

    pub fn is_healthy(&self) -> bool {
        self.instance.health() == Health::Connected
    }

    /// Whether a second call is spared its load.
    pub async fn caches(&self, tiers: Tiers, id: u64) -> bool {
        self.get(tiers, id).await;
        let loads = self.db.loads(id);
        self.get(tiers, id).await;
        self.db.loads(id) == loads
    }

    /// Waits until a row is served from the cache.
    pub async fn warm(&self, tiers: Tiers, id: u64) {
        eventually("a row is cached", async || self.caches(tiers, id).await).await;
    }

    /// Waits until the instance is healthy and stores in L2.
    pub async fn recovers(&self) {
        eventually("L2 is in use", async || {
            self.is_healthy() && self.caches(Tiers::L2, unused_id()).await
        })
        .await;
    }

    pub async fn comes_to_see(&self, tiers: Tiers, id: u64, value: u64) {
        eventually("the update is seen", async || {
            self.get(tiers, id).await == value
        })
        .await;
    }

    /// Keeps the instance behind `proxy` from hearing any more, until the proxy is healed.
    pub async fn hold_up_log(&self, proxy: &Proxy) {
        proxy.hold_replies("XREAD");
        eventually("the log is held up", async || {
            // A read of a quiet log takes seconds to end.
            self.invalidate(Tiers::L1, By::Key, unused_id())
                .await
                .unwrap();
            proxy.is_holding()
        })
        .await;
    }

    /// Waits until `other` has heard of this instance's invalidations so far.
    pub async fn is_heard_by(&self, other: &Self) {
        let id = unused_id();
        other.warm(Tiers::L1, id).await;
        let value = self.db.update(id);
        self.invalidate(Tiers::L1, By::Key, id).await.unwrap();
        other.comes_to_see(Tiers::L1, id, value).await;
    }
}

pub fn new_runtime() -> Runtime {
    let mut builder = runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

pub fn unused_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1_000_000);
    NEXT.fetch_add(1, SeqCst)
}

/// Checks that two instances share entries, and invalidations of every kind.
pub async fn works(builder: Builder) {
    let db = Db::default();
    let (a, b) = App::pair(builder.time_budget(AMPLE).max_lag(AMPLE), &db).await;
    for (id, by) in (0..).zip(EVERY_WAY) {
        assert_eq!(
            (a.get(Tiers::Both, id).await, b.get(Tiers::Both, id).await),
            (0, 0)
        );
        assert_eq!(db.loads(id), 1);
        db.update(id);
        a.invalidate(Tiers::Both, by, id).await.unwrap();
        assert_eq!(a.get(Tiers::Both, id).await, 1);
        b.comes_to_see(Tiers::Both, id, 1).await;
    }
}

/// How often the server has run a command, in scripts too.
pub fn calls(server: &Server, command: &str) -> usize {
    let stats = server.info(&format!("cmdstat_{command}"));
    stats.map_or(0, |stats| {
        stats.split(['=', ',']).nth(1).unwrap().parse().unwrap()
    })
}

/// Gives an entry so many milliseconds to live, by its own account. Redis keeps the key for ever.
pub const EXPIRE_IN: &str = "
    local time = redis.call('TIME')
    local expiry = time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[1]
    redis.call('SET', KEYS[1], redis.call('GET', KEYS[1]):sub(1, -9) .. struct.pack('<I8', expiry))";

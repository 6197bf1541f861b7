//! The cached functions. Each value says which versions of which rows it was built from.
//!
//! Row `id` is a price, and row `IDS + id` is a stock level. Row [`RATE`] changes faster than
//! it loads, and every quote is built from it.

use std::{
    collections::HashMap,
    io,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use cache_core::{cached, propagate, tag};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{
    postgres,
    record::{Db, Function, Version, now},
};

pub const IDS: u32 = 200;
pub const HOT_IDS: u32 = 4;
pub const RATE: u32 = 2 * IDS;
pub const MAX_LOADS: usize = 4;
const TTL: u64 = 20;
pub const SLOWEST_QUERY: Duration = Duration::from_millis(100);

pub static PRICE_LOADS: Loads = Loads::new();
pub static STOCK_LOADS: Loads = Loads::new();

pub static DB: OnceLock<Db> = OnceLock::new();

pub fn db() -> &'static Db {
    DB.get().unwrap()
}

/// Counts the bodies of one function that run at once.
pub struct Loads {
    running: AtomicU64,
    peak: AtomicU64,
}

impl Loads {
    const fn new() -> Self {
        Self {
            running: AtomicU64::new(0),
            peak: AtomicU64::new(0),
        }
    }

    pub async fn count<F: Future>(&self, body: F) -> F::Output {
        struct Running<'a>(&'a AtomicU64);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, SeqCst);
            }
        }

        let running = self.running.fetch_add(1, SeqCst) + 1;
        let _running = Running(&self.running);
        self.peak.fetch_max(running, SeqCst);
        body.await
    }

    pub fn take_peak(&self) -> u64 {
        self.peak.swap(0, SeqCst)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Value {
    pub rows: Vec<Version>,
    pub loaded: Duration,
}

impl Value {
    pub fn of(rows: impl IntoIterator<Item = Version>) -> Self {
        Self {
            rows: rows.into_iter().collect(),
            loaded: now(),
        }
    }
}

impl Function {
    /// The rows that a value of this function is built from, in order.
    pub fn rows(self, id: u32) -> Vec<u32> {
        match self {
            Self::Price => vec![id],
            Self::Rate => vec![RATE],
            Self::Sql(query) => query.rows(id),
            Self::Quote => vec![RATE, id],
            Self::Search => vec![IDS + id, IDS + next(id)],
            Self::Page => vec![id, IDS + next(id), IDS + id],
            Self::Front => [Self::Page.rows(id), Self::Search.rows(id), vec![IDS + id]].concat(),
            _ => vec![IDS + id],
        }
    }

    /// `ttl + jitter + max(stale, stale_if_error)`.
    pub fn longest_life(self) -> Duration {
        Duration::from_secs(match self {
            Self::Price => 5 + 1 + 14,
            Self::Soft => 1 + 9,
            Self::Sql(_) => postgres::LONGEST_LIFE,
            _ => TTL,
        })
    }
}

pub fn next(id: u32) -> u32 {
    (id + 1) % IDS
}

/// Reads first and waits afterwards, which gives a write time to race with the load.
async fn query(rows: impl IntoIterator<Item = u32>) -> io::Result<Value> {
    let found: Vec<_> = rows.into_iter().map(|row| db().read(row)).collect();
    sleep(SLOWEST_QUERY.mul_f64(fastrand::f64().powi(10))).await;
    match fastrand::u8(..50) {
        0 => Err(io::Error::other("the query failed")),
        _ => Ok(Value::of(found)),
    }
}

fn blocking_query(row: u32) -> Value {
    let found = db().read(row);
    thread::sleep(Duration::from_micros(fastrand::u64(..1000)));
    Value::of([found])
}

#[cached(ttl = 5, jitter = 1, stale = 14, detach, max_loads = MAX_LOADS, name = "price", tags = ["price:{id}"])]
pub async fn price(id: u32) -> io::Result<Value> {
    PRICE_LOADS.count(query([id])).await
}

#[cached(ttl = TTL, timeout = "60ms", error_ttl = "100ms", max_loads = MAX_LOADS, tags = ["stock:{id}"])]
pub async fn stock(id: u32) -> io::Result<Value> {
    STOCK_LOADS.count(query([IDS + id])).await
}

#[cached(ttl = TTL, tiers = l2, tags = ["stock:{id}"])]
pub async fn remote(id: u32) -> io::Result<Value> {
    query([IDS + id]).await
}

#[cached(ttl = 1, stale_if_error = 9, soft_timeout = "5ms", tags = ["stock:{id}"])]
pub async fn soft(id: u32) -> io::Result<Value> {
    query([IDS + id]).await
}

#[cached(ttl = TTL, batch, window = "3ms", tags = ["stock:{id}"])]
pub async fn batch(ids: &[u32]) -> io::Result<HashMap<u32, Value>> {
    let found = query(ids.iter().map(|id| IDS + id)).await?.rows;
    Ok(found
        .iter()
        .map(|found| (found.row - IDS, Value::of([*found])))
        .collect())
}

#[cached(ttl = TTL, tags = ["stock:{id}"])]
pub fn label(id: u32) -> Value {
    blocking_query(IDS + id)
}

#[cached(ttl = TTL, tiers = both, tags = ["stock:{id}"])]
pub fn blocking(id: u32) -> Value {
    blocking_query(IDS + id)
}

#[cached(ttl = TTL)]
pub async fn search(id: u32) -> io::Result<Value> {
    let value = query(Function::Search.rows(id)).await?;
    for found in &value.rows {
        tag(format!("listed:{}", found.row - IDS));
    }
    Ok(value)
}

#[cached(ttl = TTL)]
pub async fn page(id: u32) -> io::Result<Value> {
    let stock = tokio::spawn(propagate(stock(next(id))));
    let parts = [price(id).await?, stock.await??, label(id)];
    Ok(Value::of(parts.into_iter().flat_map(|part| part.rows)))
}

#[cached(ttl = TTL, detach)]
pub async fn front(id: u32) -> io::Result<Value> {
    let ids = [id];
    let (page, search, mut batch) = tokio::try_join!(page(id), search(id), batch(&ids))?;
    let parts = [page, search, batch.remove(&id).unwrap()];
    Ok(Value::of(parts.into_iter().flat_map(|part| part.rows)))
}

#[cached(ttl = TTL)]
pub async fn rate() -> Value {
    let found = db().read(RATE);
    sleep(SLOWEST_QUERY).await;
    Value::of([found])
}

#[cached(ttl = TTL)]
pub async fn quote(id: u32) -> io::Result<Value> {
    let parts = [rate().await, price(id).await?];
    Ok(Value::of(parts.into_iter().flat_map(|part| part.rows)))
}

/// Each id is asked for once, so whatever it leaves behind adds up.
#[cached(ttl = 1, tags = ["visitor:{id}"])]
pub async fn visitor(id: u64) -> u64 {
    id
}

#[cached(ttl = 1)]
pub async fn greeting(id: u64) -> String {
    format!("Hello, {}", visitor(id).await)
}

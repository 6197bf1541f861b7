//! The cached functions. They have no tags, and live for longer than a run.

use std::collections::HashMap;

use cache_core::cached;
use cache_postgres::Db;
use serde::{Deserialize, Serialize};
use sqlx::{PgExecutor, query_as};
use tokio::time::sleep;

use super::Table::{self, Bins, Drafts, Notes, Offers, Prices, Stocks};
use crate::{
    record::Version,
    shop::{SLOWEST_QUERY, Value, next},
};

const TTL: u64 = 3600;
pub const LONGEST_LIFE: u64 = 2 * TTL;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    Row(Table),
    Join,
    Range,
    Batch,
    Snapshot,
    Page,
    Remote,
    StandIn,
    /// A planted mistake.
    Untracked,
}

impl Query {
    pub const COMPOUND: [Self; 7] = [
        Self::Join,
        Self::Range,
        Self::Batch,
        Self::Snapshot,
        Self::Page,
        Self::Remote,
        Self::StandIn,
    ];

    /// The rows that its value is built from, in order.
    pub fn rows(self, id: u32) -> Vec<u32> {
        match self {
            Self::Row(table) => vec![table.row(id)],
            Self::Join => vec![Prices.row(id), Stocks.row(id)],
            Self::Range => vec![Bins.row(id)],
            Self::Snapshot => vec![Stocks.row(id), Drafts.row(id)],
            Self::Page => [
                Self::Join.rows(id),
                vec![Notes.row(id), Offers.row(next(id))],
            ]
            .concat(),
            Self::Batch | Self::Remote | Self::StandIn | Self::Untracked => vec![Prices.row(id)],
        }
    }

    pub async fn call(self, db: &Db, id: u32) -> sqlx::Result<Value> {
        match self {
            Self::Row(table) => row(db, table, id).await,
            Self::Join => join(db, id).await,
            Self::Range => range(db, id).await,
            Self::Batch => Ok(batch(db, &[next(id), id]).await?.remove(&id).unwrap()),
            Self::Snapshot => snapshot(db, id).await,
            Self::Page => page(db, id).await,
            Self::Remote => remote(db, id).await,
            Self::StandIn => stand_in(db, id).await,
            Self::Untracked => untracked(db, id).await,
        }
    }
}

async fn select(executor: impl PgExecutor<'_>, table: Table, id: u32) -> sqlx::Result<Version> {
    let query = match table {
        Stocks => query_as(table.select()).bind(format!("sku-{id}")),
        _ => query_as(table.select()).bind(id as i32),
    };
    let found = query.fetch_one(executor).await?;
    linger().await;
    Ok(table.version(found))
}

/// Gives a write time to race with the load.
async fn linger() {
    sleep(SLOWEST_QUERY.mul_f64(fastrand::f64().powi(10))).await;
}

#[cached(ttl = TTL, skip(db))]
async fn row(db: &Db, table: Table, id: u32) -> sqlx::Result<Value> {
    Ok(Value::of([select(db, table, id).await?]))
}

#[cached(ttl = TTL, skip(db))]
async fn join(db: &Db, id: u32) -> sqlx::Result<Value> {
    let sql = "SELECT id, p.number, s.number FROM prices p JOIN stocks s USING (id) WHERE id = $1";
    let (id, price, stock) = query_as(sql).bind(id as i32).fetch_one(db).await?;
    linger().await;
    Ok(Value::of([
        Prices.version((id, price)),
        Stocks.version((id, stock)),
    ]))
}

/// It has no equality, so it depends on its whole table.
#[cached(ttl = TTL, skip(db))]
async fn range(db: &Db, id: u32) -> sqlx::Result<Value> {
    let sql = "SELECT id, number FROM bins WHERE id >= $1 ORDER BY id LIMIT 1";
    let found = query_as(sql).bind(id as i32).fetch_one(db).await?;
    Ok(Value::of([Bins.version(found)]))
}

#[cached(ttl = TTL, skip(db), batch)]
async fn batch(db: &Db, ids: &[u32]) -> sqlx::Result<HashMap<u32, Value>> {
    let sql = "SELECT id, number FROM prices WHERE id = ANY($1)";
    let ids: Vec<_> = ids.iter().map(|&id| id as i32).collect();
    let mut values = HashMap::new();
    for (id, number) in query_as(sql).bind(ids).fetch_all(db).await? {
        values.insert(id as u32, Value::of([Prices.version((id, number))]));
    }
    Ok(values)
}

/// Its second query sees the database as it was at the first.
#[cached(ttl = TTL, skip(db))]
async fn snapshot(db: &Db, id: u32) -> sqlx::Result<Value> {
    let mut tx = db
        .begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ")
        .await?;
    let stock = select(&mut *tx, Stocks, id).await?;
    let draft = select(&mut *tx, Drafts, id).await?;
    tx.commit().await?;
    Ok(Value::of([stock, draft]))
}

#[cached(ttl = TTL, skip(db))]
async fn page(db: &Db, id: u32) -> sqlx::Result<Value> {
    let (join, note) = tokio::try_join!(join(db, id), row(db, Notes, id))?;
    let offer = select(db, Offers, next(id)).await?;
    Ok(Value::of([join.rows, note.rows, vec![offer]].concat()))
}

#[cached(ttl = TTL, skip(db), tiers = l2)]
async fn remote(db: &Db, id: u32) -> sqlx::Result<Value> {
    Ok(Value::of([select(db, Prices, id).await?]))
}

#[cached(ttl = TTL, skip(db), stale_if_error = TTL)]
async fn stand_in(db: &Db, id: u32) -> sqlx::Result<Value> {
    Ok(Value::of([select(db, Prices, id).await?]))
}

#[cached(ttl = TTL, skip(db))]
async fn untracked(db: &Db, id: u32) -> sqlx::Result<Value> {
    Ok(Value::of([
        cache_core::untracked(select(db, Prices, id)).await?
    ]))
}

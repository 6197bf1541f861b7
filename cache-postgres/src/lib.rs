//! PostgreSQL invalidates the cache by itself: no tags, and no annotation on any write.
//!
//! Wrap an sqlx pool in a [`Db`], and write ordinary queries. A cached function then depends on the
//! rows that its queries read. Any commit that may have changed those rows invalidates it, whoever
//! makes that commit.
//!
//! ```sql
//! -- One migration, on a server with wal_level = logical.
//! CREATE PUBLICATION cache FOR TABLE issues;
//! ALTER TABLE issues REPLICA IDENTITY FULL; -- optional: updates then invalidate more exactly
//! ```
//!
//! ```no_run
//! use cache_core::cached;
//! use cache_postgres::Db;
//!
//! #[cached(ttl = "1h", skip(db))]
//! async fn titles(db: &Db, project: i64) -> sqlx::Result<Vec<String>> {
//!     sqlx::query_scalar("SELECT title FROM issues WHERE project_id = $1")
//!         .bind(project)
//!         .fetch_all(db)
//!         .await
//! }
//!
//! # async fn run(pool: sqlx::PgPool) -> anyhow::Result<()> {
//! let db = Db::new(pool).await?; // after cache_redis::install, if there is a Redis
//! titles(&db, 7).await?;
//! sqlx::query("DELETE FROM issues WHERE project_id = 7").execute(&db).await?;
//! assert!(titles(&db, 7).await?.is_empty());
//! # Ok(()) }
//! ```
//!
//! [`Db::report`] shows what each statement depends on. The cargo feature `tls` is needed where
//! connections to the database are encrypted. `docs/postgres.md` in the repository has the rest.

// Each module imports only from those below it.
mod api;

mod follow;

mod link;

mod reads;

mod schema;

mod server;

mod sql;

pub use api::{Builder, Connection, Db, FeedState, Health, Transaction};
pub use cache_core::Error;
pub use reads::{Report, Statement};

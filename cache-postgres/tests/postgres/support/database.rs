use sqlx::{AssertSqlSafe, PgExecutor, PgPool, postgres::PgPoolOptions};
use testkit::{Postgres, eventually};

use super::query;

/// The table that [`App::settle`](super::App::settle) reads.
const PROBE: &str = "CREATE TABLE probe (id int PRIMARY KEY); GRANT SELECT ON probe TO PUBLIC";

/// A server, and a way into it that the cache knows nothing of.
pub struct Database {
    pub server: Postgres,
    pub outside: PgPool,
}

impl Database {
    /// Publishes all tables, unless `schema` makes a publication, which must include `probe`.
    pub async fn start(schema: &str) -> Self {
        Self::with("", schema).await
    }

    pub async fn with(config: &str, schema: &str) -> Self {
        let server = Postgres::with(config);
        let outside = PgPool::connect(&server.url()).await.unwrap();
        Self::set_up(&outside, schema).await;
        Self { server, outside }
    }

    pub(super) async fn set_up(pool: &PgPool, schema: &str) {
        run(pool, PROBE).await;
        run(pool, schema).await;
        if !schema.contains("CREATE PUBLICATION") {
            run(pool, "CREATE PUBLICATION cache FOR ALL TABLES").await;
        }
    }

    pub fn pool(&self) -> PgPool {
        PgPool::connect_lazy(&self.server.url()).unwrap()
    }

    pub fn pool_of_one(&self) -> PgPool {
        let options = PgPoolOptions::new().max_connections(1);
        options.connect_lazy(&self.server.url()).unwrap()
    }

    /// The URL of a proxy in front of the server.
    pub fn url_at(port: u16) -> String {
        format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable")
    }

    pub async fn run(&self, sql: &str) {
        run(&self.outside, sql).await;
    }

    pub async fn ask(&self, sql: &str) -> String {
        let rows = query(sql).fetch(&self.outside).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// Waits until a query gives `true`.
    pub async fn until(&self, sql: &str) {
        eventually(sql, async || self.ask(sql).await == "true").await;
    }

    pub async fn until_no_feed(&self) {
        self.until("SELECT count(*) = 0 FROM pg_replication_slots WHERE active")
            .await;
    }

    /// The major version.
    pub async fn version(&self) -> u32 {
        let sql = "SELECT current_setting('server_version_num')::int / 10000";
        self.ask(sql).await.parse().unwrap()
    }
}

pub async fn run(executor: impl PgExecutor<'_>, sql: &str) {
    let result = sqlx::raw_sql(AssertSqlSafe(sql)).execute(executor).await;
    result.unwrap_or_else(|error| panic!("{sql}: {error}"));
}

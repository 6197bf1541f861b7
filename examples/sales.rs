//! A small HTTP service with a slow query: uncached, with calls merged, and cached.
//!
//! ```sh
//! cargo run --release --example sales
//! REDIS_URL=redis://127.0.0.1 cargo run --release --example sales   # adds a second instance
//! ```

use std::{
    collections::HashMap,
    env,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::{get, post},
};
use cache_core::{Instance, cached, invalidates};
use examples::{Db, Service, eventually, percentile};
use futures_util::future::try_join_all;
use tokio::time::sleep;

const REQUESTS: u32 = 20;

/// The products are numbered: "Tea 0" to "Tea 19".
const SALES: &str = "
    CREATE TABLE sales (product TEXT NOT NULL, quantity INTEGER NOT NULL);
    WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids LIMIT 200000)
    INSERT INTO sales SELECT 'Tea ' || (id % 20), 1 + id % 7 FROM ids";

/// Slow on purpose: it tidies the name in every row, with no index to help.
async fn total(db: &Db, product: &str) -> Result<i64> {
    let scan = "SELECT coalesce(sum(quantity), 0) FROM sales WHERE lower(trim(product)) = ?";
    let rows: Vec<(i64,)> = db.query(scan, [product.to_owned()]).await?;
    Ok(rows[0].0)
}

#[cached(ttl = 0, skip(db))]
async fn merged_total(db: &Db, product: &str) -> Result<i64> {
    total(db, product).await
}

#[cached(ttl = 600, jitter = 60, stale = 120, skip(db))]
async fn cached_total(db: &Db, product: &str) -> Result<i64> {
    total(db, product).await
}

/// Calls that come within the window share one scan, whichever products they ask for.
#[cached(ttl = 0, batch, window = "5ms", skip(db))]
async fn totals(db: &Db, products: &[String]) -> Result<HashMap<String, i64>> {
    let scan = "SELECT lower(trim(product)) AS name, sum(quantity) FROM sales
                WHERE name IN (SELECT value FROM json_each(?)) GROUP BY name";
    let rows = db.query(scan, [serde_json::to_string(products)?]).await?;
    Ok(rows.into_iter().collect())
}

async fn batched_total(db: &Db, product: &str) -> Result<i64> {
    let totals = totals(db, &[product.to_owned()]).await?;
    Ok(totals.get(product).copied().unwrap_or(0))
}

#[invalidates(keys = [cached_total(product)])]
async fn sell(db: &Db, product: &str, quantity: i64) -> Result<i64> {
    let sale = (product.to_owned(), quantity);
    db.execute("INSERT INTO sales VALUES (?, ?)", sale).await?;
    Ok(quantity)
}

#[tokio::main]
async fn main() -> Result<()> {
    let db = Db::with(SALES)?;
    let first = start(&db).await?;
    compare(&db, &first).await?;

    let before = ask(&first, "/cached/tea 0").await?;
    first.post("/sales/tea 0/5").await?;
    let after = ask(&first, "/cached/tea 0").await?;
    println!("\nA sale of 5 invalidates the total: {before} before, {after} after.");
    ensure!(after == before + 5, "the total is out of date");

    match env::var("REDIS_URL") {
        Ok(_) => share(&db, &first, &start(&db).await?).await?,
        Err(_) => println!("Set REDIS_URL to see two instances share the cache."),
    }
    Ok(())
}

/// Sends the same overlapping requests to several routes.
async fn compare(db: &Db, service: &Service) -> Result<()> {
    let mut timings = Vec::new();
    for _ in 0..3 {
        timings.push(time(service, "/plain/tea 0").await?.0);
    }
    let query = percentile(&timings, 0.5);
    let interval = query / 5;
    println!("One query over 200,000 sales takes {query:.0?}.");

    println!("\n{REQUESTS} requests for one product, one every {interval:.0?}.");
    let run = async |route| Run::of(db, service, route, 1, interval).await;
    let plain = run("plain").await?;
    let (merged, cached) = (run("merged").await?, run("cached").await?);
    print_table(&[
        ("no cache", &plain),
        ("ttl = 0 (merged calls only)", &merged),
        ("ttl = 600, jitter = 60, stale = 120", &cached),
    ]);
    ensure!(merged.queries < plain.queries, "no calls were merged");
    ensure!(cached.queries == 1, "the cache made more than one query");

    println!("\n{REQUESTS} requests for {REQUESTS} different products, all at once.");
    let run = async |route| Run::of(db, service, route, REQUESTS, Duration::ZERO).await;
    let (plain, batched) = (run("plain").await?, run("batched").await?);
    print_table(&[
        ("no cache", &plain),
        ("ttl = 0, batch, window = \"5ms\"", &batched),
    ]);
    ensure!(batched.totals == plain.totals, "the totals differ");
    Ok(())
}

/// The outcome of all requests to one route.
struct Run {
    took: Duration,
    latencies: Vec<Duration>,
    totals: Vec<i64>,
    queries: usize,
}

impl Run {
    async fn of(
        db: &Db,
        service: &Service,
        route: &str,
        products: u32,
        interval: Duration,
    ) -> Result<Self> {
        let (started, earlier) = (Instant::now(), db.queries());
        let replies = try_join_all((0..REQUESTS).map(|request| async move {
            sleep(interval * request).await;
            time(service, &format!("/{route}/tea {}", request % products)).await
        }));
        let (latencies, totals) = replies.await?.into_iter().unzip();
        Ok(Self {
            took: started.elapsed(),
            latencies,
            totals,
            queries: db.queries() - earlier,
        })
    }
}

fn print_table(rows: &[(&str, &Run)]) {
    println!("{:40}   total       p50     p99  queries  speed-up", "");
    for (title, run) in rows {
        let (queries, speed_up) = (run.queries, rows[0].1.took.div_duration_f64(run.took));
        let [p50, p99] = [0.5, 0.99].map(|share| percentile(&run.latencies, share));
        let [took, p50, p99] = [run.took, p50, p99].map(|time| time.as_secs_f64() * 1000.0);
        println!("{title:40}{took:5.0} ms{p50:7.1} ms{p99:5.0} ms{queries:9}{speed_up:9.2}x");
    }
}

/// Shows the second instance using what the first one loaded, and hearing of its sale.
async fn share(db: &Db, first: &Service, second: &Service) -> Result<()> {
    let cache = second.instance.scope(async { cached_total_cache() }).await;
    let earlier = db.queries();
    let before = ask(second, "/cached/tea 0").await?;
    ensure!(cache.stats().l2_hits == 1 && db.queries() == earlier);
    println!("\nA second instance answers {before} from L2, with no query.");

    ensure!(cache.peek("tea 0").is_some(), "L1 did not keep a copy");
    let sold = Instant::now();
    first.post("/sales/tea 0/3").await?;
    eventually("L1 drops its copy", async || {
        Ok(cache.peek("tea 0").is_none())
    })
    .await?;
    let lag = sold.elapsed();
    let after = ask(second, "/cached/tea 0").await?;
    println!(
        "The first sells 3. The second drops its L1 copy within {lag:.1?}, and answers {after}."
    );
    ensure!(after == before + 3, "the total is out of date");
    Ok(())
}

async fn ask(service: &Service, path: &str) -> Result<i64> {
    Ok(service.get(path).await?.text().await?.parse()?)
}

async fn time(service: &Service, path: &str) -> Result<(Duration, i64)> {
    let started = Instant::now();
    let total = ask(service, path).await?;
    Ok((started.elapsed(), total))
}

async fn start(db: &Db) -> Result<Service> {
    type Product = Path<String>;
    let plain = async |db: State<Db>, product: Product| reply(total(&db, &product).await);
    let merged = async |db: State<Db>, product: Product| reply(merged_total(&db, &product).await);
    let cached = async |db: State<Db>, product: Product| reply(cached_total(&db, &product).await);
    let batched = async |db: State<Db>, product: Product| reply(batched_total(&db, &product).await);
    let sale = async |db: State<Db>, Path((product, quantity)): Path<(String, i64)>| {
        reply(sell(&db, &product, quantity).await)
    };
    let routes = Router::new()
        .route("/plain/{product}", get(plain))
        .route("/merged/{product}", get(merged))
        .route("/cached/{product}", get(cached))
        .route("/batched/{product}", get(batched))
        .route("/sales/{product}/{quantity}", post(sale));

    let instance = Instance::new();
    examples::install_redis_if_set(&instance).await?;
    Service::start(instance, routes.with_state(db.clone())).await
}

fn reply(quantity: Result<i64>) -> (StatusCode, String) {
    match quantity {
        Ok(quantity) => (StatusCode::OK, quantity.to_string()),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

//! A made-up shop under steady load, which serves Prometheus metrics until it is stopped.
//!
//! `cargo run --example metrics --features exporters -- [address] [Redis URL]`
//!
//! The address defaults to `127.0.0.1:9000`. Run two on one Redis to fill the whole dashboard.

use std::{
    env,
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use cache_core::{Instance, Updates, WriteBehind, cached};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::{interval, sleep};

const PRODUCTS: u32 = 300;

/// Without buckets the exporter makes summaries, which can't be added up across instances.
const BUCKETS: [f64; 12] = [
    0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0,
];

#[cached(
    ttl = 5,
    jitter = 2,
    stale = 5,
    timeout = "70ms",
    error_ttl = "200ms",
    capacity = 200,
    max_loads = 4,
    name = "product"
)]
async fn product(id: u32) -> Result<Option<String>> {
    query().await?;
    Ok((id % 20 != 19).then(|| format!("product {id}")))
}

/// Each price changes every 30 s and nobody invalidates it, which the audit brings to light.
#[cached(ttl = 20, audit = 0.2, name = "price")]
async fn price(id: u32) -> Result<u64> {
    query().await?;
    Ok((SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + u64::from(id)) / 30)
}

/// A database that is sometimes slow and sometimes fails.
async fn query() -> Result<()> {
    let millis = 2.0 + 80.0 * fastrand::f64().powi(8);
    sleep(Duration::from_millis(millis as u64)).await;
    ensure!(fastrand::u8(..100) > 0, "the query failed");
    Ok(())
}

async fn visit(views: WriteBehind<u32, u64>) -> Result<()> {
    let id = (f64::from(PRODUCTS) * fastrand::f64().powi(3)) as u32;
    if product(id).await?.is_some() {
        price(id).await?;
        views.write(id, 1).await?;
    }
    if fastrand::u8(..50) == 0 {
        product_cache().invalidate(&id).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = env::args().skip(1);
    let address = args.next().unwrap_or("127.0.0.1:9000".into());
    let address: SocketAddr =
        (address.parse()).with_context(|| format!("`{address}` is not an IP address and port"))?;
    PrometheusBuilder::new()
        .with_http_listener(address)
        .set_buckets(&BUCKETS)?
        .install()?;
    if let Some(url) = args.next() {
        cache_redis::install(url, "metrics-example").await?;
    }
    println!("Serving http://{address}/metrics");

    let save = |_: Updates<u32, u64>| query();
    let views = WriteBehind::builder("views", |sum, more| *sum += more, save).start()?;
    let mut visits = interval(Duration::from_millis(5));
    let mut reports = interval(Duration::from_secs(10));
    reports.reset();
    loop {
        tokio::select! {
            _ = visits.tick() => drop(tokio::spawn(visit(views.clone()))),
            _ = reports.tick() => print!("\n{}", Instance::current().report()),
        }
    }
}

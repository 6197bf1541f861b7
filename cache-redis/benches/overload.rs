//! Bursts and failovers, with the default settings and real servers on loopback.
//!
//! ```sh
//! cargo bench -p cache-redis --bench overload             # every row, at both sizes
//! cargo bench -p cache-redis --bench overload -- cold x1  # the rows with these words
//! ```
//!
//! Each row has new servers and new instances. Ten times the large values are 3 GB, in Redis and again here.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/redis/app.rs"]
mod app;

use std::{
    collections::HashMap,
    env,
    ops::Range,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use app::{App, Db, calls, hasty};
use cache_core::cached;
use cache_redis::Builder;
use testkit::{Cluster, Proxy, Server};
use tokio::{task::JoinSet, time::sleep};
use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

static LOADS: AtomicU64 = AtomicU64::new(0);
static OUTAGES: AtomicU64 = AtomicU64::new(0);

fn load<T>(value: T) -> T {
    LOADS.fetch_add(1, Relaxed);
    value
}

#[cached(ttl = 3600, capacity = 2_000_000, tags = ["row:{id}"])]
async fn row(id: u64) -> String {
    load(format!("{id:200}"))
}

#[cached(ttl = 3600)]
async fn slow(id: u64) -> u64 {
    sleep(Duration::from_secs(10)).await;
    load(id)
}

/// Random letters, which do not compress.
fn text(len: usize) -> String {
    let block: String = (0..100_000).map(|_| fastrand::alphanumeric()).collect();
    load(block.repeat(len / block.len()))
}

#[cached(ttl = 3600, tiers = l2, batch)]
async fn pages(ids: &[u64]) -> HashMap<u64, String> {
    ids.iter().map(|&id| (id, text(300_000))).collect()
}

#[cached(ttl = 3600, tiers = l2)]
async fn report(id: u64) -> String {
    let _ = id;
    text(3_900_000)
}

#[tokio::main]
async fn main() {
    tracing_subscriber::registry().with(CountOutages).init();
    println!("| Work | Size | Result | Outages logged |\n|---|--:|---|--:|");
    for scale in [1, 10] {
        measure(
            "Concurrent calls whose values are in Redis",
            scale,
            100_000,
            warm_burst,
        )
        .await;
        measure("Concurrent cold keys", scale, 10_000, cold_burst).await;
        measure(
            "Misses a second, with loads of 10 s",
            scale,
            3_000,
            slow_loads,
        )
        .await;
        let work = async |count| invalidations(count, None).await;
        measure("Concurrent invalidations", scale, 12_000, work).await;
        let work = async |count| invalidations(count, Some(Duration::from_secs(5))).await;
        measure("Invalidations within `replica_lag`", scale, 120_000, work).await;
        measure("A batch of values of 300 kB", scale, 1_000, large_batch).await;
        measure("Readers of 3.9 MB", scale, 64, large_readers).await;
        measure("Entries through `FAILOVER`", scale, 1_000, failover).await;
        let work = async |count| cluster_change(count, true).await;
        measure("Entries through `CLUSTER FAILOVER`", scale, 1_000, work).await;
        let work = async |count| cluster_change(count, false).await;
        measure(
            "Entries through a move of the log's slot",
            scale,
            1_000,
            work,
        )
        .await;
        measure("L2 reads on three shards", scale, 10_000, shares).await;
    }
    measure(
        "`write_through` at 70 ms a round trip",
        1,
        20,
        distant_writes,
    )
    .await;
    println!("\nThe rate of an L2 hit is in `cargo bench -p benches --bench l2`.");
}

async fn measure(title: &str, scale: u64, size: u64, work: impl AsyncFn(u64) -> String) {
    let mut words = env::args().skip(1).filter(|word| !word.starts_with('-'));
    if words.all(|word| title.contains(&word) || word == format!("x{scale}")) {
        OUTAGES.store(0, Relaxed);
        let result = work(scale * size).await;
        println!("| {title} | {} | {result} |", scale * size);
        // The instances that were just dropped may log that their servers are gone.
        sleep(Duration::from_secs(2)).await;
    }
}

/// The last two cells of a row. Call it while the servers still run.
fn cells(result: String) -> String {
    format!("{result} | {}", OUTAGES.load(Relaxed))
}

async fn start(builder: Builder) -> App {
    static DB: LazyLock<Db> = LazyLock::new(Db::default);
    App::start(builder, &DB).await
}

/// Runs `call` for each id in a task of its own. Returns the loads, and the seconds that it took.
async fn burst<F>(app: &App, ids: Range<u64>, call: impl Fn(u64) -> F) -> (u64, f64)
where
    F: Future<Output: Send> + Send + 'static,
{
    let (before, started, mut tasks) = (LOADS.load(Relaxed), Instant::now(), JoinSet::new());
    for id in ids {
        let call = app.instance.scope(call(id));
        tasks.spawn(async move { drop(call.await) });
    }
    tasks.join_all().await;
    (
        LOADS.load(Relaxed) - before,
        started.elapsed().as_secs_f64(),
    )
}

/// Reads the rows a thousand at a time. Returns the loads.
async fn read_rows(app: &App, ids: Range<u64>) -> u64 {
    let mut loads = 0;
    for first in ids.clone().step_by(1000) {
        loads += burst(app, first..ids.end.min(first + 1000), row).await.0;
    }
    loads
}

async fn warm_burst(count: u64) -> String {
    let server = Server::start();
    read_rows(&start(hasty(&server.url())).await, 0..count).await;
    let (loads, time) = burst(&start(hasty(&server.url())).await, 0..count, row).await;
    cells(format!("{loads} go to the origin; {time:.1} s"))
}

async fn cold_burst(count: u64) -> String {
    let server = Server::start();
    let (_, time) = burst(&start(hasty(&server.url())).await, 0..count, row).await;
    let lost = read_rows(&start(hasty(&server.url())).await, 0..count).await;
    cells(format!("{lost} are not stored; {time:.1} s"))
}

async fn slow_loads(rate: u64) -> String {
    const SECONDS: u64 = 12;
    let server = Server::start();
    let app = start(hasty(&server.url())).await;
    let (mut tasks, mut ticks) = (
        JoinSet::new(),
        tokio::time::interval(Duration::from_millis(10)),
    );
    let mut scripts = Vec::new();
    for tick in 0..100 * SECONDS {
        ticks.tick().await;
        for id in tick * rate / 100..(tick + 1) * rate / 100 {
            tasks.spawn(app.instance.scope(slow(id)));
        }
        if tick % 100 == 99 {
            scripts.push(calls(&server, "evalsha"));
        }
    }
    tasks.join_all().await;
    let busiest = scripts
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .max()
        .unwrap();
    let stored =
        redis::Commands::scan_match::<_, String>(&mut server.connect().unwrap(), "*slow(*)}")
            .unwrap()
            .count();
    cells(format!(
        "{} are not stored; at most {busiest} scripts a second",
        rate * SECONDS - stored as u64
    ))
}

async fn invalidations(count: u64, replica_lag: Option<Duration>) -> String {
    let (server, others) = (Server::start(), count..count + 1000);
    let builder = replica_lag
        .into_iter()
        .fold(hasty(&server.url()), Builder::replica_lag);
    let (writer, reader) = (start(builder).await, start(hasty(&server.url())).await);
    for app in [&writer, &reader] {
        read_rows(app, others.clone()).await;
    }
    static FAILED: AtomicU64 = AtomicU64::new(0);
    let invalidate = |id| async move {
        FAILED.fetch_add(row_cache().invalidate(&id).await.is_err().into(), Relaxed);
    };
    let (_, time) = burst(&writer, 0..count, invalidate).await;
    sleep(replica_lag.unwrap_or_default()).await;
    writer.instance.scope(cache_core::flush()).await;
    writer.is_heard_by(&reader).await;
    // With nothing in Redis, only an entry that is still in L1 is a hit.
    let keys: Vec<String> = server.query(&["KEYS", "*row(*)}"]);
    let lost_in_l2 = read_rows(&start(hasty(&server.url())).await, others.clone()).await;
    server.run(
        &["DEL"]
            .into_iter()
            .chain(keys.iter().map(String::as_str))
            .collect::<Vec<_>>(),
    );
    let lost_in_l1 = read_rows(&reader, others).await;
    let failed = FAILED.swap(0, Relaxed);
    cells(format!(
        "{lost_in_l2} other entries leave L2, and {lost_in_l1} another L1; {failed} errors; {time:.1} s"
    ))
}

async fn large_batch(count: u64) -> String {
    large(
        1,
        move |_| async move { pages(&Vec::from_iter(0..count)).await },
    )
    .await
}

async fn large_readers(count: u64) -> String {
    large(count, report).await
}

async fn large<F>(callers: u64, call: impl Fn(u64) -> F + Copy) -> String
where
    F: Future<Output: Send> + Send + 'static,
{
    let server = Server::start();
    let writer = start(hasty(&server.url())).await;
    for id in 0..callers {
        burst(&writer, id..id + 1, call).await;
    }
    let (loads, time) = burst(&start(hasty(&server.url())).await, 0..callers, call).await;
    cells(format!("{loads} are loaded again; {time:.1} s"))
}

/// The loads of an instance that has the first half of the rows in L1, and then of a new one.
async fn across(url: &str, count: u64, change: impl AsyncFnOnce()) -> String {
    read_rows(&start(hasty(url)).await, 0..count).await;
    let survivor = start(hasty(url)).await;
    read_rows(&survivor, 0..count / 2).await;
    change().await;
    survivor.recovers().await;
    let loads = read_rows(&survivor, 0..count).await;
    let later = read_rows(&start(hasty(url)).await, 0..count).await;
    cells(format!("{loads} loads, and {later} by a new instance"))
}

async fn failover(count: u64) -> String {
    let old = Server::start();
    let (new, name) = (old.replica(), Proxy::to(old.port()));
    let change = async || {
        old.hand_over_to(&new);
        name.point_at(new.port());
    };
    across(&name.url(), count, change).await
}

async fn cluster_change(count: u64, is_failover: bool) -> String {
    const LOG: &str = "shop:{shop}:log";
    let mut cluster = Cluster::start();
    let owner = cluster.owner(LOG);
    let replica = cluster.add_replica(owner);
    let change = async || match is_failover {
        true => cluster.hand_over_to(replica),
        false => cluster.move_slot(LOG, (owner + 1) % 3, async {}).await,
    };
    across(&cluster.url(), count, change).await
}

async fn shares(count: u64) -> String {
    let cluster = Cluster::start();
    let (writer, reader) = App::pair(hasty(&cluster.url()), &Db::default()).await;
    read_rows(&writer, 0..count).await;
    cluster
        .nodes
        .iter()
        .for_each(|node| node.run(&["CONFIG", "RESETSTAT"]));
    for id in 0..count {
        reader.instance.scope(row(id)).await;
    }
    let lookups = |node: &Server| -> f64 {
        let fields = ["keyspace_hits", "keyspace_misses"].map(|field| node.info(field).unwrap());
        fields
            .iter()
            .map(|count| count.parse::<f64>().unwrap())
            .sum()
    };
    let lookups: Vec<_> = cluster.nodes.iter().map(lookups).collect();
    let share = lookups.iter().copied().fold(0.0, f64::max) / lookups.iter().sum::<f64>();
    cells(format!(
        "one shard does {:.0}% of the key lookups",
        100.0 * share
    ))
}

async fn distant_writes(count: u64) -> String {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let (writer, reader) = (
        start(hasty(&proxy.url())).await,
        start(hasty(&server.url())).await,
    );
    read_rows(&writer, count..count + 1).await;
    proxy.delay(Duration::from_millis(70));
    let write = |id| async move {
        row_cache()
            .write_through(&id, async { String::new() })
            .await
    };
    for id in 0..count {
        burst(&writer, id..id + 1, write).await;
    }
    cells(format!(
        "{} are not stored",
        read_rows(&reader, 0..count).await
    ))
}

struct CountOutages;

impl<S: Subscriber> Layer<S> for CountOutages {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level() <= tracing::Level::WARN
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| {
            OUTAGES.fetch_add(
                format!("{value:?}").starts_with("Redis is down").into(),
                Relaxed,
            );
        });
    }
}

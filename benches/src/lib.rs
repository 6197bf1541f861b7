//! What the benchmarks share. Each prints its own table, and takes words that pick rows by title.

mod chart;
mod race;
mod workload;

use std::{
    hint::black_box,
    sync::LazyLock,
    time::{Duration, Instant},
};

use cache_core::{Builder, Cache, Instance};
use futures_util::future::join_all;
use metrics_exporter_prometheus::PrometheusBuilder;
pub use race::{Race, is_wanted};
use testkit::Server;
use tokio::runtime::Runtime;
pub use workload::{loads, origin, uniform, zipf};

/// Long enough that nothing expires during a run.
pub const TTL: Duration = Duration::from_secs(3600);

/// Runs `future` on a runtime with tokio's defaults.
pub fn block_on<F: Future>(future: F) -> F::Output {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

/// Sets the process up as a service would be: with Redis and a metrics recorder.
pub fn start_service() -> Server {
    let recorder = PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0]);
    let recorder = recorder.unwrap().install_recorder().unwrap();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_secs(5));
            recorder.run_upkeep();
        }
    });
    let server = Server::start();
    block_on(cache_redis::install(server.url(), "bench")).unwrap();
    server
}

/// Another instance of the service.
pub async fn join(url: String) -> Instance {
    let instance = Instance::new();
    let installed = instance.scope(cache_redis::install(url, "bench"));
    installed.await.unwrap();
    instance
}

/// A cache on an instance of its own.
pub async fn cache_on(url: &str, capacity: u64) -> Cache<u64, u64> {
    let _entered = join(url.into()).await.enter();
    Builder::new("rows", TTL)
        .capacity(capacity)
        .build()
        .unwrap()
}

/// Repeats `step`, which returns how many calls it made, and gives the nanoseconds for each call.
pub async fn time(mut step: impl AsyncFnMut() -> usize) -> f64 {
    let (started, mut calls) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_millis(100) {
        calls += step().await;
    }
    started.elapsed().as_nanos() as f64 / calls as f64
}

/// Calls with new keys, `tasks` at a time.
pub fn each<T>(tasks: usize, call: impl AsyncFn(u64) -> T) -> impl FnMut() -> f64 {
    move || {
        let calls = || (0..tasks).map(|_| call(fastrand::u64(..)));
        block_on(time(async || black_box(join_all(calls()).await).len()))
    }
}

//! Tests that each start a server on a runtime with several threads, and share no entries.

use std::{sync::Barrier, thread, time::Duration};

use axum::{Router, extract::State, routing::get};
use cache_core::{Instance, cached, propagate};
use testkit::eventually;
use tokio::{net::TcpListener, runtime::Handle, task::spawn_blocking};

/// Each test has a database of its own, which has nothing but a name.
type Db = &'static str;

#[cached(ttl = 600, skip(db))]
async fn name(db: Db) -> String {
    db.into()
}

/// The service, which knows nothing of instances.
fn service(db: Db) -> Router {
    let spawned = async |State(db)| tokio::spawn(name(db)).await.unwrap();
    let blocking = async |State(db)| {
        let call = move || Handle::current().block_on(name(db));
        spawn_blocking(call).await.unwrap()
    };
    Router::new()
        .route("/handler", get(async |State(db)| name(db).await))
        .route("/spawned", get(spawned))
        .route("/blocking", get(blocking))
        .with_state(db)
}

/// Calls `meet` whenever its cache is filled.
async fn serves_its_own_database(db: Db, meet: impl Fn()) {
    let instance = Instance::for_test();
    instance.bind_runtime();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, service(db)).into_future());

    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut answers = Vec::new();
    for path in ["handler", "spawned", "blocking"] {
        for _ in 0..2 {
            let reply = client.get(format!("http://{address}/{path}")).send().await;
            answers.push(reply.unwrap().text().await.unwrap());
            meet();
        }
        instance.advance(Duration::from_secs(600));
    }
    assert_eq!(answers, [db; 6]);
    let stats = &instance.report()[0];
    assert_eq!((stats.misses, stats.l1_hits), (3, 3));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_server() {
    serves_its_own_database("one", || ()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn another_server() {
    serves_its_own_database("another", || ()).await;
}

#[test]
fn two_servers_in_lockstep() {
    #[tokio::main(worker_threads = 2)]
    async fn test(db: Db, barrier: &Barrier) {
        serves_its_own_database(db, || _ = barrier.wait()).await;
    }

    let barrier = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| test("left", &barrier));
        scope.spawn(|| test("right", &barrier));
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn other_threads_keep_the_default_and_a_scope_comes_first() {
    #[tokio::main(flavor = "current_thread")]
    async fn elsewhere(call: impl Future<Output = String>) -> String {
        call.await
    }

    assert_eq!(name("default").await, "default");
    Instance::for_test().bind_runtime();
    assert_eq!(name("bound").await, "bound");
    assert_eq!(Instance::for_test().scope(name("own")).await, "own");

    let carried = propagate(name("unused"));
    let other = thread::spawn(|| (elsewhere(name("unused")), elsewhere(carried)));
    assert_eq!(other.join().unwrap(), ("default".into(), "bound".into()));

    Instance::for_test().bind_runtime();
    assert_eq!(name("later").await, "later");
}

/// A plain function's miss runs on the cache's own runtime.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn plain_functions_and_the_calls_inside_them_are_isolated() {
    #[cached(ttl = 600)]
    fn inner() {}

    #[cached(ttl = 600, detach)]
    async fn detached() {
        inner();
    }

    #[cached(ttl = 600, audit = 1.0)]
    fn outer() {
        inner();
    }

    let instance = Instance::for_test();
    instance.bind_runtime();
    spawn_blocking(|| (outer(), outer())).await.unwrap();
    cache_core::flush().await;
    detached().await;
    let stats = inner_cache().stats();
    assert_eq!((stats.misses, stats.l1_hits), (1, 2));
    let default = thread::spawn(|| inner_cache().stats().requests());
    assert_eq!(default.join().unwrap(), 0);
}

#[tokio::test]
async fn a_runtime_that_shuts_down_frees_its_instance() {
    use std::sync::Arc;

    #[cached(ttl = 600, tiers = l1)]
    async fn value() -> Arc<u8> {
        Arc::new(0)
    }

    #[tokio::main(worker_threads = 2)]
    async fn test() -> Arc<u8> {
        Instance::for_test().bind_runtime();
        let value = value().await;
        assert!(Arc::strong_count(&value) > 1);
        value
    }

    let value = thread::spawn(test).join().unwrap();
    eventually("it is freed", async || Arc::strong_count(&value) == 1).await;
}

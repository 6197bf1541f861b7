//! Callers' runtimes, which may be many, blocked, idle or gone.

use std::{thread, time::Duration};

use futures_util::FutureExt;
use testkit::{Server, wait_until};
use tokio::task::yield_now;

use crate::{
    app::{AMPLE, App, Db, Tiers, new_runtime, patient},
    store::address,
};

#[test]
fn the_cache_outlives_the_runtime_that_installed_it() {
    let (server, db) = (Server::start(), Db::default());
    let (a, b) = new_runtime().block_on(App::pair(patient(&server.url()), &db));
    // This one lives on, but is no longer driven.
    let idle = new_runtime();
    assert!(idle.block_on(a.caches(Tiers::L2, 1)));
    new_runtime().block_on(async {
        assert!(a.caches(Tiers::L2, 2).await);
        a.is_heard_by(&b).await;
    });
    assert!(futures_executor::block_on(a.caches(Tiers::L2, 3)));

    drop((a, b, idle));
    wait_until("only this query is connected", || {
        server.info("connected_clients").unwrap() == "1"
    });
}

/// The runtime stays blocked until the cache's own thread has sent heartbeats for longer than any
/// of the time limits.
#[tokio::test]
async fn a_blocked_runtime_does_not_mark_redis_as_down() {
    let (server, budget) = (Server::start(), Duration::from_secs(2));
    let builder = patient(&server.url()).time_budget(budget).max_lag(budget);
    // Elsewhere, so that this runtime has no connection yet.
    let connect = || new_runtime().block_on(builder.connect()).unwrap();
    let store = thread::scope(|scope| scope.spawn(connect).join().unwrap());
    let addresses = [address(1)];

    // While it connects, which may take four budgets, and then while it waits for a reply.
    for budgets in [5, 2] {
        let mut read = store.read(&addresses, false, budget);
        assert!((&mut read).now_or_never().is_none());
        yield_now().await;
        // A heartbeat dials anew twice in each `max_lag`.
        let redials = || {
            server
                .info("total_connections_received")
                .unwrap()
                .parse::<u32>()
                .unwrap()
        };
        let (before, mut own) = (redials(), 0);
        wait_until("the limit has passed", || {
            own += 1;
            redials() - before - own >= 2 * budgets
        });
        // It may have waited longer than a queue allows.
        read.await;
        assert!(store.is_healthy());
        assert!(store.read(&addresses, false, budget).await[0].is_ok());
    }
}

#[tokio::test]
async fn a_blocked_runtime_still_learns_that_redis_is_frozen() {
    let (server, budget) = (Server::start(), Duration::from_secs(2));
    let builder = patient(&server.url()).time_budget(budget).max_lag(budget);
    let (store, addresses) = (builder.connect().await.unwrap(), [address(1)]);
    assert!(store.read(&addresses, false, budget).await[0].is_ok());

    server.freeze();
    let mut read = store.read(&addresses, false, budget);
    assert!((&mut read).now_or_never().is_none());
    wait_until("a heartbeat is missed", || !store.is_healthy());
    assert!(read.await[0].is_err());
    let at_once = store.read(&addresses, false, budget).now_or_never();
    assert!(at_once.unwrap()[0].is_err());

    server.thaw();
    wait_until("a heartbeat is answered", || store.is_healthy());
    assert!(store.read(&addresses, false, budget).await[0].is_ok());
}

#[tokio::test]
async fn a_call_keeps_its_limit_behind_a_longer_one_while_a_connection_opens() {
    let server = Server::start();
    let budget = Duration::from_secs(2);
    let builder = patient(&server.url()).time_budget(budget);
    // Elsewhere, so that this runtime has no connection yet.
    let connect = || new_runtime().block_on(builder.connect()).unwrap();
    let store = thread::scope(|scope| scope.spawn(connect).join().unwrap());
    let addresses = [address(1)];

    server.freeze();
    let mut longer = store.read(&addresses, false, AMPLE);
    assert!((&mut longer).now_or_never().is_none());
    assert!(store.read(&addresses, false, budget).await[0].is_err());
    // It ends when the attempt to connect does, after four budgets.
    assert!(longer.now_or_never().is_none());
}

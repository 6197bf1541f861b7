//! A call may be dropped at any of its awaits.

use std::{future::poll_fn, pin::pin, task::Poll};

use cache_core::Instance;
use cache_postgres::Db;
use testkit::Proxy;

use crate::support::{App, Database, TRACKER, query, retitle, run, title};

/// Drops `future` when it has had to wait more than `waits` times. Returns whether it finished.
async fn finishes_within(waits: usize, future: impl Future) -> bool {
    let mut future = pin!(future);
    let mut waited = 0;
    poll_fn(|context| {
        if future.as_mut().poll(context).is_ready() {
            return Poll::Ready(true);
        }
        waited += 1;
        if waited > waits {
            return Poll::Ready(false);
        }
        Poll::Pending
    })
    .await
}

/// With one connection, the next query gets whatever state a cancelled call has left. The delay
/// makes each round trip a wait.
async fn with_one_slow_connection(database: &Database) -> (Proxy, App) {
    let proxy = Proxy::to(database.server.port());
    let options = sqlx::postgres::PgPoolOptions::new().max_connections(1);
    let pool = options.connect_lazy(&Database::url_at(proxy.port()));
    let app = App::on(Instance::new(), database, pool.unwrap()).await;
    proxy.delay(std::time::Duration::from_millis(1));
    (proxy, app)
}

async fn assert_connection_is_clean(database: &Database, app: &App) {
    let changed = query("SELECT name FROM pg_settings WHERE source = 'session'");
    assert_eq!(app.truth(&changed).await, "");
    let pid = app.truth(&query("SELECT pg_backend_pid()")).await;
    let state = format!("SELECT state FROM pg_stat_activity WHERE pid = {pid}");
    assert_ne!(database.ask(&state).await, "idle in transaction");
}

#[tokio::test]
async fn a_cancelled_load_leaves_a_clean_connection_and_a_statement_that_can_be_cached() {
    let database = Database::start(TRACKER).await;
    let (_proxy, app) = with_one_slow_connection(&database).await;
    for waits in 0.. {
        let shape = query(format!("SELECT title, {waits} FROM issues WHERE id = $1")).bind(1_i64);
        let has_finished = finishes_within(waits, app.read(&shape)).await;
        assert_connection_is_clean(&database, &app).await;
        app.assert_reloads(&shape, &retitle(1)).await;
        if has_finished {
            assert!(waits > 1);
            break;
        }
    }
}

#[tokio::test]
async fn a_cancelled_write_or_transaction_is_followed_if_it_commits() {
    let database = Database::start(TRACKER).await;
    let (_proxy, app) = with_one_slow_connection(&database).await;
    let sql = retitle(1);
    for in_transaction in [false, true] {
        for waits in 0.. {
            app.warm(&title(1)).await;
            let write = async {
                if in_transaction {
                    let mut tx = app.db.begin().await.unwrap();
                    run(&mut *tx, &sql).await;
                    tx.commit().await.unwrap();
                } else {
                    run(&app.db, &sql).await;
                }
            };
            let has_finished = finishes_within(waits, write).await;
            assert_connection_is_clean(&database, &app).await;
            app.settle().await;
            app.assert_current(&title(1)).await;
            if has_finished {
                assert!(waits > 1);
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_cancelled_connect_leaves_no_slot() {
    let database = Database::start(TRACKER).await;
    let instance = Instance::new();
    let pool = database.pool();
    for waits in 0.. {
        let connect = instance.scope(async { Db::new(pool.clone()).await.unwrap() });
        let has_finished = finishes_within(waits, connect).await;
        database.until_no_feed().await;
        if has_finished {
            break;
        }
    }
    let app = App::on(instance, &database, pool).await;
    app.assert_reloads(&title(1), &retitle(1)).await;
    database
        .until("SELECT count(*) = 1 FROM pg_replication_slots")
        .await;
}

//! A load that overlaps a commit does not keep the old row.

use std::time::Duration;

use cache_core::untracked;
use testkit::{Postgres, Proxy, Server, eventually};
use tokio::task::{JoinHandle, JoinSet};

use crate::support::{App, Database, TRACKER, cache, retitle, run, title};

#[tokio::test]
async fn a_commit_beats_a_load_in_flight_on_any_instance() {
    let database = Database::start(TRACKER).await;
    let redis = Server::start();
    let (holder, follower) = App::pair(&database, &redis).await;
    let rewrite = "ALTER TABLE issues ALTER title TYPE text USING md5(title)";
    let mut key = 0;
    for app in [holder.clone(), follower, App::local(&database).await] {
        let _entered = app.instance.enter();
        let cache = cache("title");
        let load = async || title(1).fetch(&app.db).await.unwrap();
        for write in [&retitle(1), rewrite] {
            key += 1;
            app.warm(&title(1)).await;
            let overtaken = async || {
                let old = load().await;
                database.run(write).await;
                untracked(app.warm(&title(1))).await;
                old
            };
            let old = cache.get_or_load(&key, overtaken).await;
            assert_ne!(cache.get_or_load(&key, load).await, old, "{write}");
        }
    }
}

fn synchronous_standby(database: &Database) -> Postgres {
    let standby = database.server.standby("standby");
    database.server.set("synchronous_standby_names", "standby");
    standby
}

/// Starts a write, and waits until it is in the WAL and waits for the standby.
async fn invisible_commit(database: &Database) -> JoinHandle<()> {
    let outside = database.outside.clone();
    let write = tokio::spawn(async move { run(&outside, &retitle(1)).await });
    database
        .until(
            "SELECT count(*) > 0 FROM pg_stat_activity
                WHERE wait_event = 'SyncRep' AND query LIKE 'UPDATE%'",
        )
        .await;
    write
}

/// Reads the old row again and again, as traffic would.
async fn keep_reading(app: &App) {
    for _ in 0..2 {
        assert_eq!(app.consistent(app.read(&title(1))).await.rows, "a");
        app.tempt(&title(1)).await;
    }
}

#[tokio::test]
async fn a_commit_that_is_streamed_before_it_is_visible_leaves_no_old_row() {
    let database = Database::start(TRACKER).await;
    let app = App::local(&database).await;
    let mut standby = synchronous_standby(&database);
    app.warm(&title(1)).await;
    standby.stop();
    let write = invisible_commit(&database).await;
    database
        .until(
            "SELECT bool_and(sent_lsn >= pg_current_wal_flush_lsn()) FROM pg_stat_replication
                WHERE application_name = 'cache-postgres feed'",
        )
        .await;
    keep_reading(&app).await;
    standby.restart();
    write.await.unwrap();
    app.settle().await;
    assert_ne!(app.read(&title(1)).await.rows, "a");
}

#[tokio::test]
async fn the_invalidation_after_a_gap_waits_until_the_missed_commit_is_visible() {
    let database = Database::start(TRACKER).await;
    let app = App::local(&database).await;
    let mut standby = synchronous_standby(&database);
    app.warm(&title(1)).await;
    standby.stop();
    let write = invisible_commit(&database).await;
    database
        .run("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE database IS NOT NULL")
        .await;
    for _ in 0..3 {
        keep_reading(&app).await;
    }
    standby.restart();
    write.await.unwrap();
    app.settle().await;
    assert_ne!(app.read(&title(1)).await.rows, "a");
}

/// Readers load the key as soon as it is dropped, which may be before the commit is visible.
async fn race(database: &Database, apps: &[App]) {
    let mut readers = JoinSet::new();
    for app in [apps, apps].concat() {
        readers.spawn(async move {
            loop {
                app.read(&title(1)).await;
                tokio::task::yield_now().await;
            }
        });
    }
    let mut hits = 0;
    for round in 0..100 {
        database
            .run(&format!("UPDATE issues SET title = '{round}' WHERE id = 1"))
            .await;
        for app in apps {
            let answer = app.consistent(app.read(&title(1))).await;
            assert_eq!(answer.rows, round.to_string());
            hits += usize::from(answer.is_hit);
        }
    }
    assert!(readers.try_join_next().is_none(), "a reader failed");
    assert!(hits > 0, "the readers never stored the key");
    readers.shutdown().await;
}

#[tokio::test]
async fn a_hot_key_loses_no_race() {
    let database = Database::start(TRACKER).await;
    let redis = Server::start();
    let (holder, follower) = App::pair(&database, &redis).await;
    race(&database, &[holder, follower]).await;
}

#[tokio::test]
async fn a_hot_key_loses_no_race_with_a_synchronous_standby() {
    let database = Database::start(TRACKER).await;
    let standby = synchronous_standby(&database);
    // A standby on loopback answers so soon that few loads would fit in between.
    let link = Proxy::to(database.server.port());
    link.delay(Duration::from_millis(10));
    let primary = format!("{}&application_name=standby", Database::url_at(link.port()));
    link.count("standby");
    standby.set("primary_conninfo", &primary);
    eventually("the standby uses the link", async || link.round_trips() > 0).await;
    race(&database, &[App::local(&database).await]).await;
}

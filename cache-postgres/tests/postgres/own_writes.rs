//! Read your writes, and `consistent`.

use cache_core::Instance;
use futures_util::StreamExt;
use testkit::{Proxy, Server};

use crate::support::{App, Database, TRACKER, hold_feed, query, retitle, run, title};

const WRITERS: &str = "
    CREATE FUNCTION retitle(issue bigint) RETURNS text LANGUAGE plpgsql AS
        'DECLARE new text; BEGIN
            UPDATE issues SET title = md5(title) WHERE id = issue RETURNING title INTO new;
            RETURN new;
        END';
    CREATE PROCEDURE retitle_first() LANGUAGE sql AS 'SELECT retitle(1)';";

const RETURNING: &str = "UPDATE issues SET title = md5(title) WHERE id = 1 RETURNING title";

#[derive(Clone, Copy, Debug)]
enum Way {
    Statement,
    Returning,
    Cte,
    Function,
    Procedure,
    SecondOfTwo,
    Commit,
    CommitOfFunction,
    CommitOfBareConnection,
}

const EVERY_WAY: [Way; 9] = [
    Way::Statement,
    Way::Returning,
    Way::Cte,
    Way::Function,
    Way::Procedure,
    Way::SecondOfTwo,
    Way::Commit,
    Way::CommitOfFunction,
    Way::CommitOfBareConnection,
];

async fn write(app: &App, way: Way) {
    let db = &app.db;
    let fetch = async |sql: &str| drop(query(sql).fetch(db).await.unwrap());
    match way {
        Way::Statement => fetch(&retitle(1)).await,
        Way::Returning => drop(sqlx::query(RETURNING).fetch_one(db).await.unwrap()),
        Way::Cte => fetch(&format!("WITH new AS ({RETURNING}) SELECT * FROM new")).await,
        Way::Function => fetch("SELECT retitle(1)").await,
        Way::Procedure => fetch("CALL retitle_first()").await,
        Way::SecondOfTwo => run(db, &format!("SELECT 1; {RETURNING}")).await,
        Way::Commit | Way::CommitOfFunction | Way::CommitOfBareConnection => {
            let mut tx = db.begin().await.unwrap();
            match way {
                Way::Commit => run(&mut *tx, RETURNING).await,
                Way::CommitOfFunction => run(&mut *tx, "SELECT retitle(1)").await,
                _ => run(tx.raw(), RETURNING).await,
            }
            tx.commit().await.unwrap();
        }
    }
}

async fn assert_reads_its_writes(app: &App, rounds: usize) {
    for way in EVERY_WAY.repeat(rounds) {
        let before = app.warm(&title(1)).await;
        write(app, way).await;
        assert_ne!(app.read(&title(1)).await.rows, before, "{way:?}");
    }
}

async fn database(config: &str) -> Database {
    Database::with(config, &format!("{TRACKER}{WRITERS}")).await
}

#[tokio::test]
async fn a_write_is_read_at_once_without_redis() {
    let database = database("").await;
    let app = App::local(&database).await;
    app.warm(&title(2)).await;
    assert_reads_its_writes(&app, 5).await;
    app.settle().await;
    assert!(app.read(&title(2)).await.is_hit);
}

#[tokio::test]
async fn a_write_is_read_at_once_on_the_holder_and_on_a_follower() {
    let database = database("").await;
    let redis = Server::start();
    let (holder, follower) = App::pair(&database, &redis).await;
    assert_reads_its_writes(&holder, 3).await;
    assert_reads_its_writes(&follower, 3).await;
}

#[tokio::test]
async fn a_write_returns_and_is_read_while_the_feed_is_held_up() {
    let database = database("").await;
    let proxy = Proxy::to(database.server.port());
    let app = App::fed_through(Instance::new(), &database, proxy.port()).await;
    for way in EVERY_WAY {
        app.settle().await;
        let before = app.warm(&title(1)).await;
        hold_feed(&database, &proxy).await;
        write(&app, way).await;
        assert_ne!(app.read(&title(1)).await.rows, before, "{way:?}");
        proxy.heal();
    }
}

#[tokio::test]
async fn other_values_are_served_again_once_the_feed_has_caught_up() {
    let database = database("").await;
    let proxy = Proxy::to(database.server.port());
    let app = App::fed_through(Instance::new(), &database, proxy.port()).await;
    app.warm(&title(2)).await;
    hold_feed(&database, &proxy).await;
    // What is loaded between two unconfirmed writes must not outlast the second.
    for _ in 0..2 {
        write(&app, Way::Statement).await;
        app.assert_current(&title(1)).await;
    }
    proxy.heal();
    app.settle().await;
    assert!(app.read(&title(2)).await.is_hit);
    app.assert_current(&title(1)).await;
}

#[tokio::test]
async fn a_write_is_read_while_either_instance_is_cut_off_from_redis() {
    let database = database("").await;
    let redis = Server::start();
    let links = [Proxy::to(redis.port()), Proxy::to(redis.port())];
    let mut apps = Vec::new();
    for link in &links {
        let builder = cache_redis::Builder::new(link.url(), "tracker");
        apps.push(App::with_redis(&database, builder).await);
    }
    for link in &links {
        for app in &apps {
            app.settle().await;
            app.warm(&title(1)).await;
        }
        link.cut();
        for app in &apps {
            write(app, Way::Statement).await;
            app.assert_current(&title(1)).await;
        }
        link.heal();
    }
    for app in &apps {
        app.settle().await;
        app.assert_current(&title(1)).await;
    }
}

async fn assert_consistent(database: &Database, app: &App) {
    let before = app.warm(&title(1)).await;
    database.run(&retitle(1)).await;
    assert_ne!(app.consistent(app.read(&title(1))).await.rows, before);
}

#[tokio::test]
async fn consistent_sees_every_commit_that_has_returned_on_any_instance() {
    let database = database("").await;
    let redis = Server::start();
    let (holder, follower) = App::pair(&database, &redis).await;
    for app in [holder.clone(), follower, App::local(&database).await] {
        for _ in 0..20 {
            assert_consistent(&database, &app).await;
        }
    }
}

#[tokio::test]
async fn consistent_goes_to_the_database_while_the_feed_is_held_up() {
    let database = database("").await;
    let proxy = Proxy::to(database.server.port());
    let app = App::fed_through(Instance::new(), &database, proxy.port()).await;
    let before = app.warm(&title(1)).await;
    hold_feed(&database, &proxy).await;
    database.run(&retitle(1)).await;
    assert_ne!(app.consistent(app.read(&title(1))).await.rows, before);
}

/// Such a commit returns before it is flushed, and is streamed only then.
#[tokio::test]
async fn an_asynchronous_commit_is_waited_for() {
    let database = database("synchronous_commit = off\n").await;
    let app = App::local(&database).await;
    for _ in 0..3 {
        assert_consistent(&database, &app).await;
    }
    assert_reads_its_writes(&app, 1).await;
}

#[tokio::test]
async fn a_write_is_read_once_its_first_row_has_come() {
    let database = database("").await;
    let proxy = Proxy::to(database.server.port());
    let app = App::fed_through(Instance::new(), &database, proxy.port()).await;
    let before = app.warm(&title(1)).await;
    hold_feed(&database, &proxy).await;
    let row = sqlx::query(RETURNING).fetch(&app.db).next().await;
    row.unwrap().unwrap();
    assert_ne!(app.read(&title(1)).await.rows, before);
}

/// PostgreSQL streams nothing for it if changes are published under the root's name.
#[tokio::test]
async fn the_truncation_of_a_partition_is_read_at_once() {
    let database = Database::start(
        "CREATE TABLE events (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE rest PARTITION OF events DEFAULT;
        CREATE PUBLICATION cache FOR ALL TABLES WITH (publish_via_partition_root = true)",
    )
    .await;
    let app = App::local(&database).await;
    let events = query("SELECT id FROM events");
    for _ in 0..3 {
        run(&app.db, "INSERT INTO events VALUES (1)").await;
        app.warm(&events).await;
        run(&app.db, "TRUNCATE rest").await;
        assert_eq!(app.read(&events).await.rows, "");
    }
}

#[tokio::test]
async fn a_write_is_read_at_once_although_a_migration_has_just_led_it_elsewhere() {
    let schema = "CREATE TABLE a (n int PRIMARY KEY);
        CREATE TABLE b (LIKE a INCLUDING ALL);
        CREATE TABLE parts (LIKE a INCLUDING ALL) PARTITION BY LIST (n);
        CREATE TABLE first PARTITION OF parts FOR VALUES IN (0);
        CREATE VIEW current AS SELECT n FROM a;
        CREATE PUBLICATION cache FOR TABLE a, b, parts";
    let database = Database::start(schema).await;
    let app = App::local(&database).await;
    // PostgreSQL 14 goes on leaving out a table whose rows it has passed over before.
    let attach =
        "CREATE TABLE rest (LIKE a INCLUDING ALL); INSERT INTO rest VALUES (7); DELETE FROM rest;
        ALTER TABLE parts ATTACH PARTITION rest DEFAULT";
    for (relation, migration) in [
        ("parts", attach),
        (
            "current",
            "CREATE OR REPLACE VIEW current AS SELECT n FROM b",
        ),
        ("a", "ALTER PUBLICATION cache DROP TABLE a"),
    ] {
        let count = query(format!("SELECT count(*) FROM {relation}"));
        let before = app.warm(&count).await;
        database.run(migration).await;
        run(&app.db, &format!("INSERT INTO {relation} VALUES (1)")).await;
        assert_ne!(app.read(&count).await.rows, before, "{migration}");
    }
}

#[tokio::test]
async fn a_write_to_a_partition_that_was_just_made_is_read_at_once() {
    let schema = "CREATE TABLE events (day int PRIMARY KEY) PARTITION BY LIST (day);
        CREATE TABLE first PARTITION OF events FOR VALUES IN (0);
        CREATE PUBLICATION cache FOR TABLE events";
    let database = Database::start(schema).await;
    let app = App::local(&database).await;
    let count = query("SELECT count(*) FROM events");
    for day in 1..4 {
        let before = app.warm(&count).await;
        let partition = format!("CREATE TABLE day_{day} PARTITION OF events FOR VALUES IN ({day})");
        database.run(&partition).await;
        run(&app.db, &format!("INSERT INTO events VALUES ({day})")).await;
        assert_ne!(app.read(&count).await.rows, before);
    }
}

//! The crate changes no schema, runs nothing twice, breaks no write and fills no disk.

use cache_core::Instance;
use cache_postgres::{Db, FeedState};
use testkit::{Proxy, Server, eventually};
use tokio::time::timeout;

use crate::support::{
    AMPLE, App, Database, TRACKER, hasty, hold_feed, patient, query, retitle, run, title, titles,
    tracker,
};

#[tokio::test]
async fn the_schema_is_never_changed() {
    let schema = format!("{TRACKER} ALTER TABLE issues REPLICA IDENTITY DEFAULT;");
    let database = Database::start(&schema).await;
    let mut parts = vec!["SELECT nspname::text FROM pg_namespace WHERE nspname !~ 'temp'".into()];
    for catalogue in [
        "class",
        "attribute",
        "proc",
        "trigger",
        "event_trigger",
        "publication",
        "publication_rel",
        "extension",
        "db_role_setting",
        "authid",
    ] {
        parts.push(format!(
            "SELECT string_agg(xmin::text, ' ') FROM pg_{catalogue}"
        ));
    }
    let catalogue = parts.join(" UNION ALL ");
    let before = database.ask(&catalogue).await;

    let app = App::local(&database).await;
    app.assert_reloads(&titles(1), &retitle(1)).await;
    app.warm(&query("SELECT id FROM issues WHERE title = $1").bind("a"))
        .await;
    assert!(!app.statement(&titles(1)).advice.is_empty());
    assert_eq!(database.ask(&catalogue).await, before);
}

/// A sequence counts the calls, since no rollback undoes that. The planner itself calls a function
/// that claims to be immutable, and one that claims to be stable when it estimates a filter.
#[tokio::test]
async fn analysis_runs_no_part_of_a_statement() {
    let mut schema = String::from("CREATE SEQUENCE calls; SELECT nextval('calls');");
    for kind in ["volatile", "stable", "immutable"] {
        schema += &format!(
            "CREATE FUNCTION is_{kind}() RETURNS int LANGUAGE plpgsql {kind} AS
                $$BEGIN PERFORM nextval('calls'); RETURN 1; END$$;"
        );
    }
    schema += "CREATE FUNCTION inlined() RETURNS SETOF issues LANGUAGE sql STABLE AS
            'SELECT * FROM issues WHERE id = is_immutable()';
        CREATE VIEW hiding AS SELECT * FROM issues WHERE id = is_immutable();
        CREATE DOMAIN checked AS int CHECK (is_volatile() = 1);
        CREATE ROLE reader;
        GRANT ALL ON comments, calls TO reader;
        ALTER TABLE comments ENABLE ROW LEVEL SECURITY;
        CREATE POLICY counted ON comments USING (id = is_immutable());
        CREATE VIEW policed AS SELECT * FROM comments;
        ALTER VIEW policed OWNER TO reader;";
    let (database, app) = tracker(&schema).await;
    let calls = async || -> u64 {
        let count = database.ask("SELECT last_value FROM calls").await;
        count.parse().unwrap()
    };
    let mut miscounted = Vec::new();
    for sql in [
        "SELECT is_volatile()",
        "SELECT is_immutable()",
        "SELECT id FROM issues WHERE id = is_stable()",
        "SELECT id FROM issues LIMIT is_stable()",
        "SELECT id FROM inlined()",
        "SELECT id FROM hiding",
        "SELECT id FROM policed",
        "SELECT id FROM issues WHERE id = 1::checked",
        "UPDATE issues SET title = title WHERE id = is_immutable()",
        "WITH w AS (UPDATE issues SET title = nextval('calls') WHERE id = 4) SELECT 1",
        "EXPLAIN ANALYZE SELECT is_volatile()",
        "DO 'BEGIN PERFORM is_volatile(); END'",
    ] {
        let start = calls().await;
        database.ask(sql).await;
        let plain = calls().await - start;
        app.read(&query(sql)).await;
        let in_load = calls().await - start - plain;
        assert!(plain > 0, "{sql}");
        if in_load != plain {
            miscounted.push((sql, plain, in_load));
        }
    }
    assert_eq!(miscounted, []);
}

#[tokio::test]
async fn a_server_that_takes_any_client_for_its_synchronous_standby_is_refused() {
    let database = Database::start(TRACKER).await;
    for names in ["*", "ANY 1 (standby, *)", r#""*""#] {
        database.server.set("synchronous_standby_names", names);
        let refused = Instance::new().scope(Db::new(database.pool())).await;
        let error = refused.expect_err(names).to_string();
        assert!(error.contains("synchronous_standby_names"), "{error}");
    }
}

#[tokio::test]
async fn the_feed_steps_aside_rather_than_become_the_synchronous_standby() {
    let database = Database::start(TRACKER).await;
    let redis = Server::start();
    let app = App::with_redis(&database, hasty(&redis.url())).await;
    let _standby = database.server.standby("standby");
    app.warm(&title(1)).await;
    database.server.set("synchronous_standby_names", "*");
    let write = retitle(1);
    timeout(AMPLE, database.run(&write)).await.unwrap();
    database
        .until("SELECT bool_and(application_name = 'standby') FROM pg_stat_replication")
        .await;
    timeout(AMPLE, run(&app.db, &write)).await.unwrap();
    app.until_state(FeedState::Silent).await;
    app.assert_current(&title(1)).await;

    database.server.set("synchronous_standby_names", "standby");
    app.assert_reloads(&title(1), &write).await;
}

#[tokio::test]
async fn instances_without_redis_leave_room_for_a_standby() {
    let database = Database::with("max_wal_senders = 4", TRACKER).await;
    let _apps = [App::local(&database).await, App::local(&database).await];
    let refused = Instance::new().scope(Db::new(database.pool())).await;
    let error = refused.unwrap_err().to_string();
    assert!(error.contains("max_wal_senders"), "{error}");
    // The backup that it starts from takes two connections.
    database.server.standby("standby");
}

async fn until_wal_is_released(database: &Database) {
    let position = database.ask("SELECT pg_current_wal_lsn()::text").await;
    let holders =
        format!("SELECT count(*) FROM pg_replication_slots WHERE restart_lsn < '{position}'");
    eventually("no slot holds back the WAL", async || {
        // A slot moves up only to a record of the running transactions, which a checkpoint writes.
        database.run("CHECKPOINT").await;
        database.ask(&holders).await == "0"
    })
    .await;
}

#[tokio::test]
async fn wal_is_released_whichever_table_or_database_is_written() {
    let schema = format!("{TRACKER} CREATE PUBLICATION cache FOR TABLE probe, issues");
    let database = Database::with("max_slot_wal_keep_size = 1GB", &schema).await;
    database.run("CREATE DATABASE other").await;
    let redis = Server::start();
    let apps = [
        App::with_redis(&database, patient(&redis.url())).await,
        App::local(&database).await,
    ];
    let slots = "SELECT slot_name::text, active_pid FROM pg_replication_slots";
    let before = database.ask(slots).await;
    for (name, write) in [
        ("postgres", "UPDATE issues SET title = 'published'"),
        ("postgres", "UPDATE projects SET name = 'unpublished'"),
        ("other", "CREATE TABLE t AS SELECT generate_series(1, 1000)"),
    ] {
        database.server.run_in(name, write);
        until_wal_is_released(&database).await;
    }
    assert_eq!(database.ask(slots).await, before);
    drop(apps);
}

#[tokio::test]
async fn a_slot_with_no_bound_is_given_up_before_it_fills_the_disk() {
    let database = Database::with("max_wal_size = 4MB\nmin_wal_size = 2MB", TRACKER).await;
    let proxy = Proxy::to(database.server.port());
    let app = App::fed_through(Instance::new(), &database, proxy.port()).await;
    app.warm(&title(1)).await;
    let holder = database
        .ask("SELECT active_pid FROM pg_replication_slots")
        .await;
    // The proxy passes on no more bytes, but does pass on the end of a connection.
    proxy.swallow();
    for _ in 0..12 {
        database.run(&retitle(1)).await;
        database.run("SELECT pg_switch_wal()").await;
    }
    database
        .until(&format!(
            "SELECT count(*) = 0 FROM pg_replication_slots WHERE active_pid = {holder}"
        ))
        .await;
    proxy.heal();
    proxy.drop_connections();
    app.settle().await;
    app.assert_current(&title(1)).await;
}

#[tokio::test]
async fn a_feed_that_is_held_up_blocks_no_write_and_no_migration() {
    let database = Database::start(TRACKER).await;
    let proxy = Proxy::to(database.server.port());
    let app = App::fed_through(Instance::new(), &database, proxy.port()).await;
    app.warm(&title(1)).await;
    hold_feed(&database, &proxy).await;
    for write in [
        &retitle(1),
        "CREATE INDEX CONCURRENTLY ON issues (title)",
        "VACUUM FULL issues",
        "TRUNCATE issues CASCADE",
    ] {
        timeout(AMPLE, run(&app.db, write)).await.expect(write);
    }
    app.assert_current(&title(1)).await;
}

#[tokio::test]
async fn a_large_transaction_leaves_the_values_of_other_tables() {
    let database = Database::start(TRACKER).await;
    let redis = Server::start();
    let (_holder, app) = App::pair(&database, &redis).await;
    let comment = |id: i32| query("SELECT body FROM comments WHERE id = $1").bind(id);
    let changed = [comment(3), comment(30_000), comment(60_000), title(2)];
    for shape in &changed {
        app.warm(shape).await;
    }
    let large = format!(
        "INSERT INTO comments SELECT n, NULL, 'bulk' FROM generate_series(3, 60000) AS n; {}",
        retitle(2)
    );
    let project = query("SELECT name FROM projects WHERE id = 1");
    app.assert_keeps(&project, &large).await;
    for shape in &changed {
        app.assert_current(shape).await;
    }
}

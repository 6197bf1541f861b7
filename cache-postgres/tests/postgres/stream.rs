//! What the stream leaves out, and what else it carries.

use cache_core::Instance;
use sqlx::PgPool;
use testkit::Server;

use crate::support::{App, Database, TRACKER, hasty, query, retitle, run, title, titles, tracker};

#[tokio::test]
async fn an_old_value_that_the_replica_identity_leaves_out_is_not_missed() {
    let (_database, app) = tracker("ALTER TABLE issues REPLICA IDENTITY DEFAULT;").await;
    app.assert_keeps(&titles(1), "INSERT INTO issues VALUES (9, 2, 'x')")
        .await;
    app.assert_keeps(&title(1), &retitle(2)).await;
    app.assert_reloads(&titles(1), "UPDATE issues SET project_id = 2 WHERE id = 1")
        .await;
    app.assert_reloads(&titles(1), "DELETE FROM issues WHERE id = 2")
        .await;
    app.assert_reloads(
        &title(3),
        "UPDATE issues SET id = 30 WHERE id = 4; DELETE FROM issues",
    )
    .await;
}

#[tokio::test]
async fn an_index_as_replica_identity_is_exact_for_its_columns() {
    let (_database, app) = tracker(
        "ALTER TABLE issues ALTER project_id SET NOT NULL;
        CREATE UNIQUE INDEX identity ON issues (project_id, id);
        ALTER TABLE issues REPLICA IDENTITY USING INDEX identity;",
    )
    .await;
    app.assert_keeps(&titles(1), &retitle(3)).await;
    app.assert_keeps(&titles(1), "DELETE FROM issues WHERE id = 4")
        .await;
    app.assert_reloads(&titles(1), &retitle(1)).await;
    app.assert_reloads(&titles(1), "UPDATE issues SET project_id = 2 WHERE id = 1")
        .await;
}

/// The stream leaves out a value that is stored out of line and has not changed.
#[tokio::test]
async fn a_toasted_key_is_followed_when_another_column_changes() {
    let key = "k".repeat(2500);
    let mut schema = String::new();
    for (table, primary, identity) in [
        ("whole", "id", "FULL"),
        ("by_id", "id", "DEFAULT"),
        ("by_key", "key", "DEFAULT"),
    ] {
        schema += &format!(
            "CREATE TABLE {table} (id int, key text, PRIMARY KEY ({primary}));
            CREATE INDEX ON {table} (key);
            ALTER TABLE {table} ALTER key SET STORAGE EXTERNAL, REPLICA IDENTITY {identity};
            INSERT INTO {table} VALUES (1, '{key}'), (100, '{key}2');"
        );
    }
    let (_database, app) = tracker(&schema).await;
    for table in ["whole", "by_id", "by_key"] {
        let shape = query(format!("SELECT id FROM {table} WHERE key = $1")).bind(key.as_str());
        app.assert_reloads(&shape, &format!("UPDATE {table} SET id = 2 WHERE id = 1"))
            .await;
    }
    let shape = query("SELECT id FROM whole WHERE key = $1").bind(key.as_str());
    app.assert_keeps(&shape, "UPDATE whole SET id = 101 WHERE id = 100")
        .await;
}

#[tokio::test]
async fn messages_origins_and_large_rows_are_passed_over_without_a_gap() {
    let (_database, app) = tracker(
        "CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE blobs (id int PRIMARY KEY, mood mood, bytes bytea);
        SELECT pg_replication_origin_create('elsewhere');",
    )
    .await;
    for write in [
        r"SELECT pg_logical_emit_message(true, 'theirs', '\x00ff'::bytea)",
        r"SELECT pg_logical_emit_message(false, '', '\xff'::bytea)",
        "INSERT INTO blobs VALUES (1, 'calm', repeat('x', 10000000)::bytea)",
        "SELECT pg_replication_origin_session_setup('elsewhere');
            SELECT pg_replication_origin_xact_setup('0/1', now());
            BEGIN; DELETE FROM comments; COMMIT;
            SELECT pg_replication_origin_session_reset()",
    ] {
        app.assert_keeps(&title(1), write).await;
    }
    app.assert_reloads(&title(1), &retitle(1)).await;
}

#[tokio::test]
async fn a_prepared_transaction_counts_when_it_commits() {
    let database = Database::with("max_prepared_transactions = 1", TRACKER).await;
    let app = App::local(&database).await;
    let prepare = format!("BEGIN; {}; PREPARE TRANSACTION 'p'", retitle(1));
    app.assert_keeps(&title(1), &prepare).await;
    app.assert_reloads(&title(1), "COMMIT PREPARED 'p'").await;
}

#[tokio::test]
async fn an_open_write_and_a_locked_table_hold_up_no_other_change() {
    let (database, app) = tracker("").await;
    let mut migration = database.outside.begin().await.unwrap();
    run(
        &mut *migration,
        "DELETE FROM comments; ALTER TABLE comments ADD likes int",
    )
    .await;
    app.assert_reloads(&title(1), &retitle(1)).await;
    app.assert_keeps(&title(1), &retitle(2)).await;
}

#[tokio::test]
async fn unusual_settings_change_nothing() {
    let config = "default_transaction_isolation = serializable
        quote_all_identifiers = on
        standard_conforming_strings = off
        array_nulls = off
        datestyle = 'German'
        plan_cache_mode = force_custom_plan
        enable_seqscan = off
        parallel_setup_cost = 0
        min_parallel_table_scan_size = 0
        logical_decoding_work_mem = 64kB
        idle_in_transaction_session_timeout = 10s";
    let database = Database::with(config, TRACKER).await;
    let app = App::local(&database).await;
    app.assert_keeps(&titles(1), &retitle(3)).await;
    app.assert_reloads(&titles(1), &retitle(1)).await;
}

#[tokio::test]
async fn a_role_that_only_reads_by_default_can_follow() {
    let database = Database::start(&format!(
        "{TRACKER}
        CREATE ROLE reader LOGIN REPLICATION IN ROLE pg_read_all_data;
        ALTER ROLE reader SET default_transaction_read_only = on;"
    ))
    .await;
    let pool = PgPool::connect_lazy(&database.server.url_for("reader", "postgres"));
    let app = App::on(Instance::new(), &database, pool.unwrap()).await;
    app.assert_reloads(&title(1), &retitle(1)).await;
}

async fn encoded(database: &Database, instance: Instance, encoding: &str) -> App {
    let create = format!("CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0");
    database.run(&create).await;
    App::in_database(instance, database, encoding).await
}

#[tokio::test]
async fn text_is_a_key_in_any_encoding() {
    let database = Database::start("").await;
    for encoding in ["latin1", "sql_ascii"] {
        let app = encoded(&database, Instance::new(), encoding).await;
        run(&app.db, "CREATE INDEX ON issues (title)").await;
        let named = query("SELECT id FROM issues WHERE title = $1").bind("größe");
        app.assert_keeps(&named, "UPDATE issues SET title = 'grüße' WHERE id = 2")
            .await;
        app.assert_reloads(&named, "UPDATE issues SET title = 'größe' WHERE id = 1")
            .await;
    }
}

/// The server ends the stream at such a row, and a permanent slot would come to it again.
#[tokio::test]
async fn a_row_that_is_not_unicode_does_not_stop_the_feed_for_good() {
    let database = Database::with("max_slot_wal_keep_size = 1GB", "").await;
    let redis = Server::start();
    for encoding in ["win1252", "sql_ascii"] {
        let instance = App::instance(hasty(&redis.url())).await;
        let app = encoded(&database, instance, encoding).await;
        let write = format!(
            "UPDATE issues SET title = chr(129) WHERE id = 2; {}",
            retitle(1)
        );
        app.assert_reloads(&title(1), &write).await;
        app.assert_reloads(&title(1), &retitle(1)).await;
    }
}

//! A change of schema streams nothing, and is found all the same.

use testkit::Server;

use crate::support::{
    App, Database, TRACKER, hasty, patient, query, retitle, run, title, titles, tracker,
};

/// Makes each change from outside, and waits for the query's new answer.
async fn assert_found(more: &str, sql: &str, changes: &[&str]) {
    let database = Database::start(&format!("{TRACKER}{more}")).await;
    let redis = Server::start();
    let holder = App::with_redis(&database, hasty(&redis.url())).await;
    let follower = App::with_redis(&database, hasty(&redis.url())).await;
    let shape = query(sql);
    let mut before = follower.warm(&shape).await;
    for change in changes {
        holder.warm(&shape).await;
        database.run(change).await;
        let after = follower.warm(&shape).await;
        assert_ne!(before, after, "{change}");
        before = after;
    }
    holder.warm(&shape).await;
}

#[tokio::test]
async fn a_table_that_is_rewritten_or_replaced_is_loaded_anew() {
    let changes = [
        "ALTER TABLE issues ALTER title TYPE text USING upper(title)",
        "ALTER TABLE issues ADD weight int DEFAULT 3",
        "ALTER TABLE issues RENAME weight TO size",
        "ALTER TABLE issues DROP size",
        "ALTER TABLE issues SET UNLOGGED; UPDATE issues SET title = 'x'; ALTER TABLE issues SET LOGGED",
        "ALTER TABLE issues RENAME TO old; ALTER TABLE staged RENAME TO issues",
        "UPDATE issues SET title = 'followed'",
    ];
    let staged = "DROP TABLE comments;
        CREATE TABLE staged (id bigint PRIMARY KEY, title text);
        INSERT INTO staged VALUES (1, 'staged');";
    let sql = "SELECT to_json(i)::text FROM issues i WHERE id = 1";
    assert_found(staged, sql, &changes).await;
}

#[tokio::test]
async fn a_partition_that_is_attached_detached_or_dropped_is_found() {
    let events = "CREATE TABLE events (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE first PARTITION OF events FOR VALUES IN (1);
        CREATE TABLE second PARTITION OF events FOR VALUES IN (2);
        CREATE TABLE third (id int PRIMARY KEY);
        INSERT INTO events VALUES (1), (2);
        INSERT INTO third VALUES (3);";
    let changes = [
        "ALTER TABLE events ATTACH PARTITION third FOR VALUES IN (3, 4)",
        "INSERT INTO third VALUES (4)",
        "ALTER TABLE events DETACH PARTITION first",
        "DROP TABLE second",
    ];
    assert_found(events, "SELECT id FROM events", &changes).await;
}

#[tokio::test]
async fn a_view_a_function_or_a_label_that_is_replaced_is_found() {
    let objects = "CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE moods (mood mood PRIMARY KEY);
        INSERT INTO moods VALUES ('calm');
        CREATE FUNCTION texts() RETURNS SETOF text LANGUAGE sql STABLE AS 'SELECT title FROM issues';
        CREATE VIEW shown AS SELECT name FROM projects;";
    let changes = [
        "CREATE OR REPLACE VIEW shown AS SELECT * FROM texts() AS name",
        "CREATE OR REPLACE FUNCTION texts() RETURNS SETOF text LANGUAGE sql STABLE AS
            'SELECT body FROM comments'",
        "DELETE FROM comments WHERE id = 1",
        "ALTER TYPE mood RENAME VALUE 'calm' TO 'quiet'",
    ];
    assert_found(objects, "SELECT name, mood FROM shown, moods", &changes).await;
}

#[tokio::test]
async fn a_policy_that_is_enabled_or_altered_is_found() {
    let view = "CREATE ROLE reader;
        GRANT SELECT ON issues TO reader;
        CREATE POLICY visible ON issues USING (project_id = 1);
        CREATE VIEW visible AS SELECT title FROM issues;
        ALTER VIEW visible OWNER TO reader;";
    let changes = [
        "ALTER TABLE issues ENABLE ROW LEVEL SECURITY",
        "ALTER POLICY visible ON issues USING (project_id = 2)",
    ];
    assert_found(view, "SELECT title FROM visible", &changes).await;
}

#[tokio::test]
async fn a_change_through_db_is_in_force_when_it_returns() {
    let (_database, app) = tracker("").await;
    app.warm(&title(1)).await;
    let change = "ALTER TABLE issues ALTER title TYPE text USING title || '!'";
    run(&app.db, change).await;
    assert_eq!(app.read(&title(1)).await.rows, "a!");

    app.warm(&title(1)).await;
    let mut tx = app.db.begin().await.unwrap();
    run(&mut *tx, change).await;
    tx.commit().await.unwrap();
    assert_eq!(app.read(&title(1)).await.rows, "a!!");
}

#[tokio::test]
async fn upkeep_and_temporary_tables_drop_nothing() {
    let (database, app) = tracker("").await;
    app.warm(&title(1)).await;
    database.run("VACUUM (ANALYZE, FREEZE)").await;
    let temporary = "CREATE TEMPORARY TABLE scratch (id int PRIMARY KEY)";
    database.run(temporary).await;
    // This has the schema looked at now, and not at the next beat.
    run(&app.db, temporary).await;
    app.settle().await;
    assert!(app.read(&title(1)).await.is_hit);
}

#[tokio::test]
async fn a_key_whose_index_is_dropped_is_still_followed() {
    let (database, app) = tracker("").await;
    app.warm(&titles(1)).await;
    database.run("DROP INDEX issues_project_id_idx").await;
    app.assert_sees(&titles(1), &retitle(1)).await;
    app.assert_reloads(&titles(1), &retitle(1)).await;
}

/// An instance that starts after `change` must not use tags that the holder does not send.
async fn assert_newcomer_is_followed(schema: &str, change: &str) {
    let database = Database::start(schema).await;
    let redis = Server::start();
    let _pair = App::pair(&database, &redis).await;
    database.run(change).await;
    let newcomer = App::with_redis(&database, patient(&redis.url())).await;
    let shape = query("SELECT id FROM notes WHERE owner = $1").bind(7);
    newcomer
        .assert_reloads(&shape, "INSERT INTO notes VALUES (1, 7)")
        .await;
}

#[tokio::test]
async fn instances_agree_on_a_column_that_an_index_only_included_before() {
    let schema = "CREATE TABLE notes (id int PRIMARY KEY, owner int);
        CREATE INDEX ON notes (id) INCLUDE (owner)";
    assert_newcomer_is_followed(schema, "CREATE INDEX ON notes (id, owner)").await;
}

#[tokio::test]
async fn instances_agree_on_the_new_name_of_a_root_that_is_not_published() {
    let schema = "CREATE TABLE root (id int PRIMARY KEY, owner int) PARTITION BY LIST (id);
        CREATE TABLE notes PARTITION OF root DEFAULT;
        CREATE PUBLICATION cache FOR TABLE probe, notes";
    assert_newcomer_is_followed(schema, "ALTER TABLE root RENAME TO renamed").await;
}

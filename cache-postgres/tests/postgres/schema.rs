//! A change of schema streams nothing, and is found all the same.

use testkit::{Server, eventually};

use crate::support::{App, Database, TRACKER, hasty, query, retitle, run, title, titles, tracker};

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

const ALL_BUT_ISSUES: &str = "CREATE PUBLICATION cache FOR TABLE probe, projects;";

#[tokio::test]
async fn a_write_in_progress_when_its_table_is_published_is_not_lost() {
    let (database, app) = tracker(ALL_BUT_ISSUES).await;
    app.assert_uncached(&title(1)).await;
    let mut write = database.outside.begin().await.unwrap();
    run(&mut *write, &retitle(1)).await;
    run(&app.db, "ALTER PUBLICATION cache ADD TABLE issues").await;
    app.tempt(&title(1)).await;
    write.commit().await.unwrap();
    app.settle().await;
    app.assert_current(&title(1)).await;
    app.assert_reloads(&title(1), &retitle(1)).await;
}

#[tokio::test]
async fn a_table_that_leaves_the_publication_even_for_a_moment_is_loaded_anew() {
    let (database, app) = tracker("CREATE PUBLICATION cache FOR TABLE probe, issues;").await;
    let leave = format!("ALTER PUBLICATION cache DROP TABLE issues; {};", retitle(1));
    let before = app.warm(&title(1)).await;
    database
        .run(&format!("{leave} ALTER PUBLICATION cache ADD TABLE issues"))
        .await;
    let between = app.warm(&title(1)).await;
    assert_ne!(before, between);

    database.run(&leave).await;
    eventually("the write is seen", async || {
        app.read(&title(1)).await.rows != between
    })
    .await;
    app.assert_uncached(&title(1)).await;
}

#[tokio::test]
async fn a_publication_that_is_dropped_and_made_again_is_followed_again() {
    let (database, app) = tracker("").await;
    let before = app.warm(&title(1)).await;
    database.run("DROP PUBLICATION cache").await;
    database.run(&retitle(1)).await;
    eventually("the write is seen", async || {
        app.read(&title(1)).await.rows != before
    })
    .await;
    database
        .run("CREATE PUBLICATION cache FOR ALL TABLES")
        .await;
    app.assert_reloads(&title(1), &retitle(1)).await;
}

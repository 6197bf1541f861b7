//! Relations that the publication leaves out, wholly, in part or for a while.

use cache_core::Instance;
use cache_postgres::Db;
use testkit::eventually;

use crate::support::{App, Database, TRACKER, query, retitle, run, title, tracker};

#[tokio::test]
async fn a_relation_that_streams_nothing_is_not_stored() {
    let database = Database::start(&format!(
        "{TRACKER}
        CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
        CREATE MATERIALIZED VIEW summary AS SELECT count(*) FROM issues;
        CREATE EXTENSION file_fdw;
        CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE elsewhere (line text) SERVER files OPTIONS (filename 'PG_VERSION');
        CREATE TABLE mixed (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE logged PARTITION OF mixed FOR VALUES IN (1);
        CREATE UNLOGGED TABLE fleeting PARTITION OF mixed FOR VALUES IN (2);
        CREATE PUBLICATION cache FOR TABLE probe, issues, projects, mixed;
        CREATE TABLE archived () INHERITS (projects);"
    ))
    .await;
    let app = App::on(Instance::new(), &database, database.pool_of_one()).await;
    app.truth(&query("CREATE TEMPORARY TABLE private (id int)"))
        .await;
    for relation in [
        "comments",
        "scratch",
        "summary",
        "elsewhere",
        "mixed",
        "projects",
        "private",
    ] {
        let shape = query(format!("SELECT count(*) FROM issues, {relation}"));
        app.assert_uncached(&shape).await;
        assert!(app.statement(&shape).refusal.is_some(), "{relation}");
    }
    app.assert_reloads(&title(1), &retitle(1)).await;
}

#[tokio::test]
async fn a_publication_that_filters_rows_or_columns_is_not_trusted() {
    let database = Database::start(&format!(
        "{TRACKER} CREATE PUBLICATION cache FOR TABLE probe, comments"
    ))
    .await;
    let filters = "ALTER PUBLICATION cache ADD TABLE issues WHERE (id > 2), projects (id)";
    let altered = sqlx::raw_sql(filters).execute(&database.outside).await;
    assert_eq!(altered.is_ok(), database.version().await >= 15);

    let app = App::local(&database).await;
    app.assert_uncached(&title(1)).await;
    app.assert_uncached(&query("SELECT name FROM projects"))
        .await;
    app.assert_reloads(&query("SELECT body FROM comments"), "DELETE FROM comments")
        .await;
}

#[tokio::test]
async fn a_publication_that_leaves_out_an_operation_is_not_trusted() {
    let (database, app) = tracker("").await;
    app.warm(&title(2)).await;
    database
        .run("ALTER PUBLICATION cache SET (publish = 'insert, update, truncate')")
        .await;
    database.run("DELETE FROM issues WHERE id = 2").await;
    eventually("the row is gone", async || {
        app.read(&title(2)).await.rows.is_empty()
    })
    .await;

    app.tempt(&title(1)).await;
    database.run("DELETE FROM issues WHERE id = 1").await;
    assert_eq!(app.consistent(app.read(&title(1))).await.rows, "");

    let refused = Instance::new().scope(Db::new(database.pool())).await;
    let error = refused.err().unwrap().to_string();
    assert!(error.contains("publish"), "{error}");
}

#[tokio::test]
async fn a_write_in_progress_when_its_table_is_published_is_not_lost() {
    let (database, app) = tracker("CREATE PUBLICATION cache FOR TABLE probe, projects;").await;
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

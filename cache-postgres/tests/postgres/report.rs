//! `Db::report`, and whether its advice works.

use crate::support::{App, Database, Query, TRACKER, query, retitle, run, titles, tracker};

#[tokio::test]
async fn each_statement_is_listed_once_with_what_it_depends_on_and_why() {
    let (_database, app) = tracker("").await;
    let joined =
        query("SELECT body FROM issues i JOIN comments ON issue_id = i.id WHERE project_id = $1");
    let joined = joined.bind(1);
    let volatile = query("SELECT random()");
    for shape in [&titles(1), &titles(2), &joined, &volatile] {
        app.read(shape).await;
    }
    app.truth(&query("SELECT name FROM projects")).await;
    assert_eq!(app.db.report().statements.len(), 3);

    let exact = app.statement(&titles(1));
    assert_eq!(exact.dependencies, ["public.issues by project_id"]);
    assert_eq!((exact.refusal, exact.advice), (None, vec![]));

    let mut dependencies = app.statement(&joined).dependencies;
    dependencies.sort();
    assert!(dependencies[0].starts_with("all of public.comments ("));
    assert_eq!(dependencies[1..], ["public.issues by project_id"]);

    let refusal = app.statement(&volatile).refusal.unwrap();
    assert!(refusal.contains("random"), "{refusal}");
    let shown = app.db.report().to_string();
    for text in [&refusal, &dependencies[0], &titles(1).sql] {
        assert!(shown.contains(text), "{text} is not in:\n{shown}");
    }
}

/// Runs the advice for a query until there is no more, with `writes` after each piece.
async fn follow_advice(app: &App, shape: &Query, writes: &str) -> Vec<String> {
    let mut followed = Vec::new();
    for round in 0..5 {
        app.settle().await;
        app.read(&shape.clone().labelled(&round.to_string())).await;
        let advice = app.statement(shape).advice;
        if advice.is_empty() {
            return followed;
        }
        for sql in advice {
            run(&app.db, &sql).await;
            let result = sqlx::raw_sql(sqlx::AssertSqlSafe(writes));
            let result = result.execute(&app.outside).await;
            result.unwrap_or_else(|error| panic!("{sql} breaks a write: {error}"));
            followed.push(sql);
        }
    }
    panic!("the advice has no end: {followed:?}");
}

const PUBLICATION: &str = "CREATE PUBLICATION cache FOR TABLE probe;";
const WRITES: &str = "
    INSERT INTO notes (id, owner) VALUES (100, 100);
    UPDATE notes SET owner = 101 WHERE id = 100;
    DELETE FROM notes WHERE id = 100";

fn notes_of(owner: i32) -> Query {
    query("SELECT id FROM notes WHERE owner = $1").bind(owner)
}

#[tokio::test]
async fn the_advice_leads_from_an_unpublished_table_to_an_exact_value() {
    let table = r#""My ""Notes""""#;
    let (_database, app) = tracker(&format!(
        r#"{PUBLICATION}
        CREATE TABLE {table} (id int PRIMARY KEY, "order" int);
        CREATE VIEW notes AS SELECT id, "order" AS owner FROM {table};
        INSERT INTO notes VALUES (1, 1), (2, 2);"#
    ))
    .await;
    let followed = follow_advice(&app, &notes_of(1), WRITES).await.join("\n");
    for part in ["ALTER PUBLICATION", "CREATE INDEX", "REPLICA IDENTITY"] {
        assert!(followed.contains(part), "{followed}");
    }
    app.assert_keeps(&notes_of(1), "UPDATE notes SET owner = 3 WHERE id = 2")
        .await;
    app.assert_reloads(&notes_of(1), "DELETE FROM notes").await;
}

#[tokio::test]
async fn the_advice_makes_a_partitioned_table_exact() {
    let (_database, app) = tracker(&format!(
        "{PUBLICATION}
        CREATE TABLE notes (id int, owner int) PARTITION BY RANGE (id);
        CREATE TABLE early PARTITION OF notes FOR VALUES FROM (0) TO (50);
        CREATE TABLE late PARTITION OF notes DEFAULT;
        INSERT INTO notes VALUES (1, 1), (2, 2), (60, 2);"
    ))
    .await;
    follow_advice(&app, &notes_of(1), WRITES).await;
    app.assert_keeps(&notes_of(1), "UPDATE notes SET owner = 3 WHERE owner = 2")
        .await;
    app.assert_reloads(&notes_of(1), "DELETE FROM notes").await;
}

async fn assert_advice_breaks_no_write(schema: &str) -> Vec<String> {
    let (_database, app) = tracker(&format!("{PUBLICATION}{schema}")).await;
    let followed = follow_advice(&app, &notes_of(1), WRITES).await;
    app.assert_sees(&notes_of(1), "INSERT INTO notes (id, owner) VALUES (1, 1)")
        .await;
    followed
}

#[tokio::test]
async fn the_advice_publishes_no_table_that_lacks_a_replica_identity() {
    for schema in [
        "CREATE TABLE notes (id int, owner int)",
        "CREATE TABLE notes (id int PRIMARY KEY DEFERRABLE, owner int)",
        "CREATE TABLE notes (id int PRIMARY KEY, owner int);
            ALTER TABLE notes REPLICA IDENTITY NOTHING",
        "CREATE TABLE notes (id int PRIMARY KEY, owner int);
            CREATE TABLE old_notes () INHERITS (notes)",
    ] {
        let followed = assert_advice_breaks_no_write(schema).await;
        assert!(!followed.is_empty(), "{schema}");
    }
}

/// From version 18, `FULL` makes updates fail if a generated column is not published.
#[tokio::test]
async fn the_advice_breaks_no_write_to_a_table_with_a_generated_column() {
    for key in ["PRIMARY KEY", "NOT NULL"] {
        assert_advice_breaks_no_write(&format!(
            "CREATE TABLE notes (id int {key}, owner int,
                twice int GENERATED ALWAYS AS (id * 2) STORED)"
        ))
        .await;
    }
}

/// `FULL` makes updates fail if any publication leaves out a column.
#[tokio::test]
async fn the_advice_breaks_no_write_to_a_table_that_others_publish_in_part() {
    let database = Database::start(&format!(
        "{TRACKER}
        CREATE TABLE notes (id int PRIMARY KEY, owner int, body text);
        CREATE PUBLICATION cache FOR ALL TABLES"
    ))
    .await;
    let has_column_lists = database.version().await >= 15;
    let columns = if has_column_lists { "(id, owner)" } else { "" };
    database
        .run(&format!(
            "CREATE PUBLICATION theirs FOR TABLE notes {columns}"
        ))
        .await;
    let app = App::local(&database).await;
    assert!(!follow_advice(&app, &notes_of(1), WRITES).await.is_empty());
    app.assert_reloads(&titles(1), &retitle(1)).await;
}

//! A value depends on all that its queries read.

use cache_core::cached;
use cache_postgres::Db;
use testkit::eventually;

use crate::support::{query, retitle, title, titles, tracker};

#[tokio::test]
async fn each_kind_of_write_reloads_the_rows_that_it_touches_and_no_others() {
    let (_database, app) = tracker("").await;
    let list = titles(1);
    for write in [
        "INSERT INTO issues VALUES (10, 2, 'new')",
        "UPDATE issues SET title = 'changed' WHERE id = 10",
        "UPDATE issues SET project_id = 3 WHERE id = 10",
        "DELETE FROM issues WHERE id = 10",
        "UPDATE projects SET name = 'renamed' WHERE id = 1",
        "BEGIN; DELETE FROM issues; ROLLBACK",
        "BEGIN; SAVEPOINT s; DELETE FROM issues; ROLLBACK TO s; DELETE FROM comments; COMMIT",
        "TRUNCATE comments",
    ] {
        app.assert_keeps(&list, write).await;
    }
    for write in [
        "INSERT INTO issues VALUES (10, 1, 'new')",
        "UPDATE issues SET title = 'changed' WHERE id = 10",
        "UPDATE issues SET project_id = 2 WHERE id = 10",
        "UPDATE issues SET project_id = 1 WHERE id = 10",
        "INSERT INTO issues VALUES (10, 1, '') ON CONFLICT (id) DO UPDATE SET title = 'again'",
        "BEGIN; SAVEPOINT s; DELETE FROM issues WHERE id = 10; RELEASE s; COMMIT",
        "TRUNCATE issues CASCADE",
    ] {
        app.assert_reloads(&list, write).await;
    }
}

#[tokio::test]
async fn a_value_depends_on_rows_that_do_not_exist_yet() {
    let (_database, app) = tracker("").await;
    app.assert_keeps(&title(10), "INSERT INTO issues VALUES (11, 1, 'x')")
        .await;
    app.assert_reloads(&title(10), "INSERT INTO issues VALUES (10, 1, 'x')")
        .await;
    app.assert_reloads(&title(12), "UPDATE issues SET id = 12 WHERE id = 11")
        .await;
    app.assert_reloads(&title(12), "UPDATE issues SET id = 13 WHERE id = 12")
        .await;
}

#[tokio::test]
async fn cascades_and_triggers_are_followed() {
    let (_database, app) = tracker(
        "CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN UPDATE issues SET title = md5(title) WHERE id = NEW.issue_id; RETURN NEW; END';
        CREATE TRIGGER bump AFTER INSERT ON comments FOR EACH ROW EXECUTE FUNCTION bump();",
    )
    .await;
    let comments = query("SELECT body FROM comments WHERE issue_id = $1").bind(1_i64);
    app.assert_reloads(&title(2), "INSERT INTO comments VALUES (9, 2, 'x')")
        .await;
    app.assert_reloads(&titles(7), "UPDATE projects SET id = 7 WHERE id = 3")
        .await;
    app.assert_keeps(&comments, "DELETE FROM projects WHERE id = 2")
        .await;
    app.assert_reloads(&comments, "DELETE FROM projects WHERE id = 1")
        .await;
}

#[tokio::test]
async fn a_key_is_found_inside_views_subqueries_ctes_and_inlined_functions() {
    let (_database, app) = tracker(
        "CREATE VIEW plain AS SELECT * FROM issues;
        CREATE VIEW nested AS SELECT project_id AS project, upper(title) AS loud FROM plain;
        CREATE FUNCTION issues_of(int) RETURNS SETOF issues LANGUAGE sql STABLE AS
            'SELECT * FROM issues WHERE project_id = $1';",
    )
    .await;
    for sql in [
        "SELECT title FROM plain WHERE project_id = $1",
        "SELECT loud FROM nested WHERE project = $1",
        "SELECT title FROM issues_of($1)",
        "SELECT title FROM (SELECT * FROM issues) AS i WHERE project_id = $1",
        "SELECT (SELECT title FROM issues WHERE project_id = $1 ORDER BY id LIMIT 1)",
        "WITH i AS (SELECT * FROM issues) SELECT title FROM i WHERE project_id = $1",
        "WITH i AS MATERIALIZED (SELECT * FROM issues WHERE project_id = $1) SELECT title FROM i",
        "SELECT title FROM projects p JOIN issues ON project_id = p.id WHERE p.id = $1",
        "SELECT title FROM projects p LEFT JOIN issues ON project_id = p.id WHERE p.id = $1",
        "SELECT title, rank() OVER (ORDER BY id) FROM issues WHERE project_id = $1",
        "/* a note */ SELECT title FROM issues WHERE $1 = project_id; -- and another",
    ] {
        let shape = query(sql).bind(1);
        app.assert_keeps(&shape, &retitle(3)).await;
        app.assert_reloads(&shape, &retitle(1)).await;
    }
}

#[tokio::test]
async fn a_table_counts_wherever_a_query_reads_it() {
    let (database, app) = tracker("").await;
    for sql in [
        "SELECT body FROM issues i JOIN comments ON issue_id = i.id WHERE project_id = $1",
        "SELECT id FROM issues i WHERE project_id = $1
            AND EXISTS (SELECT FROM comments WHERE issue_id = i.id)",
        "SELECT id FROM issues WHERE project_id = $1 AND id NOT IN (SELECT issue_id FROM comments)",
        "SELECT (SELECT count(*) FROM comments WHERE issue_id = i.id) FROM issues i
            WHERE project_id = $1",
        "SELECT body FROM issues i, LATERAL (SELECT * FROM comments WHERE issue_id = i.id LIMIT 1) c
            WHERE project_id = $1",
        "SELECT title FROM issues WHERE project_id = $1 UNION SELECT body FROM comments",
        "SELECT id FROM issues WHERE project_id = $1 EXCEPT SELECT issue_id FROM comments",
        "SELECT id FROM issues WHERE project_id >= $1 ORDER BY id LIMIT (SELECT count(*) FROM comments)",
        "VALUES ($1::int::bigint), ((SELECT count(*) FROM comments))",
        "SELECT n FROM issues i, LATERAL (VALUES ($1::int::bigint),
            ((SELECT count(*) FROM comments WHERE issue_id = i.id))) AS v (n)",
        "SELECT count(*) OVER (ORDER BY id ROWS (SELECT count(*) FROM comments) PRECEDING)
            FROM issues WHERE id >= $1",
        "SELECT n FROM generate_series($1::int, (SELECT max(id) FROM comments)) AS n",
        "WITH RECURSIVE walk(id) AS (SELECT $1::int UNION
            SELECT issue_id::int FROM comments c JOIN walk ON c.id = walk.id + 8) TABLE walk",
    ] {
        let shape = query(sql).bind(1);
        app.assert_keeps(&shape, "UPDATE projects SET name = md5(name)")
            .await;
        app.assert_reloads(&shape, "INSERT INTO comments VALUES (9, 2, 'x')")
            .await;
        database.run("DELETE FROM comments WHERE id = 9").await;
    }
}

#[tokio::test]
async fn each_scan_of_one_table_counts() {
    let (_database, app) = tracker("").await;
    let both =
        query("SELECT a.title, b.title FROM issues a, issues b WHERE a.id = $1 AND b.id = $2");
    let both = both.bind(1_i64).bind(3_i64);
    app.assert_keeps(&both, &retitle(2)).await;
    app.assert_reloads(&both, &retitle(1)).await;
    app.assert_reloads(&both, &retitle(3)).await;
}

/// Some plans print the result of a subquery as `$0` or `$1`.
#[tokio::test]
async fn the_result_of_a_subquery_is_not_taken_for_a_parameter() {
    let (_database, app) = tracker("").await;
    let sql = "SELECT title, (SELECT count(*) FROM comments) FROM issues
        WHERE project_id = (SELECT max(id) FROM projects)";
    app.assert_reloads(&query(sql), &retitle(4)).await;
    let with_parameter = query(format!("{sql} AND id > $1")).bind(1);
    app.assert_reloads(&with_parameter, &retitle(4)).await;
    let with_two = query(format!("{sql} AND id > $1 AND id > $2"));
    app.assert_reloads(&with_two.bind(1).bind(2), &retitle(4))
        .await;
}

#[tokio::test]
async fn an_outer_value_goes_with_its_own_queries_and_with_those_of_inner_values() {
    #[cached(ttl = "1h", skip(db))]
    async fn list(db: &Db, project: i32) -> String {
        titles(project).fetch(db).await.unwrap()
    }

    #[cached(ttl = "1h", skip(db))]
    async fn page(db: &Db, project: i32) -> String {
        let name = query("SELECT name FROM projects WHERE id = $1").bind(project);
        let name = name.fetch(db).await.unwrap();
        format!("{name}: {}", list(db, project).await)
    }

    let (database, app) = tracker("").await;
    let _entered = app.instance.enter();
    for (write, kept, expected) in [
        ("UPDATE issues SET title = 'x' WHERE id = 1", true, "two: c"),
        (
            "UPDATE issues SET title = 'x' WHERE id = 3",
            false,
            "two: x",
        ),
        ("UPDATE projects SET name = 'y' WHERE id = 2", false, "y: x"),
    ] {
        list(&app.db, 2).await;
        eventually("the page is stored", async || {
            page(&app.db, 2).await;
            page_cache().peek(&2).is_some()
        })
        .await;
        database.run(write).await;
        app.settle().await;
        assert_eq!(page_cache().peek(&2).is_some(), kept, "{write}");
        assert_eq!(page(&app.db, 2).await, expected);
    }
}

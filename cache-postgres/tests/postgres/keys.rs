//! Which scans depend only on the rows with a value, and which on their table.

use crate::support::{query, retitle, titles, tracker};

#[tokio::test]
async fn a_list_depends_on_each_of_its_values() {
    let (_database, app) = tracker("").await;
    let select = |filter: &str| query(format!("SELECT title FROM issues WHERE {filter}"));
    for list in [
        select("id = ANY($1)").bind(vec![1_i64, 3]),
        select("project_id = ANY($1)").bind(vec![Some(1), None, Some(2)]),
        select("id IN ($1, $2)").bind(1_i64).bind(3_i64),
        select("id IN (1, $1)").bind(3),
        select("id IN (1, 3)"),
        select("id = ANY('{1,NULL,3}')"),
        select("id = ANY(ARRAY[$1, $2])").bind(1_i64).bind(3_i64),
    ] {
        app.assert_keeps(&list, &retitle(4)).await;
        app.assert_reloads(&list, &retitle(1)).await;
        app.assert_reloads(&list, &retitle(3)).await;
    }
    let empty = select("id = ANY($1)").bind(Vec::<i64>::new());
    app.assert_keeps(&empty, &retitle(1)).await;
    let long = select("id = ANY($1)").bind(Vec::from_iter((4..5000_i64).rev()));
    app.assert_reloads(&long, &retitle(4)).await;
}

#[tokio::test]
async fn what_is_no_equality_with_a_key_depends_on_the_table() {
    let (_database, app) = tracker("").await;
    for filter in [
        "id > $1",
        "id <> $1",
        "NOT (id = $1)",
        "id NOT IN ($1, 2)",
        "id <> ALL(ARRAY[$1, 2])",
        "id = $1 + 2",
        "id - 2 = $1",
        "id = $1 OR project_id = 2",
        "(id = $1 AND project_id = 1) OR (id = 3 AND project_id = 2)",
        "(id = $1) = false",
        "(id = $1) IS NOT TRUE",
        "CASE WHEN id = $1 THEN false ELSE true END",
        "title <> ') AND (issues.id = 1) AND (' AND $1 = 1",
        "id = project_id + $1",
    ] {
        let shape = query(format!("SELECT title FROM issues WHERE {filter}")).bind(1);
        app.assert_keeps(&shape, "UPDATE projects SET name = md5(name)")
            .await;
        app.assert_reloads(&shape, &retitle(3)).await;
    }
}

#[tokio::test]
async fn null_is_followed_into_and_out_of_a_key() {
    let (_database, app) = tracker("").await;
    let unfile = "UPDATE issues SET project_id = NULL WHERE id = 1";
    let file = "UPDATE issues SET project_id = 1 WHERE id = 1";
    let unfiled = query("SELECT id FROM issues WHERE project_id IS NULL");
    let same = query("SELECT id FROM issues WHERE project_id IS NOT DISTINCT FROM $1").bind(None);
    let optional = query("SELECT project_id FROM issues WHERE $1 IS NULL OR project_id = $1");
    for shape in [titles(1), unfiled, same, optional.bind(None)] {
        app.assert_reloads(&shape, unfile).await;
        app.assert_reloads(&shape, file).await;
    }
    let nothing = query("SELECT id FROM issues WHERE project_id = $1").bind(None);
    app.assert_keeps(&nothing, &retitle(3)).await;
}

#[tokio::test]
async fn a_partial_index_hides_no_condition() {
    let (_database, app) =
        tracker("CREATE INDEX ON issues (title) WHERE project_id = 1; ANALYZE;").await;
    let shape = query("SELECT id FROM issues WHERE project_id = 1 AND title = $1").bind("c");
    app.assert_reloads(&shape, "UPDATE issues SET project_id = 1 WHERE id = 3")
        .await;
    app.assert_reloads(&shape, "UPDATE issues SET project_id = 2 WHERE id = 3")
        .await;
}

#[tokio::test]
async fn the_most_selective_key_counts() {
    let (_database, app) = tracker(
        "CREATE TABLE tasks (id int PRIMARY KEY, state int, owner int);
        CREATE INDEX ON tasks (state);
        CREATE INDEX ON tasks (owner);
        INSERT INTO tasks SELECT n, n % 2, n % 100 FROM generate_series(1, 1000) AS n;
        ALTER TABLE tasks REPLICA IDENTITY FULL;
        ANALYZE tasks;",
    )
    .await;
    for (id, filter) in [
        (1, "state = $1 AND owner = $2"),
        (101, "owner = $2 AND state = $1"),
    ] {
        let shape = query(format!("SELECT id FROM tasks WHERE {filter}"));
        let shape = shape.bind(1).bind(1);
        app.assert_keeps(&shape, "UPDATE tasks SET state = 1 WHERE id = 3")
            .await;
        app.assert_reloads(&shape, &format!("DELETE FROM tasks WHERE id = {id}"))
            .await;
    }
    let unique = query("SELECT id FROM tasks WHERE owner = 1 AND id = 201");
    app.assert_keeps(&unique, "DELETE FROM tasks WHERE id = 301")
        .await;
}

#[tokio::test]
async fn quoted_names_are_keys_too() {
    let table = r#""My Schema"."a ""b"".c: é""#;
    let (_database, app) = tracker(&format!(
        r#"CREATE SCHEMA "My Schema";
        CREATE TABLE {table} ("Key = $1" int PRIMARY KEY, "order" int UNIQUE);"#
    ))
    .await;
    for (row, filter) in [(1, r#""T 1"."Key = $1""#), (2, r#""order""#)] {
        let sql = format!(r#"SELECT * FROM {table} AS "T 1" WHERE {filter} = $1"#);
        let shape = query(sql).bind(row);
        let insert = |id| format!("INSERT INTO {table} VALUES ({id}, {id})");
        app.assert_keeps(&shape, &insert(row + 10)).await;
        app.assert_reloads(&shape, &insert(row)).await;
    }
}

#[tokio::test]
async fn a_correlated_subquery_takes_over_the_key_of_its_outer_row() {
    let (_database, app) = tracker("").await;
    for sql in [
        "SELECT (SELECT json_agg(i)::text FROM issues i WHERE project_id = p.id) FROM projects p
            WHERE id = $1",
        "SELECT title FROM projects p LEFT JOIN LATERAL
            (SELECT title FROM issues WHERE project_id = p.id ORDER BY id LIMIT 5) AS i ON true
            WHERE p.id IN ($1, 3)",
    ] {
        let shape = query(sql).bind(1);
        app.assert_keeps(&shape, &retitle(3)).await;
        app.assert_reloads(&shape, &retitle(1)).await;
    }
}

#[tokio::test]
async fn a_correlated_subquery_takes_over_no_key_that_only_looks_like_its_own() {
    let (_database, app) = tracker("").await;
    for outer in [
        "(SELECT id FROM projects WHERE id = $1 UNION ALL SELECT id FROM projects WHERE id = 2) p",
        "(SELECT id FROM projects WHERE id = $1 UNION SELECT 2) p",
        "(SELECT id + 1 AS id FROM projects WHERE id = $1) p",
        "(SELECT coalesce(max(id), 2) AS id FROM projects WHERE id = $1 + 9) p",
        "(SELECT id FROM (SELECT id FROM projects WHERE id = $1) a FULL JOIN comments USING (id)) p",
        "(SELECT project_id AS id FROM issues WHERE id = $1 + 2) p",
        "(SELECT issue_id::int - 1 AS id FROM comments WHERE id IN ($1, 2)) p",
        "(WITH RECURSIVE up AS (SELECT id FROM projects WHERE id = $1 UNION SELECT 2 FROM up)
            TABLE up) p",
        "projects q JOIN projects p ON p.id > q.id WHERE q.id = $1",
        "projects p WHERE id = $1 OR name = 'two'",
    ] {
        let titles = "SELECT max(title) FROM issues WHERE project_id = p.id";
        let shape = query(format!("SELECT ({titles}) FROM {outer}")).bind(1);
        app.assert_reloads(&shape, &retitle(3)).await;
    }
}

//! Which scans depend only on the rows with a value, and which on their table.

use crate::support::{Query, query, retitle, titles, tracker};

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

/// A table `name` whose column `key` has an index.
fn keyed(name: &str, key: &str) -> String {
    format!(
        "CREATE TABLE {name} (id serial PRIMARY KEY, key {key});
        CREATE INDEX ON {name} (key);
        ALTER TABLE {name} REPLICA IDENTITY FULL;"
    )
}

fn lookup(table: &str, value: &str) -> Query {
    query(format!("SELECT id FROM {table} WHERE key = {value}"))
}

fn insert(table: &str, value: &str) -> String {
    format!("INSERT INTO {table} (key) VALUES ({value})")
}

#[tokio::test]
async fn integers_of_any_width_are_one_key() {
    let widths = ["int2", "int4", "int8"];
    let (_database, app) = tracker(&widths.map(|width| keyed(width, width)).concat()).await;
    for table in widths {
        // sqlx keeps the types of a statement's first use, so the texts must differ.
        for shape in [
            lookup(table, "$1 -- small").bind(-7_i16),
            lookup(table, "$1 -- plain").bind(-7),
            lookup(table, "$1 -- big").bind(-7_i64),
            lookup(table, "-7"),
            lookup(table, "'-007'"),
        ] {
            app.assert_keeps(&shape, &insert(table, "7")).await;
            app.assert_reloads(&shape, &insert(table, "-7")).await;
        }
    }
    for extreme in [i64::MIN, i64::MAX] {
        let shape = lookup("int8", "$1").bind(extreme);
        app.assert_reloads(&shape, &insert("int8", &extreme.to_string()))
            .await;
    }
}

#[tokio::test]
async fn uuids_are_keys_in_any_spelling() {
    const ID: u128 = 0xa0ee_bc99_9c0b_4ef8_bb6d_6bb9_bd38_0a11;
    let (_database, app) = tracker(&keyed("tokens", "uuid")).await;
    for shape in [
        lookup("tokens", "$1").bind(ID),
        lookup("tokens", "ANY($1)").bind(vec![1, ID]),
        lookup("tokens", &format!("'{ID:X}'")),
    ] {
        app.assert_keeps(&shape, &insert("tokens", "gen_random_uuid()"))
            .await;
        app.assert_reloads(&shape, &insert("tokens", &format!("'{ID:x}'")))
            .await;
    }
    let cast = lookup("tokens", "$1::uuid").bind(format!("{{{ID:X}}}"));
    app.assert_reloads(&cast, "DELETE FROM tokens").await;
}

#[tokio::test]
async fn text_and_varchar_are_keys_whatever_they_hold() {
    let schema = keyed("texts", "text") + &keyed("varchars", "varchar(40)");
    let (_database, app) = tracker(&schema).await;
    for table in ["texts", "varchars"] {
        for text in ["", "NULL", r#"it's {"a", b}\ "#, "größe\n$1"] {
            let literal = format!("'{}'", text.replace('\'', "''"));
            for shape in [
                lookup(table, "$1").bind(text),
                lookup(table, "ANY($1)").bind(vec!["x".to_owned(), text.to_owned()]),
                lookup(table, &literal),
                query(format!(
                    "SELECT id FROM {table} WHERE key IN ('x', {literal})"
                )),
            ] {
                app.assert_keeps(&shape, &insert(table, "'other'")).await;
                app.assert_reloads(&shape, &insert(table, &literal)).await;
            }
        }
    }
}

#[tokio::test]
async fn values_with_several_spellings_are_not_missed() {
    let schema = [
        keyed("padded", "char(5)"),
        keyed("amounts", "numeric"),
        keyed("floats", "float8"),
        keyed("names", "varchar(9)"),
        keyed("counts", "int"),
    ];
    let (_database, app) = tracker(&schema.concat()).await;
    for (table, shape, value) in [
        ("padded", lookup("padded", "$1").bind("ab"), "'ab '"),
        ("padded", lookup("padded", "'ab '"), "'ab'"),
        ("amounts", lookup("amounts", "$1").bind(1), "1.00"),
        ("amounts", lookup("amounts", "1.0"), "1"),
        ("floats", lookup("floats", "0"), "'-0'"),
        ("names", lookup("names", "'ab'::char(3)"), "'ab  '"),
        ("names", lookup("names", "$1::bpchar").bind("ab"), "'ab '"),
        (
            "names",
            lookup("names", "$1::varchar(2)").bind("cde"),
            "'cd'",
        ),
        ("counts", lookup("counts", "1.0"), "1"),
        ("counts", lookup("counts", "$1::int").bind(" 02"), "2"),
    ] {
        app.assert_reloads(&shape, &insert(table, value)).await;
    }
    let cut = query("SELECT id FROM names WHERE key::varchar(2) = $1").bind("xy");
    app.assert_reloads(&cut, &insert("names", "'xyz'")).await;
}

#[tokio::test]
async fn an_equality_that_is_not_bytewise_is_no_key() {
    let schema = [
        "CREATE EXTENSION citext;
        CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE DOMAIN loose_text AS text COLLATE loose;"
            .into(),
        keyed("emails", "citext"),
        keyed("collated", "text COLLATE loose"),
        keyed("domained", "loose_text"),
        keyed("names", "text"),
    ];
    let (_database, app) = tracker(&schema.concat()).await;
    let on_column = query("SELECT id FROM names WHERE key COLLATE loose = $1");
    for (table, shape) in [
        ("collated", lookup("collated", "$1").bind("ann")),
        ("domained", lookup("domained", "$1").bind("ann")),
        ("names", lookup("names", "$1 COLLATE loose").bind("ann")),
        ("names", lookup("names", "'ann' COLLATE loose")),
        ("names", lookup("names", "$1::loose_text").bind("ann")),
        ("names", on_column.bind("ann")),
        ("emails", lookup("emails", "$1::citext").bind("ann")),
        ("emails", lookup("emails", "'ann'")),
    ] {
        app.assert_sees(&shape, &insert(table, "'ANN'")).await;
    }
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
async fn a_generated_column_is_followed_although_it_is_not_streamed() {
    let (_database, app) = tracker(
        "CREATE TABLE users (
            id int PRIMARY KEY, name text, key text GENERATED ALWAYS AS (lower(name)) STORED);
        CREATE INDEX ON users (key);",
    )
    .await;
    let shape = lookup("users", "$1").bind("ann");
    app.assert_reloads(&shape, "INSERT INTO users VALUES (1, 'Ann')")
        .await;
    app.assert_reloads(&shape, "UPDATE users SET name = 'Bo'")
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

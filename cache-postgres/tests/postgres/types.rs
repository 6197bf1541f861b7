//! Which types are keys, and the several spellings of their values.

use crate::support::{App, Database, Query, query, tracker};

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
    let arrays = lookup("names", "ANY(ARRAY[$1, $2])").bind(vec!["p".to_owned()]);
    app.assert_reloads(&arrays.bind(vec!["q".to_owned()]), &insert("names", "'q'"))
        .await;
    let cut = query("SELECT id FROM names WHERE key::varchar(2) = $1").bind("xy");
    app.assert_reloads(&cut, &insert("names", "'xyz'")).await;
}

#[tokio::test]
async fn citext_is_no_key() {
    let schema = format!("CREATE EXTENSION citext; {}", keyed("emails", "citext"));
    let (_database, app) = tracker(&schema).await;
    for shape in [
        lookup("emails", "$1::citext").bind("ann"),
        lookup("emails", "'ann'"),
    ] {
        app.assert_reloads(&shape, &insert("emails", "'ANN'")).await;
    }
}

#[tokio::test]
async fn an_equality_under_a_nondeterministic_collation_is_no_key() {
    let database = Database::start(&keyed("names", "text")).await;
    let create = "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";
    if let Err(error) = query(create).fetch(&database.outside).await {
        // Only ICU has such collations, so a server that was built without it can have none.
        assert!(
            error.to_string().contains("ICU is not supported"),
            "{error}"
        );
        return eprintln!("this server has no ICU, so nothing was compared");
    }
    database
        .run("CREATE DOMAIN loose_text AS text COLLATE loose")
        .await;
    database.run(&keyed("collated", "text COLLATE loose")).await;
    database.run(&keyed("domained", "loose_text")).await;
    let app = App::local(&database).await;
    let on_column = query("SELECT id FROM names WHERE key COLLATE loose = $1");
    let correlated = query(
        "SELECT (SELECT count(*) FROM collated WHERE key = names.key) FROM names WHERE key = $1",
    );
    database.run(&insert("names", "'ann'")).await;
    for (table, shape) in [
        ("collated", lookup("collated", "$1").bind("ann")),
        ("collated", correlated.bind("ann")),
        ("domained", lookup("domained", "$1").bind("ann")),
        ("names", lookup("names", "$1 COLLATE loose").bind("ann")),
        ("names", lookup("names", "'ann' COLLATE loose")),
        ("names", lookup("names", "$1::loose_text").bind("ann")),
        ("names", on_column.bind("ann")),
    ] {
        app.assert_reloads(&shape, &insert(table, "'ANN'")).await;
    }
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

//! One text can read different rows under another role or `search_path`, or in another database.

use cache_core::Instance;
use sqlx::PgPool;

use crate::support::{App, Database, TRACKER, query, retitle, run, title, titles};

const POLICY: &str = "
    CREATE ROLE member LOGIN REPLICATION;
    CREATE TABLE shared (project_id int PRIMARY KEY);
    INSERT INTO shared VALUES (2);
    ALTER TABLE issues ENABLE ROW LEVEL SECURITY;
    CREATE POLICY visible ON issues USING (project_id IN (SELECT project_id FROM shared));
    ALTER TABLE comments ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON comments USING (body = current_setting('app.user', true));
    GRANT SELECT ON ALL TABLES IN SCHEMA public TO member;";

#[tokio::test]
async fn a_value_depends_on_what_a_policy_reads() {
    let database = Database::start(&format!("{TRACKER}{POLICY}")).await;
    let pool = PgPool::connect_lazy(&database.server.url_for("member", "postgres")).unwrap();
    let app = App::on(Instance::new(), &database, pool).await;
    app.assert_reloads(&titles(1), "INSERT INTO shared VALUES (1)")
        .await;
    app.assert_keeps(&titles(1), &retitle(3)).await;
    app.assert_reloads(&titles(1), "DELETE FROM shared").await;
    app.assert_uncached(&query("SELECT body FROM comments"))
        .await;
}

#[tokio::test]
async fn a_statement_is_analysed_again_under_another_role() {
    let database = Database::start(&format!("{TRACKER}{POLICY}")).await;
    let app = App::on(Instance::new(), &database, database.pool_of_one()).await;
    app.assert_keeps(&titles(2), "INSERT INTO shared VALUES (3)")
        .await;
    // A pool's hooks set the role in this way, where `Db` does not see it.
    run(app.db.pool(), "SET ROLE member").await;
    app.assert_reloads(&titles(2).labelled("member"), "DELETE FROM shared")
        .await;
}

const TENANTS: &str = "
    CREATE SCHEMA north;
    CREATE SCHEMA south;
    CREATE TABLE north.issues (LIKE issues INCLUDING ALL);
    CREATE TABLE south.issues (LIKE issues INCLUDING ALL);";

#[tokio::test]
async fn tables_of_one_name_in_two_schemas_are_told_apart() {
    let database = Database::start(&format!("{TRACKER}{TENANTS}")).await;
    let app = App::on(Instance::new(), &database, database.pool_of_one()).await;
    app.warm(&title(1)).await;
    for (id, schema, other) in [(1, "north", "south"), (2, "south", "north")] {
        run(app.db.pool(), &format!("SET search_path = {schema}")).await;
        let shape = title(id).labelled(schema);
        let insert = |schema| format!("INSERT INTO {schema}.issues VALUES ({id}, 1, 'x')");
        app.assert_keeps(&shape, &insert(other)).await;
        app.assert_reloads(&shape, &insert(schema)).await;
    }
}

#[tokio::test]
async fn a_search_path_that_is_set_in_a_load_is_not_missed() {
    #[cache_core::cached(ttl = "1h", skip(db))]
    async fn in_schema(db: &cache_postgres::Db, set: &str) -> sqlx::Result<String> {
        let mut tx = db.begin().await?;
        query(set).fetch(&mut *tx).await?;
        title(1).fetch(&mut *tx).await
    }

    let database = Database::start(&format!("{TRACKER}{TENANTS}")).await;
    let app = App::local(&database).await;
    let _entered = app.instance.enter();
    app.warm(&title(1)).await;
    for (schema, set) in [
        ("north", "SET LOCAL search_path = north"),
        ("south", "SELECT set_config('search_path', 'south', true)"),
    ] {
        assert_eq!(in_schema(&app.db, set).await.unwrap(), "");
        database
            .run(&format!("INSERT INTO {schema}.issues VALUES (1, 1, 'x')"))
            .await;
        app.settle().await;
        assert_eq!(in_schema(&app.db, set).await.unwrap(), "x");
    }
}

#[tokio::test]
async fn tables_of_one_name_in_two_databases_are_told_apart() {
    let database = Database::start(TRACKER).await;
    database.run("CREATE DATABASE other").await;
    let first = App::local(&database).await;
    let second = App::in_database(first.instance.clone(), &database, "other").await;
    let in_first = title(1).labelled("first");
    let in_second = title(1).labelled("second");
    first.warm(&in_first).await;
    second.assert_reloads(&in_second, &retitle(1)).await;
    assert!(first.read(&in_first).await.is_hit);
    first.assert_reloads(&in_first, &retitle(1)).await;
    assert!(second.read(&in_second).await.is_hit);
}

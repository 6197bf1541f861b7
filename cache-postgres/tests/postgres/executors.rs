//! `&Db` as an sqlx executor.

use std::collections::HashMap;

use cache_core::{Instance, cached, propagate};
use cache_postgres::Db;
use futures_util::{StreamExt, TryStreamExt, future::join_all};
use sqlx::{Executor, PgExecutor, QueryBuilder, Row, SqlSafeStr, Statement};
use tokio::time::timeout;

use crate::support::{AMPLE, App, Database, TRACKER, query, retitle, run, title, tracker};

const TITLE: &str = "SELECT title FROM issues WHERE id = $1";

#[cached(ttl = "1h", skip(db))]
async fn title_by(db: &Db, method: &str) -> sqlx::Result<String> {
    let plain = sqlx::query_scalar(TITLE).bind(1_i64);
    Ok(match method {
        "one" => plain.fetch_one(db).await?,
        "optional" => plain.fetch_optional(db).await?.unwrap(),
        "all" => plain.fetch_all(db).await?.remove(0),
        "stream" => plain.fetch(db).try_collect::<Vec<_>>().await?.remove(0),
        "first of a stream" => plain.fetch(db).next().await.unwrap()?,
        "unprepared" => plain.persistent(false).fetch_one(db).await?,
        "prepared" => {
            let statement = db.prepare(TITLE.into_sql_str()).await?;
            statement.query_scalar().bind(1_i64).fetch_one(db).await?
        }
        "built" => {
            let mut builder = QueryBuilder::new("SELECT title FROM issues WHERE id = ");
            let built = builder.push_bind(1_i64).build_query_scalar();
            built.fetch_one(db).await?
        }
        "raw" => {
            let raw = sqlx::raw_sql("SELECT title FROM issues WHERE id = 1");
            raw.fetch_one(db).await?.get(0)
        }
        "spawned" => {
            let db = db.clone();
            let task = propagate(async move { plain.fetch_one(&db).await });
            tokio::spawn(task).await.unwrap()?
        }
        _ => unreachable!(),
    })
}

#[tokio::test]
async fn every_way_to_run_a_query_is_tracked() {
    let (database, app) = tracker("").await;
    let _entered = app.instance.enter();
    for method in [
        "one",
        "optional",
        "all",
        "stream",
        "first of a stream",
        "unprepared",
        "prepared",
        "built",
        "raw",
        "spawned",
    ] {
        let stored = || title_by_cache().peek(method).map(Result::unwrap);
        let loaded = title_by(&app.db, method).await.unwrap();
        assert_eq!(loaded, app.truth(&title(1)).await);
        database.run(&retitle(2)).await;
        app.settle().await;
        assert_eq!(stored(), Some(loaded), "{method}");
        database.run(&retitle(1)).await;
        app.settle().await;
        assert_eq!(stored(), None, "{method}");
    }
}

#[tokio::test]
async fn a_write_gives_its_count_of_rows_and_its_error() {
    let (_database, app) = tracker("").await;
    let update = sqlx::query("UPDATE issues SET title = $1 WHERE project_id = 1").bind("x");
    assert_eq!(update.execute(&app.db).await.unwrap().rows_affected(), 2);
    let duplicate = sqlx::query("INSERT INTO projects VALUES (1, 'again')");
    let error = duplicate.execute(&app.db).await.unwrap_err();
    assert!(error.as_database_error().unwrap().is_unique_violation());
}

#[tokio::test]
async fn an_impl_executor_is_cached_with_db_and_not_with_a_transaction() {
    #[cached(ttl = "1h", skip(executor))]
    async fn generic(executor: impl PgExecutor<'_>, issue: i64) -> sqlx::Result<String> {
        title(issue).fetch(executor).await
    }

    let (_database, app) = tracker("").await;
    let _entered = app.instance.enter();
    assert_eq!(generic(&app.db, 1).await.unwrap(), "a");
    let mut tx = app.db.begin().await.unwrap();
    run(&mut *tx, "UPDATE issues SET title = 'new'").await;
    assert_eq!(generic(&mut *tx, 1).await.unwrap(), "new");
    assert_eq!(generic_cache().peek(&1).unwrap().unwrap(), "a");
    tx.commit().await.unwrap();
    assert_eq!(generic(&app.db, 1).await.unwrap(), "new");
}

#[tokio::test]
async fn a_batch_is_invalidated_by_a_row_that_it_did_not_find() {
    #[cached(ttl = "1h", batch, skip(db))]
    async fn batch(db: &Db, ids: &[i64]) -> sqlx::Result<HashMap<i64, String>> {
        let found = sqlx::query_as("SELECT id, title FROM issues WHERE id = ANY($1)").bind(ids);
        found.fetch(db).try_collect().await
    }

    let (_database, app) = tracker("").await;
    let _entered = app.instance.enter();
    assert_eq!(batch(&app.db, &[1, 9]).await.unwrap().len(), 1);
    assert_eq!(batch(&app.db, &[2]).await.unwrap().len(), 1);
    run(&app.db, "INSERT INTO issues VALUES (9, 1, 'new')").await;
    assert_eq!(batch(&app.db, &[1, 9]).await.unwrap()[&9], "new");
    app.settle().await;
    assert!(batch_cache().peek(&2).is_some());
}

#[tokio::test]
async fn a_pool_of_one_connection_is_enough() {
    #[cached(ttl = "1h", skip(db))]
    async fn in_transaction(db: &Db) -> sqlx::Result<String> {
        let mut tx = db.begin().await?;
        query("SELECT body FROM comments").fetch(&mut *tx).await
    }

    let database = Database::start(TRACKER).await;
    let app = App::on(Instance::new(), &database, database.pool_of_one()).await;
    let _entered = app.instance.enter();
    let callers = (0..8).map(async |number| {
        let shape = query(format!("SELECT title, {number} FROM issues WHERE id = 1"));
        app.read(&shape).await;
        run(&app.db, &retitle(2)).await;
        in_transaction(&app.db).await.unwrap();
        let mut tx = app.db.begin().await.unwrap();
        run(&mut *tx, &retitle(3)).await;
        app.consistent(async {}).await;
        tx.commit().await.unwrap();
    });
    timeout(AMPLE, join_all(callers)).await.unwrap();
    app.assert_reloads(&title(1), &retitle(1)).await;
}

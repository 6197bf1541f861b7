//! Loads that use a transaction.

use cache_postgres::Transaction;
use sqlx::AssertSqlSafe;
use tokio::sync::oneshot;

use crate::support::{App, cache, query, retitle, run, title, tracker};

const WRITE: &str = "UPDATE issues SET title = 'new' WHERE id = 1";

async fn title_in(tx: &mut Transaction) -> String {
    title(1).fetch(&mut **tx).await.unwrap()
}

#[tokio::test]
async fn a_transaction_that_begins_in_the_load_and_only_reads_is_tracked() {
    let (database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let cache = cache("title");
    for begin in ["BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"] {
        let load = async || {
            let mut tx = app.db.begin_with(begin).await.unwrap();
            let title = title_in(&mut tx).await;
            tx.commit().await.unwrap();
            title
        };
        app.settle().await;
        let loaded = cache.get_or_load(&1, load).await;
        database.run(&retitle(2)).await;
        app.settle().await;
        assert_eq!(cache.peek(&1), Some(loaded), "{begin}");
        database.run(&retitle(1)).await;
        app.settle().await;
        assert_eq!(cache.peek(&1), None, "{begin}");
    }
}

#[tokio::test]
async fn a_change_between_the_snapshot_and_the_query_wins() {
    let (database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let cache = cache("title");
    let load = async || {
        let begin = app.db.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ");
        let mut tx = begin.await.unwrap();
        title(2).fetch(&mut *tx).await.unwrap();
        database.run(WRITE).await;
        cache_core::untracked(app.settle()).await;
        title_in(&mut tx).await
    };
    assert_eq!(cache.get_or_load(&1, load).await, "a");
    assert_eq!(cache.peek(&1), None);
}

#[tokio::test]
async fn a_load_whose_transaction_has_written_is_not_stored() {
    let (_database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let cache = cache("title");
    for is_seen_by_db in [true, false] {
        let load = async || {
            let mut tx = app.db.begin().await.unwrap();
            if is_seen_by_db {
                run(&mut *tx, WRITE).await;
            } else {
                run(tx.raw(), WRITE).await;
            }
            let title = title_in(&mut tx).await;
            tx.rollback().await.unwrap();
            title
        };
        assert_eq!(cache.get_or_load(&1, load).await, "new");
        assert_eq!(cache.peek(&1), None);
    }
}

#[tokio::test]
async fn a_read_on_the_bare_connection_of_a_transaction_is_not_missed() {
    let (database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let cache = cache("title");
    let load = async || {
        let mut tx = app.db.begin().await.unwrap();
        title(1).fetch(tx.raw()).await.unwrap()
    };
    assert_eq!(cache.get_or_load(&1, load).await, "a");
    database.run(WRITE).await;
    app.settle().await;
    assert_eq!(cache.get_or_load(&1, load).await, "new");
}

/// A transaction that still sees the title `a`, which has since become `new`.
async fn outdated(app: &App) -> Transaction {
    let begin = app.db.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ");
    let mut tx = begin.await.unwrap();
    title_in(&mut tx).await;
    run(&app.outside, WRITE).await;
    app.settle().await;
    tx
}

#[tokio::test]
async fn a_load_whose_transaction_began_before_it_is_not_stored_nor_is_an_outer_one() {
    let (_database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let inner = cache("inner");
    let outer = cache("outer");
    let mut tx = outdated(&app).await;
    let load = inner.get_or_load(&1, || title_in(&mut tx));
    assert_eq!(outer.get_or_load(&1, || load).await, "a");
    assert_eq!((inner.peek(&1), outer.peek(&1)), (None, None));
}

#[tokio::test]
async fn an_inner_load_may_not_store_from_the_transaction_of_an_outer_one() {
    let (_database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let inner = cache("inner");
    let outer = cache("outer");
    let load = async || {
        let mut tx = cache_core::untracked(outdated(&app)).await;
        inner.get_or_load(&1, || title_in(&mut tx)).await
    };
    assert_eq!(outer.get_or_load(&1, load).await, "a");
    assert_eq!(inner.peek(&1), None);
}

/// What a second caller gets, who comes while `first` is the load that is running.
async fn second_callers_answer(app: &App, first: impl Future<Output = String>) -> String {
    let cache = cache("shared");
    let (has_joined, joined) = oneshot::channel();
    let first = cache.get_or_load(&1, async || {
        joined.await.unwrap();
        first.await
    });
    let second = cache.get_or_load(&1, async || title(1).fetch(&app.db).await.unwrap());
    let release = async { has_joined.send(()).unwrap() };
    let (first, second, ()) = tokio::join!(biased; first, second, release);
    assert_ne!(first, second);
    second
}

#[tokio::test]
async fn a_waiter_gets_no_row_that_is_not_committed() {
    let (_database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let first = async {
        let mut tx = app.db.begin().await.unwrap();
        run(&mut *tx, WRITE).await;
        title_in(&mut tx).await
    };
    assert_eq!(second_callers_answer(&app, first).await, "a");
}

#[tokio::test]
async fn a_waiter_gets_no_row_from_an_older_snapshot() {
    let (_database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let mut tx = outdated(&app).await;
    assert_eq!(second_callers_answer(&app, title_in(&mut tx)).await, "new");
}

#[tokio::test]
async fn a_waiter_gets_no_outer_value_that_was_built_in_a_transaction() {
    let (_database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let inner = cache("inner");
    let mut tx = outdated(&app).await;
    let first = inner.get_or_load(&1, || title_in(&mut tx));
    assert_eq!(second_callers_answer(&app, first).await, "new");
}

#[tokio::test]
async fn a_transaction_that_is_rolled_back_or_dropped_changes_nothing() {
    let (_database, app) = tracker("").await;
    app.warm(&title(1)).await;
    for is_dropped in [false, true] {
        let mut tx = app.db.begin().await.unwrap();
        run(&mut *tx, WRITE).await;
        assert_eq!(app.read(&title(1)).await.rows, "a");
        if is_dropped {
            drop(tx);
        } else {
            tx.rollback().await.unwrap();
        }
        app.assert_keeps(&title(1), &retitle(2)).await;
    }
    app.assert_reloads(&title(1), WRITE).await;
}

#[tokio::test]
async fn a_snapshot_that_is_imported_or_a_write_in_the_begin_keeps_a_load_from_being_stored() {
    const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ";
    let (_database, app) = tracker("").await;
    let _entered = app.instance.enter();
    let cache = cache("title");
    let mut exporter = outdated(&app).await;
    let export = query("SELECT pg_export_snapshot()");
    let snapshot = export.fetch(&mut *exporter).await.unwrap();
    let import = format!("SET TRANSACTION SNAPSHOT '{snapshot}'");
    for (begin, next) in [
        (BEGIN.to_owned(), import.as_str()),
        (format!("{BEGIN}; {import}"), "SELECT 1"),
        ("BEGIN; UPDATE issues SET title = 'a'".into(), "SELECT 1"),
    ] {
        let load = async || {
            let begin = AssertSqlSafe(begin.as_str());
            let mut tx = app.db.begin_with(begin).await.unwrap();
            run(&mut *tx, next).await;
            title_in(&mut tx).await
        };
        assert_eq!(cache.get_or_load(&1, load).await, "a");
        assert_eq!(cache.peek(&1), None, "{begin}");
    }
}

#[tokio::test]
async fn a_column_with_the_name_of_a_writing_function_is_no_write() {
    let namesake = "CREATE FUNCTION title() RETURNS void LANGUAGE sql AS 'DELETE FROM comments';";
    let (_database, app) = tracker(namesake).await;
    let _entered = app.instance.enter();
    let cache = cache("title");
    let load = async || title_in(&mut app.db.begin().await.unwrap()).await;
    cache.get_or_load(&1, load).await;
    assert_eq!(cache.peek(&1).unwrap(), "a");
}

//! Random writes.

use fastrand::Rng;
use sqlx::{AssertSqlSafe, PgExecutor};

use super::shapes::VALUES;
use crate::support::App;

fn statement(rng: &mut Rng) -> String {
    let id = rng.i32(0..10);
    let other_id = rng.i32(0..10);
    let value = rng.i32(0..VALUES);
    let other = rng.i32(0..VALUES);
    let nullable = if rng.u8(..4) == 0 {
        "NULL".into()
    } else {
        other.to_string()
    };
    let token = format!("'{other:032x}'");
    match rng.u8(..44) {
        0..=2 => format!(
            "INSERT INTO projects VALUES ({value}, 'n{other}', {nullable})
            ON CONFLICT (id) DO UPDATE SET name = excluded.name, parent = excluded.parent"
        ),
        3 => format!("UPDATE projects SET id = {value} WHERE id = {other}"),
        4 => format!(
            "DELETE FROM projects WHERE id = {value}; INSERT INTO projects VALUES ({value}, 'n0')"
        ),
        5..=11 => format!(
            "INSERT INTO issues SELECT n, {value}, {nullable}, 'n{other}', {token}, {id}
            FROM generate_series({id}, {id} + 1) AS n ON CONFLICT DO NOTHING"
        ),
        12..=13 => format!("UPDATE issues SET project = {value} WHERE id = {id}"),
        14..=15 => format!("UPDATE issues SET owner = {nullable} WHERE id = {id}"),
        16..=17 => format!("UPDATE issues SET label = 'n{value}', token = {token} WHERE id = {id}"),
        18..=19 => format!("UPDATE issues SET score = {id} WHERE project = {value}"),
        20 => format!("UPDATE issues SET id = {other_id} WHERE id = {id}"),
        21..=22 => format!("DELETE FROM issues WHERE id = {id}"),
        23..=27 => format!(
            "INSERT INTO comments SELECT {id}, min(id), {nullable}, {other_id} FROM issues
            WHERE id >= {value} ON CONFLICT (id) DO UPDATE SET issue = excluded.issue"
        ),
        28..=29 => format!("UPDATE comments SET author = {nullable}, score = 9 WHERE id = {id}"),
        30..=31 => format!("DELETE FROM comments WHERE id = {id}"),
        32..=35 => format!("INSERT INTO events VALUES ({id}, {value}, {other})"),
        36..=37 => format!("UPDATE events SET region = {value} WHERE id = {id}"),
        38..=39 => format!("UPDATE events SET owner = {value} WHERE id = {id}"),
        40..=41 => format!("DELETE FROM events WHERE id = {id}"),
        42 => format!(
            "WITH gone AS (DELETE FROM comments WHERE author = {value} RETURNING id)
            INSERT INTO events SELECT id, {other}, {value} FROM gone ON CONFLICT DO NOTHING"
        ),
        _ => format!("TRUNCATE {}", ["comments", "events"][rng.usize(..2)]),
    }
}

/// A statement may break a constraint. The rest of its transaction then fails too.
async fn attempt(executor: impl PgExecutor<'_>, sql: String) {
    let result = sqlx::raw_sql(AssertSqlSafe(sql.as_str()))
        .execute(executor)
        .await;
    if let Err(error) = result {
        let code = error.as_database_error().and_then(|error| error.code());
        let is_expected = code.is_some_and(|code| code.starts_with("23") || code == "25P02");
        assert!(is_expected, "{sql}: {error}");
    }
}

/// The statements of one transaction, some of which are undone by a savepoint.
fn script(rng: &mut Rng) -> Vec<String> {
    let mut script = Vec::new();
    for _ in 0..rng.u8(1..=3) {
        let statement = statement(rng);
        if rng.u8(..5) == 0 {
            script.push(format!("SAVEPOINT s; {statement}; ROLLBACK TO s"));
        } else {
            script.push(statement);
        }
    }
    script
}

/// Returns the instance through whose `Db` it wrote, or `None` if it wrote from outside.
pub async fn write(rng: &mut Rng, apps: &[App; 2]) -> Option<usize> {
    let writer = [None, Some(0), Some(1)][rng.usize(..3)];
    let outside = &apps[0].outside;
    let is_transaction = rng.bool();
    let commits = rng.u8(..5) > 0;
    match (writer, is_transaction) {
        (None, false) => attempt(outside, statement(rng)).await,
        (Some(writer), false) => attempt(&apps[writer].db, statement(rng)).await,
        (None, true) => {
            let mut tx = outside.begin().await.unwrap();
            for sql in script(rng) {
                attempt(&mut *tx, sql).await;
            }
            if commits {
                tx.commit().await.unwrap();
            } else {
                tx.rollback().await.unwrap();
            }
        }
        (Some(writer), true) => {
            let mut tx = apps[writer].db.begin().await.unwrap();
            for sql in script(rng) {
                attempt(&mut *tx, sql).await;
            }
            if commits {
                tx.commit().await.unwrap();
            } else {
                tx.rollback().await.unwrap();
            }
        }
    }
    writer
}

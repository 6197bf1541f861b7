//! A database, instances in front of it, and one cached function that runs any query.

mod app;
mod database;
mod query;

use std::time::Duration;

use cache_core::{Builder, Cache};

pub use app::{App, HASTY_LAG, hasty, hold_feed, patient};
pub use database::{Database, run};
pub use query::{Query, query};

/// A time that a busy machine does not take.
pub const AMPLE: Duration = Duration::from_secs(20);

/// Three projects. The first has the issues 1 and 2, and the others have one each.
pub const TRACKER: &str = "
    CREATE TABLE projects (id int PRIMARY KEY, name text NOT NULL);
    CREATE TABLE issues (
        id bigint PRIMARY KEY,
        project_id int REFERENCES projects ON DELETE CASCADE ON UPDATE CASCADE,
        title text NOT NULL
    );
    CREATE TABLE comments (
        id int PRIMARY KEY,
        issue_id bigint REFERENCES issues ON DELETE CASCADE,
        body text NOT NULL
    );
    CREATE INDEX ON issues (project_id);
    CREATE INDEX ON comments (issue_id);
    ALTER TABLE issues REPLICA IDENTITY FULL;
    ALTER TABLE comments REPLICA IDENTITY FULL;
    INSERT INTO projects VALUES (1, 'one'), (2, 'two'), (3, 'three');
    INSERT INTO issues VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'c'), (4, 3, 'd');
    INSERT INTO comments VALUES (1, 1, 'first'), (2, 3, 'second');";

pub fn title(issue: i64) -> Query {
    query("SELECT title FROM issues WHERE id = $1").bind(issue)
}

pub fn titles(project: i32) -> Query {
    query("SELECT title FROM issues WHERE project_id = $1").bind(project)
}

/// A write that changes an issue's title each time that it runs.
pub fn retitle(issue: i64) -> String {
    format!("UPDATE issues SET title = md5(title) WHERE id = {issue}")
}

/// A cache on the current instance, for a load that a test writes out.
pub fn cache(name: &str) -> Cache<u32, String> {
    let builder = Builder::new(name, Duration::from_secs(3600));
    builder.build().unwrap()
}

/// [`TRACKER`] and `more`, with one instance that has no Redis.
pub async fn tracker(more: &str) -> (Database, App) {
    let database = Database::start(&format!("{TRACKER}{more}")).await;
    let app = App::local(&database).await;
    (database, app)
}

//! The tables and the queries. All numbers are small, so that writes and reads often meet.

use crate::support::{Query, query};

/// Columns other than `id` hold the numbers below this one.
pub const VALUES: i32 = 4;

/// Three seeds in a row give each table each replica identity.
pub fn schema(seed: u64) -> String {
    let mut schema = format!(
        "CREATE TABLE projects (id int PRIMARY KEY, name text NOT NULL, parent int);
        CREATE TABLE issues (
            id bigint PRIMARY KEY,
            project int NOT NULL REFERENCES projects ON DELETE CASCADE ON UPDATE CASCADE,
            owner smallint,
            label varchar(9),
            token uuid,
            score int
        );
        CREATE TABLE comments (
            id int PRIMARY KEY,
            issue bigint NOT NULL REFERENCES issues ON DELETE CASCADE ON UPDATE CASCADE,
            author int,
            score int
        );
        CREATE TABLE events (id int, region int, owner int NOT NULL, PRIMARY KEY (id, region))
            PARTITION BY HASH (region);
        CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE events_1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE INDEX ON issues (owner);
        CREATE INDEX ON issues (label);
        CREATE INDEX ON issues (token);
        CREATE INDEX ON comments (author);
        CREATE INDEX ON events (owner);
        CREATE VIEW totals AS SELECT project, count(*), sum(score) FROM issues GROUP BY project;
        CREATE FUNCTION owned(int) RETURNS SETOF issues LANGUAGE sql STABLE AS
            'SELECT * FROM issues WHERE owner = $1';
        CREATE PUBLICATION cache FOR ALL TABLES WITH (publish_via_partition_root = {});",
        seed % 2 == 1
    );
    let tables = [
        ("projects", "name, id"),
        ("issues", "project, id"),
        ("comments", "issue, id"),
        ("events_0", "owner, id, region"),
        ("events_1", "owner, id, region"),
    ];
    for (turn, (table, columns)) in (seed..).zip(tables) {
        let index = format!("USING INDEX {table}_identity");
        let identity = ["DEFAULT", "FULL", &index][turn as usize % 3];
        schema += &format!(
            "CREATE UNIQUE INDEX {table}_identity ON {table} ({columns});
            ALTER TABLE {table} REPLICA IDENTITY {identity};"
        );
    }
    schema
        + "INSERT INTO projects SELECT n, 'n' || n, n / 2 FROM generate_series(0, 3) AS n;
        INSERT INTO issues SELECT n, n % 4, n % 3, 'n' || n % 4, NULL, n
            FROM generate_series(0, 9) AS n;
        INSERT INTO comments SELECT n, n % 7, n % 4, n FROM generate_series(0, 9) AS n;
        INSERT INTO events SELECT n, n % 4, n % 3 FROM generate_series(0, 9) AS n;"
}

const BY_NUMBER: [&str; 26] = [
    "SELECT * FROM projects WHERE id = $1",
    "SELECT * FROM issues WHERE id = $1",
    "SELECT * FROM issues WHERE project = $1",
    "SELECT * FROM issues WHERE owner = $1 AND project = 1",
    "SELECT * FROM issues WHERE owner = $1 OR project = $1",
    "SELECT * FROM issues WHERE project IN ($1, 2) AND score > 1",
    "SELECT * FROM issues WHERE owner IS NULL AND project <> $1",
    "SELECT id FROM issues WHERE project = $1 ORDER BY score DESC, id LIMIT 2",
    "SELECT count(*), max(score) FROM comments WHERE issue = $1",
    "SELECT * FROM comments WHERE author = $1",
    "SELECT * FROM totals WHERE project = $1",
    "SELECT id, score FROM owned($1)",
    "SELECT * FROM events WHERE owner = $1",
    "SELECT * FROM events WHERE region = $1",
    "SELECT * FROM events_1 WHERE id = $1",
    "SELECT name, i.id FROM projects p LEFT JOIN issues i ON project = p.id WHERE p.id = $1",
    "SELECT name, i.id FROM issues i JOIN projects p ON project = p.id WHERE owner = $1",
    "SELECT i.id, c.id FROM issues i FULL JOIN comments c ON issue = i.id AND author = $1",
    "SELECT a.id, b.id FROM issues a JOIN issues b ON a.owner = b.project WHERE a.id = $1",
    "SELECT id FROM issues i WHERE project = $1
        AND NOT EXISTS (SELECT FROM comments WHERE issue = i.id)",
    "SELECT id, (SELECT count(*) FROM events e WHERE e.owner = i.owner) FROM issues i
        WHERE id = $1",
    "SELECT name, (SELECT sum(score) FROM issues WHERE project = p.id) FROM projects p WHERE id = $1",
    "SELECT c.id FROM issues i LEFT JOIN LATERAL
        (SELECT id FROM comments WHERE issue = i.id ORDER BY id LIMIT 2) c ON true WHERE i.id = $1",
    "SELECT id FROM issues WHERE project = (SELECT parent FROM projects WHERE id = $1)",
    "SELECT id FROM comments WHERE author = $1 UNION ALL SELECT id FROM events WHERE owner = $1",
    "WITH RECURSIVE up AS (SELECT * FROM projects WHERE id = $1
        UNION SELECT p.* FROM projects p JOIN up ON p.id = up.parent) SELECT name FROM up",
];

/// Each shape once.
pub fn shapes(value: i32) -> Vec<Query> {
    let text = format!("n{value}");
    let mut shapes = Vec::from(BY_NUMBER.map(|sql| query(sql).bind(value)));
    shapes.extend([
        query("SELECT id FROM projects WHERE name = $1").bind(text.as_str()),
        query("SELECT id, score FROM issues WHERE label = $1").bind(text.as_str()),
        query("SELECT id FROM issues WHERE label = ANY($1)").bind(vec![text, "n9".into()]),
        query("SELECT id, score FROM issues WHERE token = $1").bind(value as u128),
        query("SELECT * FROM comments WHERE id = ANY($1)").bind(vec![Some(value), Some(value + 4)]),
        query(format!("SELECT * FROM comments WHERE issue = {value}")),
    ]);
    shapes
}

pub fn queries() -> Vec<Query> {
    (0..VALUES).flat_map(shapes).collect()
}

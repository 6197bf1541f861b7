//! Partitions and inheritance.

use crate::support::{App, Database, query, titles, tracker};

const EVENTS: &str = "
    CREATE TABLE events (id int, region int, owner int, PRIMARY KEY (id, region))
        PARTITION BY LIST (region);
    CREATE INDEX ON events (owner);
    CREATE TABLE north PARTITION OF events FOR VALUES IN (1);
    CREATE TABLE south (owner int, region int NOT NULL, id int NOT NULL) PARTITION BY HASH (id);
    CREATE TABLE south_all PARTITION OF south FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    ALTER TABLE events ATTACH PARTITION south FOR VALUES IN (2);
    ALTER TABLE events REPLICA IDENTITY FULL;
    ALTER TABLE north REPLICA IDENTITY FULL;
    INSERT INTO events VALUES (1, 1, 7), (2, 2, 7), (3, 2, 8);";

/// `south_all` has its columns in another order, and has not inherited the replica identity.
async fn partitions_are_followed(via_root: bool) {
    let database = Database::start(&format!(
        "{EVENTS} CREATE PUBLICATION cache FOR TABLE probe, events
            WITH (publish_via_partition_root = {via_root})"
    ))
    .await;
    let app = App::local(&database).await;
    let owned = query("SELECT id, region FROM events WHERE owner = $1").bind(7);
    let in_leaf = query("SELECT id FROM south_all WHERE owner = $1").bind(7);
    app.assert_keeps(&owned, "INSERT INTO events VALUES (4, 1, 8), (5, 2, 8)")
        .await;
    for write in [
        "INSERT INTO events VALUES (6, 1, 7)",
        "INSERT INTO south_all (id, region, owner) VALUES (7, 2, 7)",
        "UPDATE events SET region = 2 WHERE id = 6",
        "UPDATE events SET owner = 9 WHERE id = 6",
        "DELETE FROM events WHERE id = 7",
    ] {
        app.assert_reloads(&owned, write).await;
    }
    app.assert_reloads(&in_leaf, "INSERT INTO events VALUES (8, 2, 7)")
        .await;

    // Through the root, PostgreSQL streams nothing for this.
    app.warm(&owned).await;
    database.run("TRUNCATE north").await;
    app.warm(&owned).await;
}

#[tokio::test]
async fn partitions_are_followed_under_their_own_names() {
    partitions_are_followed(false).await;
}

#[tokio::test]
async fn partitions_are_followed_under_the_name_of_their_root() {
    partitions_are_followed(true).await;
}

#[tokio::test]
async fn a_plan_with_every_partition_pruned_still_depends_on_its_table() {
    let (database, app) = tracker(&format!(
        "{EVENTS} CREATE TABLE empty (id int PRIMARY KEY) PARTITION BY RANGE (id);"
    ))
    .await;
    let pruned = [
        query("SELECT id FROM events WHERE region = 3"),
        query("SELECT id FROM events WHERE region = $1").bind(3),
        query("SELECT id FROM empty"),
    ];
    for shape in &pruned {
        app.tempt(shape).await;
    }
    database
        .run(
            "CREATE TABLE east PARTITION OF events FOR VALUES IN (3);
            CREATE TABLE rest PARTITION OF empty DEFAULT;
            INSERT INTO events VALUES (9, 3, 7); INSERT INTO empty VALUES (9)",
        )
        .await;
    for shape in &pruned {
        assert_eq!(app.warm(shape).await, "9");
    }
    let by_parameter = query("SELECT id FROM events WHERE region = $1").bind(1);
    app.assert_reloads(&by_parameter, "INSERT INTO events VALUES (10, 1, 7)")
        .await;
}

#[tokio::test]
async fn a_parent_depends_on_the_tables_that_inherit_from_it() {
    let (_database, app) = tracker(
        "CREATE TABLE bugs (severity int, PRIMARY KEY (id)) INHERITS (issues);
        CREATE INDEX ON bugs (project_id);",
    )
    .await;
    let parent_alone = query("SELECT title FROM ONLY issues WHERE project_id = $1").bind(1);
    app.assert_keeps(&titles(1), "INSERT INTO bugs VALUES (20, 2, 'x', 1)")
        .await;
    app.assert_keeps(&parent_alone, "INSERT INTO bugs VALUES (21, 1, 'x', 1)")
        .await;
    app.assert_reloads(&titles(1), "INSERT INTO bugs VALUES (22, 1, 'y', 1)")
        .await;
    app.assert_reloads(&titles(1), "UPDATE issues SET project_id = 2 WHERE id = 22")
        .await;
}

#[tokio::test]
async fn a_branch_that_is_published_without_its_root_is_followed() {
    for via_root in [false, true] {
        let (_database, app) = tracker(&format!(
            "{EVENTS} CREATE PUBLICATION cache FOR TABLE probe, south
                WITH (publish_via_partition_root = {via_root})"
        ))
        .await;
        app.assert_uncached(&query("SELECT id FROM events")).await;
        let owned = query("SELECT id FROM south WHERE owner = $1").bind(7);
        app.assert_reloads(&owned, "INSERT INTO events VALUES (4, 2, 7)")
            .await;
    }
}

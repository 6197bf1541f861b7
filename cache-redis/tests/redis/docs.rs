//! Runs the commands in `docs/redis.md`.

use std::{process::Command, time::Duration};

use cache_core::{cached, consistent, l2::Take};
use cache_redis::Builder;
use testkit::{Cluster, Server, conformance, eventually};

use crate::app::{AMPLE, App, Db, patient, works};

/// The code block that starts with `start`.
fn block(start: &str) -> &'static str {
    let page = include_str!("../../../docs/redis.md");
    let from = page.find(&format!("\n{start}")).unwrap();
    page[from..].split("```").next().unwrap().trim()
}

#[cached(ttl = 600, skip(db), tags = ["user:{id}"])]
async fn profile(db: &Db, id: u64) -> u64 {
    db.load(id).await
}

async fn redis_cli_invalidates(server: &Server, prepare: impl Fn()) {
    let db = Db::default();
    let (a, b) = App::pair(patient(&server.url()), &db).await;
    let get = async |app: &App, id| app.instance.scope(profile(&db, id)).await;
    assert_eq!((get(&a, 5).await, get(&a, 6).await), (0, 0));
    db.update(5);
    prepare();

    let command = block("redis-cli");
    let command = command.replacen("redis-cli", &format!("redis-cli -p {}", server.port()), 1);
    let output = Command::new("sh").args(["-c", &command]).output().unwrap();
    assert!(
        output.stdout.first().is_some_and(u8::is_ascii_digit),
        "{output:?}"
    );

    // In a Cluster, any other read may lag by the time that the log takes to arrive.
    assert_eq!(b.instance.scope(consistent(profile(&db, 5))).await, 1);
    eventually("L1 has dropped it", async || get(&a, 5).await == 1).await;
    get(&a, 6).await;
    assert_eq!(db.loads(6), 1);
}

#[tokio::test]
async fn another_program_invalidates_a_tag_on_a_full_server() {
    let server = Server::start();
    redis_cli_invalidates(&server, || server.run(&["CONFIG", "SET", "maxmemory", "1"])).await;
}

#[tokio::test]
async fn another_program_invalidates_a_tag_in_a_cluster() {
    let cluster = Cluster::start();
    let elsewhere = (cluster.owner("shop:{shop}:log") + 1) % 3;
    redis_cli_invalidates(&cluster.nodes[elsewhere], || ()).await;
}

fn login(server: &Server) -> String {
    server.url().replace("://", "://cache:password@")
}

fn assert_nothing_was_refused(server: &Server) {
    assert_eq!(server.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
async fn the_acl_allows_the_whole_contract() {
    let server = Server::start();
    // Each check has a namespace of its own.
    server.run(
        &block("ACL SETUSER")
            .split_whitespace()
            .chain(["allkeys"])
            .collect::<Vec<_>>(),
    );
    let url = login(&server) + "/2";
    conformance::check(async |namespace| {
        Builder::new(&url, namespace)
            .time_budget(AMPLE)
            .connect()
            .await
            .unwrap()
    })
    .await;
    assert_nothing_was_refused(&server);
}

#[tokio::test]
async fn the_acl_covers_the_namespace_in_a_cluster_and_no_other() {
    let cluster = Cluster::start();
    for node in &cluster.nodes {
        node.run(&block("ACL SETUSER").split_whitespace().collect::<Vec<_>>());
    }
    let url = login(&cluster.nodes[0]);
    works(patient(&url)).await;
    let journal = patient(&url).connect().await.unwrap().journal("views");
    assert!(journal.append(b"update", 1).await.unwrap());
    let take = Take {
        consumer: 1,
        size: 1,
        age: Duration::ZERO,
        idle: AMPLE,
    };
    assert_eq!(journal.take(take).await.unwrap().updates.len(), 1);
    cluster.nodes.iter().for_each(assert_nothing_was_refused);

    let error = Builder::new(&url, "other")
        .time_budget(AMPLE)
        .connect()
        .await
        .err()
        .unwrap();
    assert!(
        error.is_invalid() && error.to_string().contains("ACL"),
        "{error}"
    );
}

//! Whether one change reaches the cache, and how soon.

use std::time::{Duration, Instant};

use sqlx::PgPool;
use testkit::Server;
use tokio::{
    task::yield_now,
    time::{sleep, timeout},
};

use crate::{
    SHRINK, block_on,
    fleet::{Fleet, Node, Table, database, loads, percentile, pool},
};

const RACE_FOR: Duration = Duration::from_millis(1500);
/// A value that lost its race stays for its whole TTL, so any generous time tells it from a late one.
const LOST_AFTER: Duration = Duration::from_secs(1);

/// A commit is streamed before other connections can see it, most of all with a synchronous standby.
pub fn races(title: &str) {
    println!("{title:<44}{:>10}{:>10}{:>10}", "writes", "loads", "lost");
    for (name, has_standby) in [("One server", false), ("A standby 10 ms away", true)] {
        let postgres = database("");
        let standby = has_standby.then(|| postgres.standby("standby"));
        if let Some(standby) = &standby {
            // As if it were far away. On loopback it would answer before the feed could lose.
            standby.set("recovery_min_apply_delay", "10ms");
            postgres.set("synchronous_commit", "remote_apply");
            postgres.set("synchronous_standby_names", "standby");
        }
        for (tiers, redis) in [
            ("without Redis", None),
            ("with Redis", Some(Server::start())),
        ] {
            let before = loads();
            let (writes, lost) = block_on(async {
                let node = Node::start(&postgres, redis.as_ref()).await;
                let outcome = race(&node, &pool(&postgres).await).await;
                node.stop().await;
                outcome
            });
            let name = format!("{name}, {tiers}");
            println!("  {name:<42}{writes:>10}{:>10}{lost:>10}", loads() - before);
        }
    }
}

/// Writes a row from outside while a task reads it without pause. Returns the writes and those lost.
async fn race(node: &Node, outside: &PgPool) -> (u32, u32) {
    let reader = node.clone();
    let reader = tokio::spawn(async move {
        loop {
            reader.read(Table::Items, 0).await;
            yield_now().await;
        }
    });
    let end = Instant::now() + RACE_FOR;
    let mut writes = 0;
    let mut lost = 0;
    while Instant::now() < end {
        let number = Table::Items.update(outside, 0).await;
        let arrival = async {
            while node.read(Table::Items, 0).await < number {
                yield_now().await;
            }
        };
        writes += 1;
        lost += u32::from(timeout(LOST_AFTER, arrival).await.is_err());
    }
    reader.abort();
    assert!(reader.await.unwrap_err().is_cancelled());
    (writes, lost)
}

pub fn latency(title: &str) {
    let mut times = [Vec::new(), Vec::new()];
    block_on(async {
        let fleet = Fleet::start().await;
        for _ in 0..400 / SHRINK {
            for (node, times) in [&fleet.holder, &fleet.follower].into_iter().zip(&mut times) {
                // So that each change meets an idle feed.
                sleep(Duration::from_millis(fastrand::u64(2..6))).await;
                times.push(fleet.probe(node).await);
            }
        }
    });
    println!(
        "{:<44}{:>10}{:>10}",
        format!("{title}, in ms"),
        "median",
        "99th"
    );
    for (name, mut times) in ["The slot's holder", "Another instance"]
        .into_iter()
        .zip(times)
    {
        let [median, tail] = [0.5, 0.99].map(|share| percentile(&mut times, share));
        println!("  {name:<42}{median:>10.2}{tail:>10.2}");
    }
}

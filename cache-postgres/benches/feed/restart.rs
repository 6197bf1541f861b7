//! Every instance is replaced, while rows change. Redis and PostgreSQL stay up.

use testkit::Server;

use crate::{
    SHRINK, block_on,
    fleet::{Node, Table::Items, database, loads, pool},
};

const INSTANCES: usize = 3;
const CACHED: i32 = 1000 / SHRINK;
/// The rows that change each time that instances are down.
const CHANGED: i32 = 10;
const BOUNDED: &str = "max_slot_wal_keep_size = 1GB";

pub fn restarts(title: &str) {
    let title = format!("{title}, {CACHED} values");
    println!(
        "{title:<44}{:>10}{:>10}{:>10}{:>10}",
        "changed", "reads", "stale", "loads"
    );
    block_on(restart("Permanent slot, one at a time", BOUNDED, 1));
    block_on(restart("Permanent slot, all at once", BOUNDED, INSTANCES));
    block_on(restart("Temporary slot, one at a time", "", 1));
}

/// A new instance reads every value as soon as it has started. At the end, all do so again.
async fn restart(name: &str, config: &str, at_once: usize) {
    let postgres = database(config);
    let redis = Server::start();
    let outside = pool(&postgres).await;
    let mut old = Vec::new();
    for _ in 0..INSTANCES {
        let node = Node::start(&postgres, Some(&redis)).await;
        node.read_all(Items, 0..CACHED).await;
        old.push(node);
    }

    let before = loads();
    let mut new = Vec::new();
    let mut changed = 0;
    let mut stale = 0;
    while !old.is_empty() {
        // The slot's holder goes first, which is the worst order.
        old.sort_by_cached_key(Node::is_holder);
        for _ in 0..at_once {
            old.pop().unwrap().stop().await;
        }
        for _ in 0..CHANGED {
            Items.update(&outside, changed).await;
            changed += 1;
        }
        for _ in 0..at_once {
            let node = Node::start(&postgres, Some(&redis)).await;
            stale += node.count_stale(Items, 0..CACHED).await;
            new.push(node);
        }
    }
    for node in &new {
        stale += node.count_stale(Items, 0..CACHED).await;
    }
    let reads = 2 * INSTANCES as i32 * CACHED;
    println!(
        "  {name:<42}{changed:>10}{reads:>10}{stale:>10}{:>10}",
        loads() - before
    );
}

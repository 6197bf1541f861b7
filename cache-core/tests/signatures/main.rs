//! `#[cached]` on the signatures that real services have.
//!
//! The lints below are a test too: the expansion must trip none of them.

#![deny(warnings, unused_qualifications, unused_results, clippy::pedantic)]

mod arguments;
mod background;
mod batch;
mod bodies;
mod generics;
mod invalidates;
mod methods;
mod names;
mod options;
mod plain;
mod results;
mod stacking;
mod tags;
mod task_locals;

use std::{cell::Cell, time::Duration};

use cache_core::Instance;

thread_local!(static LOADS: Cell<u32> = const { Cell::new(0) });

/// Counts a load, and returns its number.
fn load() -> u32 {
    LOADS.set(loads() + 1);
    loads()
}

fn loads() -> u32 {
    LOADS.get()
}

/// Gives this thread an instance and a load count of its own.
fn isolate() -> impl Sized {
    LOADS.set(0);
    Instance::for_test().enter()
}

fn advance(seconds: u64) {
    Instance::current().advance(Duration::from_secs(seconds));
}

/// Runs the tasks behind the calls. The runtime has one thread, and no test load waits for long.
async fn settle() {
    for _ in 0..50 {
        tokio::task::yield_now().await;
    }
}

fn assert_send<T: Send>(value: T) -> T {
    value
}

/// Checks that a function with `ttl = 10` and `stale`, which returns [`load`], is refreshed.
async fn assert_refreshes(mut call: impl AsyncFnMut() -> u32) {
    let first = call().await;
    advance(11);
    assert_eq!(call().await, first, "the stale value");
    settle().await;
    assert_eq!(loads(), first + 1, "one refresh");
    assert_eq!(call().await, first + 1, "the refreshed value");
}

//! Builds of one program, one after another. A process takes only one function for each `name`,
//! so each build is this test's binary, run again to call one of them.

use std::{collections::HashMap, env, io, process::Command, time::Duration};

use cache_core::cached;
use testkit::Server;

use crate::app::patient;

#[cached(ttl = 600, name = "price", skip(origin))]
async fn first(origin: u32) -> u32 {
    origin
}

/// Neither the name nor a comment is part of the text.
#[cached(ttl = 600, name = "price", skip(origin))]
async fn renamed(origin: u32) -> u32 {
    // As before.
    origin
}

#[cached(ttl = 600, name = "price", skip(origin))]
async fn edited(origin: u32) -> u32 {
    origin.min(1000)
}

#[tokio::test]
async fn a_change_to_a_functions_text_retires_its_entries() {
    if let Ok(order) = env::var("DEPLOY") {
        return run_build(&order).await;
    }
    deploy(&[
        ("first", 1),
        ("first", 1),
        ("renamed", 1),
        ("edited", 4),
        ("edited", 4),
        ("first", 6),
    ]);
}

/// Its text is the same in every build.
#[cached(ttl = 600, skip(price))]
async fn bill(price: impl Future<Output = u32>) -> u32 {
    price.await
}

#[test]
fn a_change_to_an_inner_functions_text_retires_the_outer_value() {
    deploy(&[
        ("bill-of-first", 1),
        ("bill-of-edited", 2),
        ("bill-of-first", 3),
    ]);
}

#[test]
fn a_process_that_has_used_the_same_inner_function_takes_the_outer_value() {
    deploy(&[("bill-of-first", 1), ("first-and-bill", 1)]);
}

#[test]
fn the_version_of_a_build_retires_every_entry() {
    deploy(&[("first@a", 1), ("first@a", 1), ("first@b", 3), ("first", 4)]);
}

/// Defines functions that differ only in these options.
macro_rules! builds {
    ($($build:ident($($options:tt)*);)*) => {$(
        #[cached(name = "price", skip(origin), $($options)*)]
        async fn $build(origin: u32, ids: &[u8]) -> io::Result<HashMap<u8, u32>> {
            Ok(ids.iter().map(|id| (*id, origin)).collect())
        }
    )*};
}

builds! {
    untuned(batch, ttl = 600, stale_if_error = 60);
    tuned(
        batch = 100,
        stale_if_error = "1m", ttl = "10m", max_loads = 4, capacity = 50, weigh = |_| 2,
        timeout = 20, soft_timeout = 10, takeover_after = 60, audit = 0.001, l1_ttl = 5, max_lag = 9,
        window = "1ms", detach, early_refresh, error_ttl = 1, codec = msgpack, no_handle,
    );
    without_l1(batch, ttl = 600, stale_if_error = 60, tiers = l2);
    shorter(batch, ttl = 500, stale_if_error = 60);
    capped(batch, ttl = 500, stale_if_error = 60, max_age = |_| Duration::from_secs(400));
    tagged(batch, ttl = 500, stale_if_error = 60, tags = ["prices"]);
    versioned(batch, ttl = 500, stale_if_error = 60, version = 2);
}

#[test]
fn tuning_an_option_keeps_entries_unless_it_bears_on_their_value_or_life() {
    deploy(&[
        ("untuned", 1),
        ("tuned", 1),
        ("without_l1", 1),
        ("shorter", 4),
        ("capped", 5),
        ("shorter", 6),
        ("tagged", 7),
        ("shorter", 8),
        ("versioned", 9),
    ]);
}

/// Runs each build in turn. The origin counts up from 1, and each build must get the given price.
fn deploy(builds: &[(&str, u32)]) {
    let server = Server::start();
    for (origin, (build, expected)) in (1..).zip(builds) {
        let output = Command::new(env::current_exe().unwrap())
            .args(["a_change_to_a_functions_text", "--nocapture"])
            .env("DEPLOY", format!("{} {build} {origin}", server.url()))
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        let is_right = printed.contains(&format!("price: {expected}\n"));
        assert!(is_right, "build {origin}, {build}: {output:?}");
    }
}

async fn run_build(order: &str) {
    let [url, build, origin] = order.split(' ').collect::<Vec<_>>()[..] else {
        panic!("DEPLOY is not `url build origin`");
    };
    let (build, version) = build.split_once('@').unwrap_or((build, ""));
    patient(url).version(version).install().await.unwrap();
    let origin = origin.parse().unwrap();
    let price = match build {
        "first" => first(origin).await,
        "renamed" => renamed(origin).await,
        "edited" => edited(origin).await,
        "bill-of-first" => bill(first(origin)).await,
        "bill-of-edited" => bill(edited(origin)).await,
        "first-and-bill" => {
            first(origin).await;
            bill(async { origin }).await
        }
        "untuned" => untuned(origin, &[0]).await.unwrap()[&0],
        "tuned" => tuned(origin, &[0]).await.unwrap()[&0],
        "without_l1" => without_l1(origin, &[0]).await.unwrap()[&0],
        "shorter" => shorter(origin, &[0]).await.unwrap()[&0],
        "capped" => capped(origin, &[0]).await.unwrap()[&0],
        "tagged" => tagged(origin, &[0]).await.unwrap()[&0],
        "versioned" => versioned(origin, &[0]).await.unwrap()[&0],
        _ => panic!("there is no build {build:?}"),
    };
    println!("price: {price}");
}

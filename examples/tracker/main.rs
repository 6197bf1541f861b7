//! An issue tracker for many tenants, whose cache PostgreSQL invalidates. It has no tags, and no
//! annotation on any write. Start reading at `service/queries.rs`.
//!
//! ```sh
//! cargo run --example tracker --features postgres            # changes rows, and shows what reloads
//! cargo run --example tracker --features postgres -- loads   # counts loads in a seeded workload
//! ```
//!
//! Both start a PostgreSQL and a Redis of their own, so those must be installed.

mod demo;
mod loads;
mod servers;
mod service;

use std::env;

use anyhow::{Result, bail};

/// What a request asks for. `Home` has a user's id.
#[derive(Clone, Copy, Debug)]
enum Page {
    Home(i64),
    Project(i64),
    Issue(i64),
    Search(&'static str),
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        [] => demo::run().await,
        ["loads"] => loads::run(1).await,
        ["loads", seed] => loads::run(seed.parse()?).await,
        _ => bail!("usage: tracker [loads [SEED]]"),
    }
}

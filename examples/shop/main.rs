//! A shop whose pages are built from cached parts. A write reloads only what it has changed.
//! Start reading at `catalog.rs`.
//!
//! ```sh
//! cargo run --example shop
//! REDIS_URL=redis://127.0.0.1 cargo run --example shop   # one instance writes, another reads
//! ```

mod catalog;
mod routes;
#[cfg(test)]
mod tests;

use std::env;

use anyhow::Result;
use cache_core::Instance;
use examples::{Db, Service};
use routes::routes;

const SCHEMA: &str = include_str!("schema.sql");
const PAGES: [&str; 5] = [
    "/products/1",
    "/products/2",
    "/products/3",
    "/search/tea",
    "/search/cocoa",
];
const WRITES: [&str; 3] = [
    "/products/1/price/450",
    "/products/2/rate/5",
    "/products/4/add/Mint tea/300",
];

#[tokio::main]
async fn main() -> Result<()> {
    let db = Db::with(SCHEMA)?;
    let start = async || {
        let instance = Instance::new();
        examples::install_redis_if_set(&instance).await?;
        Service::start(instance, routes(db.clone())).await
    };
    let writer = &start().await?;
    let reader = if env::var("REDIS_URL").is_ok() {
        println!("One instance takes the writes, and another the reads.\n");
        &start().await?
    } else {
        println!("Set REDIS_URL to write on one instance and read on another.\n");
        writer
    };

    browse(reader, &db).await?.print("A first visit");
    browse(reader, &db).await?.print("A second visit");
    for write in WRITES {
        writer.post(write).await?;
        let visit = browse(reader, &db).await?;
        visit.print(&format!("A visit after POST {write}"));
    }
    Ok(())
}

/// What it took to show every page once.
struct Visit {
    /// The path and the text of each page that was not in the cache.
    reloaded: Vec<(&'static str, String)>,
    /// The function of each entry that was loaded, be it a page or a part of one.
    entries: Vec<String>,
    queries: usize,
}

async fn browse(shop: &Service, db: &Db) -> Result<Visit> {
    let (earlier, before) = (db.queries(), shop.instance.report());
    let mut reloaded = Vec::new();
    for path in PAGES {
        let response = shop.get(path).await?;
        if response.headers()["x-cache"] == "MISS" {
            reloaded.push((path, response.text().await?));
        }
    }
    let mut entries = Vec::new();
    for now in shop.instance.report().iter() {
        let then = before.iter().find(|then| then.name == now.name);
        let name = now.name.trim_start_matches("shop::catalog::");
        entries.extend((then.map_or(0, |then| then.loads)..now.loads).map(|_| name.to_owned()));
    }
    Ok(Visit {
        reloaded,
        entries,
        queries: db.queries() - earlier,
    })
}

impl Visit {
    fn print(&self, title: &str) {
        println!("{title}");
        for (path, text) in &self.reloaded {
            println!("  {path:15}{text}");
        }
        println!("  hits:          {}", PAGES.len() - self.reloaded.len());
        println!("  loaded:        [{}]", self.entries.join(", "));
        println!("  queries:       {}\n", self.queries);
    }
}

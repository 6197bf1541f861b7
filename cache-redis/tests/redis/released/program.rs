//! A program that compiles against version 0.1.0 too. `recording.txt` shows what it did there.

use std::{
    convert::Infallible,
    hash::{Hash, Hasher},
    time::Duration,
};

use cache_core::{Updates, WriteBehind, cached, invalidate_tag, named};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Query {
    org: u32,
    text: String,
}

pub fn query() -> Query {
    Query {
        org: 7,
        text: "tea {50%} é".into(),
    }
}

/// Equal keys of this type can serialise differently.
#[derive(Clone, Serialize, Deserialize)]
struct Email(String);

impl PartialEq for Email {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl Eq for Email {}

impl Hash for Email {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_ascii_lowercase().hash(state);
    }
}

// The recorded entry must not expire.
#[cached(ttl = 2_000_000_000, skip(origin), name = "row", tags = ["row:{id}"])]
pub async fn row(origin: u64, id: u64) -> u64 {
    origin
}

#[cached(ttl = 600, skip(origin))]
async fn search(origin: u64, query: &Query, page: Option<u8>) -> u64 {
    origin
}

#[cached(ttl = 600, skip(origin), name = "text", tags = ["text:{text}"])]
async fn text(origin: u64, text: &str) -> u64 {
    origin
}

#[cached(ttl = 600, skip(origin), name = "user")]
async fn user(origin: u64, email: Email) -> u64 {
    origin
}

#[cached(ttl = 600, skip(origin), name = "generic")]
async fn generic<T: From<u8> + Into<u64> + 'static>(origin: u64, id: u64) -> u64 {
    origin + T::from(0).into()
}

/// It is loaded again only if L1 was emptied.
#[cached(ttl = 600, skip(origin), tiers = l1)]
async fn bystander(origin: u64) -> u64 {
    origin
}

/// Reads every entry, and names those that gave `origin`.
pub async fn entries_with(origin: u64) -> Vec<&'static str> {
    let entries = [
        ("row 1", row(origin, 1).await),
        ("row 2", row(origin, 2).await),
        ("search", search(origin, &query(), Some(2)).await),
        ("long text", text(origin, &"x".repeat(300)).await),
        ("user", user(origin, Email("Ann@b".into())).await),
        ("generic", generic::<u8>(origin, 1).await),
        ("bystander", bystander(origin).await),
    ];
    let found = entries.into_iter().filter(|(_, value)| *value == origin);
    found.map(|(name, _)| name).collect()
}

/// Each invalidation, with the entries that it covers.
pub const STEPS: [(&str, &[&str]); 11] = [
    ("key", &["row 1"]),
    ("tag", &["row 2"]),
    ("function", &["row 1", "row 2"]),
    ("write through", &["row 1"]),
    ("named key", &["row 2"]),
    ("struct key", &["search"]),
    ("long key", &["long text"]),
    ("long tag", &["long text"]),
    ("key with its own Eq", &["user"]),
    ("generic key", &["generic"]),
    ("named generic key", &["generic"]),
];

pub async fn run(step: &str, origin: u64) {
    let long = "x".repeat(300);
    let sent = match step {
        "key" => row_cache().invalidate(&1).await,
        "tag" => invalidate_tag("row:2").await,
        "function" => row_cache().invalidate_all().await,
        "write through" => {
            row_cache().write_through(&1, async { origin }).await;
            return;
        }
        "named key" => named("row").invalidate(&2_u64).await,
        "struct key" => search_cache().invalidate(&(query(), Some(2))).await,
        "long key" => text_cache().invalidate(&long).await,
        "long tag" => invalidate_tag(&format!("text:{long}")).await,
        "key with its own Eq" => user_cache().invalidate(&Email("Ann@b".into())).await,
        "generic key" => generic_cache::<u8>().invalidate(&1).await,
        "named generic key" => named("generic").invalidate(&1_u64).await,
        _ => panic!("there is no step {step:?}"),
    };
    sent.unwrap();
}

/// Large enough to be compressed, if it were an entry.
pub fn update() -> Vec<u8> {
    vec![b'a'; 1100]
}

/// It delivers only when it is flushed.
pub fn journal(delivered: UnboundedSender<(Query, Vec<u8>)>) -> WriteBehind<Query, Vec<u8>> {
    let sink = move |updates: Updates<Query, Vec<u8>>| {
        for update in updates.merged() {
            _ = delivered.send(update);
        }
        async { Ok::<_, Infallible>(()) }
    };
    let merge = |all: &mut Vec<u8>, more| all.extend(more);
    let journal = WriteBehind::builder("notes", merge, sink);
    journal.max_delay(Duration::from_secs(600)).start().unwrap()
}

//! The expansion needs no other dependency, no newer edition and no relaxed lint.

#![deny(warnings, missing_docs, unreachable_pub, clippy::pedantic)]
#![forbid(unsafe_code)]

use std::{collections::HashMap, fmt::Display};

use renamed::{cached, invalidates};

/// A free function, with a name that edition 2024 reserves.
#[cached(crate = renamed, ttl = 60, skip(unit), tags = ["gen:{gen}"])]
pub async fn label(gen: u8, unit: impl Display) -> String {
    format!("{gen}{unit}")
}

/// Has methods.
#[derive(Clone)]
pub struct Text;

impl Text {
    /// Recursive and refreshed, so it returns an `impl Future` that must capture both borrows.
    #[cached(crate = "::renamed", ttl = 60, stale = 60, skip(self))]
    pub async fn length(&self, text: &str) -> usize {
        match text.get(1..) {
            Some(rest) => self.length(rest).await + 1,
            None => 0,
        }
    }

    /// A batch.
    #[cached(crate = renamed, ttl = 60, stale = 60, batch)]
    pub async fn doubles(ids: &[u8]) -> HashMap<u8, u8> {
        ids.iter().map(|id| (*id, id * 2)).collect()
    }
}

/// Not async, with a part that is evaluated again behind the call.
#[cached(crate = renamed, ttl = 60, stale = 60, key(length: usize = text.len()))]
#[must_use]
pub fn upper(text: &str) -> String {
    text.to_uppercase()
}

/// A write.
///
/// # Errors
///
/// If `text` is too long.
#[invalidates(crate = renamed, keys = [upper(text, text.len())], tags = ["gen:{gen}"], all = [Text::doubles])]
pub async fn write(gen: u8, text: &str) -> Result<u8, Box<dyn std::error::Error>> {
    Ok(gen + Text.length(text).await.to_string().parse::<u8>()?)
}

#[cfg(test)]
#[tokio::test]
async fn each_function_is_cached() {
    assert_eq!([label(1, 'm').await, label(1, "s").await], ["1m", "1m"]);
    assert_eq!(Text.length("abc").await, 3);
    assert_eq!(Text::length_cache().peek("bc"), Some(2));
    assert_eq!(Text::doubles(&[2]).await, [(2, 4)].into());
    assert_eq!(Text::doubles_cache().peek(&2), Some(Some(4)));
    assert_eq!(upper("a"), "A");
    assert_eq!(write(1, "a").await.unwrap(), 2);
    assert_eq!(upper_cache().peek(&("a", 1)), None);
}

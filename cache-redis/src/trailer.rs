//! What follows an entry's bytes in Redis.
//!
//! The last eight bytes are its expiry by the server's clock, which `end_lease.lua` adds. In a
//! Cluster, the history and the [shards](crate::history::Histories::shards) that it was stored
//! under come before them, so that it can stay a hit when its slot moves.

use std::time::Duration;

use cache_core::l2::Snapshot;
use redis::Value;

use crate::namespace::Namespace;

impl Namespace {
    pub fn trailer_len(&self) -> usize {
        if self.router.is_cluster() { 24 } else { 8 }
    }

    /// All but the expiry, for an entry that is about to be stored in `slot`.
    pub fn trailer(&self, slot: u16) -> Vec<u8> {
        if !self.router.is_cluster() {
            return Vec::new();
        }
        let identity = self
            .router
            .node(slot)
            .ok()
            .and_then(|node| node.status.identity());
        let history = identity.and_then(|identity| self.histories.get(identity.id, false));
        let origin = history.map_or([0; 2], |history| [history, self.histories.shards()]);
        origin.map(u64::to_le_bytes).concat()
    }

    /// The entry in `stored`, as read at `server_time` from a server with this history.
    pub fn open_entry(
        &self,
        stored: Value,
        mut history: u64,
        server_time: Option<u64>,
    ) -> Snapshot {
        let mut entry = match stored {
            Value::BulkString(bytes) if bytes.len() >= self.trailer_len() => bytes,
            _ => {
                return Snapshot {
                    history,
                    ..Snapshot::default()
                };
            }
        };
        let mut pop = || {
            let number = entry
                .last_chunk()
                .map_or(0, |bytes| u64::from_le_bytes(*bytes));
            entry.truncate(entry.len().saturating_sub(8));
            number
        };
        let expiry = pop();
        if self.router.is_cluster() {
            let (shards, stored_under) = (pop(), pop());
            if stored_under != history && self.histories.is_among(history, shards) {
                history = stored_under;
            }
        }
        let remaining =
            Duration::from_millis(server_time.map_or(0, |now| expiry.saturating_sub(now)));
        Snapshot {
            entry,
            remaining,
            history,
            ..Snapshot::default()
        }
    }
}

//! The queue of a write-behind buffer.

use std::collections::VecDeque;

use cache_core::l2::{Backlog, Take, Taken};
use tokio::time::Instant;

pub(super) struct Queue {
    source: String,
    updates: VecDeque<Update>,
    last_id: u64,
    /// The consumer that holds updates, and when it was last heard from.
    holder: Option<(u64, Instant)>,
}

struct Update {
    id: u64,
    bytes: Vec<u8>,
    at: Instant,
}

impl Queue {
    pub(super) fn new(source: String) -> Self {
        Self {
            source,
            updates: VecDeque::new(),
            last_id: 0,
            holder: None,
        }
    }

    pub(super) fn append(&mut self, bytes: Vec<u8>, capacity: usize) -> bool {
        let has_room = self.updates.len() < capacity;
        if has_room {
            self.last_id += 1;
            let id = self.last_id;
            let at = Instant::now();
            self.updates.push_back(Update { id, bytes, at });
        }
        has_room
    }

    pub(super) fn take(&mut self, request: Take) -> Taken {
        let oldest = self.updates.front();
        let newest = self.updates.back();
        let is_busy = self.holder.is_some_and(|(holder, heard)| {
            holder != request.consumer && heard.elapsed() < request.idle
        });
        let is_due = self.updates.len() >= request.size
            || oldest.is_some_and(|oldest| oldest.at.elapsed() >= request.age);
        let size = if is_due && !is_busy { request.size } else { 0 };
        let updates = self.updates.iter().take(size);
        let updates: Vec<_> = updates
            .map(|update| (update.id, update.bytes.clone()))
            .collect();
        if !updates.is_empty() {
            self.holder = Some((request.consumer, Instant::now()));
        }
        let backlog = Backlog {
            len: self.updates.len(),
            first: oldest.map_or(0, |update| update.id),
            last: newest.map_or(0, |update| update.id),
        };
        Taken {
            source: self.source.clone(),
            updates,
            backlog,
        }
    }

    pub(super) fn keep(&mut self, consumer: u64) {
        if let Some((_, heard)) = self
            .holder
            .as_mut()
            .filter(|(holder, _)| *holder == consumer)
        {
            *heard = Instant::now();
        }
    }

    pub(super) fn acknowledge(&mut self, consumer: u64, source: &str, through: u64) {
        if source == self.source {
            self.updates.retain(|update| update.id > through);
        }
        self.holder.take_if(|(holder, _)| *holder == consumer);
    }
}

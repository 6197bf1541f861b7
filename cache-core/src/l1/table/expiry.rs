//! Finds the entries whose time is up, without looking at many others.
//!
//! For each block of offsets it keeps a time before which none of them is due. That takes almost no
//! memory, and an entry that is evicted first needs no bookkeeping.

use std::ops::Range;

use crate::base::clock::Time;

const BLOCK: usize = 32;

pub(super) struct Expiry {
    blocks: Vec<Time>,
    /// No block is due before this.
    first: Time,
}

impl Expiry {
    pub fn new() -> Self {
        Self {
            blocks: Vec::new(),
            first: Time::NEVER,
        }
    }

    pub fn first(&self) -> Time {
        self.first
    }

    /// Notes that the entry in `offset` is due `at` this time.
    pub fn note(&mut self, offset: usize, at: Time) {
        match self.blocks.get_mut(offset / BLOCK) {
            Some(block) => *block = at.min(*block),
            None => self.blocks.push(at),
        }
        self.first = self.first.min(at);
    }

    pub fn make_all_due(&mut self) {
        self.blocks.fill(Time(0));
        self.first = Time(0);
    }

    /// Some of the `len` offsets that may be due. The caller must [`note`](Self::note) those it keeps.
    pub fn take_due(&mut self, now: Time, len: usize) -> Option<Range<usize>> {
        if now < self.first {
            return None;
        }
        self.blocks.truncate(len.div_ceil(BLOCK));
        // From the end, where a removal moves no other entry.
        let Some(block) = self.blocks.iter().rposition(|due| *due <= now) else {
            self.first = self.blocks.iter().copied().min().unwrap_or(Time::NEVER);
            return None;
        };
        self.blocks[block] = Time::NEVER;
        Some(block * BLOCK..len.min((block + 1) * BLOCK))
    }
}

//! Guesses how large a function's entries are, so that a burst of reads can't ask for more bytes
//! than Redis can send at once.

use std::{
    hash::BuildHasher,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

/// The guess until entries have been seen.
const UNKNOWN: usize = 1 << 20;
/// This also bounds the number of entries that are being read.
const LEAST: usize = 4 << 10;

/// Functions with the same hash share a guess.
pub struct Sizes {
    hasher: foldhash::fast::RandomState,
    guesses: Box<[AtomicUsize]>,
}

/// Names one function's guess.
#[derive(Clone, Copy, PartialEq)]
pub struct SizeHint(usize);

impl Default for Sizes {
    fn default() -> Self {
        Self {
            hasher: Default::default(),
            guesses: (0..4096).map(|_| UNKNOWN.into()).collect(),
        }
    }
}

impl Sizes {
    pub fn hint(&self, function: &str) -> SizeHint {
        SizeHint(self.hasher.hash_one(function) as usize % self.guesses.len())
    }

    pub fn guess(&self, hint: SizeHint) -> usize {
        self.guesses[hint.0].load(Relaxed)
    }

    /// A guess rises at once, and falls by a quarter for each smaller entry.
    pub fn learn(&self, hint: SizeHint, entries: usize, largest: usize) {
        let old = self.guess(hint);
        let fallen = (0..entries.min(32)).fold(old, |guess, _| guess - guess / 4);
        let new = fallen.max(largest).max(LEAST);
        if new != old {
            self.guesses[hint.0].store(new, Relaxed);
        }
    }
}

//! Guesses how large a function's entries are, so that a burst of reads can't ask for more bytes
//! than Redis can send at once.

use std::{
    hash::BuildHasher,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

/// The guess until entries have been seen.
const UNKNOWN: usize = 1 << 20;
/// This also bounds the number of entries that are being read.
const LEAST: usize = 4 << 10;
const GUESSES: usize = 4096;

/// Functions with the same hash share a guess.
pub struct Sizes {
    hasher: foldhash::fast::RandomState,
    guesses: Box<[Guess]>,
}

struct Guess {
    bytes: AtomicUsize,
    has_seen_entry: AtomicBool,
}

/// Names one function's guess.
#[derive(Clone, Copy, PartialEq)]
pub struct SizeHint(usize);

impl Default for Sizes {
    fn default() -> Self {
        let unknown = |_| Guess {
            bytes: UNKNOWN.into(),
            has_seen_entry: false.into(),
        };
        Self {
            hasher: Default::default(),
            guesses: (0..GUESSES).map(unknown).collect(),
        }
    }
}

impl Sizes {
    pub fn hint(&self, function: &str) -> SizeHint {
        SizeHint(self.hasher.hash_one(function) as usize % GUESSES)
    }

    pub fn guess(&self, hint: SizeHint) -> usize {
        self.guesses[hint.0].bytes.load(Relaxed)
    }

    /// A guess rises at once, and falls by a quarter for each smaller entry. A miss lowers it only
    /// until an entry has been seen.
    pub fn learn(&self, hint: SizeHint, entries: usize, largest: usize) {
        let guess = &self.guesses[hint.0];
        let has_seen_entry = guess.has_seen_entry.load(Relaxed);
        if largest == 0 && has_seen_entry {
            return;
        }
        // All threads read these words, so each is written only if it changes.
        if largest > 0 && !has_seen_entry {
            guess.has_seen_entry.store(true, Relaxed);
        }
        let old = guess.bytes.load(Relaxed);
        let mut fallen = old;
        for _ in 0..entries.min(32) {
            fallen -= fallen / 4;
        }
        let new = fallen.max(largest).max(LEAST);
        if new != old {
            guess.bytes.store(new, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misses_say_nothing_once_an_entry_has_been_seen() {
        let sizes = Sizes::default();
        let hint = sizes.hint("report");
        sizes.learn(hint, 32, 0);
        assert_eq!(sizes.guess(hint), LEAST);
        sizes.learn(hint, 1, 500_000);
        sizes.learn(hint, 32, 0);
        assert_eq!(sizes.guess(hint), 500_000);
    }
}

//! Remembers which keys were evicted lately, from which queue, and how long ago.
//!
//! It is approximate, to take only eight bytes for each entry of the shard. A mistake costs no more
//! than a worse choice of what to evict.

/// A ghost is one word: a fingerprint of the hash, its queue, and that queue's count of evictions.
const COUNT_BITS: u32 = 13;
const COUNT: u32 = (1 << COUNT_BITS) - 1;
const FROM_MAIN: u32 = 1 << COUNT_BITS;
const FINGERPRINT: u32 = !(FROM_MAIN | COUNT);

/// With this many, what a tiny cache evicts does not depend on the seed of its hashes.
const FEWEST_BUCKETS: usize = 64;

type Bucket = [u32; 4];

#[derive(Default)]
pub(super) struct Ghosts {
    buckets: Box<[Bucket]>,
    /// From the new queue and from the main queue.
    evictions: [u32; 2],
    /// The low bits of a count that a ghost leaves out, so that it takes long to wrap around.
    shift: u32,
}

pub(super) struct Ghost {
    pub is_from_main: bool,
    /// How many evictions from its queue came after it.
    pub age: usize,
}

impl Ghosts {
    /// `entries` is how many the shard holds.
    pub fn add(&mut self, hash: u32, is_from_main: bool, entries: usize) {
        let wanted = (entries / 2).max(FEWEST_BUCKETS);
        if self.buckets.len() < wanted - wanted / 3 || self.buckets.len() > 2 * wanted {
            self.buckets = vec![Bucket::default(); wanted].into();
            self.shift = (entries >> (COUNT_BITS - 3)).max(1).ilog2();
        }
        let count = &mut self.evictions[usize::from(is_from_main)];
        *count = count.wrapping_add(1);
        let count = (*count >> self.shift) & COUNT;
        let word = fingerprint(hash) | if is_from_main { FROM_MAIN } else { 0 } | count;

        let at = self.bucket(hash);
        let age = |way: &usize| match self.buckets[at][*way] {
            0 => usize::MAX,
            word => self.read(word).age,
        };
        let oldest = (0..4).max_by_key(age).unwrap_or(0);
        self.buckets[at][oldest] = word;
    }

    pub fn take(&mut self, hash: u32) -> Option<Ghost> {
        let at = self.bucket(hash);
        let mut words = self.buckets.get_mut(at)?.iter_mut();
        let word = words.find(|word| **word & FINGERPRINT == fingerprint(hash))?;
        let word = std::mem::take(word);
        Some(self.read(word))
    }

    fn bucket(&self, hash: u32) -> usize {
        // The high bits chose the shard, so the others are mixed into them.
        let hash = hash.wrapping_mul(0x9e37_79b9);
        ((u64::from(hash) * self.buckets.len() as u64) >> 32) as usize
    }

    fn read(&self, word: u32) -> Ghost {
        let is_from_main = word & FROM_MAIN != 0;
        let count = self.evictions[usize::from(is_from_main)] >> self.shift;
        let age = (count.wrapping_sub(word) & COUNT) << self.shift;
        Ghost {
            is_from_main,
            age: age as usize,
        }
    }
}

/// It is never zero, which is an empty place.
fn fingerprint(hash: u32) -> u32 {
    (hash << (COUNT_BITS + 1)).max(1 << (COUNT_BITS + 1))
}

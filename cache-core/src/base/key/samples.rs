//! Made-up keys, with what a `Hash` is apt to ignore: case, spaces, signs, order and affixes.
//!
//! Every process makes the same ones, so all come to the same verdict on a type.

use xxhash_rust::xxh3::xxh3_64;

use super::source::{Result, Source, Unfit};

/// A text is up to three of these.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "a", "Z", "Tea", "0", "007", "1.50", " ", "\t", "\r\n", "/", "\\", ".", "..", "-", "_", "+", "#",
    "@", "?a=1", "%41", "É", "e\u{301}", "ß", "www.", "https://", "0x", "A.b+c@Example.com",
    "!\"$&'()*,:;<=>[]^`{|}~", "a text that is long enough for a hash to leave out the end of it",
];

/// Past this many lists and variants a sample takes the smallest, so that a recursive type ends.
const FREE_CHOICES: u32 = 32;
/// A type whose first variant is the recursive one never ends.
const MOST_CHOICES: u32 = 128;

/// The source of one made-up key.
pub(super) struct Sample {
    state: u64,
    choices: u32,
}

impl Sample {
    pub fn new(number: u64) -> Self {
        Self {
            state: number,
            choices: 0,
        }
    }

    /// Not `fastrand`, whose numbers may change with its version.
    fn below(&mut self, bound: usize) -> usize {
        self.state = xxh3_64(&self.state.to_le_bytes());
        (self.state % bound.max(1) as u64) as usize
    }

    fn piece(&mut self) -> &'static str {
        PIECES[self.below(PIECES.len())]
    }

    fn choose(&mut self, count: usize) -> Result<usize> {
        self.choices += 1;
        match self.choices {
            ..FREE_CHOICES => Ok(self.below(count)),
            FREE_CHOICES..MOST_CHOICES => Ok(0),
            _ => Err(Unfit::Other),
        }
    }
}

impl Source for Sample {
    fn integer(&mut self, bytes: &mut [u8]) -> Result<()> {
        match self.below(8) {
            0 => bytes.fill(0),
            1 => bytes.fill(u8::MAX),
            _ => bytes.fill_with(|| self.below(256) as u8),
        }
        Ok(())
    }

    fn boolean(&mut self) -> Result<bool> {
        Ok(self.below(2) == 1)
    }

    fn character(&mut self) -> Result<char> {
        self.piece().chars().next().ok_or(Unfit::Other)
    }

    fn text(&mut self) -> Result<String> {
        let count = self.below(4);
        Ok((0..count).map(|_| self.piece()).collect())
    }

    /// As many as a `Uuid` takes.
    fn bytes(&mut self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; 16];
        self.integer(&mut bytes)?;
        Ok(bytes)
    }

    fn length(&mut self) -> Result<usize> {
        self.choose(4)
    }

    fn variant(&mut self, count: usize) -> Result<usize> {
        self.choose(count)
    }
}

//! Records what a key feeds to `Hash`, and reads that back as integers and text.
//!
//! The standard library does not promise what its types feed. If that changes, the key that is
//! read back differs from the original, and the original keeps its spelling tag.

use std::hash::Hasher;

use smallvec::SmallVec;

use super::source::{Result, Source, Unfit};

/// `str` writes this after its bytes. No UTF-8 contains it.
const END_OF_TEXT: u8 = 0xff;

#[derive(Default)]
pub(super) struct Hashed {
    bytes: SmallVec<[u8; 128]>,
    writes: SmallVec<[Write; 16]>,
    /// How many of the bytes have been read back.
    position: usize,
}

/// One call of the hasher.
#[derive(Clone, Copy)]
struct Write {
    end: usize,
    /// Lengths are written that way.
    is_usize: bool,
}

impl Hashed {
    fn record(&mut self, bytes: &[u8], is_usize: bool) {
        self.bytes.extend_from_slice(bytes);
        let end = self.bytes.len();
        self.writes.push(Write { end, is_usize });
    }

    fn rest(&self) -> &[u8] {
        &self.bytes[self.position..]
    }

    fn take(&mut self, count: usize) -> Result<&[u8]> {
        if count > self.rest().len() {
            return Err(Unfit::Other);
        }
        let start = self.position;
        self.position += count;
        Ok(&self.bytes[start..self.position])
    }

    fn take_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().or(Err(Unfit::Other))
    }

    /// The write that the next byte is from.
    fn next_write(&self) -> Result<Write> {
        let is_read = |write: &Write| write.end <= self.position;
        let index = self.writes.partition_point(is_read);
        self.writes.get(index).copied().ok_or(Unfit::Other)
    }
}

impl Hasher for Hashed {
    fn write(&mut self, bytes: &[u8]) {
        self.record(bytes, false);
    }

    fn write_usize(&mut self, number: usize) {
        self.record(&number.to_ne_bytes(), true);
    }

    fn write_isize(&mut self, number: isize) {
        self.record(&number.to_ne_bytes(), false);
    }

    fn finish(&self) -> u64 {
        0
    }
}

impl Source for Hashed {
    fn integer(&mut self, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(self.take(bytes.len())?);
        Ok(())
    }

    fn boolean(&mut self) -> Result<bool> {
        Ok(self.take_array()? != [0])
    }

    fn character(&mut self) -> Result<char> {
        let number = u32::from_ne_bytes(self.take_array()?);
        char::from_u32(number).ok_or(Unfit::Other)
    }

    fn text(&mut self) -> Result<String> {
        let end = self.rest().iter().position(|byte| *byte == END_OF_TEXT);
        let bytes = self.take(end.ok_or(Unfit::Other)?)?.to_vec();
        self.position += 1;
        String::from_utf8(bytes).or(Err(Unfit::Other))
    }

    /// A slice writes its length first. A `Uuid` does not.
    fn bytes(&mut self) -> Result<Vec<u8>> {
        let write = self.next_write()?;
        let length = if write.is_usize {
            self.length()?
        } else {
            write.end - self.position
        };
        Ok(self.take(length)?.to_vec())
    }

    fn length(&mut self) -> Result<usize> {
        let length = usize::from_ne_bytes(self.take_array()?);
        if length > self.rest().len() {
            return Err(Unfit::Other);
        }
        Ok(length)
    }

    /// An enum writes its discriminant in the width of its `repr`, unless it has only one variant.
    fn variant(&mut self, count: usize) -> Result<usize> {
        if count == 1 {
            return Ok(0);
        }
        let index = match self.next_write()?.end - self.position {
            1 => u8::from_ne_bytes(self.take_array()?).into(),
            2 => u16::from_ne_bytes(self.take_array()?).into(),
            4 => u32::from_ne_bytes(self.take_array()?).into(),
            _ => u64::from_ne_bytes(self.take_array()?),
        };
        index.try_into().or(Err(Unfit::Other))
    }

    /// An array writes its length first. A tuple does not, and serde does not tell them apart.
    fn open_tuple(&mut self, length: usize) {
        let is_usize = self.next_write().is_ok_and(|write| write.is_usize);
        if is_usize && self.rest().starts_with(&length.to_ne_bytes()) {
            self.position += size_of::<usize>();
        }
    }
}

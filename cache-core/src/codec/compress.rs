//! Large payloads are compressed with LZ4, if that makes them a good deal smaller.
//!
//! A compressed payload is a mark, the size of the plain one (4 bytes, little-endian) and a block.

use std::borrow::Cow;

use lz4_flex::block;

const MARK: u8 = b'z';
/// A smaller payload fits in one packet anyway.
const SMALLEST: usize = 1024;
/// No block of LZ4 expands by more.
const LARGEST_RATIO: usize = 255;

/// Replaces the payload at `start` with its compressed form, if that saves an eighth.
pub(super) fn compress(out: &mut Vec<u8>, start: usize) {
    let plain = &out[start..];
    let Ok(size) = u32::try_from(plain.len()) else {
        return;
    };
    if plain.len() < SMALLEST {
        return;
    }
    let block = block::compress(plain);
    if block.len() <= plain.len() - plain.len() / 8 {
        out.truncate(start);
        out.push(MARK);
        out.extend(size.to_le_bytes());
        out.extend(block);
    }
}

/// The plain payload, unless it is damaged or would decompress to more than `max_size` bytes.
pub(super) fn decompress(payload: &[u8], max_size: usize) -> Option<Cow<'_, [u8]>> {
    let Some(compressed) = payload.strip_prefix(&[MARK]) else {
        return Some(payload.into());
    };
    let (size, block) = compressed.split_first_chunk()?;
    let size = u32::from_le_bytes(*size) as usize;
    if size > max_size.min(block.len().saturating_mul(LARGEST_RATIO)) {
        return None;
    }
    let mut plain = vec![0; size];
    (block::decompress_into(block, &mut plain).ok()? == size).then_some(plain.into())
}

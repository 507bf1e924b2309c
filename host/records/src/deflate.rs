//! Compresses one block of a deflate stream by itself, so that blocks can go to different cores.

use std::io;

use zlib_rs::{Deflate, DeflateConfig, DeflateError, DeflateFlush, Strategy};

use super::effort::Effort;

/// How much of the block before it a block may refer to. Deflate allows twice this, which takes
/// longer to index and saves next to nothing.
const HISTORY_BYTES: usize = 16 << 10;

/// Blocks have one size, so a file's bytes depend neither on its batches nor on the threads.
const BLOCK_BYTES: usize = 128 << 10;

/// Level 6 takes up to half as long again, and saves under 1%.
const LEVEL: i32 = 5;

#[derive(Default)]
pub struct Block {
    /// The end of the block before, for this one to refer to, and then its own bytes.
    bytes: Vec<u8>,
    /// Where its own bytes start.
    start: usize,
}

impl Block {
    /// How many more bytes fill it.
    pub fn room(&self) -> usize {
        self.start + BLOCK_BYTES - self.bytes.len()
    }

    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Takes a full block, and leaves the start of the next.
    pub fn take(&mut self) -> Self {
        let mut bytes = Vec::with_capacity(HISTORY_BYTES + BLOCK_BYTES);
        bytes.extend_from_slice(&self.bytes[self.bytes.len() - HISTORY_BYTES..]);
        std::mem::replace(self, Self { bytes, start: HISTORY_BYTES })
    }

    /// The result ends on a byte boundary, so the results for a stream's blocks can be joined.
    pub fn compress(&self, is_last: bool) -> io::Result<Vec<u8>> {
        let (history, own) = self.bytes.split_at(self.start);
        // A short block is quick whatever the effort, and too short to judge.
        let effort =
            if own.len() < BLOCK_BYTES / 4 { Effort::Full } else { Effort::for_bytes(own) };
        let (level, strategy) = match effort {
            Effort::Store => (0, Strategy::Default),
            Effort::Huffman => (LEVEL, Strategy::HuffmanOnly),
            Effort::Full => (LEVEL, Strategy::Default),
        };
        // Negative bits ask for a stream without a header.
        let config = DeflateConfig { level, strategy, window_bits: -15, ..Default::default() };
        // A compressor that was reset still holds old bytes, which could sway its choice of matches,
        // so each block gets a new one. Its state is built on the stack.
        let mut deflate =
            stacker::maybe_grow(512 << 10, 1 << 20, || Deflate::new_with_config(config));
        let failed = |error: DeflateError| io::Error::other(error.as_str());
        if effort == Effort::Full && !history.is_empty() {
            deflate.set_dictionary(history).map_err(failed)?;
        }
        // The bound leaves out the few bytes of a flush.
        let mut out = vec![0; zlib_rs::compress_bound(own.len()) + 16];
        let flush = if is_last { DeflateFlush::Finish } else { DeflateFlush::SyncFlush };
        deflate.compress(own, &mut out, flush).map_err(failed)?;
        if deflate.total_out() == out.len() as u64 {
            return Err(io::Error::other("a compressed block outgrew its buffer"));
        }
        out.truncate(deflate.total_out() as usize);
        Ok(out)
    }
}

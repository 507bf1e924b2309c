//! Compresses a record file in stretches, so that it can be cut back to a checkpoint and continued.
//!
//! Each stretch of a gzip file is a member. A zlib file cannot have members, so its stretches are
//! deflate blocks that end on a byte boundary, with the running Adler-32 carried between them.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use callbox_core::data::Compression;

use super::deflate::Block;
use super::workers::{Pending, Workers};

const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const ZLIB_HEADER: [u8; 2] = [0x78, 0x9c];

/// Only what lasts between stretches is serialized.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Packer {
    compression: Compression,
    begun: bool,
    adler: u32,
    #[serde(skip)]
    stretch: Option<Box<Stretch>>,
    #[serde(skip)]
    workers: Workers,
}

#[derive(Default)]
struct Stretch {
    /// The block that is being filled.
    block: Block,
    /// The full blocks that are not yet written, in order.
    pending: VecDeque<Pending>,
    crc: flate2::Crc,
}

impl Packer {
    /// A packer that compresses on the caller's thread.
    pub fn new(compression: Compression) -> Self {
        Self::with_workers(compression, Workers::default())
    }

    pub fn with_workers(compression: Compression, workers: Workers) -> Self {
        Self { compression, begun: false, adler: 1, stretch: None, workers }
    }

    /// A packer that goes on from where this one last paused.
    pub fn at_rest(&self) -> Self {
        Self { stretch: None, workers: self.workers.clone(), ..*self }
    }

    pub fn write(&mut self, pieces: &[&[u8]], out: &mut dyn Write) -> io::Result<()> {
        if self.compression == Compression::None {
            return write_pieces(pieces, out);
        }
        pieces.iter().try_for_each(|piece| self.deflate(piece, out))
    }

    fn deflate(&mut self, mut frames: &[u8], out: &mut dyn Write) -> io::Result<()> {
        let mut stretch = self.take_stretch(out)?;
        if self.compression == Compression::Gzip {
            stretch.crc.update(frames);
        } else {
            self.adler = zlib_rs::adler32::adler32(self.adler, frames);
        }
        while let Some(filling) = frames.split_off(..stretch.block.room()) {
            stretch.block.extend(filling);
            stretch.pending.push_back(self.workers.compress(stretch.block.take()));
            stretch.write_pending(self.workers.backlog(), out)?;
        }
        stretch.block.extend(frames);
        self.stretch = Some(stretch);
        Ok(())
    }

    /// Ends the stretch, with all that was written in `out`.
    pub fn pause(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let Some(mut stretch) = self.stretch.take() else { return Ok(()) };
        if self.compression == Compression::Zlib {
            return stretch.end(false, out);
        }
        stretch.end(true, out)?;
        out.write_all(
            [stretch.crc.sum(), stretch.crc.amount()].map(u32::to_le_bytes).as_flattened(),
        )
    }

    pub fn finish(&mut self, out: &mut dyn Write) -> io::Result<()> {
        match self.compression {
            Compression::Zlib => {
                self.take_stretch(out)?.end(true, out)?;
                out.write_all(&self.adler.to_be_bytes())
            }
            // Even without records, a gzip file has a member.
            Compression::Gzip if !self.begun => {
                self.deflate(&[], out).and_then(|()| self.pause(out))
            }
            _ => self.pause(out),
        }
    }

    fn take_stretch(&mut self, out: &mut dyn Write) -> io::Result<Box<Stretch>> {
        if let Some(stretch) = self.stretch.take() {
            return Ok(stretch);
        }
        match self.compression {
            Compression::Gzip => out.write_all(&GZIP_HEADER)?,
            _ if !self.begun => out.write_all(&ZLIB_HEADER)?,
            _ => {}
        }
        self.begun = true;
        Ok(Box::default())
    }
}

impl Stretch {
    /// Writes the oldest blocks, waiting for each, until at most `backlog` are left.
    fn write_pending(&mut self, backlog: usize, out: &mut dyn Write) -> io::Result<()> {
        let excess = self.pending.len().saturating_sub(backlog);
        self.pending.drain(..excess).try_for_each(|block| out.write_all(&block.wait()?))
    }

    /// Writes all that is left. `is_last` also ends the deflate stream.
    fn end(&mut self, is_last: bool, out: &mut dyn Write) -> io::Result<()> {
        let last = self.block.compress(is_last)?;
        self.write_pending(0, out)?;
        out.write_all(&last)
    }
}

fn write_pieces(pieces: &[&[u8]], out: &mut dyn Write) -> io::Result<()> {
    // A lone piece may be empty, which the loop would take for a failed write.
    if let [whole] = pieces {
        return out.write_all(whole);
    }
    let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
    let mut left = &mut slices[..];
    while !left.is_empty() {
        match out.write_vectored(left) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut left, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

//! A file that only grows, so that a checkpoint need only note its length.

use std::fs::File;
use std::io::{self, Seek, Write};

use callbox_core::{IoContext, Result};
use callbox_records::Packer;

use crate::folder::LogMark;
use crate::storage::{FileEnd, Slot, Unsynced};

pub struct Log {
    pub slot: Slot,
    pub len: u64,
    /// Where it ended when it was last marked.
    end: FileEnd,
    packer: Option<Packer>,
    /// Open while there are writes that are not yet durable.
    file: Option<File>,
}

impl Log {
    pub fn open(slot: Slot, packer: Option<Packer>) -> Result<Self> {
        let mut log =
            Self { slot, len: 0, end: FileEnd { bytes: 0, tail: None }, packer, file: None };
        log.with_file(|file, _| file.seek(io::SeekFrom::End(0)).map(drop))?;
        log.slot.sync_parent()?;
        Ok(log)
    }

    pub fn resume(slot: Slot, mark: &LogMark) -> Self {
        Self { slot, len: mark.end.bytes, end: mark.end, packer: mark.clone().records, file: None }
    }

    pub fn write(&mut self, pieces: &[&[u8]]) -> Result {
        // A plain log may get a line at every step, and knows its length without asking the kernel.
        if let (Some(file), None) = (&mut self.file, &self.packer) {
            self.len += pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
            return write_all(file, pieces).to("write", &self.slot.path);
        }
        self.with_file(|file, packer| match packer {
            Some(packer) => packer.write(pieces, file),
            None => write_all(file, pieces),
        })
    }

    /// Says where it ends. That is durable once the file, which is added to `unsynced`, is synced.
    pub fn mark(&mut self, unsynced: &mut Vec<Unsynced>) -> Result<LogMark> {
        if self.file.is_some() {
            self.with_file(|file, packer| packer.map_or(Ok(()), |packer| packer.pause(file)))?;
            let path = self.slot.path.clone();
            unsynced.extend(self.file.take().map(|file| Unsynced { file, path }));
            self.end = FileEnd::of(&self.slot)?.unwrap_or(FileEnd { bytes: self.len, tail: None });
        }
        Ok(LogMark { end: self.end, records: self.packer.as_ref().map(Packer::at_rest) })
    }

    /// Ends a record file, durably.
    pub fn finish(&mut self) -> Result {
        self.with_file(|file, packer| {
            if let Some(packer) = packer {
                packer.finish(file)?;
            }
            crate::storage::sync_all(file)
        })
    }

    fn with_file(
        &mut self,
        work: impl FnOnce(&mut File, Option<&mut Packer>) -> io::Result<()>,
    ) -> Result {
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(self.slot.open_to_append()?),
        };
        work(file, self.packer.as_mut()).to("write", &self.slot.path)?;
        // The position stays at 0 until something has been appended.
        self.len = self.len.max(file.stream_position().to("write", &self.slot.path)?);
        Ok(())
    }
}

fn write_all(file: &mut File, pieces: &[&[u8]]) -> io::Result<()> {
    pieces.iter().try_for_each(|piece| file.write_all(piece))
}

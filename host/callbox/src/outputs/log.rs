//! A file that only grows, so that a checkpoint need only note its length.

use std::fs::File;
use std::io::{self, Seek, Write};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::IoContext;
use crate::storage::{Kind, Slot};
use crate::tfrecord::Packer;

/// Where a log ended at a checkpoint.
#[derive(Serialize, Deserialize)]
pub struct LogMark {
    pub bytes: u64,
    /// For an unfinished record file.
    #[serde(skip_serializing_if = "Option::is_none")]
    records: Option<Packer>,
}

impl LogMark {
    pub fn is_at(&self, slot: &Slot) -> bool {
        slot.kind().is_ok_and(|kind| kind == Some(Kind::File(self.bytes)))
    }
}

impl Clone for LogMark {
    fn clone(&self) -> Self {
        Self { bytes: self.bytes, records: self.records.as_ref().map(Packer::at_rest) }
    }
}

pub struct Log {
    pub slot: Slot,
    pub len: u64,
    packer: Option<Packer>,
    /// Open while there are writes that are not yet durable.
    file: Option<File>,
}

impl Log {
    pub fn open(slot: Slot, packer: Option<Packer>) -> Result<Self> {
        let mut log = Self { slot, len: 0, packer, file: None };
        log.with_file(|file, _| file.seek(io::SeekFrom::End(0)).map(drop))?;
        log.slot.sync_parent()?;
        Ok(log)
    }

    pub fn resume(slot: Slot, mark: &LogMark) -> Self {
        Self { slot, len: mark.bytes, packer: mark.clone().records, file: None }
    }

    pub fn write(&mut self, pieces: &[&[u8]]) -> Result {
        self.with_file(|file, packer| match packer {
            Some(packer) => packer.write(pieces, file),
            None => pieces.iter().try_for_each(|piece| file.write_all(piece)),
        })
    }

    /// Makes all that was written durable.
    pub fn settle(&mut self) -> Result<LogMark> {
        if self.file.is_some() {
            self.with_file(|file, packer| {
                packer.map(|packer| packer.pause(file)).transpose()?;
                file.sync_all()
            })?;
            self.file = None;
        }
        Ok(LogMark { bytes: self.len, records: self.packer.as_ref().map(Packer::at_rest) })
    }

    /// Ends a record file, durably.
    pub fn finish(&mut self) -> Result {
        self.with_file(|file, packer| {
            packer.map(|packer| packer.finish(file)).transpose()?;
            file.sync_all()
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

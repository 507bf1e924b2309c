//! A plugin's own files, under its quota.

use std::io::Write;

use super::{Disk, Log, Outputs};
use crate::Result;
use crate::config::Limit;
use crate::error::{Halt, IoContext};
use crate::request::FileRequest;
use crate::storage::{Change, Kind, Name};
use crate::tfrecord::{Compression, Packer};

impl Outputs {
    pub fn carry_out(
        &mut self,
        disk: &mut Disk,
        name: &Name,
        request: &FileRequest,
    ) -> Result<(), Halt> {
        disk.lease.check()?;
        match request {
            FileRequest::Append(data) => self.append(disk, name, None, &[data])?,
            FileRequest::AppendLive(data) => {
                let is_new = self.folder.kind(name)?.is_none();
                self.charge(
                    data.len() as u64,
                    if is_new { self.entries_to_make(name)? } else { 0 },
                )?;
                let slot = self.folder.make_way(name)?;
                slot.open_to_append()?.write_all(data).to("write", &slot.path)?;
            }
            FileRequest::WriteRecords(compression, frames) => {
                self.append(disk, &name.draft(), Some(*compression), &frames.pieces())?
            }
            FileRequest::FinishRecords(compression) => self.finish(disk, name, *compression)?,
            FileRequest::Publish(data) => {
                self.refund(name)?;
                self.charge(data.len() as u64, self.entries_to_make(name)?.max(1))?;
                let staged = disk.lease.scratch()?;
                staged.write(data)?;
                staged.sync()?;
                self.put(disk, name, &staged)?;
            }
            FileRequest::Remove => {
                self.refund(name)?;
                self.remove(disk, name)?;
            }
        }
        // Each journal entry is a file too, and creating and removing a file leaves two.
        Ok(self.limits.check(Limit::Files, self.changes / 2)?)
    }

    fn append(
        &mut self,
        disk: &mut Disk,
        name: &Name,
        records: Option<Compression>,
        pieces: &[&[u8]],
    ) -> Result<(), Halt> {
        let len = pieces.iter().map(|piece| piece.len() as u64).sum();
        self.charge(len, 0)?;
        let mut log = match self.logs.remove(name) {
            Some(log) => log,
            None => self.open_log(disk, name, records)?,
        };
        let before = log.len;
        log.write(pieces)?;
        // Compression may have made it smaller.
        if let Some((bytes, _)) = &mut self.used {
            *bytes = *bytes + (log.len - before) - len;
        }
        self.logs.insert(name.clone(), log);
        Ok(())
    }

    fn open_log(
        &mut self,
        disk: &mut Disk,
        name: &Name,
        records: Option<Compression>,
    ) -> Result<Log, Halt> {
        if self.logs.len() as u64 >= self.limits[Limit::Handles] {
            // A plain log can be opened again. An unfinished record file cannot.
            self.settle()?;
            self.logs.retain(|name, _| name.is_draft());
            self.limits.check(Limit::Handles, self.logs.len() as u64 + 1)?;
        }
        if records.is_some() {
            // What is here was left by a run that cannot be resumed.
            self.refund(name)?;
            self.remove(disk, name)?;
        }
        let slot = match self.folder.kind(name)? {
            None => {
                self.charge(0, self.entries_to_make(name)?)?;
                self.prepare(disk, name)?
            }
            Some(kind) => {
                if let Kind::File(len) = kind {
                    self.record(disk, name, Change::Grow { name: name.clone(), len })?;
                }
                self.folder.make_way(name)?
            }
        };
        Ok(Log::open(slot, records.map(Packer::new))?)
    }

    fn finish(
        &mut self,
        disk: &mut Disk,
        name: &Name,
        compression: Compression,
    ) -> Result<(), Halt> {
        let draft = name.draft();
        let mut log = match self.logs.remove(&draft) {
            Some(log) => log,
            None => self.open_log(disk, &draft, Some(compression))?,
        };
        let before = log.len;
        log.finish()?;
        self.refund(name)?;
        self.charge(log.len - before, 0)?;
        if self.folder.kind(name)? == Some(Kind::Folder) {
            self.remove(disk, name)?;
        }
        let slot = self.prepare(disk, name)?;
        // The file's contents now reach back past what its entry covers.
        self.covered.clear();
        self.record(disk, name, Change::Rename { from: draft, to: name.clone() })?;
        Ok(log.slot.move_to(&slot)?)
    }

    /// The name itself, if it is missing, and the missing folders above it.
    fn entries_to_make(&self, name: &Name) -> Result<u64> {
        let above = self.folder.first_missing(name)?;
        Ok(name
            .ancestors()
            .take_while(|part| part.is_within(above.as_ref().unwrap_or(name)))
            .count() as u64)
    }

    fn charge(&mut self, bytes: u64, entries: u64) -> Result<(), Halt> {
        let used = self.used()?;
        *used = (used.0 + bytes, used.1 + entries);
        let (bytes, entries) = *used;
        self.limits.check(Limit::Disk, bytes)?;
        Ok(self.limits.check(Limit::Files, entries)?)
    }

    /// Gives back what a name uses, since it is about to go.
    fn refund(&mut self, name: &Name) -> Result {
        let (bytes, entries) = self.measure(name)?;
        let used = self.used()?;
        *used = (used.0.saturating_sub(bytes), used.1.saturating_sub(entries));
        Ok(())
    }

    /// Measured from the disk, so that it counts across resumes.
    fn used(&mut self) -> Result<&mut (u64, u64)> {
        let used = match self.used {
            Some(used) => used,
            None => {
                let top = Name::default();
                let (all, models) = (self.measure(&top)?, self.measure(&top.among_models())?);
                (all.0.saturating_sub(models.0), all.1.saturating_sub(models.1 + 1))
            }
        };
        Ok(self.used.insert(used))
    }

    fn measure(&self, name: &Name) -> Result<(u64, u64)> {
        self.folder.find(name)?.map_or(Ok((0, 0)), |slot| slot.measure())
    }
}

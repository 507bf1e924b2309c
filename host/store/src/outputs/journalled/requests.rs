//! A plugin's requests about its own files.

use std::io::Write;

use callbox_core::config::Limit;
use callbox_core::data::Compression;
use callbox_core::plugin::FileRequest;
use callbox_core::{Halt, IoContext, Name, Result};
use callbox_records::Packer;

use super::{JournalledFolder, Log};
use crate::folder::RunFolder;
use crate::storage::{Change, FileEnd, Kind};

impl JournalledFolder {
    pub fn apply(
        &mut self,
        run: &mut RunFolder,
        name: &Name,
        request: &FileRequest,
    ) -> Result<(), Halt> {
        run.lease.check()?;
        match request {
            FileRequest::Append(data) => self.append(run, name, None, &[data])?,
            FileRequest::AppendLive(data) => {
                if self.folder.kind(name)?.is_none() {
                    self.quota.charge_for_making(name)?;
                }
                self.quota.charge(data.len() as u64, 0)?;
                let slot = self.folder.make_way(name)?;
                slot.open_to_append()?.write_all(data).to("write", &slot.path)?;
                self.own.entry(name.clone()).or_insert(false);
            }
            FileRequest::WriteRecords(compression, frames) => {
                self.append(run, &name.draft(), Some(*compression), &frames.pieces())?
            }
            FileRequest::FinishRecords(compression) => self.finish(run, name, *compression)?,
            FileRequest::Publish(data) => {
                self.give_up(run, name)?;
                self.quota.charge_for_making(name)?;
                self.quota.charge(data.len() as u64, 0)?;
                let staged = run.lease.scratch()?;
                staged.write(data)?;
                staged.sync()?;
                self.put(run, name, &staged)?;
                self.own.insert(name.clone(), true);
            }
            FileRequest::Remove => {
                self.give_up(run, name)?;
                self.remove(run, name)?;
            }
            FileRequest::MakeFolder if self.folder.kind(name)? == Some(Kind::Folder) => {}
            FileRequest::MakeFolder => {
                self.give_up(run, name)?;
                self.remove(run, name)?;
                self.quota.charge_for_making(name)?;
                // It is made as the way to a file that never comes. A resume then removes it only
                // if it is empty, and so spares what someone else has put there.
                self.prepare(run, &name.join("folder").draft())?;
            }
        }
        Ok(())
    }

    fn append(
        &mut self,
        run: &mut RunFolder,
        name: &Name,
        records: Option<Compression>,
        pieces: &[&[u8]],
    ) -> Result<(), Halt> {
        let len = pieces.iter().map(|piece| piece.len() as u64).sum();
        self.quota.charge(len, 0)?;
        let mut log = match self.logs.remove(name) {
            Some(log) => log,
            None => self.open_log(run, name, records)?,
        };
        let before = log.len;
        log.write(pieces)?;
        self.quota.correct(len, log.len - before);
        self.logs.insert(name.clone(), log);
        Ok(())
    }

    fn open_log(
        &mut self,
        run: &mut RunFolder,
        name: &Name,
        records: Option<Compression>,
    ) -> Result<Log, Halt> {
        if self.logs.len() as u64 >= self.quota.limits[Limit::Handles] {
            // A plain log can be opened again. An unfinished record file cannot.
            self.sync_logs()?;
            self.logs.retain(|name, _| name.is_draft());
            self.quota.limits.check(Limit::Handles, self.logs.len() as u64 + 1)?;
        }
        if records.is_some() {
            // What is here was left by a run that cannot be resumed.
            self.give_up(run, name)?;
            self.remove(run, name)?;
        }
        let slot = if self.folder.kind(name)?.is_none() {
            self.quota.charge_for_making(name)?;
            self.prepare(run, name)?
        } else {
            let slot = self.folder.make_way(name)?;
            if let Some(FileEnd { bytes: len, tail }) = FileEnd::of(&slot)?
                && self.changes.note_growing(name)
            {
                self.journal(run, Change::Grow { name: name.clone(), len, tail })?;
            }
            slot
        };
        self.own.insert(name.clone(), true);
        Ok(Log::open(slot, records.map(Packer::new))?)
    }

    fn finish(
        &mut self,
        run: &mut RunFolder,
        name: &Name,
        compression: Compression,
    ) -> Result<(), Halt> {
        let draft = name.draft();
        if self.lost.remove(&draft).is_some() {
            // No record is left to publish, and an empty file would pass for the whole output.
            self.give_up(run, &draft)?;
            return Ok(self.remove(run, &draft)?);
        }
        let mut log = match self.logs.remove(&draft) {
            Some(log) => log,
            None => self.open_log(run, &draft, Some(compression))?,
        };
        let before = log.len;
        log.finish()?;
        self.give_up(run, name)?;
        self.quota.charge(log.len - before, 0)?;
        if self.folder.kind(name)? == Some(Kind::Folder) {
            self.remove(run, name)?;
        }
        let slot = self.prepare(run, name)?;
        if !self.changes.covers(&draft) {
            // A resume needs the start of this file back, so it may not be replaced without a copy.
            self.journal(run, Change::Rename { from: draft.clone(), to: name.clone() })?;
            self.changes.uncover(name);
        }
        log.slot.move_to(&slot)?;
        self.own.remove(&draft);
        self.own.insert(name.clone(), true);
        Ok(self.cancel(run, &draft)?)
    }

    /// Readies what is at `name` to be replaced or removed. If this run did not write it, a copy
    /// is kept.
    fn give_up(&mut self, run: &RunFolder, name: &Name) -> Result {
        if !self.own.contains_key(name) {
            let mut foreign = self.files_in(name)?;
            foreign.retain(|file| !self.own.contains_key(file));
            let files = foreign.iter().map(|file| file.path_from(name).into()).collect();
            run.keep(&self.folder, name, files, "was not written by this run")?;
        }
        self.quota.refund(name)
    }
}

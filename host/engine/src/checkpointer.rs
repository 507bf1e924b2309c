//! Sees a captured checkpoint through to its commit, pruning and upload, on every rank.

use std::time::Instant;

use callbox_core::plugin::Background;
use callbox_core::{Communicator, Error, Position, Result};
use callbox_store::bucket::Mirror;
use callbox_store::checkpoint::{Backups, Capture, Checkpoints, Written};
use callbox_store::folder::{Audit, RunFolder};

use crate::background::{self, Prospect};

pub struct Checkpointer {
    group: Communicator,
    /// Whether the background thread commits too. Several ranks must first know that all have written.
    commits_in_background: bool,
    checkpoints: Checkpoints,
    mirror: Option<Box<dyn Mirror>>,
    /// On another rank, what uploads that rank's part for rank 0's mirror.
    upload_helper: Option<Box<dyn Send>>,
    /// When training went on from the newest checkpoint, or else when the run was opened.
    unsaved_since: Instant,
    /// Whether the last checkpoint that did not have to wait went to the background.
    has_copied: bool,
}

impl Checkpointer {
    pub fn new(
        group: Communicator,
        checkpoints: Checkpoints,
        mirror: Option<Box<dyn Mirror>>,
        upload_helper: Option<Box<dyn Send>>,
    ) -> Self {
        let (commits_in_background, unsaved_since) = (!group.are_many(), Instant::now());
        Self {
            commits_in_background,
            group,
            checkpoints,
            mirror,
            upload_helper,
            unsaved_since,
            has_copied: false,
        }
    }

    /// Whether more time has passed without a checkpoint than a plugin allows.
    pub fn is_overdue(&self) -> bool {
        self.checkpoints.backups().interval.is_some_and(|most| self.unsaved_since.elapsed() >= most)
    }

    #[inline]
    pub fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    pub fn set_backups(&mut self, backups: Backups) {
        self.checkpoints.set_backups(backups);
    }

    /// Deletes the checkpoints that a resume passed over, before the outputs are rolled back.
    pub fn drop_later(&mut self, folder: &RunFolder) -> Result {
        self.checkpoints.drop_later(&folder.lease)
    }

    /// Whether the next checkpoint goes to the background. Every rank must call it at once.
    /// `estimate` gives this rank's size, for as long as no checkpoint has shown it.
    pub fn choose_background(
        &mut self,
        position: Position,
        is_sharded: bool,
        estimate: impl FnOnce() -> Result<u64>,
    ) -> Result<bool> {
        match self.checkpoints.backups().background {
            Background::Never => return Ok(false),
            Background::Always => return Ok(true),
            Background::IfLarge => {}
        }
        // An upload, or the commit of several ranks, waits for the next event. In a loop that reports
        // no iterations, that would leave a whole epoch more to lose.
        if position.step == 0 && (self.has_mirror() || !self.commits_in_background) {
            return Ok(false);
        }
        let bytes = match self.checkpoints.last() {
            0 => estimate(),
            _ => Ok(self.checkpoints.newest().map_or(0, |newest| newest.sums.bytes())),
        };
        let has_copied = self.has_copied;
        let prospect = bytes.map(|bytes| Prospect { bytes, is_sharded, has_copied });
        self.has_copied = background::pays(prospect, &self.group)?;
        Ok(self.has_copied)
    }

    /// Makes a capture the newest checkpoint, unless any rank has failed to capture its part.
    /// Training has been waiting for it since `began`.
    pub fn start(
        &mut self,
        capture: Result<Capture>,
        in_background: bool,
        began: Instant,
        folder: &mut RunFolder,
    ) -> Result {
        // A sharded trainer's ranks write together, so none may start unless all will.
        let capture = self.group.barrier("capture", folder.explain(capture))?;
        let position = capture.manifest.position;
        self.checkpoints.open_next(&capture);
        if in_background {
            let started =
                self.checkpoints.write_in_background(capture, folder, self.commits_in_background);
            self.group.barrier("start", started).inspect_err(|_| self.checkpoints.give_up())?;
        } else {
            let written = folder.reporter.waiting(|| capture.write());
            self.commit(written, folder)?;
        }
        self.unsaved_since = Instant::now();
        let line = Audit::Checkpoint {
            checkpoint: self.checkpoints.last(),
            in_epoch: position.in_epoch || position.batch > 0,
            seconds: Some(began.elapsed().as_secs_f64()),
            background: in_background,
        };
        self.group.barrier("audit", folder.audit(position, line).map(drop))
    }

    /// Whether a background checkpoint is done, and this rank needs no other to take it up.
    #[inline]
    pub fn can_finish_alone(&self) -> bool {
        self.checkpoints.is_in_flight()
            && self.commits_in_background
            && !self.checkpoints.is_writing()
    }

    /// Waits for the checkpoint that is in flight, and commits it. Every rank must call it at once.
    pub fn finish(&mut self, position: Position, folder: &mut RunFolder) -> Result {
        let finished = self.checkpoints.finish_write(folder);
        let seconds = finished.as_ref().map_or(0.0, |(took, _)| took.as_secs_f64());
        if let Some(written) = finished.map(|(_, uncommitted)| uncommitted).transpose() {
            self.commit(written, folder)?;
        }
        let line = Audit::Commit { checkpoint: self.checkpoints.last(), seconds };
        self.group.barrier("audit", folder.audit(position, line).map(drop))
    }

    /// For a run that is breaking off, and so cannot count on the other ranks. Alone, it has
    /// committed once the write is over. Among several, the checkpoint before stands.
    pub fn finish_or_give_up(&mut self, position: Position, folder: &mut RunFolder) -> Result {
        match self.checkpoints.is_in_flight() {
            true if self.commits_in_background => return self.finish(position, folder),
            true => self.checkpoints.abandon(),
            false => {}
        }
        Ok(())
    }

    pub fn has_mirror(&self) -> bool {
        self.mirror.is_some()
    }

    /// Hands the run folder, as it is now, to any object store. If it `drains`, it also waits for
    /// the uploads, as long as they are moving.
    pub fn upload(&self, drains: bool, folder: &RunFolder) -> Result {
        let Some(mirror) = &self.mirror else { return Ok(()) };
        mirror.submit(folder)?;
        if drains { mirror.drain() } else { Ok(()) }
    }

    /// What uploads this rank's files for rank 0. It goes on for as long as the caller keeps it.
    pub fn take_upload_helper(&mut self) -> Option<Box<dyn Send>> {
        self.upload_helper.take()
    }

    /// Uploads all that is left, and waits for that.
    pub fn close(self, folder: &RunFolder) -> Result {
        self.mirror.map_or(Ok(()), |mirror| mirror.finish(folder))
    }

    /// Commits the newest checkpoint on every rank or on none, and then prunes the old ones.
    fn commit(&mut self, written: Result<Written>, folder: &mut RunFolder) -> Result {
        self.rename(written, folder).inspect_err(|_| self.checkpoints.give_up())?;
        self.group.barrier("prune", self.checkpoints.prune(folder))
    }

    /// Rank 0's rename makes the checkpoint count, so it comes after all the others'.
    fn rename(&mut self, written: Result<Written>, folder: &RunFolder) -> Result {
        let mut written = folder.explain(written);
        let part = written.as_mut().ok().and_then(Written::take_part);
        let mut own = None;
        let parts =
            self.group.all_gather("write", written.map(|it| own = Some(it)).map(|()| part))?;
        let mut left = own.map(|written| (written, parts));
        self.group.leader_last("commit", || {
            let (mut written, parts) = left.take().ok_or(Error::Interrupted)?;
            let others = parts.into_iter().flatten().filter(|_| self.group.is_leader());
            folder.explain(written.join(others).and_then(|()| self.checkpoints.commit(written)))
        })
    }
}

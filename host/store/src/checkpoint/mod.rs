//! A run folder's checkpoints: how one is made, which to resume from, and which to let go.
//!
//! One is made in three steps. A [`Capture`] takes all that may change as training goes on, and
//! owns it. Writing makes that durable in the staging folder. The commit is one rename. Only the
//! first step needs the trainer to stand still.

mod background;
mod capture;
mod rotation;
mod select;
mod staging;
mod stored;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use callbox_core::{Communicator, Error, Reporter, Result};

use background::Background;
pub use capture::{Capture, Written};
pub use rotation::Backups;
use rotation::Rotation;
pub use staging::{Part, Staging};
pub use stored::Checkpoint;

use crate::folder::in_checkpoint::{self, LARGE_STATES};
use crate::folder::{Layout, Manifest, RunFolder, Summary, large};
use crate::older;
use crate::storage::{Journal, Lease, Slot};

/// One rank's parts of the checkpoints.
pub struct Checkpoints {
    rotation: Rotation,
    backups: Backups,
    last: u64,
    /// It may be in flight, and then has no sums and is not at its path yet. It counts as the
    /// newest all the same, since what plugins see must not depend on the speed of the disk.
    newest: Option<Checkpoint>,
    /// The one before that, if this attempt has seen it. It has no states once the newest is committed.
    previous: Option<Checkpoint>,
    in_flight: Option<Background<(Stage, Duration)>>,
}

/// How far the background thread takes a checkpoint.
enum Stage {
    /// With several ranks, the commit waits until they know that all have written.
    Written(Written),
    Committed(Checkpoint, Rotation, Option<Journal>),
}

impl Checkpoints {
    pub fn open(layout: &Layout, backups: Backups) -> Result<Self> {
        let rotation = Rotation::open(layout)?;
        Ok(Self { rotation, backups, last: 0, newest: None, previous: None, in_flight: None })
    }

    /// Finds the checkpoint to resume from, together with the other ranks. Nothing on disk changes.
    /// A rank other than 0 is left without a part if the number of ranks has changed.
    pub fn select(
        &mut self,
        summary: Option<&Summary>,
        ranks: &Communicator,
        reporter: &Reporter,
    ) -> Result {
        (self.last, self.newest) = select::select(&self.rotation, ranks, reporter)?;
        if let Some(newest) = self.newest.as_mut().filter(|it| it.sums.contains(LARGE_STATES)) {
            large::load(&mut newest.states, &newest.path.join(LARGE_STATES))?;
        }
        if let Some((newest, summary)) = self.newest.as_mut().zip(summary) {
            older::fill_in_sources(&mut newest.manifest, summary);
        }
        Ok(())
    }

    /// The number of the last checkpoint, which is the same on every rank. 0 is none.
    #[inline]
    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn newest(&self) -> Option<&Checkpoint> {
        self.newest.as_ref()
    }

    pub fn backups(&self) -> &Backups {
        &self.backups
    }

    pub fn set_backups(&mut self, backups: Backups) {
        self.backups = backups;
    }

    /// Has what the newest checkpoint recorded under one plugin's name answer to another.
    pub fn rename_plugin(&mut self, old: &str, new: &str) {
        self.newest.iter_mut().for_each(|newest| newest.rename(old, new));
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.newest.as_ref().map(|newest| &newest.manifest)
    }

    /// Deletes those that a resume passed over. They must go before the outputs are rolled back.
    pub fn drop_later(&mut self, lease: &Lease) -> Result {
        let Rotation { layout, numbers, .. } = &mut self.rotation;
        while let Some(number) = numbers.pop_back_if(|number| *number > self.last) {
            let slot = Slot::at(&layout.checkpoint(number))?;
            lease.throw_away(&slot)?;
            slot.sync_parent()?;
        }
        Ok(())
    }

    /// Makes a capture the newest checkpoint. Follow it with [`Self::commit`] or [`Self::give_up`].
    pub fn open_next(&mut self, capture: &Capture) {
        self.last += 1;
        let next = capture.preview(self.rotation.layout.checkpoint(self.last), self.last);
        self.previous = self.newest.replace(next);
    }

    /// Goes back to the checkpoint before one that could not be committed.
    pub fn give_up(&mut self) {
        self.last -= 1;
        self.newest = self.previous.take();
    }

    /// Gives up the one in flight without waiting for it. Its thread only writes in the staging
    /// folder, which goes with the lease.
    pub fn abandon(&mut self) {
        self.in_flight = None;
        self.give_up();
    }

    pub fn commit(&mut self, written: Written) -> Result {
        let committed = written.commit(&mut self.rotation, self.last)?;
        self.settle_on(committed);
        Ok(())
    }

    /// Deletes old checkpoints, and the part of the journal that only they needed.
    pub fn prune(&mut self, run: &mut RunFolder) -> Result {
        let Some(journal) = &mut run.journal else { return Ok(()) };
        self.rotation.prune(self.backups.keep, &run.lease, journal)
    }

    /// Writes the newest checkpoint on another thread. If this rank `is_alone`, that thread also
    /// commits and prunes.
    pub fn write_in_background(
        &mut self,
        capture: Capture,
        run: &RunFolder,
        is_alone: bool,
    ) -> Result {
        let (number, keep, began) = (self.last, self.backups.keep, Instant::now());
        let (mut rotation, lease, mut journal) =
            (self.rotation.clone(), run.lease.clone(), run.journal.clone());
        let work = move || {
            let written = capture.write()?;
            if !is_alone {
                return Ok((Stage::Written(written), began.elapsed()));
            }
            let checkpoint = written.commit(&mut rotation, number)?;
            let took = began.elapsed();
            if let Some(journal) = &mut journal {
                rotation.prune(keep, &lease, journal)?;
            }
            Ok((Stage::Committed(checkpoint, rotation, journal), took))
        };
        self.in_flight = Some(Background::start(work)?);
        Ok(())
    }

    /// Whether a checkpoint has been handed to the background, and training has yet to take it up.
    #[inline]
    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether [`Self::finish_write`] would have to wait.
    pub fn is_writing(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|work| !work.is_done())
    }

    /// Waits for the background thread. Returns how long that took to write the checkpoint, and
    /// the checkpoint if it has yet to be committed.
    pub fn finish_write(&mut self, run: &mut RunFolder) -> Result<(Duration, Option<Written>)> {
        let Some(work) = self.in_flight.take() else { return Ok((Duration::ZERO, None)) };
        match work.finish(&run.reporter)? {
            (Stage::Written(written), took) => Ok((took, Some(written))),
            (Stage::Committed(checkpoint, rotation, pruned), took) => {
                self.settle_on(checkpoint);
                self.rotation = rotation;
                if let (Some(journal), Some(pruned)) = (&mut run.journal, pruned) {
                    journal.take_in_forgetting(&pruned);
                }
                Ok((took, None))
            }
        }
    }

    /// Where the newest checkpoint has a plugin's held weights, once they have been written.
    pub fn held_folder(&self, plugin: &str, reporter: &Reporter) -> Result<PathBuf> {
        let lost = || Error::Usage("they are in no checkpoint that could be written".into());
        let committed = self.newest.as_ref().map(|newest| newest.held_folder(plugin));
        let Some(work) = &self.in_flight else { return committed.ok_or_else(lost) };
        let folder = work.wait(reporter, |done| match done? {
            (Stage::Written(written), _) => Some(written.held_folder(plugin)),
            (Stage::Committed(..), _) => committed,
        });
        folder?.ok_or_else(lost)
    }

    /// Notes that the weights went bad at `step`. A loss is computed before its step's update, so
    /// if that was the first step after the newest checkpoint, its weights may be the cause.
    pub fn note_unsound(&self, run: &RunFolder, step: u64) -> Result {
        let Some(newest) = &self.newest else { return Ok(()) };
        if step != newest.manifest.position.step + 1 {
            return Ok(());
        }
        run.lease.check()?;
        let mark = Slot::at(&newest.path.join(in_checkpoint::SUSPECT))?;
        mark.write(&[])?;
        mark.sync_parent()
    }

    /// Nothing can go back to the previous checkpoint now, and its states may be large.
    fn settle_on(&mut self, committed: Checkpoint) {
        self.newest = Some(committed);
        self.previous.iter_mut().for_each(|previous| previous.states.clear());
    }
}

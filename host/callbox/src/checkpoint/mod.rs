//! A run folder's checkpoints: how one is made, which to resume from, and which to let go.
//!
//! One is made in three steps. A [`Capture`] takes all that may change as training goes on, and
//! owns it. Writing makes that durable in the staging folder. The commit is one rename. Only the
//! first step needs the trainer to stand still.

mod background;
mod capture;
mod rotation;
mod select;
mod stored;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use background::Background;
pub use capture::{Capture, Written};
pub use rotation::Backups;
use rotation::Rotation;
pub use select::select;
pub use stored::Checkpoint;

use crate::folder::{Layout, Manifest, RunFolder, in_checkpoint};
use crate::model::Reporter;
use crate::storage::{Journal, Lease, Slot};
use crate::{Error, Result};

/// One rank's parts of the checkpoints.
pub struct Checkpoints {
    rotation: Rotation,
    pub backups: Backups,
    /// The number of the last one, which is the same on every rank.
    pub last: u64,
    /// It may be in flight, and then has no sums and is not at its path yet. It counts as the
    /// newest all the same, since what plugins see must not depend on the speed of the disk.
    pub newest: Option<Checkpoint>,
    /// The one before that, if this attempt has seen it.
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
        self.newest = Some(written.commit(&mut self.rotation, self.last)?);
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

    /// Whether a checkpoint has been handed to the background, and not yet been [`Self::land`]ed.
    #[inline]
    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether [`Self::land`] would have to wait.
    pub fn is_writing(&mut self) -> bool {
        self.in_flight.as_mut().is_some_and(|work| !work.is_done())
    }

    /// Waits for the background thread. Returns how long that took to write the checkpoint, and
    /// the checkpoint if it has yet to be committed.
    pub fn land(&mut self, run: &mut RunFolder) -> Result<(Duration, Option<Written>)> {
        let Some(work) = self.in_flight.take() else { return Ok((Duration::ZERO, None)) };
        match work.finish(&run.reporter)? {
            (Stage::Written(written), took) => Ok((took, Some(written))),
            (Stage::Committed(checkpoint, rotation, pruned), took) => {
                self.newest = Some(checkpoint);
                self.rotation = rotation;
                if let (Some(journal), Some(pruned)) = (&mut run.journal, pruned) {
                    journal.take_in_forgetting(&pruned);
                }
                Ok((took, None))
            }
        }
    }

    /// Where the newest checkpoint has a plugin's held weights, once they have been written.
    pub fn held_folder(&mut self, plugin: &str, reporter: &Reporter) -> Result<PathBuf> {
        let lost = || Error::Usage("they are in no checkpoint that could be written".into());
        let committed = self.newest.as_ref().map(|newest| newest.held_folder(plugin));
        match self.in_flight.as_mut().map(|work| work.wait(reporter)).transpose()? {
            Some(None) => Err(lost()),
            Some(Some((Stage::Written(written), _))) => Ok(written.held_folder(plugin)),
            _ => committed.ok_or_else(lost),
        }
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
}

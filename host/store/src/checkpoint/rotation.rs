//! Which checkpoints a run keeps, and how much of the journal they need.

use std::collections::VecDeque;
use std::time::Duration;

use callbox_core::Result;
use callbox_core::plugin::Background;
use serde::{Deserialize, Serialize};

use crate::folder::{Layout, Manifest};
use crate::storage::{Journal, Lease, Slot};

/// How the plugins that turned checkpoints on want them made and kept.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Backups {
    /// How many of the newest to keep.
    pub keep: usize,
    /// A checkpoint whose number is a multiple of any of these is kept for good.
    pub keep_every: Vec<u32>,
    /// The most time that may pass without a checkpoint.
    pub interval: Option<Duration>,
    pub background: Background,
}

impl Backups {
    pub fn is_permanent(&self, number: u64) -> bool {
        self.keep_every.iter().any(|&every| number.is_multiple_of(every.into()))
    }
}

/// One rank's checkpoints on disk, by their numbers.
#[derive(Clone)]
pub struct Rotation {
    pub layout: Layout,
    /// Oldest first. Those that are kept for good leave this list when their turn to go comes.
    pub numbers: VecDeque<u64>,
    /// The journal's position at the oldest and at the newest of those that have left it so.
    permanent: Option<(u64, u64)>,
}

impl Rotation {
    pub fn open(layout: &Layout) -> Result<Self> {
        Ok(Self {
            layout: layout.clone(),
            numbers: layout.checkpoint_numbers()?.into(),
            permanent: None,
        })
    }

    /// Deletes all but the newest `keep` and the permanent ones, and then the part of the journal
    /// that only the deleted ones needed.
    pub fn prune(&mut self, keep: usize, lease: &Lease, journal: &mut Journal) -> Result {
        let mut last_removed = None;
        while self.numbers.len() > keep
            && let Some(number) = self.numbers.pop_front()
        {
            let path = self.layout.checkpoint(number);
            match Manifest::read(&path)?.filter(|manifest| manifest.is_permanent) {
                Some(Manifest { journal: position, .. }) => {
                    let oldest = self.permanent.map_or(position, |(oldest, _)| oldest);
                    self.permanent = Some((oldest, position));
                }
                None => lease.throw_away(last_removed.insert(Slot::at(&path)?))?,
            }
        }
        // With nothing removed, only the first checkpoint makes any of the journal needless.
        let is_first = self.numbers.len() == 1 && self.permanent.is_none();
        if journal.is_empty() || (last_removed.is_none() && !is_first) {
            return Ok(());
        }
        if let Some(slot) = last_removed {
            slot.sync_parent()?;
        }
        let Some(&next) = self.numbers.front() else { return Ok(()) };
        let next = Manifest::read(&self.layout.checkpoint(next))?;
        let next = next.map_or(0, |manifest| manifest.journal);
        match self.permanent {
            None => journal.forget_before(lease, next),
            Some((oldest, newest)) => {
                journal.forget_before(lease, oldest)?;
                journal.forget_steps_within(lease, newest..next)
            }
        }
    }
}

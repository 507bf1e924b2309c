//! A checkpoint on its way to the disk.

use std::collections::BTreeMap;
use std::path::PathBuf;

use callbox_core::config::{Limit, Limits};
use callbox_core::{Halt, Result, to_json};

use super::{Checkpoint, Part, Rotation, Staging};
use crate::folder::in_checkpoint::{self, LARGE_STATES, MANIFEST, STATES, SUMS};
use crate::folder::{Manifest, States, large};
use crate::storage::{Slot, Sums, create_parent};

/// All that a checkpoint holds. It borrows nothing from the run, so another thread may write it.
pub struct Capture {
    pub manifest: Manifest,
    pub states: States,
    pub files: Staging,
    /// The plugins whose `checkpoint_bytes` it must stay within.
    pub limits: Vec<(String, Limits)>,
}

/// A checkpoint that is whole and durable, in the staging folder.
pub struct Written {
    capture: Capture,
    sums: Sums,
    part: Option<Part>,
}

impl Capture {
    /// The checkpoint that this will be, without its sums.
    pub(super) fn preview(&self, path: PathBuf, number: u64) -> Checkpoint {
        let (manifest, states) = (self.manifest.clone(), self.states.clone());
        let (sums, former_names) = Default::default();
        Checkpoint { number, path, manifest, states, sums, former_names }
    }

    pub fn write(mut self) -> Result<Written> {
        let (mut sums, part) = self.files.write()?;
        self.files.folder().child(MANIFEST)?.write(&to_json(&self.manifest))?;
        let (small, sum) = large::write(&self.states, &self.files.folder().child(LARGE_STATES)?)?;
        sum.into_iter().for_each(|sum| sums.insert(LARGE_STATES, sum));
        self.files.folder().child(STATES)?.write(&to_json(&small))?;
        sums.seal(self.files.folder())?;
        let written = Written { capture: self, sums, part };
        written.write_sums()?;
        Ok(written)
    }
}

impl Written {
    pub fn take_part(&mut self) -> Option<Part> {
        self.part.take()
    }

    /// Moves the other ranks' files in beside rank 0's, so that the checkpoint is one folder which
    /// any number of ranks can load.
    pub fn join(&mut self, parts: impl IntoIterator<Item = Part>) -> Result {
        let mut has_grown = false;
        for Part { folder, sums } in parts {
            Slot::at(&folder)?.merge_into(self.capture.files.folder())?;
            sums.iter().for_each(|(name, sum)| self.sums.insert(name, sum));
            has_grown = true;
        }
        if has_grown { self.write_sums() } else { Ok(()) }
    }

    pub(super) fn held_folder(&self, plugin: &str) -> PathBuf {
        self.capture.files.folder().path.join(in_checkpoint::held(plugin))
    }

    pub(super) fn commit(self, rotation: &mut Rotation, number: u64) -> Result<Checkpoint> {
        let Self { capture: Capture { manifest, states, files, .. }, sums, .. } = self;
        let path = rotation.layout.checkpoint(number);
        create_parent(&path)?;
        files.folder().move_to(&Slot::at(&path)?)?;
        rotation.numbers.push_back(number);
        Ok(Checkpoint { number, path, manifest, states, sums, former_names: BTreeMap::new() })
    }

    fn write_sums(&self) -> Result {
        for (plugin, limits) in &self.capture.limits {
            let checked = limits.check(Limit::CheckpointBytes, self.sums.bytes());
            checked.map_err(|limit| Halt::from(limit).blame(plugin, "a checkpoint"))?;
        }
        let file = self.capture.files.folder().child(SUMS)?;
        file.write(&to_json(&self.sums))?;
        file.sync()?;
        file.sync_parent()
    }
}

//! A checkpoint on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use callbox_core::{IoContext, Result, found, to_json};

use crate::folder::in_checkpoint::{self, HELD, MANIFEST, STATES, SUMS, SUSPECT};
use crate::folder::{Layout, Manifest, States};
use crate::older;
use crate::storage::{FORMAT, Slot, Sum, Sums};

pub struct Checkpoint {
    pub number: u64,
    pub path: PathBuf,
    pub manifest: Manifest,
    /// Until training resumes from it, a large value is only a reference to where it is stored.
    pub states: States,
    pub sums: Sums,
    /// The name on disk of each plugin that has been renamed since.
    pub(super) former_names: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Reads a checkpoint without checking its sums. `None` if it makes no sense.
    pub fn read(path: PathBuf, number: u64) -> Result<Option<Self>> {
        fn json<T: serde::de::DeserializeOwned>(path: PathBuf) -> Result<Option<T>> {
            let bytes = found(std::fs::read(&path)).to("read", &path)?;
            Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
        }
        let parts = (Manifest::read(&path)?, json(path.join(STATES))?, json(path.join(SUMS))?);
        let (Some(mut manifest), Some(states), Some(sums)) = parts else { return Ok(None) };
        older::upgrade_checkpoint(&mut manifest, &states);
        Ok(Some(Self { number, path, manifest, states, sums, former_names: BTreeMap::new() }))
    }

    /// The newest manifest that matches its checksum. The rest of its checkpoint is not checked.
    pub fn newest_manifest(layout: &Layout) -> Result<Option<Manifest>> {
        for number in layout.checkpoint_numbers()?.into_iter().rev() {
            let checked = Self::check(layout.checkpoint(number), number, |file| file == MANIFEST)?;
            if let Ok(checkpoint) = checked {
                return Ok(Some(checkpoint.manifest));
            }
        }
        Ok(None)
    }

    /// The checkpoint if training can go on from it, or else what is wrong with it. Held weights
    /// are not needed for that: see [`Self::drop_damaged_held`].
    pub fn verify(path: PathBuf, number: u64) -> Result<Result<Self, String>> {
        Self::verify_only(path, number, |_| true)
    }

    /// The same for one rank's share of the files.
    pub fn verify_only(
        path: PathBuf,
        number: u64,
        is_checked: impl Fn(&Path) -> bool,
    ) -> Result<Result<Self, String>> {
        Self::check(path, number, |file| !file.starts_with(HELD) && is_checked(file))
    }

    /// Whether every file matches its checksum.
    pub fn is_whole(path: PathBuf) -> Result<bool> {
        Ok(Self::check(path, 0, |_| true)?.is_ok())
    }

    /// Forgets the held weights that are damaged, and says what is wrong with each.
    pub fn drop_damaged_held(&mut self) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for (plugin, record) in &mut self.manifest.plugins {
            let held = in_checkpoint::held(plugin);
            if let Some(problem) =
                self.sums.find_damage(&self.path, |file| file.starts_with(&held))?
            {
                record.held = None;
                problems.push(problem);
            }
        }
        Ok(problems)
    }

    /// Has what it recorded under one plugin's name answer to another.
    pub fn rename(&mut self, old: &str, new: &str) {
        if let Some(record) = self.manifest.plugins.shift_remove(old) {
            self.manifest.plugins.insert(new.into(), record);
        }
        if let Some(state) = self.states.shift_remove(old) {
            self.states.insert(new.into(), state);
        }
        for stop in self.manifest.stop.iter_mut().chain(&mut self.manifest.deferred.stop) {
            if stop.plugin == old {
                stop.plugin = new.into();
            }
        }
        self.former_names.insert(new.into(), old.into());
    }

    /// Writes a changed manifest, in a copy that is not yet a run's checkpoint.
    pub fn rewrite_manifest(&mut self) -> Result {
        self.manifest.format = FORMAT;
        let (manifest, json) = (Slot::at(&self.path.join(MANIFEST))?, to_json(&self.manifest));
        manifest.write(&json)?;
        self.sums.insert(MANIFEST, Sum::of(&json[..]).to("read", &manifest.path)?);
        manifest.sibling(SUMS).write(&to_json(&self.sums))
    }

    pub fn clear_suspicion(&self) -> Result {
        Slot::at(&self.path.join(SUSPECT))?.remove()
    }

    pub fn held_folder(&self, plugin: &str) -> PathBuf {
        self.path.join(self.held_subfolder(plugin))
    }

    pub(super) fn held_sums(&self, plugin: &str) -> Sums {
        self.sums.of_subfolder(&self.held_subfolder(plugin))
    }

    fn held_subfolder(&self, plugin: &str) -> String {
        in_checkpoint::held(self.former_names.get(plugin).map_or(plugin, String::as_str))
    }

    fn check(
        path: PathBuf,
        number: u64,
        is_checked: impl Fn(&Path) -> bool,
    ) -> Result<Result<Self, String>> {
        let is_summed = |checkpoint: &Self| {
            checkpoint.sums.contains(MANIFEST) && checkpoint.sums.contains(STATES)
        };
        let Some(checkpoint) = Self::read(path, number)?.filter(is_summed) else {
            return Ok(Err(format!("{MANIFEST}, {STATES} or {SUMS} is missing or malformed")));
        };
        Ok(checkpoint.sums.find_damage(&checkpoint.path, is_checked)?.map_or(Ok(checkpoint), Err))
    }
}

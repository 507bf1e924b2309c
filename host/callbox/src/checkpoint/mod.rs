//! The checkpoints of a run folder. `docs/resume.md` describes the format.

mod manifest;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

pub use manifest::{HeldRecord, Identity, Manifest, ModelRecord, PluginRecord};

use crate::error::{IoContext, found};
use crate::outputs::Disk;
use crate::storage::{HOST_DIR, Lease, Slot, Sums, create_dirs, numbered, read_versioned, to_json};
use crate::{Error, Map, Options, Result};

const MANIFEST: &str = "manifest.json";
const STATES: &str = "callbacks.json";
const SUMS: &str = "checksums.json";
/// What the trainer's `save` wrote.
pub const TRAINER: &str = "trainer";
/// What its `save_local` wrote.
pub const LOCAL: &str = "local";
/// Each plugin's held weights are in a folder of its own in here.
pub const HELD: &str = "held";

/// Each plugin's state, by its name.
pub type States = IndexMap<String, Map>;

pub struct Checkpoint {
    pub number: u64,
    pub path: PathBuf,
    pub manifest: Manifest,
    pub states: States,
    pub sums: Sums,
}

impl Checkpoint {
    /// Reads a checkpoint without checking its sums. `None` if it makes no sense.
    pub fn read(path: PathBuf, number: u64) -> Result<Option<Self>> {
        fn json<T: serde::de::DeserializeOwned>(path: PathBuf) -> Result<Option<T>> {
            let bytes = found(std::fs::read(&path)).to("read", &path)?;
            Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
        }
        let parts = (
            read_versioned(&path.join(MANIFEST))?,
            json(path.join(STATES))?,
            json(path.join(SUMS))?,
        );
        let (Some(manifest), Some(states), Some(sums)) = parts else { return Ok(None) };
        Ok(Some(Self { number, path, manifest, states, sums }))
    }

    /// The checkpoint if it is whole, or else what is wrong with it.
    pub fn verify(path: PathBuf, number: u64) -> Result<Result<Self, String>> {
        let is_summed = |checkpoint: &Self| {
            checkpoint.sums.contains(MANIFEST) && checkpoint.sums.contains(STATES)
        };
        let Some(checkpoint) = Self::read(path, number)?.filter(is_summed) else {
            return Ok(Err(format!("{MANIFEST}, {STATES} or {SUMS} is missing or malformed")));
        };
        Ok(checkpoint.sums.find_damage(&checkpoint.path)?.map_or(Ok(checkpoint), Err))
    }
}

pub fn numbers(run_dir: &Path) -> Result<Vec<u64>> {
    numbered(&run_dir.join(HOST_DIR).join("checkpoints"), "")
}

pub fn path(run_dir: &Path, number: u64) -> PathBuf {
    run_dir.join(HOST_DIR).join(format!("checkpoints/{number:08}"))
}

pub struct Checkpoints {
    run_dir: PathBuf,
    numbers: VecDeque<u64>,
    keep: usize,
    /// The number of the last one, which every rank has the same.
    pub last: u64,
    pub newest: Option<Checkpoint>,
}

impl Checkpoints {
    pub fn open(run_dir: &Path, keep: usize) -> Result<Self> {
        let numbers = numbers(run_dir)?.into();
        Ok(Self { run_dir: run_dir.into(), numbers, keep, last: 0, newest: None })
    }

    /// Finds the newest whole checkpoint, changing nothing. `objection` may say what else is wrong.
    pub fn find_whole(
        &mut self,
        options: &Options,
        mut objection: impl FnMut(&Checkpoint) -> Result<Option<String>>,
    ) -> Result {
        let mut damage = Vec::new();
        for &number in self.numbers.iter().rev() {
            let problem = match Checkpoint::verify(path(&self.run_dir, number), number)? {
                Err(problem) => problem,
                Ok(checkpoint) => {
                    let Some(problem) = objection(&checkpoint)? else {
                        self.newest = Some(checkpoint);
                        break;
                    };
                    problem
                }
            };
            damage.push(format!("{} is damaged: {problem}", path(&self.run_dir, number).display()));
        }
        if self.newest.is_none() && !damage.is_empty() {
            return Err(Error::Resume(format!(
                "no checkpoint is whole; restore one, or start again with `resume` set to \"never\"\n  {}",
                damage.join("\n  ")
            )));
        }
        for damage in damage {
            options.warn(&format!("{damage}; going back to the checkpoint before"));
        }
        Ok(())
    }

    /// Takes this rank's part of a checkpoint as the newest, or says what is wrong with it.
    pub fn take_part(&mut self, number: u64) -> Result<Option<String>> {
        let verdict = Checkpoint::verify(path(&self.run_dir, number), number)?;
        let problem = verdict.as_ref().err();
        let problem = problem.map(|problem| format!("in {}, {problem}", self.run_dir.display()));
        self.newest = verdict.ok();
        Ok(problem)
    }

    /// Deletes those that were passed over. They must go before the outputs are rolled back.
    pub fn drop_damaged(&mut self, lease: &Lease) -> Result {
        let newest = self.newest.as_ref().map(|newest| newest.number);
        while let Some(number) = self.numbers.pop_back_if(|number| Some(*number) > newest) {
            let slot = Slot::at(&path(&self.run_dir, number))?;
            lease.throw_away(&slot)?;
            slot.sync_parent()?;
        }
        Ok(())
    }

    /// Completes a staged folder and commits it with one rename. `admit` is given its size first.
    pub fn commit(
        &mut self,
        staged: &Slot,
        manifest: Manifest,
        states: States,
        mut sums: Sums,
        admit: impl FnOnce(u64) -> Result,
    ) -> Result {
        staged.child(MANIFEST)?.write(&to_json(&manifest))?;
        staged.child(STATES)?.write(&to_json(&states))?;
        sums.seal(staged)?;
        admit(sums.bytes())?;
        let sums_file = staged.child(SUMS)?;
        sums_file.write(&to_json(&sums))?;
        sums_file.sync()?;
        sums_file.sync_parent()?;

        let number = self.last + 1;
        let path = path(&self.run_dir, number);
        path.parent().map(create_dirs).transpose()?;
        staged.move_to(&Slot::at(&path)?)?;
        self.numbers.push_back(number);
        self.last = number;
        self.newest = Some(Checkpoint { number, path, manifest, states, sums });
        Ok(())
    }

    /// Deletes old checkpoints, and the part of the journal that only they needed.
    pub fn prune(&mut self, disk: &mut Disk) -> Result {
        let mut last_removed = None;
        for number in self.numbers.drain(..self.numbers.len().saturating_sub(self.keep)) {
            disk.lease.throw_away(last_removed.insert(Slot::at(&path(&self.run_dir, number))?))?;
        }
        let (Some(journal), Some(&oldest)) = (&mut disk.journal, self.numbers.front()) else {
            return Ok(());
        };
        // With nothing removed, only the first checkpoint makes any of the journal needless.
        if journal.is_empty() || (last_removed.is_none() && self.numbers.len() > 1) {
            return Ok(());
        }
        last_removed.map(|slot| slot.sync_parent()).transpose()?;
        let needed = read_versioned::<Manifest>(&path(&self.run_dir, oldest).join(MANIFEST))?;
        journal.forget_before(
            &disk.lease,
            needed.map_or(0, |manifest| manifest.journal.min(journal.position())),
        )
    }
}

//! Trainers and ranks for tests. They need no sandbox, so the engine's own tests can use them.

pub mod large;
pub mod ranks;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use callbox_core::{Snapshot, Trainer, TrainerError, Value};

/// A deterministic trainer, whose weights are the list of updates that it has had.
#[derive(Default)]
pub struct Toy {
    pub weights: Vec<u8>,
}

impl Trainer for Toy {
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError> {
        fs::create_dir(folder.join("variables"))?;
        Ok(fs::write(folder.join("variables/weights"), &self.weights)?)
    }

    fn load(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.weights = fs::read(folder.join("variables/weights"))?;
        Ok(())
    }

    fn snapshot(&mut self) -> Result<Snapshot, TrainerError> {
        Ok(Snapshot::Memory(Box::new(self.weights.clone())))
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<(), TrainerError> {
        let Snapshot::Memory(weights) = snapshot else { return Err(TrainerError::Unsupported) };
        self.weights.clone_from(weights.downcast_ref().ok_or(TrainerError::Unsupported)?);
        Ok(())
    }

    fn set(&mut self, _: &str, _: &Value) -> Result<(), TrainerError> {
        Ok(())
    }
}

/// Every file's bytes and every folder (as `None`), except the host's own.
pub fn tree(root: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let (mut tree, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().map(Result::unwrap) {
            if entry.file_name() == ".callbox" {
                continue;
            }
            if entry.file_type().unwrap().is_dir() {
                folders.push(entry.path());
            }
            let contents =
                entry.file_type().unwrap().is_file().then(|| fs::read(entry.path()).unwrap());
            tree.insert(entry.path().strip_prefix(root).unwrap().into(), contents);
        }
    }
    tree
}

//! What the integration tests share with the program that they kill.

pub mod fixture;
pub mod large;
pub mod ranks;
pub mod scenario;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callbox::{Config, Options, Policy, Snapshot, Trainer, TrainerError, Value};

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

pub fn config(dir: &Path, plugins: serde_json::Value) -> Config {
    Config::from_json(&serde_json::json!({ "dir": dir, "plugins": plugins }).to_string()).unwrap()
}

pub fn quiet() -> Options {
    let mut options = Options::default();
    options.report = Arc::new(|_, _| {});
    // Cargo puts test programs in `deps`, below the others.
    let own = std::env::current_exe().unwrap();
    let programs = own.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).unwrap();
    options.sandbox_command = vec![programs.join("test-child").into()];
    options
}

/// As [`quiet`], with every plugin in a process of its own.
pub fn isolating() -> Options {
    let mut options = quiet();
    options.policy = Some(Policy::from_toml("isolate = 'all'").unwrap());
    options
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

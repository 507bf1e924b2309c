//! A toy trainer with the methods that large models have: it saves later, and in parts.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callbox_core::{Snapshot, Trainer, TrainerError, Value, Writer};

use crate::Toy;

/// Which of the host's ways of working a test takes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Mode {
    pub background: bool,
    /// Whether the trainer has `save_later` and `write_held`.
    pub saves_later: bool,
    /// Whether each rank has weights of its own. That needs `saves_later`.
    pub sharded: bool,
    pub isolated: bool,
}

impl Mode {
    pub const PLAIN: Self =
        Self { background: false, saves_later: false, sharded: false, isolated: false };
    pub const BACKGROUND: Self = Self { background: true, saves_later: true, ..Self::PLAIN };
    pub const SHARDED: Self = Self { sharded: true, ..Self::BACKGROUND };
    pub const ISOLATED: Self = Self { isolated: true, ..Self::PLAIN };

    /// The mode whose result this one must match.
    pub fn reference(self) -> Self {
        Self { background: false, isolated: false, ..self }
    }

    /// Reads its `Debug` text, as another process is given it.
    pub fn parse(text: &str) -> Self {
        let [background, saves_later, sharded, isolated] =
            ["background", "saves_later", "sharded", "isolated"]
                .map(|field| text.contains(&format!("{field}: true")));
        Self { background, saves_later, sharded, isolated }
    }
}

/// Runs before each deferred write, which it may hold up or fail.
pub type Disk = Arc<dyn Fn() -> std::io::Result<()> + Send + Sync>;

pub struct Large {
    pub toy: Toy,
    pub disk: Disk,
    mode: Mode,
    rank: u32,
}

impl Large {
    pub fn new(mode: Mode, rank: u32) -> Self {
        Self { toy: Toy::default(), disk: Arc::new(|| Ok(())), mode, rank }
    }

    /// Notes an update. A shard's are its own, so that one loaded by the wrong rank shows.
    pub fn learn(&mut self, update: u8) {
        self.toy.weights.push(if self.mode.sharded { update ^ self.rank as u8 } else { update });
    }

    fn file(&self, folder: &Path) -> PathBuf {
        let shard = format!("variables/__{}_weights", self.rank);
        folder.join(if self.mode.sharded { &shard } else { "variables/weights" })
    }

    fn later(&self, weights: Vec<u8>, folder: &Path) -> Result<Writer, TrainerError> {
        if !self.mode.saves_later {
            return Err(TrainerError::Unsupported);
        }
        let (file, disk) = (self.file(folder), self.disk.clone());
        Ok(Box::new(move || Ok(disk().and_then(|()| write(&file, &weights))?)))
    }
}

fn write(file: &Path, weights: &[u8]) -> std::io::Result<()> {
    fs::create_dir(file.parent().unwrap())?;
    fs::write(file, weights)
}

impl Trainer for Large {
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError> {
        Ok(write(&self.file(folder), &self.toy.weights)?)
    }

    fn load(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.toy.weights = fs::read(self.file(folder))?;
        Ok(())
    }

    fn save_later(&mut self, folder: &Path) -> Result<Writer, TrainerError> {
        self.later(self.toy.weights.clone(), folder)
    }

    fn saves_in_parts(&self) -> Result<bool, TrainerError> {
        Ok(self.mode.sharded)
    }

    fn snapshot(&mut self) -> Result<Snapshot, TrainerError> {
        self.toy.snapshot()
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<(), TrainerError> {
        self.toy.restore(snapshot)
    }

    fn write_held(&mut self, snapshot: &Snapshot, folder: &Path) -> Result<Writer, TrainerError> {
        let mut held = Toy::default();
        held.restore(snapshot)?;
        self.later(held.weights, folder)
    }

    fn read_held(&mut self, folder: &Path) -> Result<Snapshot, TrainerError> {
        Ok(Snapshot::Memory(Box::new(fs::read(self.file(folder))?)))
    }

    fn set(&mut self, _: &str, _: &Value) -> Result<(), TrainerError> {
        Ok(())
    }
}

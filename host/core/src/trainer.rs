//! What the host asks of the trainer.

use std::any::Any;
use std::path::Path;

use crate::{Error, Map, Result, Tensor, Topic, Value};

/// The model being trained. The host calls it between hooks, and during one only to have it
/// [`answer`](Trainer::answer).
#[allow(unused_variables)]
pub trait Trainer {
    /// Writes all that training needs in order to go on into an empty folder.
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError>;

    /// Reads what [`Trainer::save`] wrote.
    fn load(&mut self, folder: &Path) -> Result<(), TrainerError>;

    /// For a background checkpoint: copies what `save` or `save_part` would write, and returns the
    /// work of writing that copy into the folder. It is not called again until that is done, so the
    /// copy's buffers can be used again.
    fn save_later(&mut self, folder: &Path) -> Result<Writer, TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// About how many bytes `save_later` would copy. Until a checkpoint has shown the size, this
    /// decides whether one goes to the background. Without it, a run's first does not.
    fn state_bytes(&self) -> Result<u64, TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Whether each rank has only a part of the state, as under FSDP. It is asked as training begins.
    ///
    /// If so, each call that saves, loads, snapshots, restores or collects is made on all ranks at
    /// once. Each rank writes into a folder of its own, and the host then puts the files together in
    /// one, so their names must differ. One that is named `__<rank>_...` is checked, uploaded and
    /// fetched by that rank.
    fn saves_in_parts(&self) -> Result<bool, TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Stands in for `save` in the checkpoints of a trainer that saves in parts. `save` itself may
    /// then gather the parts, so that a plugin's model loads anywhere.
    fn save_part(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.save(folder)
    }

    /// Why it cannot be saved, if it cannot. A run is then refused if a plugin would save it.
    fn why_unsavable(&self) -> Option<String> {
        None
    }

    /// Writes what is this process's own, such as its random state, into an empty folder. With
    /// several ranks, a checkpoint calls this on each, and as a rule `save` on rank 0 alone.
    fn save_local(&mut self, folder: &Path) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Reads what [`Trainer::save_local`] wrote. A resume calls it after `load`.
    fn load_local(&mut self, folder: &Path) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Writes a model for serving into an empty folder. Without it, `save` stands in.
    fn export(&mut self, folder: &Path) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Has the framework write its own file or folder at a path that does not exist yet, in the
    /// format that the path's name calls for.
    fn save_as(&mut self, path: &Path, weights_only: bool) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Copies the weights. Without it, `save` and `load` stand in.
    fn snapshot(&mut self) -> Result<Snapshot, TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Goes back, or forward, to a snapshot. One may be restored many times.
    fn restore(&mut self, snapshot: &Snapshot) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Returns the work of writing a snapshot, which is the weights alone, into an empty folder.
    /// Without it, a checkpoint restores the snapshot and calls `save`.
    fn write_held(&mut self, snapshot: &Snapshot, folder: &Path) -> Result<Writer, TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Reads what [`Trainer::write_held`] wrote, just before it is restored.
    fn read_held(&mut self, folder: &Path) -> Result<Snapshot, TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Reads a hyperparameter, such as `learning_rate`.
    fn get(&mut self, name: &str) -> Result<Value, TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Changes a hyperparameter.
    fn set(&mut self, name: &str, value: &Value) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Computes a collection that a plugin asked for, such as `weights`, from at most `rows`
    /// examples if it needs any.
    fn collect(&mut self, name: &str, rows: u32) -> Result<Vec<Tensor>, TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Answers a plugin's question while its hook waits, on the thread and stack that reported the
    /// event. The plugin sees the text of an error, and may catch it.
    fn answer(&mut self, topic: Topic, argument: &Value) -> Result<Value, TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Sets weights to [arrays](crate::Array), whose names and shapes the host has checked against
    /// the answer on [`Topic::Weights`].
    fn set_weights(&mut self, weights: &Map) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Sets whether each named weight trains. It gets all that plugins have asked for so far, in the
    /// order first asked. A resume calls it before `load`, so that the optimizer can be made to fit.
    fn set_trainable(&mut self, weights: &Map) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// Takes the metrics that plugins have added to an event, before any checkpoint that follows.
    fn add_metrics(&mut self, metrics: &Map) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    /// False for a stand-in with nothing to save.
    fn has_model(&self) -> bool {
        true
    }
}

/// No trainer. Checkpoints then hold only the position and the plugins' state.
impl Trainer for () {
    fn save(&mut self, _: &Path) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    fn load(&mut self, _: &Path) -> Result<(), TrainerError> {
        Err(TrainerError::Unsupported)
    }

    fn has_model(&self) -> bool {
        false
    }
}

/// Writes files that the trainer has readied. It may run on another thread, while training goes on.
pub type Writer = Box<dyn FnOnce() -> Result<(), TrainerError> + Send>;

/// Weights kept without a save.
#[non_exhaustive]
pub enum Snapshot {
    /// A copy in memory. See [`Trainer::write_held`] for how a checkpoint persists it.
    Memory(Box<dyn Any + Send>),
    /// A value that still means the same after a later `save` and `load`, as a boosting round
    /// does. A checkpoint just records it.
    Mark(Value),
}

/// Why a [`Trainer`] method did not succeed. `?` makes one from any error.
#[derive(Debug)]
#[non_exhaustive]
pub enum TrainerError {
    /// The trainer cannot do this.
    Unsupported,
    /// The user interrupted it, which is no plugin's fault.
    Interrupted,
    /// It failed.
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for TrainerError {
    fn from(error: E) -> Self {
        Self::Failed(Box::new(error))
    }
}

/// Names the trainer's method in its error.
pub trait TrainerResult<T> {
    /// `None` if the trainer lacks the method.
    fn optional(self, call: &'static str) -> Result<Option<T>>;
    fn required(self, call: &'static str) -> Result<T>;
}

impl<T> TrainerResult<T> for Result<T, TrainerError> {
    fn optional(self, call: &'static str) -> Result<Option<T>> {
        match self {
            Ok(value) => Ok(Some(value)),
            Err(TrainerError::Unsupported) => Ok(None),
            Err(TrainerError::Interrupted) => Err(Error::Interrupted),
            Err(TrainerError::Failed(source)) => Err(Error::Trainer { call, source }),
        }
    }

    fn required(self, call: &'static str) -> Result<T> {
        let missing = || Error::Trainer { call, source: "the trainer does not support it".into() };
        self.optional(call)?.ok_or_else(missing)
    }
}

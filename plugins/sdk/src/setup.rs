//! What a plugin declares before training.

use crate::{Error, Grant, Hook, Result, host};

/// The host, as [`crate::Plugin::configure`] sees it.
pub struct Setup(pub(crate) ());

impl Setup {
    /// Has a hook called on every `every`th epoch or step, or with 0 never. A hook that the
    /// plugin defines starts at 1.
    pub fn subscribe(&self, hook: Hook, every: u64) {
        host::manifest::subscribe(hook.name(), every);
    }

    /// Declares a grant that these settings cannot work without.
    pub fn need(&self, grant: Grant) {
        host::manifest::need(grant.name());
    }

    /// Whether epochs are boosting rounds.
    pub fn boosting(&self) -> bool {
        host::run::boosting()
    }

    /// Turns on resume and keeps this many checkpoints, or all. Needs [`Grant::Checkpoints`].
    pub fn enable_checkpoints(&self, keep: Option<u32>) -> Result {
        Ok(host::checkpoints::enable(keep)?)
    }

    /// Also keeps each checkpoint whose number is a multiple of `n`, for good.
    pub fn keep_every_checkpoint(&self, n: u32) -> Result {
        Ok(host::checkpoints::keep_every(n)?)
    }

    /// Also has a checkpoint taken whenever this long has passed without one.
    pub fn checkpoint_at_least_every(&self, seconds: u32) -> Result {
        Ok(host::checkpoints::at_least_every(seconds)?)
    }

    /// Has training wait only for a copy of the state, and the rest of a checkpoint go on beside it.
    pub fn checkpoint_in_background(&self) -> Result {
        Ok(host::checkpoints::write_in_background()?)
    }

    /// The same, but only while the state is above 16 MB and its copy fits well inside the job's memory.
    pub fn checkpoint_in_background_if_large(&self) -> Result {
        Ok(host::checkpoints::write_in_background_if_large()?)
    }

    /// Has [`crate::Plugin::event`] called for each event of this name.
    pub fn watch_event(&self, name: &str) -> Result {
        Ok(host::events::watch(name)?)
    }

    /// The trainer's framework, such as `keras`, if it said.
    pub fn framework(&self) -> Option<String> {
        host::run::framework()
    }

    /// Has the trainer asked for a hyperparameter before each hook, as `learning_rate` always is.
    pub fn watch_hyperparameter(&self, name: &str) -> Result {
        Ok(host::hyperparameters::watch(name)?)
    }

    /// Refuses, before training, a path from a setting that [`crate::Files`] would refuse later.
    pub fn check_file(&self, setting: &str, path: &str) -> Result {
        host::files::check(path).map_err(|error| path_error(setting, error.into()))
    }

    /// The same for a name that is for [`crate::Models`].
    pub fn check_model(&self, setting: &str, name: &str) -> Result {
        host::models::check(name).map_err(|error| path_error(setting, error.into()))
    }

    /// Reads the file whose path the user gave as a setting. Needs [`Grant::Inputs`].
    pub fn read_input(&self, setting: &str) -> Result<Vec<u8>> {
        Ok(host::inputs::read(setting)?)
    }
}

fn path_error(setting: &str, error: Error) -> Error {
    format!("`{setting}`: {error}; to write elsewhere, set `output_dir`").into()
}

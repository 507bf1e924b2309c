//! How a guest reads a file that one of its settings names. It gives the setting, never a path.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use callbox_core::config::{PluginConfig, resolve};
use callbox_core::paths::{read_bounded, real_path};
use callbox_core::plugin::FileRead;
use callbox_core::{Policy, Value};
use serde::{Deserialize, Serialize};

pub trait Inputs: Send {
    fn read(&self, setting: &str) -> Result<Vec<u8>, NoInput>;
}

#[derive(Serialize, Deserialize)]
pub enum NoInput {
    Invalid(String),
    Unreadable(String),
    TooLarge,
}

/// What has been read for one plugin. Its guest adds to this while the loader waits for it.
#[derive(Clone, Default)]
pub struct Reads(Arc<Mutex<BTreeSet<FileRead>>>);

impl Reads {
    pub fn note(&self, read: FileRead) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(read);
    }

    pub fn all(&self) -> BTreeSet<FileRead> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub struct InputFiles {
    config: PluginConfig,
    policy: Policy,
    reads: Reads,
    max_bytes: u64,
}

impl InputFiles {
    pub fn new(config: &PluginConfig, policy: &Policy, reads: &Reads, max_bytes: u64) -> Self {
        Self { config: config.clone(), policy: policy.clone(), reads: reads.clone(), max_bytes }
    }

    /// Whoever wrote a setting under `with` is a stranger, so only a policy can open files to it.
    fn check(&self, setting: &str, path: &Path) -> Result<(), String> {
        if self.config.trusted_setting(setting).is_none() && !self.policy.bounds_inputs() {
            return Err("a path under `with` is read only within a policy's `input_roots`".into());
        }
        self.policy.check_input(path)
    }
}

impl Inputs for InputFiles {
    fn read(&self, setting: &str) -> Result<Vec<u8>, NoInput> {
        let Some(Value::Text(path)) = self.config.settings.get(setting) else {
            return Err(NoInput::Invalid("that setting is not a path".into()));
        };
        let unreadable = |problem| NoInput::Unreadable(format!("`{setting}`: {problem}"));
        let path = resolve(&self.config.base, path).map_err(NoInput::Invalid)?;
        let path = real_path(&path).map_err(|error| unreadable(error.to_string()))?;
        let allowed = self.check(setting, &path);
        self.reads.note(FileRead {
            kind: "input",
            path: path.clone(),
            is_refused: allowed.is_err(),
        });
        allowed.map_err(unreadable)?;
        let contents = read_bounded(&path, self.max_bytes);
        contents.map_err(|error| unreadable(error.to_string()))?.ok_or(NoInput::TooLarge)
    }
}

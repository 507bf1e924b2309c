//! How a guest reads a file that one of its settings names. It gives the setting, never a path.

use std::path::PathBuf;

use callbox_core::config::{PluginConfig, resolve};
use callbox_core::paths::read_bounded;
use callbox_core::{Map, Value};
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

pub struct InputFiles {
    settings: Map,
    base: PathBuf,
    max_bytes: u64,
}

impl InputFiles {
    pub fn new(config: &PluginConfig, max_bytes: u64) -> Self {
        Self { settings: config.settings.clone(), base: config.base.clone(), max_bytes }
    }
}

impl Inputs for InputFiles {
    fn read(&self, setting: &str) -> Result<Vec<u8>, NoInput> {
        let Some(Value::Text(path)) = self.settings.get(setting) else {
            return Err(NoInput::Invalid("that setting is not a path".into()));
        };
        let path = resolve(&self.base, path).map_err(NoInput::Invalid)?;
        match read_bounded(&path, self.max_bytes) {
            Ok(contents) => contents.ok_or(NoInput::TooLarge),
            Err(error) => Err(NoInput::Unreadable(format!("`{setting}`: {error}"))),
        }
    }
}

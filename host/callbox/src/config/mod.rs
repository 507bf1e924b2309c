//! What the user and the operator ask for.

mod grants;
mod limits;
mod plugin;
mod policy;
mod table;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

pub(crate) use grants::{Grant, Grants};
pub(crate) use limits::{Limit, Limits};
pub(crate) use plugin::{OnError, PluginConfig};
pub use policy::Policy;
use table::Table;
pub(crate) use table::resolve;

use crate::process::Signal;
use crate::{Error, Map, Result, Value};

/// A run folder and its plugins. `docs/configuration.md` lists the keys.
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) dir: Option<PathBuf>,
    pub(crate) plugins: Vec<PluginConfig>,
    pub(crate) resume: Resume,
    pub(crate) key: Value,
    pub(crate) signals: Vec<Signal>,
    pub(crate) grace: Duration,
    pub(crate) takeover: Duration,
}

/// What to do about an earlier run in the folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resume {
    /// Resume it if there is one.
    Auto,
    /// Resume it, or fail.
    Must,
    /// Move it aside.
    Never,
}

impl Config {
    /// Reads a TOML or JSON file. Paths in it are relative to the file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Table::read_file(path.as_ref(), Self::read)
    }

    /// Reads a config from its keys. Paths are relative to the working directory.
    pub fn from_map(keys: Map) -> Result<Self> {
        Table::read_map(keys, Self::read)
    }

    /// Reads TOML. Paths are relative to the working directory.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::from_map(table::parse_toml(text).map_err(Error::Config)?)
    }

    /// Reads JSON. Paths are relative to the working directory.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::from_map(table::parse_json(text).map_err(Error::Config)?)
    }

    /// Sets the run folder.
    pub fn with_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Replaces the top-level keys that `keys` gives, such as `resume`. Plugins and signals are added.
    pub fn with_keys(self, keys: Map) -> Result<Self> {
        Table::read_map(keys, |table| self.update(table))
    }

    /// Drops every `output_dir`, so that nothing is written outside the run folder.
    pub fn without_output_dirs(mut self) -> Self {
        self.plugins.iter_mut().for_each(|plugin| plugin.output_dir = None);
        self
    }

    /// The run folder, if one is set.
    pub fn dir(&self) -> Option<&Path> {
        self.dir.as_deref()
    }

    fn read(table: &mut Table) -> Result<Self, String> {
        let defaults = Self {
            dir: None,
            plugins: Vec::new(),
            resume: Resume::Auto,
            key: Value::Null,
            signals: vec![Signal::TERM],
            grace: Duration::from_secs(20),
            takeover: Duration::from_secs(30),
        };
        defaults.update(table)
    }

    fn update(mut self, table: &mut Table) -> Result<Self, String> {
        let mut plugins = table.table("plugins")?;
        for name in plugins.keys() {
            // Their folders would be one, on some file systems.
            if let Some(other) =
                self.plugins.iter().find(|other| other.name.eq_ignore_ascii_case(&name))
            {
                return Err(format!(
                    "the plugin names `{}` and `{name}` must differ by more than case",
                    other.name
                ));
            }
            self.plugins.push(PluginConfig::read(&name, &mut plugins)?);
        }
        self.signals.extend(table.list("signals", Signal::from_str)?.into_iter().flatten());
        let resumes = [("auto", Resume::Auto), ("must", Resume::Must), ("never", Resume::Never)];
        Ok(Self {
            dir: table.path("dir")?.or(self.dir),
            resume: table.choice("resume", &resumes)?.unwrap_or(self.resume),
            key: table.take("key").unwrap_or(self.key),
            grace: table.duration("grace")?.unwrap_or(self.grace),
            takeover: table.duration("takeover")?.unwrap_or(self.takeover),
            ..self
        })
    }
}

//! What the user and the operator ask for.

mod grants;
mod json;
mod limits;
mod place;
mod plugin;
mod policy;
mod table;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

pub use grants::{DEFAULT_GRANTS, Grant, Grants, grant_names, missing_grant};
pub use limits::{Limit, Limits};
pub use place::{Place, Scheme, Url};
pub use plugin::{Destination, OnError, PluginConfig};
pub use policy::Policy;
pub(crate) use table::Table;
pub use table::resolve;

use crate::process::Signal;
use crate::{Error, IoContext, Map, Result, Value};

/// A run folder and its plugins. `docs/reference/config.md` lists the keys.
#[derive(Debug, Clone)]
pub struct Config {
    #[doc(hidden)]
    pub dir: Option<Place>,
    /// The local folder for a `dir` that is a URL.
    #[doc(hidden)]
    pub work_dir: Option<PathBuf>,
    #[doc(hidden)]
    pub plugins: Vec<PluginConfig>,
    /// The file that it came from, and how many of the plugins that gave.
    file: Option<(PathBuf, usize)>,
    /// Whether the policies' plugins have yet to join it.
    awaits_policy: bool,
    #[doc(hidden)]
    pub resume: Resume,
    #[doc(hidden)]
    pub key: Value,
    #[doc(hidden)]
    pub signals: Vec<Signal>,
    #[doc(hidden)]
    pub grace: Duration,
    #[doc(hidden)]
    pub takeover: Duration,
    #[doc(hidden)]
    pub sync_every: u64,
    #[doc(hidden)]
    pub store_timeout: Duration,
    #[doc(hidden)]
    pub tracker_timeout: Duration,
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
    /// Resume it if there is one, even if its data or settings were other ones.
    Anyway,
}

impl Config {
    /// Reads a TOML or JSON file. Paths in it are relative to the file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        // A file that was cut to nothing must not quietly mean training without backups.
        let mut config = Table::read_file(path.as_ref(), |table| {
            if table.keys().is_empty() {
                return Err("it is empty; list the plugins under `plugins`".into());
            }
            Self::read(table)
        })?;
        let path = std::path::absolute(path.as_ref()).to("find", path.as_ref())?;
        config.file = Some((path, config.plugins.len()));
        Ok(config)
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
        Self::from_map(json::parse(text).map_err(Error::Config)?)
    }

    /// Sets a local run folder.
    pub fn with_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(Place::Local(dir.into()));
        self
    }

    /// Replaces the top-level keys that `keys` gives, such as `resume`. Plugins and signals are added.
    pub fn with_keys(self, keys: Map) -> Result<Self> {
        Table::read_map(keys, |table| self.update(table))
    }

    /// Drops every `output_dir` and tracker destination, so that nothing leaves the run folder.
    /// Such a run is a trial, which the policies' own plugins do not join.
    pub fn confined(mut self) -> Self {
        // Reading the file again would bring them back.
        self.file = None;
        self.awaits_policy = false;
        for plugin in &mut self.plugins {
            (plugin.output_dir, plugin.sandbox.tracker) = (None, None);
        }
        self
    }

    /// Whether `dir` is set.
    pub fn has_dir(&self) -> bool {
        self.dir.is_some()
    }

    /// Adds the policies' plugins, once. They come last, so that they see what the others add, and
    /// [`Self::reread`] keeps them as they are now.
    #[doc(hidden)]
    pub fn with_plugins_of(mut self, policy: &Policy) -> Result<Self> {
        if std::mem::take(&mut self.awaits_policy) {
            let joined = policy.plugins().try_for_each(|plugin| plugin.join(&mut self.plugins));
            joined.map_err(Error::Config)?;
        }
        Ok(self)
    }

    /// This config, with the plugins that its file has now. Its other keys stay as they are.
    #[doc(hidden)]
    pub fn reread(&self) -> Result<Self> {
        let Some((path, count)) = &self.file else { return Ok(self.clone()) };
        let Self { mut plugins, file, .. } = Self::from_file(path)?;
        for added in &self.plugins[*count..] {
            if added.policy.is_none()
                && plugins.iter().any(|other| other.name.eq_ignore_ascii_case(&added.name))
            {
                return Err(Error::Config(format!(
                    "the program already adds a plugin `{}`",
                    added.name
                )));
            }
            added.clone().join(&mut plugins).map_err(Error::Config)?;
        }
        Ok(Self { plugins, file, ..self.clone() })
    }

    /// Puts a fit's name for `{fit}` in every folder.
    #[doc(hidden)]
    pub fn for_fit(mut self, fit: &str) -> Result<Self> {
        const MARK: &str = "{fit}";
        if fit.contains('/') || fit.starts_with('.') || crate::text::printable(fit) != fit {
            return Err(Error::Usage("the name of a fit must be that of a plain folder".into()));
        }
        let expand = |path: &mut PathBuf| {
            if let Some(text) = path.to_str() {
                *path = text.replace(MARK, fit).into();
            }
        };
        let outputs = self.plugins.iter_mut().flat_map(|plugin| &mut plugin.output_dir);
        for place in self.dir.iter_mut().chain(outputs) {
            match place {
                Place::Local(path) => expand(path),
                Place::Remote(url) => {
                    url.path.iter_mut().for_each(|part| *part = part.replace(MARK, fit));
                }
            }
        }
        self.work_dir.iter_mut().for_each(expand);
        Ok(self)
    }

    fn read(table: &mut Table) -> Result<Self, String> {
        let defaults = Self {
            dir: None,
            work_dir: None,
            plugins: Vec::new(),
            file: None,
            awaits_policy: true,
            resume: Resume::Auto,
            key: Value::Null,
            signals: vec![Signal::TERM],
            grace: Duration::from_secs(20),
            takeover: Duration::from_secs(30),
            sync_every: 10,
            store_timeout: Duration::from_secs(120),
            tracker_timeout: Duration::from_secs(30),
        };
        defaults.update(table)
    }

    fn update(mut self, table: &mut Table) -> Result<Self, String> {
        PluginConfig::read_all(table, &mut self.plugins)?;
        self.signals.extend(table.list("signals", Signal::from_str)?.into_iter().flatten());
        let resumes = [
            ("auto", Resume::Auto),
            ("must", Resume::Must),
            ("never", Resume::Never),
            ("anyway", Resume::Anyway),
        ];
        Ok(Self {
            dir: table.place("dir")?.or(self.dir),
            work_dir: table.path("work_dir")?.or(self.work_dir),
            resume: table.choice("resume", &resumes)?.unwrap_or(self.resume),
            key: table.take("key").unwrap_or(self.key),
            grace: table.duration("grace")?.unwrap_or(self.grace),
            takeover: table.duration("takeover")?.unwrap_or(self.takeover),
            sync_every: table.count("sync_every")?.unwrap_or(self.sync_every),
            store_timeout: table.duration("store_timeout")?.unwrap_or(self.store_timeout),
            tracker_timeout: table.duration("tracker_timeout")?.unwrap_or(self.tracker_timeout),
            ..self
        })
    }
}

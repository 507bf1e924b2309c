//! Looking at plugins and configs without training.

use std::path::Path;

use indexmap::IndexMap;
use serde::Serialize;

use crate::config::{Grants, PluginConfig};
use crate::event::HOOKS;
use crate::run::Cast;
use crate::sandbox::{Guest, Program, STANDARD};
use crate::{Config, Map, Options, Policy, Result, Value};

/// What a plugin says of itself.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// Its name in a config, or as it was given.
    pub name: String,
    /// One line on what it does.
    pub about: String,
    /// The digest of its file.
    pub sha256: String,
    /// The hooks that it subscribes to, each with its interval.
    pub hooks: IndexMap<&'static str, u64>,
    /// The grants that it needs. From [`check`], those that it would have.
    pub grants: Vec<String>,
    /// Its settings.
    pub settings: Vec<Setting>,
}

/// A key that a plugin takes.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// The key.
    pub name: String,
    /// What a valid value is, as in "a whole number".
    pub expects: String,
    /// `None` if it must be given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Value>,
    /// What it does.
    pub doc: String,
}

/// The names of the plugins that ship with callbox.
pub fn standard_plugins() -> impl Iterator<Item = &'static str> {
    STANDARD.iter().map(|standard| standard.name)
}

/// Has a plugin, given by standard name or path, describe itself inside the sandbox.
pub fn inspect(source: &str, options: &Options) -> Result<Description> {
    let name = Path::new(source).file_stem().and_then(|stem| stem.to_str()).unwrap_or(source);
    let config = PluginConfig::alone(&crate::printable(name), source, Map::new())?;
    let policy = Policy::in_force(options.policy.as_ref())?;
    let program = Program::load(&config, &policy, options)?;
    let guest = Guest::describe(&program, &config, &policy, options)?;
    Ok(describe(source, &program.digest, &guest, guest.context().needed()))
}

/// Does every check that opening a run would do on its config, and writes nothing to the run.
pub fn check(config: &Config, options: &Options) -> Result<Vec<Description>> {
    let cast = Cast::assemble(config, options)?;
    let described = cast.plugins.iter().filter_map(|plugin| {
        let guest = plugin.guest.as_ref()?;
        Some(describe(&plugin.name, &plugin.digest, guest, guest.context().granted()))
    });
    Ok(described.collect())
}

/// Makes one component of a `.py` plugin and its interpreter, for machines that cannot build that.
pub fn bundle_script(path: impl AsRef<Path>, options: &Options) -> Result<Vec<u8>> {
    Program::bundle(path.as_ref(), options)
}

fn describe(name: &str, digest: &str, guest: &Guest, grants: Grants) -> Description {
    let manifest = &guest.context().manifest;
    let hooks = HOOKS.iter().map(|&(hook, _, name)| (name, guest.every(hook)));
    Description {
        name: name.into(),
        about: manifest.about.clone(),
        sha256: digest.into(),
        hooks: hooks.filter(|(_, every)| *every > 0).collect(),
        grants: grants.names(),
        settings: manifest.settings.clone(),
    }
}

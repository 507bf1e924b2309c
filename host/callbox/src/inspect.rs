//! Looking at plugins and configs without training.

use std::path::Path;

use indexmap::IndexMap;
use serde::Serialize;

use crate::config::{Grants, PluginConfig};
use crate::model::{HOOKS, IoContext};
use crate::plugin::{Instance, STANDARD};
use crate::run::RunPlan;
use crate::storage::create_dirs;
use crate::{Config, Map, Options, Policy, Result, Setting};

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

/// The names of the plugins that ship with callbox.
pub fn standard_plugins() -> impl Iterator<Item = &'static str> {
    STANDARD.iter().map(|standard| standard.name)
}

/// Has a plugin, given by standard name or path, describe itself inside the sandbox.
pub fn inspect(source: &str, options: &Options) -> Result<Description> {
    inspect_with_packages(source, &[], options)
}

/// As [`inspect`], for a Python plugin that imports packages, as `sandbox.packages` names them.
pub fn inspect_with_packages(
    source: &str,
    packages: &[String],
    options: &Options,
) -> Result<Description> {
    let name = Path::new(source).file_stem().and_then(|stem| stem.to_str()).unwrap_or(source);
    let mut config = PluginConfig::alone(&crate::printable(name), source, Map::new())?;
    config.sandbox.packages = packages.into();
    let policy = Policy::in_force(options.policy.as_ref())?;
    let instance = Instance::describe(&config, &policy, options)?;
    Ok(describe(source, &instance, instance.declared.needed))
}

/// Does every check that opening a run would do on its config, and writes nothing to the run.
pub fn check(config: &Config, options: &Options) -> Result<Vec<Description>> {
    let plan = RunPlan::new(config, options)?;
    let described = plan.members.iter().filter_map(|member| {
        let instance = member.instance.as_ref()?;
        Some(describe(&member.name, instance, instance.declared.granted))
    });
    Ok(described.collect())
}

/// A temporary folder for a run that is only a trial, in a place that the policy allows outputs in.
pub fn scratch_dir(options: &Options) -> Result<impl AsRef<Path> + use<>> {
    let root = Policy::in_force(options.policy.as_ref())?.scratch_root()?;
    create_dirs(&root)?;
    tempfile::Builder::new().prefix("callbox-").tempdir_in(&root).to("create a folder in", &root)
}

fn describe(name: &str, instance: &Instance, grants: Grants) -> Description {
    let hooks = HOOKS.iter().map(|&(hook, _, name)| (name, instance.every(hook)));
    Description {
        name: name.into(),
        about: instance.declared.about.clone(),
        sha256: instance.digest.clone(),
        hooks: hooks.filter(|(_, every)| *every > 0).collect(),
        grants: grants.names(),
        settings: instance.declared.settings.clone(),
    }
}

//! Looking at plugins and configs without training.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use callbox_core::config::{Grants, PluginConfig, grant_names};
use callbox_core::plugin::view::View;
use callbox_core::plugin::{Loader, Plugin, Profile};
use callbox_core::process::random_id;
use callbox_core::text::printable;
use callbox_core::{Config, HOOKS, IoContext, Map, Options, Policy, Result, Setting};
use callbox_engine::Backends;
use callbox_store::storage::create_dirs;
use indexmap::IndexMap;
use serde::Serialize;

use crate::standard::{SANDBOX, backends};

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
    /// For a plugin from a registry, the `oci://` URL with the digest that was pulled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The hooks that it subscribes to, each with its interval.
    pub hooks: IndexMap<&'static str, u64>,
    /// The named events that it watches.
    #[serde(skip)]
    pub events: Vec<String>,
    /// The grants that it is known to need. From [`check`], those that it would have.
    pub grants: Vec<String>,
    /// Its settings.
    pub settings: Vec<Setting>,
}

/// The names of the plugins that ship with callbox.
pub fn standard_plugins() -> impl Iterator<Item = &'static str> {
    SANDBOX.standard.iter().map(|standard| standard.name)
}

/// Has a plugin, given by standard name, path or `oci://` URL, describe itself inside the sandbox.
/// `packages` are those that a Python plugin imports, as `sandbox.packages` names them.
pub fn inspect(source: &str, packages: &[String], options: &Options) -> Result<Description> {
    inspect_in(source, packages, None, options)
}

/// [`inspect`], with what `sandbox.isolate` would say.
#[doc(hidden)]
pub fn inspect_in(
    source: &str,
    packages: &[String],
    isolate: Option<bool>,
    options: &Options,
) -> Result<Description> {
    let name = Path::new(source).file_stem().and_then(|stem| stem.to_str()).unwrap_or(source);
    let mut config = PluginConfig::alone(&printable(name), source, Map::new())?;
    if let Some(reference) = &config.reference {
        config.name = reference.repository.rsplit('/').next().unwrap_or_default().into();
    }
    (config.sandbox.packages, config.sandbox.isolate) = (packages.into(), isolate);
    let policy = Policy::in_force(options.policy.as_ref())?;
    let profile = SANDBOX.describe(&config, &policy, options)?;
    Ok(describe(source, &profile, profile.declared.needed | profile.declared.may_need))
}

/// Makes one component of a Python plugin, its `packages` and its interpreter, for machines that
/// cannot build that. `path` is what `use` takes: a `.py` file or a package folder, and maybe `:Class`.
pub fn bundle_script(
    path: impl AsRef<Path>,
    packages: &[String],
    options: &Options,
) -> Result<Vec<u8>> {
    SANDBOX.bundle(path.as_ref(), packages, options)
}

/// Writes the contents of the `callbox-interpreters` wheel into a folder, for `make wheels`.
pub fn prebuild(dir: &Path, options: &Options) -> Result {
    SANDBOX.prebuild(dir, options)
}

/// Like [`bundle_script`], but without the interpreter, which the machine that runs the plugin then
/// needs as it would for a `.py` file. The bytes depend on nothing but the source.
pub fn bundle_source(
    path: impl AsRef<Path>,
    packages: &[String],
    options: &Options,
) -> Result<Vec<u8>> {
    SANDBOX.bundle_source(path.as_ref(), packages, options)
}

/// Does every check that opening a run would do on its config, and writes nothing to the run.
pub fn check(config: &Config, options: &Options) -> Result<Vec<Description>> {
    review(config, options).0
}

/// The plugin that [`review`] could not start.
#[doc(hidden)]
pub struct Culprit {
    pub plugin: String,
    /// The grants that it has asked for, and does not have.
    pub missing: Vec<String>,
}

/// [`check`], with the plugin that is at fault, if one is.
#[doc(hidden)]
pub fn review(config: &Config, options: &Options) -> (Result<Vec<Description>>, Option<Culprit>) {
    let witness = Arc::new(Witness::default());
    let check = || {
        let mut config = config.clone();
        if !config.has_dir() {
            // The training script is to give it. Nothing is written there.
            let root = Policy::in_force(options.policy.as_ref())?.scratch_root()?;
            config = config.with_dir(root.join(format!("callbox-{}", random_id())));
        }
        let backends = Backends { loader: witness.clone(), ..backends() };
        let plugins = callbox_engine::check(&config, options, &backends)?;
        Ok(plugins.iter().map(|(name, it)| describe(name, it, it.declared.granted)).collect())
    };
    let checked = check();
    (checked, witness.0.lock().unwrap_or_else(PoisonError::into_inner).take())
}

/// Starts plugins as a run does, and remembers which one has failed to.
#[derive(Default)]
struct Witness(Mutex<Option<Culprit>>);

impl Loader for Witness {
    fn start(
        &self,
        config: &PluginConfig,
        folder: Option<Box<dyn View>>,
        policy: &Policy,
        options: &Options,
    ) -> Result<(Profile, Box<dyn Plugin>)> {
        SANDBOX.try_start(config, folder, policy, options).map_err(|refusal| {
            let (plugin, missing) = (config.name.clone(), grant_names(refusal.missing));
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(Culprit { plugin, missing });
            refusal.error
        })
    }

    fn cache(&self) -> Option<PathBuf> {
        SANDBOX.cache()
    }
}

/// A temporary folder for a run that is only a trial, in a place that the policy allows outputs in.
pub fn scratch_dir(options: &Options) -> Result<impl AsRef<Path> + use<>> {
    let root = Policy::in_force(options.policy.as_ref())?.scratch_root()?;
    create_dirs(&root)?;
    tempfile::Builder::new().prefix("callbox-").tempdir_in(&root).to("create a folder in", &root)
}

fn describe(name: &str, profile: &Profile, grants: Grants) -> Description {
    let hooks = HOOKS.iter().map(|&(hook, _, name)| (name, profile.every(hook)));
    Description {
        name: name.into(),
        about: profile.declared.about.clone(),
        sha256: profile.digest.clone(),
        reference: profile.pulled.as_ref().map(|pulled| pulled.reference.to_string()),
        hooks: hooks.filter(|(_, every)| *every > 0).collect(),
        events: profile.declared.events.iter().cloned().collect(),
        grants: grant_names(grants),
        settings: profile.declared.settings.clone(),
    }
}

//! Runs plugins behind two walls: WebAssembly, and for an isolated plugin a confined process.

mod access;
mod bounds;
mod cpu;
mod fingerprint;
mod inputs;
mod lender;
mod process;
mod revocation;
mod runner;
mod source;
mod wasm;

use std::path::{Path, PathBuf};

use callbox_core::config::{Grant, Grants, Limit, PluginConfig};
use callbox_core::plugin::view::View;
use callbox_core::plugin::{Loader, Note, Plugin, Profile};
use callbox_core::registry::{Reference, Registries};
use callbox_core::{Error, Failure, Halt, Map, Options, Policy, Result};

#[cfg(feature = "fuzz")]
pub use process::impostor::fuzz_parent;
pub use process::serve_if_sandbox;

use fingerprint::fingerprint;
use inputs::Reads;
use runner::Runner;
use source::{Body, Code, unusable};
use wasm::{Script, with_interpreter};

/// Loads plugins, given the code that is built into the host.
#[derive(Clone, Copy)]
pub struct Sandbox {
    pub standard: &'static [Standard],
    /// The name and text of each file of the WIT, the Python interpreter and the Python SDK.
    pub interpreter: &'static [(&'static str, &'static str)],
    pub registries: &'static dyn Registries,
}

/// A plugin that ships inside the host.
pub struct Standard {
    pub name: &'static str,
    pub component: &'static [u8],
    /// The defaults that its job needs changed.
    pub limits: &'static [(Limit, u64)],
}

/// Why a plugin did not start.
pub struct Refusal {
    pub error: Error,
    /// The grants that it has asked for, and does not have.
    pub missing: Grants,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, missing: Grants::empty() }
    }
}

impl Sandbox {
    /// [`Loader::start`], with more about a failure.
    pub fn try_start(
        &self,
        config: &PluginConfig,
        folder: Option<Box<dyn View>>,
        policy: &Policy,
        options: &Options,
    ) -> Result<(Profile, Box<dyn Plugin>), Refusal> {
        let (profile, mut runner, reads) = self.instantiate(config, policy, options)?;
        if let Err(error) = configure(&mut runner, &profile, config, folder, options) {
            let denied = runner.output().notes.iter().filter_map(|note| match note {
                Note::Denial(denied) => denied.parse::<Grant>().ok(),
                _ => None,
            });
            let denied = Grants::from_iter(denied);
            return Err(Refusal { error, missing: runner.access().missing() | denied });
        }
        let profile = Profile { declared: runner.declaration(), reads: reads.all(), ..profile };
        Ok((profile, Box::new(runner)))
    }

    /// Starts a plugin only so far as to have it describe itself.
    pub fn describe(
        &self,
        config: &PluginConfig,
        policy: &Policy,
        options: &Options,
    ) -> Result<Profile> {
        self.instantiate(config, policy, options).map(|(profile, ..)| profile)
    }

    /// Makes one component of a Python plugin, the packages that it imports, and its interpreter.
    pub fn bundle(&self, path: &Path, packages: &[String], options: &Options) -> Result<Vec<u8>> {
        let (config, script) = self.read_script(path, packages, options)?;
        with_interpreter(&script, self.interpreter, options).map_err(|halt| unusable(&config, halt))
    }

    /// Makes a component that holds only a Python plugin and the packages that it imports.
    pub fn bundle_source(
        &self,
        path: &Path,
        packages: &[String],
        options: &Options,
    ) -> Result<Vec<u8>> {
        self.read_script(path, packages, options).map(|(_, script)| script.alone_in_component())
    }

    fn read_script(
        &self,
        path: &Path,
        packages: &[String],
        options: &Options,
    ) -> Result<(PluginConfig, Script)> {
        // Without a `/`, a folder's name could be taken for a standard plugin's.
        let path = Path::new(".").join(path);
        let mut config = PluginConfig::alone("script", &path.to_string_lossy(), Map::new())?;
        config.sandbox.packages = packages.into();
        let Body::Script(script) = Code::read(&config, self, &Policy::default(), options)?.body
        else {
            let problem = Halt::fault("it is neither a .py file nor a package folder");
            return Err(unusable(&config, problem));
        };
        Ok((config, script))
    }

    /// Writes the contents of the `callbox-interpreters` wheel into a folder.
    pub fn prebuild(&self, dir: &Path, options: &Options) -> Result {
        wasm::prebuild(self.interpreter, dir, options)
            .map_err(|halt| halt.blame("python", "prebuild"))
    }

    fn instantiate(
        &self,
        config: &PluginConfig,
        policy: &Policy,
        options: &Options,
    ) -> Result<(Profile, Runner, Reads)> {
        let code = Code::read(config, self, policy, options)?;
        let mut runner = Runner::start(&code, self.interpreter, config, policy, options)?;
        set_up(&mut runner, &config.name, "describe", options, Runner::describe)?;
        let declared = runner.declaration();
        let digest_in_use = declared.digest_in_use.as_ref().unwrap_or(&code.digest);
        let profile = Profile {
            file: code.source.file().map(PathBuf::from),
            pulled: code.source.provenance().cloned(),
            fingerprint: fingerprint(&code.source, digest_in_use, &config.settings),
            whole_fingerprint: fingerprint(&code.source, &code.digest, &config.settings),
            digest: code.digest,
            is_isolated: runner.is_isolated(),
            reads: code.reads.all(),
            limits: code.limits,
            declared,
        };
        Ok((profile, runner, code.reads))
    }
}

impl Loader for Sandbox {
    fn start(
        &self,
        config: &PluginConfig,
        folder: Option<Box<dyn View>>,
        policy: &Policy,
        options: &Options,
    ) -> Result<(Profile, Box<dyn Plugin>)> {
        self.try_start(config, folder, policy, options).map_err(|refusal| refusal.error)
    }

    fn resolve(
        &self,
        config: &PluginConfig,
        policy: &Policy,
        options: &Options,
    ) -> Result<Option<String>> {
        let resolve = |reference: &Reference| {
            policy.check_registry(&reference.to_string()).map_err(Halt::fault)?;
            self.registries.resolve(reference, options)
        };
        config.reference.as_ref().map(resolve).transpose().map_err(|halt| unusable(config, halt))
    }

    fn check_running(
        &self,
        config: &PluginConfig,
        profile: &Profile,
        policy: &Policy,
        options: &Options,
    ) -> Result<(), Halt> {
        revocation::check(self, config, profile, policy, options)
    }

    fn cache(&self) -> Option<PathBuf> {
        callbox_core::cache::location()
    }
}

/// Checks a plugin's settings and grants, and has it read the settings.
fn configure(
    runner: &mut Runner,
    profile: &Profile,
    config: &PluginConfig,
    folder: Option<Box<dyn View>>,
    options: &Options,
) -> Result {
    let refuse = |problem| Error::Config(format!("plugin `{}`: {problem}", config.name));
    if !profile.declared.any_setting {
        let settings = profile.declared.settings.iter();
        let names: Vec<_> = settings.map(|each| each.name.as_str()).collect();
        config.check_keys(&names).map_err(refuse)?;
    }
    runner.access().check().map_err(refuse)?;
    set_up(runner, &config.name, "configure", options, |runner| runner.configure(folder))?;
    runner.access().check().map_err(refuse)
}

/// Runs a step in which a plugin declares itself. What goes wrong before training is for the user
/// to put right in the config.
fn set_up(
    runner: &mut Runner,
    name: &str,
    function: &'static str,
    options: &Options,
    step: impl FnOnce(&mut Runner) -> Result<(), Halt>,
) -> Result {
    let result = step(runner);
    for note in &mut runner.output().notes {
        if let Note::Message(level, message) = note {
            options.reporter().about(name, *level, message);
            *note = Note::Shown(*level, std::mem::take(message));
        }
    }
    result.map_err(|halt| match halt {
        Halt::Plugin(Failure::Fault(problem)) => {
            Error::Config(format!("plugin `{name}`: {problem}"))
        }
        halt => halt.blame(name, function),
    })
}

//! Finds the code that a config's `use` names, and checks that it may run.

mod python;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use callbox_core::config::{Limit, Limits, PluginConfig, resolve};
use callbox_core::paths::{read_bounded, real_path};
use callbox_core::plugin::FileRead;
use callbox_core::registry::{Provenance, Reference, Registries};
use callbox_core::text::{printable, sha256, suggest};
use callbox_core::{Error, Failure, Halt, Options, Policy, Result};

pub use python::{installed_numpy, installed_package};

use super::inputs::Reads;
use super::wasm::Script;
use super::{Sandbox, Standard};

/// Where a plugin's code comes from. Only a standard plugin is offered every grant.
#[derive(Clone)]
pub enum Source {
    Standard(&'static Standard),
    /// A file, or the folder of a Python package.
    File(PathBuf),
    Registry(Provenance),
}

impl Source {
    pub fn is_standard(&self) -> bool {
        matches!(self, Self::Standard(_))
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Standard(_) | Self::Registry(_) => None,
            Self::File(path) => Some(path),
        }
    }

    pub fn provenance(&self) -> Option<&Provenance> {
        if let Self::Registry(pulled) = self { Some(pulled) } else { None }
    }

    /// With the class that is named after a colon, if one is.
    fn find(
        config: &PluginConfig,
        standard: &'static [Standard],
        policy: &Policy,
    ) -> Result<(Self, Option<String>), String> {
        if let Some(standard) = standard.iter().find(|standard| standard.name == config.source) {
            return Ok((Self::Standard(standard), None));
        }
        if !config.source.contains(['.', '/']) {
            let hint = suggest(&config.source, standard.iter().map(|standard| standard.name));
            let hint = if config.base.join(&config.source).join("__init__.py").is_file() {
                "for the package of that name, add a `/`".into()
            } else {
                hint
            };
            return Err(format!("it is neither a .wasm or .py file nor a standard plugin; {hint}"));
        }
        let (path, class) = split_class(&config.source);
        let path = resolve(&config.base, path)?;
        // This comes first, so that a refusal does not tell whether the file exists.
        policy.check_code(&real_path(&path).map_err(|error| error.to_string())?)?;
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Err(format!("there is no file {}; correct the path in `use`", path.display()));
        }
        Ok((Self::File(path), class.map(String::from)))
    }
}

/// Splits `train.py:Class` or `mine/:Class`. Any other colon is part of the path.
fn split_class(source: &str) -> (&str, Option<&str>) {
    match source.rsplit_once(':') {
        Some((path, class))
            if (python::is_source(path.as_ref()) || path.ends_with('/'))
                && python::is_identifier(class.trim()) =>
        {
            (path, Some(class.trim()))
        }
        _ => (source, None),
    }
}

pub enum Body {
    Component(Cow<'static, [u8]>),
    Script(Script),
}

/// A plugin's code, which the config and the policy admit.
pub struct Code {
    pub source: Source,
    pub body: Body,
    pub digest: String,
    pub limits: Limits,
    pub reads: Reads,
}

impl Code {
    pub fn read(
        config: &PluginConfig,
        sandbox: &Sandbox,
        policy: &Policy,
        options: &Options,
    ) -> Result<Self> {
        let code = match &config.reference {
            Some(reference) => Self::pull(config, reference, sandbox.registries, policy, options),
            None => Self::read_here(config, sandbox.standard, policy, options),
        };
        let admitted = code.and_then(|code| code.admit(config, policy));
        admitted.map(Self::unpack).map_err(|halt| unusable(config, halt))
    }

    fn new(source: Source, body: Body, limits: Limits) -> Self {
        let digest = match &body {
            Body::Component(bytes) => sha256(bytes),
            Body::Script(script) => script.digest(),
        };
        Self { source, body, digest, limits, reads: Reads::default() }
    }

    fn read_here(
        config: &PluginConfig,
        standard: &'static [Standard],
        policy: &Policy,
        options: &Options,
    ) -> Result<Self, Halt> {
        let (source, class) = Source::find(config, standard, policy).map_err(Halt::fault)?;
        let defaults = if let Source::Standard(standard) = source { standard.limits } else { &[] };
        let limits = policy.limits(config, source.is_standard(), defaults).map_err(Halt::fault)?;
        let reads = Reads::default();
        if let Some(path) = source.file() {
            reads.note(FileRead::new("code", real_path(path)?));
        }
        let packages = &config.sandbox.packages;
        let body = match &source {
            Source::File(path) if python::is_python(path) => {
                let reader = python::Reader::new(&limits, policy, &reads);
                Body::Script(python::read_script(path, class, packages, reader, options)?)
            }
            Source::Standard(standard) => Body::Component(standard.component.into()),
            Source::File(path) => {
                let bytes = read_bounded(path, limits[Limit::ComponentSize])?;
                Body::Component(bytes.ok_or_else(|| limits.exceeded(Limit::ComponentSize))?.into())
            }
            Source::Registry(_) => unreachable!("`find` gives what is on this machine"),
        };
        Ok(Self { reads, ..Self::new(source, body, limits) })
    }

    fn pull(
        config: &PluginConfig,
        reference: &Reference,
        registries: &dyn Registries,
        policy: &Policy,
        options: &Options,
    ) -> Result<Self, Halt> {
        policy.check_registry(&reference.to_string()).map_err(Halt::fault)?;
        let limits = policy.limits(config, false, &[]).map_err(Halt::fault)?;
        let most = limits[Limit::ComponentSize];
        let pulled = registries.pull(reference, &policy.signers(), most, options)?;
        let (provenance, bytes) = pulled.ok_or_else(|| limits.exceeded(Limit::ComponentSize))?;
        Ok(Self::new(Source::Registry(provenance), Body::Component(bytes.into()), limits))
    }

    /// A component that holds only a script runs as that script does. Its digest stays the file's.
    fn unpack(self) -> Self {
        let Body::Component(bytes) = &self.body else { return self };
        match Script::from_component(bytes) {
            Some(script) => Self { body: Body::Script(script), ..self },
            None => self,
        }
    }

    fn admit(self, config: &PluginConfig, policy: &Policy) -> Result<Self, Halt> {
        let Self { source, body, digest, .. } = &self;
        if matches!(body, Body::Component(_)) && !config.sandbox.packages.is_empty() {
            return Err(Halt::fault(
                "`sandbox.packages` is only for a .py file or a package folder; a .wasm has \
                 those that `callbox build --package` put in it",
            ));
        }
        policy.check_digest(digest, source.is_standard()).map_err(Halt::fault)?;
        if config.sandbox.sha256.as_ref().is_some_and(|pinned| pinned != digest) {
            let problem = format!("its digest is {digest}, not the one in `sandbox.sha256`");
            return Err(Halt::fault(problem));
        }
        Ok(self)
    }
}

/// Why a plugin's code cannot be used, as a mistake in the config.
pub fn unusable(config: &PluginConfig, halt: Halt) -> Error {
    let name = &config.name;
    match halt {
        Halt::Plugin(Failure::Fault(problem)) | Halt::Host(Error::Config(problem)) => {
            let source = printable(&config.source);
            Error::Config(format!("plugin `{name}`: cannot use {source}: {problem}"))
        }
        Halt::Host(Error::Interrupted) => Error::Interrupted,
        Halt::Host(error) => Error::Config(format!("plugin `{name}`: {error}")),
        limit => limit.blame(name, "start-up"),
    }
}

//! Finds the code that a config's `use` names, checks it and compiles it.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use wasmtime::component::InstancePre;

use super::context::Context;
use super::interpreter::interpreter;
use super::script::{Script, bundle, unbundle};
use super::standard::{STANDARD, Standard};
use super::{compile, vet};
use crate::config::{Limit, Limits, PluginConfig, resolve};
use crate::error::Halt;
use crate::text::{hex, printable, read_bounded, suggest};
use crate::{Error, Failure, Options, Policy, Result};

/// A plugin's code, ready to start.
pub struct Program {
    /// The SHA-256 of its file: for a `.py` plugin, of the source.
    pub digest: String,
    /// `None` for a standard plugin.
    pub file: Option<PathBuf>,
    pub limits: Limits,
    pub(super) prepared: InstancePre<Context>,
    pub(super) script: Option<Script>,
}

impl Program {
    pub fn load(config: &PluginConfig, policy: &Policy, options: &Options) -> Result<Self> {
        Self::try_load(config, policy, options).map_err(|halt| match halt {
            Halt::Plugin(Failure::Fault(problem)) | Halt::Host(Error::Config(problem)) => {
                Error::Config(format!(
                    "plugin `{}`: cannot use {}: {problem}",
                    config.name,
                    printable(&config.source)
                ))
            }
            Halt::Host(error) => Error::Config(format!("plugin `{}`: {error}", config.name)),
            limit => limit.blame(&config.name, "start-up"),
        })
    }

    /// A `.py` file together with the interpreter, as one component.
    pub fn bundle(path: &Path, options: &Options) -> Result<Vec<u8>> {
        let source = read_bounded(path, Limits::default()[Limit::ComponentSize])?;
        let source =
            source.ok_or_else(|| Error::Config(format!("{} is too large", path.display())))?;
        Ok(bundle(interpreter(options).map_err(Error::Config)?, &script(path, source)))
    }

    fn try_load(config: &PluginConfig, policy: &Policy, options: &Options) -> Result<Self, Halt> {
        let standard = STANDARD.iter().find(|standard| standard.name == config.source);
        let limits = policy
            .limits(config, standard.map_or(&[], |standard| standard.limits))
            .map_err(Halt::fault)?;
        let (file, bytes) = read(config, standard, &limits)?;
        let digest = sha256(&bytes);
        policy.check_digest(&digest, standard.is_some()).map_err(Halt::fault)?;
        if config.sandbox.sha256.as_ref().is_some_and(|pinned| *pinned != digest) {
            return Err(Halt::fault(format!(
                "its digest is {digest}, not the one in `sandbox.sha256`"
            )));
        }

        let (component, script) = match file
            .as_ref()
            .filter(|file| file.extension().is_some_and(|extension| extension == "py"))
        {
            Some(file) => (
                interpreter(options).map_err(Halt::fault)?.into(),
                Some(script(file, bytes.into())),
            ),
            None => match unbundle(&bytes) {
                Some((interpreter, script)) => (Cow::Borrowed(interpreter), Some(script)),
                None => (Cow::Borrowed(&*bytes), None),
            },
        };
        vet::vet(&component, &limits)?;
        let component_digest = if script.is_some() { sha256(&component) } else { digest.clone() };
        let prepared =
            compile::prepare(&component, &component_digest, options).map_err(Halt::fault)?;
        Ok(Self { digest, file, limits, prepared, script })
    }
}

fn read(
    config: &PluginConfig,
    standard: Option<&Standard>,
    limits: &Limits,
) -> Result<(Option<PathBuf>, Cow<'static, [u8]>), Halt> {
    if let Some(standard) = standard {
        return Ok((None, standard.component.into()));
    }
    if !config.source.contains(['.', '/']) {
        let hint = suggest(&config.source, STANDARD.iter().map(|standard| standard.name));
        return Err(Halt::fault(format!(
            "it is neither a .wasm or .py file nor a standard plugin; {hint}"
        )));
    }
    let path = resolve(&config.base, &config.source).map_err(Halt::fault)?;
    if path.try_exists().is_ok_and(|exists| !exists) {
        return Err(Halt::fault(format!(
            "there is no file {}; correct the path in `use`",
            path.display()
        )));
    }
    let bytes = read_bounded(&path, limits[Limit::ComponentSize])?;
    Ok((Some(path), bytes.ok_or_else(|| limits.exceeded(Limit::ComponentSize))?.into()))
}

fn script(path: &Path, source: Vec<u8>) -> Script {
    Script { file_name: path.file_name().unwrap_or_default().to_string_lossy().into(), source }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

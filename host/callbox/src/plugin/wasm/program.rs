//! Works out which component runs a plugin's code.

use std::borrow::Cow;
use std::path::Path;

use super::interpreter::interpreter;
use super::script::{Script, bundle, unbundle};
use crate::config::PluginConfig;
use crate::model::Halt;
use crate::model::text::sha256;
use crate::plugin::source::{Body, Code, unusable};
use crate::{Map, Options, Policy, Result};

pub struct Program<'a> {
    pub component: Cow<'a, [u8]>,
    /// The SHA-256 of the component.
    pub digest: String,
    /// What the component is to run, if it is an interpreter.
    pub script: Option<Script>,
}

impl<'a> Program<'a> {
    pub fn of(code: &'a Code, options: &Options) -> Result<Self, Halt> {
        let (component, script) = match &code.body {
            Body::Script(script) => {
                (Cow::Owned(interpreter(script.uses_numpy, options)?), Some(script.clone()))
            }
            Body::Component(bytes) => match unbundle(bytes) {
                Some((interpreter, script)) => (Cow::Borrowed(interpreter), Some(script)),
                None => (Cow::Borrowed(&**bytes), None),
            },
        };
        let digest = if script.is_some() { sha256(&component) } else { code.digest.clone() };
        Ok(Self { component, digest, script })
    }
}

/// Makes one component of a Python plugin and its interpreter, for machines that cannot build
/// that. `path` is what `use` takes: a `.py` file or a package folder, and maybe `:Class`.
pub fn bundle_script(path: impl AsRef<Path>, options: &Options) -> Result<Vec<u8>> {
    bundle_with_packages(path, &[], options)
}

/// As [`bundle_script`], together with packages as `sandbox.packages` names them.
pub fn bundle_with_packages(
    path: impl AsRef<Path>,
    packages: &[String],
    options: &Options,
) -> Result<Vec<u8>> {
    // Without a `/`, a folder's name could be taken for a standard plugin's.
    let path = Path::new(".").join(path);
    let mut config = PluginConfig::alone("script", &path.to_string_lossy(), Map::new())?;
    config.sandbox.packages = packages.into();
    let code = Code::read(&config, &Policy::default(), options)?;
    match Program::of(&code, options).map_err(|halt| unusable(&config, halt))? {
        Program { component, script: Some(script), .. } => Ok(bundle(component.into(), &script)),
        _ => Err(unusable(&config, Halt::fault("it is neither a .py file nor a package folder"))),
    }
}

//! Works out which component runs a plugin's code.

use std::borrow::Cow;
use std::path::Path;

use super::interpreter::interpreter;
use super::script::{Script, bundle, unbundle};
use crate::config::{Limit, Limits};
use crate::model::Halt;
use crate::model::text::sha256;
use crate::plugin::source::Code;
use crate::storage::read_bounded;
use crate::{Error, Options, Result};

pub struct Program<'a> {
    pub component: Cow<'a, [u8]>,
    /// The SHA-256 of the component.
    pub digest: String,
    /// What the component is to run, if it is an interpreter.
    pub script: Option<Script>,
}

impl<'a> Program<'a> {
    pub fn of(code: &'a Code, options: &Options) -> Result<Self, Halt> {
        let is_python = |file: &&Path| file.extension().is_some_and(|extension| extension == "py");
        let (component, script) = if let Some(file) = code.source.file().filter(is_python) {
            let interpreter = interpreter(options).map_err(Halt::fault)?;
            (Cow::Owned(interpreter), Some(script(file, code.bytes.to_vec())))
        } else if let Some((interpreter, script)) = unbundle(&code.bytes) {
            (Cow::Borrowed(interpreter), Some(script))
        } else {
            (Cow::Borrowed(&*code.bytes), None)
        };
        let digest = if script.is_some() { sha256(&component) } else { code.digest.clone() };
        Ok(Self { component, digest, script })
    }
}

/// Makes one component of a `.py` plugin and its interpreter, for machines that cannot build that.
pub fn bundle_script(path: impl AsRef<Path>, options: &Options) -> Result<Vec<u8>> {
    let path = path.as_ref();
    let source = read_bounded(path, Limits::default()[Limit::ComponentSize])?;
    let source = source.ok_or_else(|| Error::Config(format!("{} is too large", path.display())))?;
    Ok(bundle(interpreter(options).map_err(Error::Config)?, &script(path, source)))
}

fn script(path: &Path, source: Vec<u8>) -> Script {
    Script { file_name: path.file_name().unwrap_or_default().to_string_lossy().into(), source }
}

//! Works out which component runs a plugin's code.

use std::borrow::Cow;

use callbox_core::text::sha256;
use callbox_core::{Halt, Options};

use super::interpreter::interpreter;
use super::prebuilt::Prebuilt;
use super::script::{Script, bundle, unbundle};
use crate::source::{Body, Code};

pub struct Program<'a> {
    pub component: Cow<'a, [u8]>,
    /// The SHA-256 of the component.
    pub digest: String,
    /// What the component is to run, if it is an interpreter.
    pub script: Option<Script>,
    /// Where its native code may be, if it is an interpreter that was installed ready-made.
    pub prebuilt: Option<Prebuilt>,
}

impl<'a> Program<'a> {
    /// `sources` are those of the Python interpreter.
    pub fn of(code: &'a Code, sources: &[(&str, &str)], options: &Options) -> Result<Self, Halt> {
        let (component, script, prebuilt) = match &code.body {
            Body::Script(script) => {
                let interpreter = interpreter(sources, script.uses_numpy, options)?;
                (Cow::Owned(interpreter.component), Some(script.clone()), interpreter.prebuilt)
            }
            Body::Component(bytes) => match unbundle(bytes) {
                Some((interpreter, script)) => (Cow::Borrowed(interpreter), Some(script), None),
                None => (Cow::Borrowed(&**bytes), None, None),
            },
        };
        let digest = if script.is_some() { sha256(&component) } else { code.digest.clone() };
        Ok(Self { component, digest, script, prebuilt })
    }

    /// The script and its interpreter as one component, for machines that cannot build that.
    pub fn bundle(self) -> Result<Vec<u8>, Halt> {
        match self.script {
            Some(script) => Ok(bundle(self.component.into(), &script)),
            None => Err(Halt::fault("it is neither a .py file nor a package folder")),
        }
    }
}

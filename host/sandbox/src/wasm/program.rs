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
}

/// A script and its interpreter as one component, for machines that cannot build that.
pub fn with_interpreter(
    script: &Script,
    sources: &[(&str, &str)],
    options: &Options,
) -> Result<Vec<u8>, Halt> {
    let own = interpreter(sources, script.uses_numpy, options)?;
    // No two builds of an interpreter are alike, so the wheel's is preferred to this machine's own.
    let shared = Prebuilt::find(&own.stem, options).and_then(|wheel| wheel.component());
    if shared.is_none() {
        options.info(
            "the interpreter that goes in was built on this machine, so another would make other \
             bytes; to avoid that, install callbox-interpreters or give `--no-interpreter`",
        );
    }
    Ok(bundle(shared.unwrap_or(own.component), script))
}

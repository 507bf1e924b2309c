//! The interpreters in the `callbox-interpreters` wheel, which spare a new machine a minute or two.
//!
//! The wheel's folder holds cache entries, named after all that an interpreter is made from. So a
//! callbox of other sources finds none there, and builds its own.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use callbox_core::cache::{Cache, Entry};
use callbox_core::{Halt, Options};
use wasmtime::Engine;

use super::compile::{compiler_threads, invalid};
use super::confined;
use super::interpreter::{Interpreter, interpreter};
use crate::source::installed_package;

const COMPONENT: &str = "prebuilt.component";
/// Only for isolated plugins, which are the default. The wheel would otherwise be twice the size.
const NATIVE_CODE: &str = "prebuilt.confined";

/// One interpreter's place in the installed wheel.
#[derive(Clone)]
pub struct Prebuilt {
    dir: PathBuf,
    stem: String,
}

impl Prebuilt {
    pub fn find(stem: &str, options: &Options) -> Option<Self> {
        Some(Self { dir: installed_package("callbox_interpreters", options)?, stem: stem.into() })
    }

    pub fn component(&self) -> Option<Vec<u8>> {
        self.entry(COMPONENT)?.read()
    }

    /// wasmtime refuses this on a processor that lacks a feature, and the caller then compiles.
    pub fn native_code(&self) -> Option<Entry> {
        self.entry(NATIVE_CODE)
    }

    fn entry(&self, ending: &str) -> Option<Entry> {
        Entry::installed(&self.dir, &format!("{}{ending}", self.stem))
    }
}

/// Writes both interpreters into `dir`, with their native code where plugins can be isolated.
pub fn prebuild(sources: &[(&str, &str)], dir: &Path, options: &Options) -> Result<(), Halt> {
    let out = Cache::at(Some(dir.into()), options);
    for wants_numpy in [false, true] {
        let Interpreter { component, stem, .. } = interpreter(sources, wants_numpy, options)?;
        let put = |ending, contents: &[u8]| {
            let is_kept = out.put(&format!("{stem}{ending}"), contents);
            is_kept.then_some(()).ok_or_else(|| Halt::fault("an interpreter could not be written"))
        };
        put(COMPONENT, &component)?;
        if cfg!(target_os = "linux") {
            put(NATIVE_CODE, &compile_for_any_machine(&component).map_err(Halt::fault)?)?;
        }
    }
    Ok(())
}

/// The code needs none of this processor's own features: on x86-64, none newer than AVX2.
fn compile_for_any_machine(component: &[u8]) -> Result<Vec<u8>, String> {
    let mut config = confined::config();
    config.target(&format!("{ARCH}-unknown-linux-gnu")).map_err(|error| error.to_string())?;
    if ARCH == "x86_64" {
        // SAFETY: wasmtime records the features in the code, and checks them when it loads it.
        unsafe { config.cranelift_flag_enable("x86-64-v3") };
    }
    let engine = Engine::new(&config).map_err(|error| error.to_string())?;
    compiler_threads()?.install(|| engine.precompile_component(component)).map_err(invalid)
}

//! Compiling and loading for a confined process, which has no files and can start no threads.

use std::io::Read;
use std::sync::Arc;

use rayon::ThreadPool;
use wasmtime::component::Component;

use super::cache::Cache;
use super::compile::{Prepared, cache_name, compiler_threads, invalid, link};
use super::engine::{engine, guard_against_spectre, ticker, with_stack};
use super::program::Program;
use super::validate::validate;
use crate::Options;
use crate::config::Limits;
use crate::model::Halt;
use crate::process::Periodic;

/// The parent's handle on the cache entry for what a confined compiler made of a program.
///
/// Its name is one that the host never loads for itself, and its checksum covers the name.
pub struct ConfinedCode {
    cache: Cache,
    name: String,
}

impl ConfinedCode {
    /// Fails if the program is past the limits on what is compiled, even if it has been.
    pub fn of(program: &Program<'_>, limits: &Limits, options: &Options) -> Result<Self, Halt> {
        validate(&program.component, limits)?;
        Ok(Self { cache: Cache::open(options), name: cache_name(&program.digest, "confined") })
    }

    pub fn get(&self) -> Option<Vec<u8>> {
        let (file, len) = self.cache.get(&self.name)?;
        let mut code = Vec::with_capacity(len as usize);
        file.take(len).read_to_end(&mut code).ok().map(|_| code)
    }

    pub fn put(&self, code: &[u8]) {
        self.cache.put(&self.name, code);
    }
}

pub struct Compiler(ThreadPool);

impl Compiler {
    /// Does all that needs more rights than compiling does.
    pub fn start() -> Result<Self, String> {
        guard_against_spectre()?;
        let threads = compiler_threads()?;
        // Each is then past the system calls with which a thread starts.
        threads.broadcast(|_| ());
        Ok(Self(threads))
    }

    pub fn compile(&self, component: &[u8]) -> Result<Vec<u8>, String> {
        self.0.install(|| engine().precompile_component(component)).map_err(invalid)
    }
}

pub struct Runtime {
    _ticker: Arc<Periodic>,
}

impl Runtime {
    /// Does all that needs more rights than running a guest does.
    pub fn start() -> Result<Self, String> {
        guard_against_spectre()?;
        let ticker = ticker().map_err(|error| error.to_string())?;
        ticker.await_start();
        Ok(Self { _ticker: ticker })
    }

    /// Only a confined process may call this.
    pub fn load(&self, code: &[u8]) -> Result<Prepared, String> {
        with_stack(|| {
            // SAFETY: the code came from a compiler that a plugin may have taken over, so it may
            // do anything. This process is confined so that that does no harm.
            link(&unsafe { Component::deserialize(engine(), code) }.map_err(invalid)?)
        })
    }
}

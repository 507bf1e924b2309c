//! From a component's bytes to something that can be instantiated, compiling as seldom as possible.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};

use callbox_core::cache::{Cache, Entry, Found};
use callbox_core::config::Limits;
use callbox_core::text::printable_lines;
use callbox_core::{Halt, Options};
use rayon::ThreadPool;
use wasmtime::component::{Component, InstancePre, Linker};

use super::context::Context;
use super::engine::{engine, with_stack};
use super::program::Program;
use super::validate::validate;
use super::{imports, wasi};

/// How many components stay loaded, for the next run in the process.
const REMEMBERED: usize = 32;

/// What a job that waits for another is told that it is doing.
pub const COMPILING: &str = "compiling the same plugin";

pub type Prepared = InstancePre<Context>;

/// Loads a program into this process, compiling it if need be.
pub fn prepare(
    program: &Program<'_>,
    limits: &Limits,
    options: &Options,
) -> Result<Prepared, Halt> {
    let Program { component, digest, .. } = program;
    validate(component, limits)?;
    static RECENT: Mutex<VecDeque<(String, Prepared)>> = Mutex::new(VecDeque::new());
    let recent = || RECENT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, prepared)) = recent().iter().find(|(other, _)| other == digest) {
        return Ok(prepared.clone());
    }
    let prepared = with_stack(|| link(&load(component, digest, options)?).map_err(Halt::fault))?;
    let mut recent = recent();
    recent.truncate(REMEMBERED - 1);
    recent.push_front((digest.into(), prepared.clone()));
    Ok(prepared)
}

fn load(bytes: &[u8], digest: &str, options: &Options) -> Result<Component, Halt> {
    let compile = || {
        announce_compiling(bytes, options);
        let threads = compiler_threads().map_err(Halt::fault)?;
        threads
            .install(|| engine().precompile_component(bytes).map_err(invalid))
            .map_err(Halt::fault)
    };
    let (cache, name) = (Cache::open(options), cache_name(digest, "code"));
    match cache.get_or_make(&name, COMPILING, |entry| Ok(deserialize(entry)), compile)? {
        Found::Loaded(component) => Ok(component),
        // SAFETY: this process's own engine has just made the code.
        Found::Made(code) => unsafe { Component::deserialize(engine(), code) }
            .map_err(|error| Halt::fault(invalid(error))),
    }
}

/// The name of a component's cache entry, for this version of wasmtime and this processor.
pub fn cache_name(digest: &str, extension: &str) -> String {
    let mut compatibility = DefaultHasher::new();
    engine().precompile_compatibility_hash().hash(&mut compatibility);
    format!("{digest}-{:016x}.{extension}", compatibility.finish())
}

pub fn announce_compiling(component: &[u8], options: &Options) {
    if component.len() > 4 << 20 {
        options.info("compiling a large plugin; the result is cached for later runs");
    }
}

/// Rayon's global threads would not survive a fork.
pub fn compiler_threads() -> Result<ThreadPool, String> {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(8 << 20).build();
    pool.map_err(|error| format!("cannot start the compiler: {error}"))
}

pub fn invalid(error: wasmtime::Error) -> String {
    format!("it is not a valid component: {}", explain(&error))
}

/// An entry belongs to this user or root, cannot be written by anyone else, and has the checksum of
/// what the compiler gave. Entries are replaced, never changed.
fn deserialize(entry: Entry) -> Option<Component> {
    if entry.is_on_local_disk() {
        let path = format!("/dev/fd/{}", entry.file.as_raw_fd());
        // SAFETY: the file is wasmtime's own output, as above, and stays as it is while mapped.
        return unsafe { Component::deserialize_file(engine(), path) }.ok();
    }
    // SAFETY: the bytes are wasmtime's own output, as above.
    unsafe { Component::deserialize(engine(), entry.read()?) }.ok()
}

pub fn link(component: &Component) -> Result<Prepared, String> {
    let mut linker = Linker::new(engine());
    let linked = imports::link(&mut linker).and_then(|()| wasi::link(&mut linker, component));
    linked.and_then(|()| linker.instantiate_pre(component)).map_err(|error| {
        format!(
            "{}; a plugin can import only WASI 0.2 and `callbox:plugin@0.1`, as of callbox {}",
            explain(&error),
            env!("CARGO_PKG_VERSION")
        )
    })
}

fn explain(error: &wasmtime::Error) -> String {
    printable_lines(&format!("{error:#}"))
}

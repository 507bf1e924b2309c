//! From a component's bytes to something that can be instantiated, compiling as seldom as possible.

use std::collections::VecDeque;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::sync::{Mutex, PoisonError};

use callbox_core::config::Limits;
use callbox_core::text::printable_lines;
use callbox_core::{Halt, Options};
use rayon::ThreadPool;
use wasmtime::component::{Component, InstancePre, Linker};

use super::cache::{Cache, is_on_local_disk};
use super::context::Context;
use super::engine::{engine, with_stack};
use super::program::Program;
use super::validate::validate;
use super::{imports, wasi};

/// How many components stay loaded, for the next run in the process.
const REMEMBERED: usize = 32;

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
    let prepared = with_stack(|| link(&load(component, digest, options)?)).map_err(Halt::fault)?;
    let mut recent = recent();
    recent.truncate(REMEMBERED - 1);
    recent.push_front((digest.into(), prepared.clone()));
    Ok(prepared)
}

fn load(bytes: &[u8], digest: &str, options: &Options) -> Result<Component, String> {
    let name = cache_name(digest, "code");
    let cache = Cache::open(options);
    if let Some(component) = cache.get(&name).and_then(|(file, len)| deserialize(&file, len)) {
        return Ok(component);
    }

    announce_compiling(bytes, options);
    let threads = compiler_threads()?;
    let component = threads.install(|| Component::from_binary(engine(), bytes)).map_err(invalid)?;
    if let Ok(code) = component.serialize() {
        cache.put(&name, &code);
    }
    Ok(component)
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

/// `file` is a cache entry, which belongs to this user or root, cannot be written by anyone else,
/// and has the checksum of what `serialize` gave. Entries are replaced, never changed.
fn deserialize(file: &File, len: u64) -> Option<Component> {
    if is_on_local_disk(file) {
        let path = format!("/dev/fd/{}", file.as_raw_fd());
        // SAFETY: the file is wasmtime's own output, as above, and stays as it is while mapped.
        return unsafe { Component::deserialize_file(engine(), path) }.ok();
    }
    let mut code = Vec::new();
    file.take(len).read_to_end(&mut code).ok()?;
    // SAFETY: the bytes are wasmtime's own output, as above.
    unsafe { Component::deserialize(engine(), code) }.ok()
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

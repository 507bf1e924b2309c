//! Compiling and loading for a confined process, which has no files and can start no threads.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::Arc;

use callbox_core::cache::{Cache, Entry, Found};
use callbox_core::config::Limits;
use callbox_core::process::Periodic;
use callbox_core::{Halt, Options};
use rayon::ThreadPool;
use rustix::fs::{StatVfs, fstatvfs};
use serde::{Deserialize, Serialize};
use wasmtime::component::Component;
use wasmtime::{Config, CustomCodeMemory};

use super::compile::{COMPILING, Prepared, cache_name, compiler_threads, invalid, link};
use super::engine::{engine, set_engine, ticker, with_stack};
use super::prebuilt::Prebuilt;
use super::program::Program;
use super::tuning;
use super::validate::validate;

/// Linux's flag for a file system that is mounted `noexec`.
const NOEXEC: u64 = 8;

/// The parent's handle on the cache entry for what a confined compiler made of a program.
///
/// Its name is one that the host never loads for itself, and its checksum covers the name.
pub struct CacheEntry {
    cache: Cache,
    name: String,
    prebuilt: Option<Prebuilt>,
}

pub enum NativeCode {
    /// For the child to map, so that all children share one copy.
    File(CodeFile),
    Bytes(Vec<u8>),
}

/// A cache entry, and the length of the code at its start.
#[derive(Serialize, Deserialize)]
pub struct CodeFile {
    path: OsString,
    len: usize,
}

impl CacheEntry {
    /// Fails if the program is past the limits on what is compiled, even if it has been.
    pub fn of(program: &Program<'_>, limits: &Limits, options: &Options) -> Result<Self, Halt> {
        validate(&program.component, limits)?;
        let name = cache_name(&program.digest, "confined");
        Ok(Self { cache: Cache::open(options), name, prebuilt: program.prebuilt.clone() })
    }

    /// Gives `load` the installed or the cached code, or else what `compile` makes.
    pub fn load_or_compile<T>(
        &self,
        load: impl Fn(NativeCode) -> Result<T, Halt>,
        compile: impl FnOnce() -> Result<Vec<u8>, Halt>,
    ) -> Result<T, Halt> {
        let load_entry = |entry| match NativeCode::of(entry).map(&load).transpose() {
            // An entry that does not load may be of other settings, so it is made again.
            Err(Halt::Plugin(_)) => Ok(None),
            loaded => loaded,
        };
        if let Some(entry) = self.prebuilt.as_ref().and_then(Prebuilt::native_code)
            && let Some(loaded) = load_entry(entry)?
        {
            return Ok(loaded);
        }
        match self.cache.get_or_make(&self.name, COMPILING, load_entry, compile)? {
            Found::Loaded(loaded) => Ok(loaded),
            Found::Made(code) => load(NativeCode::Bytes(code)),
        }
    }
}

impl NativeCode {
    fn of(entry: Entry) -> Option<Self> {
        let allows_code = |system: StatVfs| system.f_flag.bits() & NOEXEC == 0;
        if entry.is_on_local_disk() && fstatvfs(&entry.file).is_ok_and(allows_code) {
            return Some(Self::File(CodeFile { path: entry.path.into(), len: entry.len as usize }));
        }
        entry.read().map(Self::Bytes)
    }
}

/// A file's contents, mapped for good. Nothing has looked at them.
pub struct Mapping(NonNull<[u8]>);

impl CodeFile {
    pub fn map(&self) -> io::Result<Mapping> {
        let (file, anywhere) = (File::open(&self.path)?, std::ptr::null_mut());
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe {
            libc::mmap(anywhere, self.len, libc::PROT_READ, libc::MAP_PRIVATE, file.as_raw_fd(), 0)
        };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        let start = start.ok_or_else(io::Error::last_os_error)?;
        Ok(Mapping(NonNull::slice_from_raw_parts(start, self.len)))
    }
}

/// The settings for a process that belongs to one plugin, and so may handle signals as it likes.
pub(super) fn config() -> Config {
    let mut config = tuning::config();
    // The Spectre guards turn an access that is out of bounds into a fault, so they need signals.
    config.signals_based_traps(true);
    for flag in ["enable_heap_access_spectre_mitigation", "enable_table_access_spectre_mitigation"]
    {
        // SAFETY: these only add checks. They are the default, and naming them makes it an error
        // if another setting would turn them off.
        unsafe { config.cranelift_flag_set(flag, "true") };
    }
    // A memory's image is a file, which a confined process cannot make.
    config.memory_init_cow(false);
    config.with_custom_code_memory(Some(Arc::new(MappedCode)));
    config
}

pub struct Compiler(ThreadPool);

impl Compiler {
    /// Does all that needs more rights than compiling does.
    pub fn start() -> Result<Self, String> {
        set_engine(&config())?;
        let threads = compiler_threads()?;
        // Each is then past the system calls with which a thread starts.
        threads.broadcast(|_| ());
        Ok(Self(threads))
    }

    pub fn compile(&self, component: &[u8]) -> Result<Vec<u8>, String> {
        self.0.install(|| engine().precompile_component(component)).map_err(invalid)
    }
}

/// Only a confined process may load code with it. The code comes from a compiler that a plugin may
/// have taken over, so it may do anything.
pub struct Runtime {
    _ticker: Arc<Periodic>,
}

impl Runtime {
    /// Does all that needs more rights than running a guest does.
    pub fn start() -> Result<Self, String> {
        set_engine(&config())?;
        let ticker = ticker().map_err(|error| error.to_string())?;
        ticker.await_start();
        Ok(Self { _ticker: ticker })
    }

    pub fn load_mapped(&self, Mapping(code): Mapping) -> Result<Prepared, String> {
        with_stack(|| {
            // SAFETY: the mapping is never removed, and an entry is replaced but never changed.
            // The confinement keeps bad code from doing harm.
            link(&unsafe { Component::deserialize_raw(engine(), code) }.map_err(invalid)?)
        })
    }

    pub fn load(&self, code: &[u8]) -> Result<Prepared, String> {
        // SAFETY: the confinement keeps bad code from doing harm.
        with_stack(|| link(&unsafe { Component::deserialize(engine(), code) }.map_err(invalid)?))
    }
}

/// Lets wasmtime run code in a mapping that is not its own.
struct MappedCode;

impl CustomCodeMemory for MappedCode {
    fn required_alignment(&self) -> usize {
        // SAFETY: `sysconf` takes any name.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    fn publish_executable(&self, start: *const u8, len: usize) -> wasmtime::Result<()> {
        let runnable = libc::PROT_READ | libc::PROT_EXEC;
        // SAFETY: these are whole pages of the code's own mapping, which nothing writes to.
        let failed = unsafe { libc::mprotect(start.cast_mut().cast(), len, runnable) } != 0;
        if failed { Err(io::Error::last_os_error().into()) } else { Ok(()) }
    }

    /// Code is loaded once, and the process ends with its guest.
    fn unpublish_executable(&self, _: *const u8, _: usize) -> wasmtime::Result<()> {
        Ok(())
    }
}

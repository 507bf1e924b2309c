//! Compiling and loading for a confined process, which has no files and can start no threads.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use rayon::ThreadPool;
use rustix::fs::{StatVfs, fstatvfs};
use wasmtime::component::Component;
use wasmtime::{Config, CustomCodeMemory};

use super::cache::{Cache, is_on_local_disk};
use super::compile::{Prepared, cache_name, compiler_threads, invalid, link};
use super::engine::{engine, set_engine, ticker, with_stack};
use super::program::Program;
use super::tuning;
use super::validate::validate;
use crate::config::Limits;
use crate::model::{Halt, IoContext};
use crate::process::Periodic;
use crate::{Options, Result};

/// Linux's flag for a file system that is mounted `noexec`.
const NOEXEC: u64 = 8;

/// The parent's handle on the cache entry for what a confined compiler made of a program.
///
/// Its name is one that the host never loads for itself, and its checksum covers the name.
pub struct CacheEntry {
    cache: Cache,
    name: String,
}

/// Native code, at the start of a file that a child can map. All children then share one copy.
pub struct CodeFile {
    pub file: File,
    pub len: u64,
}

impl CacheEntry {
    /// Fails if the program is past the limits on what is compiled, even if it has been.
    pub fn of(program: &Program<'_>, limits: &Limits, options: &Options) -> Result<Self, Halt> {
        validate(&program.component, limits)?;
        Ok(Self { cache: Cache::open(options), name: cache_name(&program.digest, "confined") })
    }

    pub fn get(&self) -> Option<CodeFile> {
        let (file, len) = self.cache.get(&self.name)?;
        let allows_code = |system: StatVfs| system.f_flag.bits() & NOEXEC == 0;
        if is_on_local_disk(&file) && fstatvfs(&file).is_ok_and(allows_code) {
            return Some(CodeFile { file, len });
        }
        CodeFile::in_memory(file.take(len)).ok()
    }

    pub fn put(&self, code: &[u8]) -> Result<CodeFile> {
        self.cache.put(&self.name, code);
        CodeFile::in_memory(code).to("keep", "the compiled code".as_ref())
    }
}

impl CodeFile {
    fn in_memory(mut code: impl Read) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let mut file =
            File::from(rustix::fs::memfd_create("code", rustix::fs::MemfdFlags::CLOEXEC)?);
        #[cfg(not(target_os = "linux"))]
        let mut file = tempfile::tempfile()?;
        Ok(Self { len: io::copy(&mut code, &mut file)?, file })
    }
}

/// The settings for a process that belongs to one plugin, and so may handle signals as it likes.
fn config() -> Config {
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

pub struct Runtime {
    code: NonNull<[u8]>,
    _ticker: Arc<Periodic>,
}

impl Runtime {
    /// Does all that needs more rights than running a guest does. It maps a [`CodeFile`] for good,
    /// but does not look at what is in it.
    pub fn start(code: BorrowedFd<'_>, len: usize) -> Result<Self, String> {
        set_engine(&config())?;
        let ticker = ticker().map_err(|error| error.to_string())?;
        ticker.await_start();
        let (anywhere, file) = (std::ptr::null_mut(), code.as_raw_fd());
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start =
            unsafe { libc::mmap(anywhere, len, libc::PROT_READ, libc::MAP_PRIVATE, file, 0) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        let start = start.ok_or_else(|| format!("no code: {}", io::Error::last_os_error()))?;
        Ok(Self { code: NonNull::slice_from_raw_parts(start, len), _ticker: ticker })
    }

    /// Only a confined process may call this.
    pub fn load(&self) -> Result<Prepared, String> {
        with_stack(|| {
            // SAFETY: the mapping is never removed, and its file never changes. The code came from
            // a compiler that a plugin may have taken over, so it may do anything. This process is
            // confined so that that does no harm.
            link(&unsafe { Component::deserialize_raw(engine(), self.code) }.map_err(invalid)?)
        })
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

    /// The process ends with its guest.
    fn unpublish_executable(&self, _: *const u8, _: usize) -> wasmtime::Result<()> {
        Ok(())
    }
}

//! What is slow to make or to fetch, kept on disk and shared by a user's jobs. Compiled code runs
//! natively, so only the user's own files and root's are trusted.
//!
//! The cache is optional: whatever goes wrong with it, the caller makes the entry for itself.

#[cfg(test)]
mod tests;
mod turn;
mod wait;

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crc_fast::{CrcAlgorithm, Digest};

pub use wait::Wait;

use crate::text::printable;
use crate::{Halt, Options, Reporter};
use turn::Queue;

pub fn location() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("CALLBOX_CACHE_DIR").or_else(|| Some(user()?.join("callbox")))
}

pub struct Cache {
    /// The folder, or why none can be used.
    dir: Result<PathBuf, String>,
    reporter: Reporter,
}

/// A file in the cache that is trusted and whole. Entries are replaced, and never changed.
pub struct Entry {
    pub path: PathBuf,
    pub file: File,
    /// The length of its contents. A checksum follows them.
    pub len: u64,
}

impl Cache {
    pub fn open(options: &Options) -> Self {
        Self::at(location(), options)
    }

    pub fn at(dir: Option<PathBuf>, options: &Options) -> Self {
        let dir = match dir {
            None => Err("there is no cache, since HOME is not set".into()),
            Some(dir) if dir.metadata().is_ok_and(|metadata| !is_trusted(&metadata)) => {
                Err(format!("not using the cache {}, which another user can write to", show(&dir)))
            }
            Some(dir) => Ok(dir),
        };
        Self { dir, reporter: options.reporter() }
    }

    /// Loads an entry, or else makes it. Of the processes that miss an entry together, one makes
    /// it while the others wait.
    ///
    /// `load` gives `None` for an entry that it cannot use. `make` gives the contents to
    /// keep. `work` names the making for a user who waits, as in "compiling a plugin".
    pub fn get_or_make<T>(
        &self,
        name: &str,
        work: &str,
        mut load: impl FnMut(Entry) -> Result<Option<T>, Halt>,
        make: impl FnOnce() -> Result<Vec<u8>, Halt>,
    ) -> Result<Found<T>, Halt> {
        let Ok(dir) = &self.dir else {
            let contents = make()?;
            self.put(name, &contents);
            return Ok(Found::Made(contents));
        };
        let version = || {
            let metadata = dir.join(name).symlink_metadata().ok()?;
            Some((metadata.ino(), metadata.modified().ok()))
        };
        let mut tried = None;
        let mut queue = Queue::new(dir, name);
        let mut wait = Wait::new(format!("waiting for another job that is {work}"), &self.reporter);
        let turn = loop {
            // Loading is costly, so a file that has proved useless is not tried at every look.
            let seen = version();
            if std::mem::replace(&mut tried, seen) != seen
                && let Some(loaded) = self.get(name).map_or(Ok(None), &mut load)?
            {
                return Ok(Found::Loaded(loaded));
            }
            match queue.take_turn() {
                // The last holder has finished between the look and the taking.
                Some(turn) if version() != tried => turn.finish(),
                Some(turn) => break turn,
                None => wait.pause()?,
            }
        };
        let contents = make()?;
        if self.put(name, &contents) {
            turn.finish();
        }
        Ok(Found::Made(contents))
    }

    pub fn get(&self, name: &str) -> Option<Entry> {
        let path = self.dir.as_ref().ok()?.join(name);
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let file = options.open(&path).ok()?;
        file.metadata().ok().filter(|metadata| metadata.is_file() && is_trusted(metadata))?;
        Entry::if_whole(path, name, file)
    }

    /// The names of the files in the cache, in no order.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let entries = self.dir.iter().flat_map(|dir| dir.read_dir()).flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// Returns whether the entry was kept. If it was not, the user is told.
    pub fn put(&self, name: &str, contents: &[u8]) -> bool {
        let written = self.dir.as_ref().map_err(String::clone).and_then(|dir| {
            write(dir, name, contents)
                .map_err(|error| format!("cannot write to the cache {}: {error}", show(dir)))
        });
        written.inspect_err(|problem| self.warn_once(problem)).is_ok()
    }

    /// A process warns of each folder once, however many plugins and runs it starts.
    fn warn_once(&self, problem: &str) {
        static WARNED: Mutex<Vec<Result<PathBuf, String>>> = Mutex::new(Vec::new());
        let mut warned = WARNED.lock().unwrap_or_else(PoisonError::into_inner);
        if warned.contains(&self.dir) {
            return;
        }
        warned.push(self.dir.clone());
        drop(warned);
        self.reporter.warn(&format!(
            "{problem}; every job will prepare its plugins anew, until CALLBOX_CACHE_DIR names a \
             folder that only this user can write to"
        ));
    }
}

/// What [`Cache::get_or_make`] gives.
pub enum Found<T> {
    /// What the caller has loaded from an entry.
    Loaded(T),
    /// The contents that the caller has just made.
    Made(Vec<u8>),
}

impl Found<Vec<u8>> {
    pub fn into_bytes(self) -> Vec<u8> {
        let (Self::Loaded(bytes) | Self::Made(bytes)) = self;
        bytes
    }
}

impl Entry {
    /// An entry that was installed with callbox itself. Whoever can change it can change callbox,
    /// so its owner does not matter.
    pub fn installed(dir: &Path, name: &str) -> Option<Self> {
        let path = dir.join(name);
        let file = File::open(&path).ok()?;
        Self::if_whole(path, name, file)
    }

    fn if_whole(path: PathBuf, name: &str, mut file: File) -> Option<Self> {
        let len = file.metadata().ok()?.len().checked_sub(4)?;
        let (actual, mut stored) = (checksum(name, (&file).take(len)).ok()?, [0; 4]);
        file.read_exact(&mut stored).and_then(|()| file.rewind()).ok()?;
        (stored == actual).then_some(Self { path, file, len })
    }

    pub fn read(self) -> Option<Vec<u8>> {
        let mut contents = Vec::with_capacity(self.len as usize);
        self.file.take(self.len).read_to_end(&mut contents).ok().map(|_| contents)
    }

    /// Whether the file is safe to map. On a network file system, a mapped file that another
    /// machine replaces or deletes kills this process with SIGBUS.
    #[cfg(target_os = "linux")]
    pub fn is_on_local_disk(&self) -> bool {
        // The magic numbers of ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS.
        const LOCAL: [u32; 7] =
            [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];
        rustix::fs::fstatfs(&self.file).is_ok_and(|system| LOCAL.contains(&(system.f_type as u32)))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn is_on_local_disk(&self) -> bool {
        false
    }
}

fn write(dir: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    create_folder(dir)?;
    // Readable by all, for a cache that an operator fills for others.
    let permissions = PermissionsExt::from_mode(0o644);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(dir)?;
    file.write_all(contents)?;
    file.write_all(&checksum(name, contents)?)?;
    file.persist(dir.join(name))?;
    Ok(())
}

fn create_folder(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// It covers the name, so that one entry cannot pass for another.
fn checksum(name: &str, contents: impl Read) -> io::Result<[u8; 4]> {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    io::copy(&mut BufReader::with_capacity(1 << 20, name.as_bytes().chain(contents)), &mut digest)?;
    Ok((digest.finalize() as u32).to_le_bytes())
}

fn is_trusted(metadata: &Metadata) -> bool {
    [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid())
        && metadata.mode() & 0o022 == 0
}

fn show(dir: &Path) -> String {
    printable(&dir.to_string_lossy())
}

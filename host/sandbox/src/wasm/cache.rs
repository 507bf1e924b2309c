//! Compiled code on disk. It runs natively, so only the user's own files and root's are trusted.
//!
//! The cache is optional: whatever goes wrong with it, the caller compiles instead.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use callbox_core::Options;
use crc_fast::{CrcAlgorithm, Digest};

pub fn location() -> Option<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("CALLBOX_CACHE_DIR").or_else(|| Some(user()?.join("callbox")))
}

pub struct Cache(Option<PathBuf>);

impl Cache {
    pub fn open(options: &Options) -> Self {
        static WARNED: AtomicBool = AtomicBool::new(false);
        Self(location().filter(|dir| {
            let is_safe = dir.metadata().map_or(true, |metadata| is_trusted(&metadata));
            if !is_safe && !WARNED.swap(true, Ordering::Relaxed) {
                options.warn(&format!(
                    "not using the cache {}, which another user can write to; set CALLBOX_CACHE_DIR",
                    dir.display()
                ));
            }
            is_safe
        }))
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join(name))
    }

    /// An entry that is trusted and whole, with its length. A checksum follows that.
    pub fn get(&self, name: &str) -> Option<(File, u64)> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let mut file = options.open(self.path(name)?).ok()?;
        let metadata =
            file.metadata().ok().filter(|metadata| metadata.is_file() && is_trusted(metadata))?;
        let len = metadata.len().checked_sub(4)?;

        let (actual, mut stored) = (checksum(name, (&file).take(len)).ok()?, [0; 4]);
        file.read_exact(&mut stored).and_then(|()| file.rewind()).ok()?;
        (stored == actual).then_some((file, len))
    }

    pub fn put(&self, name: &str, contents: &[u8]) {
        let Some(dir) = &self.0 else { return };
        let write = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            // Readable by all, for a cache that an operator fills for others.
            let permissions = PermissionsExt::from_mode(0o644);
            let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(dir)?;
            file.write_all(contents)?;
            file.write_all(&checksum(name, contents)?)?;
            file.persist(dir.join(name))?;
            Ok(())
        };
        let _ = write();
    }
}

/// Whether a file is safe to map. On a network file system, a mapped file that another machine
/// replaces or deletes kills this process with SIGBUS.
#[cfg(target_os = "linux")]
pub fn is_on_local_disk(file: &File) -> bool {
    // The magic numbers of ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS and F2FS.
    const LOCAL: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010];
    rustix::fs::fstatfs(file).is_ok_and(|system| LOCAL.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
pub fn is_on_local_disk(_: &File) -> bool {
    false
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

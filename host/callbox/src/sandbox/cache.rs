//! Compiled code on disk. It runs natively, so only the user's own files and root's are trusted.
//!
//! The cache is optional: whatever goes wrong with it, the caller compiles instead.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Options;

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

    /// An entry that is trusted and whole, with its length. A checksum follows that.
    pub fn get(&self, name: &str) -> Option<(File, u64)> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let mut file = options.open(self.0.as_ref()?.join(name)).ok()?;
        let metadata =
            file.metadata().ok().filter(|metadata| metadata.is_file() && is_trusted(metadata))?;
        let len = metadata.len().checked_sub(4)?;

        let mut contents = BufReader::with_capacity(128 << 10, (&file).take(len));
        let (mut crc, mut stored) = (crc32c::crc32c(name.as_bytes()), [0; 4]);
        while let chunk @ [_, ..] = contents.fill_buf().ok()? {
            crc = crc32c::crc32c_append(crc, chunk);
            let used = chunk.len();
            contents.consume(used);
        }
        file.read_exact(&mut stored).and_then(|()| file.rewind()).ok()?;
        (stored == crc.to_le_bytes()).then_some((file, len))
    }

    pub fn put(&self, name: &str, contents: &[u8]) {
        let Some(dir) = &self.0 else { return };
        let write = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            // Readable by all, for a cache that an operator fills for others.
            let permissions = PermissionsExt::from_mode(0o644);
            let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(dir)?;
            file.write_all(contents)?;
            file.write_all(
                &crc32c::crc32c_append(crc32c::crc32c(name.as_bytes()), contents).to_le_bytes(),
            )?;
            file.persist(dir.join(name))?;
            Ok(())
        };
        let _ = write();
    }
}

fn is_trusted(metadata: &Metadata) -> bool {
    [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid())
        && metadata.mode() & 0o022 == 0
}

//! A run folder as it was at one moment, kept unchanged while training goes on.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::store::CHUNK_BYTES;
use crate::Result;
use crate::error::{IoContext, found};
use crate::sandbox::sha256;

/// Changes whenever a file's contents do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub len: u64,
    inode: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self { len: file.len(), inode: file.ino(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

/// The digest of each chunk of each file that has been read.
pub type Digests = HashMap<Stamp, Vec<String>>;

/// Files are only ever replaced or appended to, so a hard link and a length pin one.
pub struct Snapshot {
    pins: PathBuf,
    /// By relative path, each with the number of its pin.
    pub files: BTreeMap<String, (usize, Stamp)>,
    pub folders: Vec<String>,
}

impl Snapshot {
    /// Takes what `is_wanted` accepts, with the pins in a new folder.
    pub fn take(dir: &Path, pins: PathBuf, is_wanted: impl Fn(&Path) -> bool) -> Result<Self> {
        fs::create_dir(&pins).to("create", &pins)?;
        let mut snapshot = Self { pins, files: BTreeMap::new(), folders: Vec::new() };
        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            for entry in found(dir.join(&folder).read_dir()).to("list", dir)?.into_iter().flatten()
            {
                let entry = entry.to("list", dir)?;
                let (path, relative) = (entry.path(), folder.join(entry.file_name()));
                let Some(name) = relative.to_str().filter(|_| is_wanted(&relative)) else {
                    continue;
                };
                match found(entry.metadata()).to("look at", &path)? {
                    Some(file) if file.is_file() => snapshot.pin(name, &path, Stamp::of(&file))?,
                    Some(folder) if folder.is_dir() => {
                        snapshot.folders.push(name.into());
                        pending.push(relative);
                    }
                    _ => {}
                }
            }
        }
        Ok(snapshot)
    }

    /// Reads only the files that `known` lacks.
    pub fn digests(&self, known: &Digests) -> Result<Digests> {
        let mut digests = Digests::new();
        for (name, &(_, stamp)) in &self.files {
            let digest = |index| {
                let mut chunk = Vec::new();
                let (reader, len) = self.chunk(name, index)?;
                reader.take(len).read_to_end(&mut chunk).to("read", name.as_ref())?;
                Ok(sha256(&chunk))
            };
            let read = || (0..stamp.len.div_ceil(CHUNK_BYTES)).map(digest).collect::<Result<_>>();
            digests.insert(stamp, known.get(&stamp).cloned().map_or_else(read, Ok)?);
        }
        Ok(digests)
    }

    /// A file, open at the start of one of its chunks, and that chunk's length.
    pub fn chunk(&self, name: &str, index: u64) -> Result<(File, u64)> {
        let ((pin, stamp), start) = (self.files[name], index * CHUNK_BYTES);
        let mut file = File::open(self.pins.join(pin.to_string())).to("read", name.as_ref())?;
        file.seek(SeekFrom::Start(start)).to("read", name.as_ref())?;
        Ok((file, CHUNK_BYTES.min(stamp.len - start)))
    }

    fn pin(&mut self, name: &str, path: &Path, stamp: Stamp) -> Result {
        let number = self.files.len();
        let pin = self.pins.join(number.to_string());
        let pinned = fs::hard_link(path, &pin).or_else(|_| fs::copy(path, &pin).map(drop));
        if found(pinned).to("copy", path)?.is_some() {
            self.files.insert(name.into(), (number, stamp));
        }
        Ok(())
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // What is left goes with the work folder.
        let _ = fs::remove_dir_all(&self.pins);
    }
}

//! A run folder as it was at one moment, kept unchanged while training goes on.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use callbox_core::{IoContext, Result, found};

/// Changes whenever a file's contents do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub len: u64,
    pub inode: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self { len: file.len(), inode: file.ino(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

/// Files are only ever replaced or appended to, so a hard link and a length pin one.
pub struct PinnedFiles {
    pins: PathBuf,
    /// By relative path, each with the number of its pin.
    pub files: BTreeMap<String, (usize, Stamp)>,
    pub folders: Vec<String>,
    /// Each symbolic link's target, by its relative path.
    pub links: BTreeMap<String, String>,
    /// Whether the run is closing, so that no later upload will catch up on anything.
    pub is_last: bool,
}

impl PinnedFiles {
    /// Takes what `is_wanted` accepts, with the pins in a new folder.
    pub fn take(dir: &Path, pins: PathBuf, is_wanted: impl Fn(&Path) -> bool) -> Result<Self> {
        fs::create_dir(&pins).to("create", &pins)?;
        let (files, folders, links) = Default::default();
        let mut pinned = Self { pins, files, folders, links, is_last: false };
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
                    Some(file) if file.is_file() => pinned.pin(name, &path, Stamp::of(&file))?,
                    Some(folder) if folder.is_dir() => {
                        pinned.folders.push(name.into());
                        pending.push(relative);
                    }
                    Some(link) if link.is_symlink() => {
                        let target = path.read_link().to("read", &path)?;
                        pinned.links.insert(name.into(), target.to_string_lossy().into());
                    }
                    _ => {}
                }
            }
        }
        Ok(pinned)
    }

    pub fn open(&self, name: &str) -> Result<File> {
        File::open(self.path(name)).to("read", name.as_ref())
    }

    /// Where a file is pinned.
    pub fn path(&self, name: &str) -> PathBuf {
        self.pins.join(self.files[name].0.to_string())
    }

    /// The pinned file that a link points to, if it points to one.
    pub fn target_of(&self, link: &str) -> Option<&str> {
        let mut parts: Vec<_> = link.split('/').collect();
        parts.pop();
        let target = self.links.get(link).filter(|target| !target.starts_with('/'))?;
        for part in target.split('/') {
            match part {
                "" | "." => {}
                ".." => drop(parts.pop()?),
                part => parts.push(part),
            }
        }
        self.files.get_key_value(&parts.join("/")).map(|(name, _)| name.as_str())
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

impl Drop for PinnedFiles {
    fn drop(&mut self) {
        // What is left goes with the work folder.
        let _ = fs::remove_dir_all(&self.pins);
    }
}

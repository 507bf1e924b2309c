//! Files that survive a kill or a power cut, without hard links or locks.

mod folder;
mod journal;
mod lease;
mod lines;
mod name;
mod owner;
mod past;
mod slot;
mod sums;

use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;

pub use folder::{Folder, StoredFolder};
pub use journal::{Change, Entry, Journal};
pub use lease::Lease;
pub use lines::{JsonLines, Timed};
pub use name::Name;
pub use past::Past;
pub use slot::{Kind, Sharing, Slot, Unsynced};
pub use sums::{FileEnd, Sum, Sums};

use crate::model::{IoContext, found};
use crate::{Error, Result};

/// The version of what is stored in a run folder.
pub const FORMAT: u32 = 1;
/// That of a checkpoint with a sharded trainer, or with held weights that are no whole save.
pub const NEWEST_FORMAT: u32 = 2;

/// An absolute path with its links resolved, as far as it exists.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    for part in std::path::absolute(path).to("find", path)?.components() {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if found(real.symlink_metadata()).to("find", &real)?.is_some_and(|found| found.is_symlink())
        {
            real = real.canonicalize().to("follow the link", &real)?;
        }
    }
    Ok(real)
}

/// Fails unless this process could write in a folder, or create it.
pub fn check_writable(path: &Path) -> Result {
    use rustix::fs::{Access, access};
    let nearest = path.ancestors().find(|above| above.exists()).unwrap_or(path);
    let allowed = access(nearest, Access::WRITE_OK | Access::EXEC_OK);
    allowed.map_err(std::io::Error::from).to("write in", nearest)
}

/// `file` within `path`, or `path` itself if `file` is empty, as [`Slot::files`] has it.
pub fn within(path: &Path, file: impl AsRef<Path>) -> PathBuf {
    path.components().chain(file.as_ref().components()).collect()
}

/// Creates a folder and any above it, durably.
pub fn create_dirs(path: &Path) -> Result {
    if path.is_dir() {
        return Ok(());
    }
    create_parent(path)?;
    Slot::at(path)?.create_dir()
}

/// Creates the folder that a path is in, durably.
pub fn create_parent(path: &Path) -> Result {
    path.parent().map_or(Ok(()), create_dirs)
}

/// Reads a regular file of at most `most` bytes; `None` if it is larger.
pub fn read_bounded(path: &Path, most: u64) -> Result<Option<Vec<u8>>> {
    let metadata = std::fs::metadata(path).to("read", path)?;
    if !metadata.is_file() {
        return Err(Error::Config(format!("{} is not a file", path.display())));
    }
    (metadata.len() <= most).then(|| std::fs::read(path).to("read", path)).transpose()
}

/// The entries of a folder that are named by a number, in order.
pub fn numbered(folder: &Path, suffix: &str) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in found(folder.read_dir()).to("list", folder)?.into_iter().flatten() {
        let name = entry.to("list", folder)?.file_name();
        numbers
            .extend(name.to_str().and_then(|name| name.strip_suffix(suffix)?.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}

/// Readable JSON, ending in a newline.
pub fn to_json(value: &impl serde::Serialize) -> Vec<u8> {
    let mut json =
        serde_json::to_vec_pretty(value).expect("stored types have text keys and UTF-8 paths");
    json.push(b'\n');
    json
}

/// Reads a stored file that has a `format`. `None` if it is missing or makes no sense.
pub fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    parse_versioned(&found(std::fs::read(path)).to("read", path)?.unwrap_or_default(), path)
}

pub fn parse_versioned<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<Option<T>> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u32,
    }
    match serde_json::from_slice(bytes) {
        Ok(Versioned { format }) if format > NEWEST_FORMAT => Err(Error::Resume(format!(
            "{} has format {format}, and this callbox reads up to {NEWEST_FORMAT}; upgrade callbox",
            path.display()
        ))),
        _ => Ok(serde_json::from_slice(bytes).ok()),
    }
}

//! Files that survive a kill or a power cut, without hard links or locks.

mod folder;
mod journal;
mod lease;
mod lines;
mod name;
mod owner;
mod slot;
mod sums;

use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;

pub use folder::Folder;
pub use journal::{Change, Journal};
pub use lease::{ATTEMPTS, Lease};
pub use lines::JsonLines;
pub use name::Name;
pub use slot::{Kind, Sharing, Slot};
pub use sums::{Sum, Sums};

use crate::Result;
use crate::error::{IoContext, found};

/// The version of all that is stored in a run folder.
pub const FORMAT: u32 = 1;

/// The host's own folder within a run folder.
pub const HOST_DIR: &str = ".callbox";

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

/// Creates a folder and any above it, durably.
pub fn create_dirs(path: &Path) -> Result {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().map(create_dirs).transpose()?;
    Slot::at(path)?.create_dir()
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
        Ok(Versioned { format }) if format > FORMAT => Err(crate::Error::Resume(format!(
            "{} has format {format}, and this callbox reads up to {FORMAT}; upgrade callbox",
            path.display()
        ))),
        _ => Ok(serde_json::from_slice(bytes).ok()),
    }
}

//! Files that survive a kill or a power cut, without hard links or locks.

mod bulk;
mod durability;
mod folder;
mod journal;
mod lease;
mod lines;
mod owner;
mod past;
mod slot;
mod sums;
mod view;

use std::path::{Path, PathBuf};

use callbox_core::{Error, IoContext, Result, found};
use serde::de::DeserializeOwned;

pub(crate) use bulk::BulkFile;
pub use durability::without_syncs;
pub(crate) use durability::{sync_all, sync_data};
pub use folder::{Folder, StoredFolder};
pub use journal::{Change, Entry, Journal};
pub use lease::Lease;
pub(crate) use lines::parse_time;
pub use lines::{JsonLines, Timed};
pub use past::{FolderPast, Past};
pub use slot::{Kind, Sharing, Slot, Unsynced};
pub use sums::{FileEnd, Sum, Sums};

/// The version of what is stored in a run folder. `older.rs` reads the earlier ones.
pub const FORMAT: u32 = 3;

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
        Ok(Versioned { format }) if format > FORMAT => Err(Error::Resume(format!(
            "{} has format {format}, and this callbox reads up to {FORMAT}; upgrade callbox",
            path.display()
        ))),
        _ => Ok(serde_json::from_slice(bytes).ok()),
    }
}

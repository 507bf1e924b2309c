//! Looking at paths that a user has named.

use std::path::{Component, Path, PathBuf};

use crate::{Error, IoContext, Result, found};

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

/// Reads a regular file of at most `most` bytes; `None` if it is larger.
pub fn read_bounded(path: &Path, most: u64) -> Result<Option<Vec<u8>>> {
    let metadata = std::fs::metadata(path).to("read", path)?;
    if !metadata.is_file() {
        return Err(Error::Config(format!("{} is not a file", path.display())));
    }
    (metadata.len() <= most).then(|| std::fs::read(path).to("read", path)).transpose()
}

//! A temporary folder that stands in for one in an object store, outside any run.

use std::fs::File;
use std::path::{Path, PathBuf};

use callbox_core::config::Url;
use callbox_core::{Error, IoContext, Result};
use tempfile::TempDir;

use super::store::{Objects, Store};

pub struct Outbox {
    store: Store,
    _folder: TempDir,
}

impl Outbox {
    /// Returns the local path for an object. Its neighbours show there as empty files.
    pub fn open(mut url: Url) -> Result<(PathBuf, Self)> {
        let name = url.path.pop().ok_or_else(|| Error::Usage(format!("{url} names no file")))?;
        let store = Store::connect(&url, Default::default())?;
        let folder = TempDir::new().to("create a folder in", &std::env::temp_dir())?;
        let stem = name.split('.').next().unwrap_or_default();
        for neighbour in store.list("")?.iter().filter(|neighbour| neighbour.starts_with(stem)) {
            File::create(folder.path().join(neighbour)).to("write in", folder.path())?;
        }
        Ok((folder.path().join(name), Self { store, _folder: folder }))
    }

    /// Uploads some files and deletes the objects of others. Returns the URLs of the first.
    pub fn send(self, files: &[PathBuf], stale: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        for path in files {
            let file = File::open(path).to("read", path)?;
            let len = file.metadata().to("read", path)?.len();
            self.store.upload(&name(path), &file, len, |_| Ok(()))?;
        }
        self.store.delete(&stale.iter().map(|path| name(path)).collect::<Vec<_>>())?;
        Ok(files.iter().map(|path| self.store.url().join(&name(path)).to_string().into()).collect())
    }
}

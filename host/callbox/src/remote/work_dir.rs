//! The local folder of a run that is kept in an object store.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::snapshot::Digests;
use super::store::Store;
use super::vault::Vault;
use crate::config::Url;
use crate::process::random_id;
use crate::sandbox::sha256;
use crate::storage::{ATTEMPTS, FORMAT, HOST_DIR, Lease, Slot, read_versioned, to_json};
use crate::{Error, Result};

/// The file, among the host's, that makes a folder the copy of a URL.
pub const MARK: &str = "remote.json";

#[derive(Serialize, Deserialize)]
struct Mark {
    format: u32,
    url: String,
    /// What commits call this folder. `None` until it is whole.
    source: Option<String>,
}

pub fn default_work_dir(url: &Url) -> Result<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty());
    let state =
        named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let state =
        state.ok_or_else(|| Error::Config("there is no home folder; set `work_dir`".into()))?;
    Ok(state.join("callbox").join(&sha256(url.to_string().as_bytes())[..16]))
}

/// Claims the run, and makes the folder at least as new as the store.
pub fn claim(
    dir: &Path,
    store: Store,
    lease: &Lease,
    interrupted: fn() -> bool,
) -> Result<(Vault, Digests)> {
    let (url, path) = (store.url.to_string(), dir.join(HOST_DIR).join(MARK));
    let mut contents = Slot::at(dir)?.children()?;
    contents.extend(Slot::at(&dir.join(HOST_DIR))?.children()?);
    contents.retain(|slot| {
        slot.path != path
            && !slot.path.ends_with(HOST_DIR)
            && !slot.path.ends_with(Path::new(HOST_DIR).join(ATTEMPTS))
    });
    let mark = read_versioned::<Mark>(&path)?.filter(|mark| mark.url == url);
    if mark.is_none() && !contents.is_empty() {
        return Err(Error::Config(format!(
            "{} is neither empty nor a copy of {url}; give `work_dir` a new folder",
            dir.display()
        )));
    }
    let source = mark.and_then(|mark| mark.source).unwrap_or_else(random_id);
    let write_mark = |source| {
        let staged = lease.scratch()?;
        staged.write(&to_json(&Mark { format: FORMAT, url: url.clone(), source }))?;
        staged.sync()?;
        staged.move_to(&Slot::at(&path)?)
    };
    let mut vault = Vault::claim(store)?;
    if vault.is_from(&source) {
        return Ok((vault, Digests::new()));
    }
    write_mark(None)?;
    contents.iter().try_for_each(|slot| lease.throw_away(slot))?;
    lease.finish_sweeping();
    let digests = vault.download(dir, interrupted)?;
    write_mark(Some(source.clone()))?;
    vault.hand_to(&source)?;
    Ok((vault, digests))
}

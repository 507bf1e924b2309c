//! Moves an earlier run out of the way, into a subfolder that is itself a run folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use callbox_core::Result;

use super::Layout;
use crate::storage::{Slot, create_parent};

/// Moves the host's files, the ranks' folders and those of `outputs` that are inside the run folder.
/// The user's own files stay. Returns where the run went, unless there was none.
pub fn archive(layout: &Layout, mut outputs: BTreeSet<PathBuf>) -> Result<Option<PathBuf>> {
    let host_files = Slot::at(&layout.host())?.children()?.into_iter().map(|slot| slot.path);
    let mut host_files: Vec<_> =
        host_files.filter(|path| !Layout::is_of_this_place(path)).collect();
    if host_files.is_empty() {
        return Ok(None);
    }
    // The summary goes last: until it has, a second try moves the rest to the same place.
    host_files.sort_by_key(|path| *path == layout.summary());
    let mut number = 1;
    while layout.earlier(number).summary().exists() {
        number += 1;
    }
    let target = layout.earlier(number);

    outputs.extend(layout.rank_folders()?);
    for path in outputs.iter().chain(&host_files) {
        let Ok(relative) = path.strip_prefix(layout.dir()) else { continue };
        if relative != Path::new("") && path.exists() {
            let new = target.dir().join(relative);
            create_parent(&new)?;
            let old = Slot::at(path)?;
            let _ = old.remove_leftovers();
            old.move_to(&Slot::at(&new)?)?;
            old.sync_parent()?;
        }
    }
    Ok(Some(target.dir().into()))
}

//! Moves an earlier run out of the way, into a subfolder that is itself a run folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Cast;
use super::cast::RANK_PREFIX;
use crate::Result;
use crate::remote::MARK;
use crate::status::Summary;
use crate::storage::{ATTEMPTS, HOST_DIR, Slot, create_dirs};

/// The user's own files stay, as does any `output_dir` outside the run folder.
pub fn move_aside(cast: &Cast, summary: Option<&Summary>) -> Result<Option<PathBuf>> {
    let dir = &cast.dir;
    let mut host_files: Vec<_> =
        Slot::at(&dir.join(HOST_DIR))?.children()?.into_iter().map(|slot| slot.path).collect();
    host_files.retain(|path| !path.ends_with(ATTEMPTS) && !path.ends_with(MARK));
    if host_files.is_empty() {
        return Ok(None);
    }
    // The summary goes last: until it has, a second try moves the rest to the same place.
    host_files.sort_by_key(|path| *path == Summary::path(dir));
    let mut target = (1..).map(|number| dir.join(format!("earlier.{number}")));
    let target = target.find(|target| !Summary::path(target).exists()).unwrap_or_default();

    let mut folders: BTreeSet<_> = match summary {
        Some(summary) => summary.plugins.values().map(|plugin| dir.join(&plugin.folder)).collect(),
        None => cast.plugins.iter().map(|plugin| plugin.outputs.folder.path().into()).collect(),
    };
    let is_rank = |slot: &Slot| {
        let number = slot.name().to_str().and_then(|name| name.strip_prefix(RANK_PREFIX));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    folders.extend(Slot::at(dir)?.children()?.into_iter().filter(is_rank).map(|slot| slot.path));
    for path in folders.iter().chain(&host_files) {
        if let Some(relative) = path
            .strip_prefix(dir)
            .ok()
            .filter(|relative| *relative != Path::new("") && path.exists())
        {
            let new = target.join(relative);
            new.parent().map(create_dirs).transpose()?;
            let old = Slot::at(path)?;
            old.move_to(&Slot::at(&new)?)?;
            old.sync_parent()?;
        }
    }
    Ok(Some(target))
}

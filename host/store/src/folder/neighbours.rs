//! Finds the other runs that a plugin's folder would give it a way into.

use std::path::{Path, PathBuf};

use super::{Layout, Summary};

/// The search inside a folder ends after this many entries, so that a launch stays quick.
const MAX_ENTRIES: usize = 20_000;

/// Another run that `folder` lies in. Paths have had their links resolved.
///
/// One run may lie in another, as a stage or a fold does. Its own plugins' folders are then inside
/// both, and are refused only among the outer run's records or outputs.
pub fn run_around(own: &Layout, folder: &Path) -> Option<PathBuf> {
    let is_own = |dir: &Path| dir == own.dir() || own.is_rank_folder(dir);
    let trespasses = |other: &Layout| {
        let is_nested = own.dir().starts_with(other.dir()) && folder.starts_with(own.dir());
        !is_nested || folder.starts_with(other.host()) || is_among_outputs(other, folder)
    };
    let others = folder.ancestors().filter(|dir| !is_own(dir) && is_run(dir));
    others.map(PathBuf::from).find(|dir| trespasses(&Layout::new(dir.clone())))
}

/// A run somewhere inside `folder`. The nearest entries are looked at first.
pub fn run_inside(folder: &Path) -> Option<PathBuf> {
    let (mut folders, mut room) =
        (std::collections::VecDeque::from([folder.to_owned()]), MAX_ENTRIES);
    while let Some(dir) = folders.pop_front() {
        if is_run(&dir) {
            return Some(dir);
        }
        for entry in dir.read_dir().into_iter().flatten().flatten().take(room) {
            room -= 1;
            // A plugin cannot follow a link, and this does not either.
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push_back(entry.path());
            }
        }
    }
    None
}

fn is_run(dir: &Path) -> bool {
    Layout::new(dir.into()).host().is_dir()
}

fn is_among_outputs(run: &Layout, folder: &Path) -> bool {
    let plugins = Summary::read(run).ok().flatten().into_iter().flat_map(|it| it.plugins);
    plugins.map(|(_, it)| it.folder.locate(run.dir())).any(|it| folder.starts_with(it.path()))
}

//! A plugin's folder, which no name can lead out of.

use std::io;
use std::path::{Component, Path, PathBuf};

use callbox_core::Name;
use callbox_core::paths::real_path;
use callbox_core::{IoContext, Result};
use serde::{Deserialize, Serialize};

use super::{Kind, Slot, create_dirs};

/// Its path has no links in it. It is created when something is first put there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Folder(PathBuf);

/// How a run's files name a plugin's folder, so that it is found again after a move or a copy.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoredFolder {
    /// Relative to the run folder if it is inside, and otherwise absolute.
    pub folder: PathBuf,
    /// For one outside, the way to it from the run folder, which holds if both move together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    beside: Option<PathBuf>,
}

impl StoredFolder {
    /// Whether this names `folder`, where it was or where it would be if it moved with the run.
    pub fn is(&self, folder: &Folder, run_dir: &Path) -> bool {
        run_dir.join(&self.folder) == folder.0
            || (self.beside.is_some() && self.beside == folder.stored(run_dir).beside)
    }

    /// The folder, if it is inside the run folder.
    pub fn inside(&self, run_dir: &Path) -> Option<Folder> {
        let path = run_dir.join(&self.folder);
        let is_inside =
            self.folder.is_relative() && real_path(&path).is_ok_and(|real| real == path);
        is_inside.then_some(Folder(path))
    }

    /// Where the folder is now, as far as a reader without the config can tell.
    pub fn locate(&self, run_dir: &Path) -> Folder {
        let moved = self.beside.as_ref().and_then(|way| run_dir.join(way).canonicalize().ok());
        Folder(moved.unwrap_or_else(|| run_dir.join(&self.folder)))
    }
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn stored(&self, run_dir: &Path) -> StoredFolder {
        if let Ok(inside) = self.0.strip_prefix(run_dir) {
            return StoredFolder { folder: inside.into(), beside: None };
        }
        let shared = self.0.components().zip(run_dir.components()).take_while(|(a, b)| a == b);
        let shared = shared.count();
        let up = run_dir.components().skip(shared).map(|_| Component::ParentDir);
        let beside = up.chain(self.0.components().skip(shared)).collect();
        StoredFolder { folder: self.0.clone(), beside: Some(beside) }
    }

    /// The slot for a name. `None` unless all above it are real folders.
    pub fn find(&self, name: &Name) -> Result<Option<Slot>> {
        if !self.0.is_dir() {
            return Ok(None);
        }
        let mut slot = Slot::at(&self.0)?;
        for part in name.parts() {
            if slot.kind()? != Some(Kind::Folder) {
                return Ok(None);
            }
            slot = slot.child(part)?;
        }
        Ok(Some(slot))
    }

    pub fn kind(&self, name: &Name) -> Result<Option<Kind>> {
        self.find(name)?.map_or(Ok(None), |slot| slot.kind())
    }

    /// The slot for a name, with the folders above it made.
    pub fn make_way(&self, name: &Name) -> Result<Slot> {
        create_dirs(&self.0)?;
        let mut slot = Slot::at(&self.0)?;
        for part in name.parts() {
            match slot.kind()? {
                Some(Kind::Folder) => {}
                None => slot.create_dir()?,
                Some(_) => {
                    return Err(io::Error::other("it is a file or a link"))
                        .to("go through", &slot.path);
                }
            }
            slot = slot.child(part)?;
        }
        Ok(slot)
    }

    /// The highest folder above a name that does not exist yet.
    pub fn first_missing(&self, name: &Name) -> Result<Option<Name>> {
        let mut missing = None;
        for folder in name.ancestors().skip(1) {
            if self.kind(&folder)?.is_some() {
                break;
            }
            missing = Some(folder);
        }
        Ok(missing)
    }

    /// The sorted names in a folder, without the host's own.
    pub fn entries(&self, folder: &Name) -> Result<Vec<String>> {
        let Some(slot) = self.find(folder)? else { return Ok(Vec::new()) };
        let children =
            if slot.kind()? == Some(Kind::Folder) { slot.children()? } else { Vec::new() };
        let names = children.iter().filter_map(|child| child.name().to_str());
        let mut names: Vec<_> =
            names.filter(|name| !Name::is_reserved(name)).map(String::from).collect();
        names.sort_unstable();
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::Folder;

    #[test]
    fn a_folder_outside_the_run_is_known_in_its_place_and_in_a_moved_project() {
        let stored = Folder::new("/a/logs".into()).stored(Path::new("/a/runs/one"));
        let is = |folder: &str, run: &str| stored.is(&Folder::new(folder.into()), Path::new(run));
        assert!(is("/a/logs", "/a/runs/one") && is("/a/logs", "/elsewhere"));
        assert!(is("/b/logs", "/b/runs/one"));
        assert!(!is("/b/other", "/b/runs/one"));
        assert_eq!(stored.inside(Path::new("/a/runs/one")), None);
    }
}

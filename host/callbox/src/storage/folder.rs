//! A plugin's folder, which no name can lead out of.

use std::io;
use std::path::{Path, PathBuf};

use super::{Kind, Name, Slot, create_dirs};
use crate::Result;
use crate::error::IoContext;

/// Its path has no links in it. It is created when something is first put there.
#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Relative to the run folder if it is inside, so that a run can be moved.
    pub fn stored_path(&self, run_dir: &Path) -> &Path {
        self.0.strip_prefix(run_dir).unwrap_or(&self.0)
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

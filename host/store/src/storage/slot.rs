//! One name in one open folder. Nothing here follows a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callbox_core::{IoContext, Result, found};
use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::{Dir, OpenOptions};

use super::sync_all;

/// What is half copied or half deleted has this name, so that no real name ever shows a part.
const TEMPORARY: &str = ".callbox-temporary";
const DISPLACED: &str = ".callbox-displaced";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File(u64),
    Folder,
    /// A link, a pipe or a device.
    Other,
}

/// Whether a copy may share its files with the original.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// By hard links, where there are any. Neither side may change afterwards.
    Allowed,
    Forbidden,
}

#[derive(Clone)]
pub struct Slot {
    dir: Arc<Dir>,
    name: OsString,
    pub path: PathBuf,
}

/// A file whose writes are not yet durable. It can be synced even if it has been moved since.
pub struct Unsynced {
    pub file: File,
    pub path: PathBuf,
}

impl Unsynced {
    pub fn sync(self) -> Result {
        sync_all(&self.file).to("write", &self.path)
    }
}

impl Slot {
    /// The slot for a path that the host chose. Its folder must exist.
    pub fn at(path: &Path) -> Result<Self> {
        let parent = path.parent().unwrap_or(path);
        let dir = Dir::open_ambient_dir(parent, cap_std::ambient_authority()).to("open", parent)?;
        Ok(Self::new(dir.into(), parent, path.file_name().unwrap_or(".".as_ref())))
    }

    pub(super) fn new(dir: Arc<Dir>, folder: &Path, name: &OsStr) -> Self {
        Self { dir, name: name.into(), path: folder.join(name) }
    }

    pub fn sibling(&self, name: &str) -> Self {
        Self { dir: self.dir.clone(), name: name.into(), path: self.path.with_file_name(name) }
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Ok(Self::new(self.open_dir()?.into(), &self.path, name.as_ref()))
    }

    pub fn children(&self) -> Result<Vec<Self>> {
        let dir = Arc::new(self.open_dir()?);
        let child = |entry: io::Result<cap_std::fs::DirEntry>| {
            Ok(Self::new(dir.clone(), &self.path, &entry?.file_name()))
        };
        dir.entries().and_then(|entries| entries.map(child).collect()).to("list", &self.path)
    }

    pub fn name(&self) -> &OsStr {
        &self.name
    }

    pub fn kind(&self) -> Result<Option<Kind>> {
        let metadata = found(self.dir.symlink_metadata(&self.name)).to("look at", &self.path)?;
        Ok(metadata.map(|metadata| match metadata.file_type() {
            kind if kind.is_file() => Kind::File(metadata.len()),
            kind if kind.is_dir() => Kind::Folder,
            _ => Kind::Other,
        }))
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.kind()?.is_some())
    }

    /// Calls `visit` on all that is here, a folder after its contents.
    pub fn walk(&self, visit: &mut impl FnMut(&Self, Kind) -> Result) -> Result {
        let Some(kind) = self.kind()? else { return Ok(()) };
        if kind == Kind::Folder {
            self.children()?.iter().try_for_each(|child| child.walk(visit))?;
        }
        visit(self, kind)
    }

    /// The sorted paths of the regular files that are here, relative to this. A file's own is empty.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        self.walk(&mut |slot, kind| {
            if let (Kind::File(_), Ok(path)) = (kind, slot.path.strip_prefix(&self.path)) {
                files.push(PathBuf::from(path));
            }
            Ok(())
        })?;
        files.sort_unstable();
        Ok(files)
    }

    /// Makes each link here that points to another place here by its absolute path relative, so
    /// that it still holds once the folder has been renamed.
    pub fn make_links_relative(&self) -> Result {
        self.walk(&mut |slot, kind| {
            let target = (kind == Kind::Other).then(|| slot.dir.read_link_contents(&slot.name));
            let Some(Ok(target)) = target else { return Ok(()) };
            let Ok(inside) = target.strip_prefix(&self.path) else { return Ok(()) };
            let depth = slot.path.components().count() - self.path.components().count();
            let up: PathBuf = std::iter::repeat_n("..", depth.saturating_sub(1)).collect();
            slot.remove()?;
            let relative = Path::new(".").join(up).join(inside);
            slot.dir.symlink_contents(relative, &slot.name).to("write", &slot.path)
        })
    }

    /// The bytes, and the files and folders, that are here.
    pub fn measure(&self) -> Result<(u64, u64)> {
        let (mut bytes, mut entries) = (0, 0);
        self.walk(&mut |_, kind| {
            bytes += if let Kind::File(len) = kind { len } else { 0 };
            entries += 1;
            Ok(())
        })?;
        Ok((bytes, entries))
    }

    pub fn open(&self, options: &mut OpenOptions) -> Result<File> {
        // Opening a pipe would wait for its other end.
        if matches!(self.kind()?, Some(Kind::Other | Kind::Folder)) {
            return Err(io::Error::other("it is not a regular file")).to("open", &self.path);
        }
        let file = self.dir.open_with(&self.name, options.follow(FollowSymlinks::No));
        file.map(cap_std::fs::File::into_std).to("open", &self.path)
    }

    pub fn open_to_read(&self) -> Result<File> {
        self.open(OpenOptions::new().read(true))
    }

    pub fn open_to_append(&self) -> Result<File> {
        self.open(OpenOptions::new().append(true).create(true))
    }

    /// Writes a file, not yet durably.
    pub fn write(&self, bytes: &[u8]) -> Result {
        let mut file = self.open(OpenOptions::new().write(true).create(true).truncate(true))?;
        file.write_all(bytes).to("write", &self.path)
    }

    /// Cuts a file down to `len`, durably, if it is longer.
    pub fn cut(&self, len: u64) -> Result {
        if matches!(self.kind()?, Some(Kind::File(actual)) if actual > len) {
            let file = self.open(OpenOptions::new().write(true))?;
            file.set_len(len).and_then(|()| sync_all(&file)).to("cut", &self.path)?;
        }
        Ok(())
    }

    /// Creates a folder that need not be durable yet.
    pub fn create_scratch_dir(&self) -> Result {
        self.dir.create_dir(&self.name).to("create", &self.path)
    }

    /// Creates a folder, durably, unless there is one.
    pub fn create_dir(&self) -> Result {
        match self.dir.create_dir(&self.name) {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists
                    && self.kind()? == Some(Kind::Folder) => {}
            result => result.to("create", &self.path)?,
        }
        self.sync_parent()
    }

    /// Removes a folder if it is empty.
    pub fn prune(&self) -> Result {
        if self.dir.remove_dir(&self.name).is_ok() { self.sync_parent() } else { Ok(()) }
    }

    /// Makes all that is here durable, but not its own name.
    pub fn sync(&self) -> Result {
        self.walk(&mut |slot, kind| match kind {
            Kind::File(_) => sync_all(&slot.open_to_read()?).to("sync", &slot.path),
            Kind::Folder => sync_dir(&slot.open_dir()?).to("sync", &slot.path),
            Kind::Other => Ok(()),
        })
    }

    pub fn sync_parent(&self) -> Result {
        sync_dir(&self.dir).to("sync the folder of", &self.path)
    }

    /// Copies to a free slot, not yet durably.
    pub fn copy_to(&self, target: &Self, sharing: Sharing) -> Result {
        match self.kind()? {
            Some(Kind::Folder) => {
                target.create_scratch_dir()?;
                let dir = Arc::new(target.open_dir()?);
                let copy = |child: &Self| {
                    child.copy_to(&Self::new(dir.clone(), &target.path, &child.name), sharing)
                };
                return self.children()?.iter().try_for_each(copy);
            }
            Some(Kind::Other) => {
                let link = self.dir.read_link_contents(&self.name);
                link.and_then(|link| target.dir.symlink_contents(link, &target.name))
            }
            _ if sharing == Sharing::Allowed
                && self.dir.hard_link(&self.name, &target.dir, &target.name).is_ok() =>
            {
                Ok(())
            }
            _ => self.dir.copy(&self.name, &target.dir, &target.name).map(drop),
        }
        .to("copy", &self.path)
    }

    /// Leaves a whole, durable copy at a free slot, or nothing.
    pub fn clone_to(&self, target: &Self, sharing: Sharing) -> Result {
        self.copy_beside(target, sharing)?.move_to(target)
    }

    /// Moves to a free slot, or over a file, atomically and durably.
    pub fn move_to(&self, target: &Self) -> Result {
        self.arrive(target, Self::rename)
    }

    /// Moves all that is in this folder into another, durably if its files are, and removes it.
    pub fn merge_into(&self, target: &Self) -> Result {
        let dir = Arc::new(target.open_dir()?);
        for child in self.children()? {
            let place = Self::new(dir.clone(), &target.path, &child.name);
            match (child.kind()?, place.kind()?) {
                (_, None) => child.rename(&place).to("write", &place.path)?,
                (Some(Kind::Folder), Some(Kind::Folder)) => child.merge_into(&place)?,
                _ => {
                    let problem = "two ranks have saved a file of this name";
                    return Err(io::Error::other(problem)).to("write", &place.path);
                }
            }
        }
        sync_dir(&dir).to("sync", &target.path)?;
        self.remove()
    }

    /// Takes the place of whatever is at `target`, which is deleted.
    pub fn replace(&self, target: &Self) -> Result {
        match (self.kind()?, target.kind()?) {
            (_, None) | (Some(Kind::File(_)), Some(Kind::File(_))) => self.move_to(target),
            _ => self.arrive(target, Self::exchange),
        }
    }

    /// Deletes what is here, atomically and durably, along with what an earlier kill left beside it.
    pub fn discard(&self) -> Result {
        let temporary = self.sibling(TEMPORARY);
        temporary.remove_durably()?;
        self.sibling(DISPLACED).remove_durably()?;
        if found(self.rename(&temporary)).to("remove", &self.path)?.is_some() {
            self.sync_parent()?;
            temporary.remove_durably()?;
        }
        Ok(())
    }

    /// Deletes what a kill has left half copied or half deleted, anywhere in this folder.
    pub fn remove_leftovers(&self) -> Result {
        self.walk(&mut |slot, _| if slot.name == TEMPORARY { slot.remove() } else { Ok(()) })
    }

    /// Nothing would clear away a leftover that a power cut brought back after a checkpoint.
    fn remove_durably(&self) -> Result {
        if self.exists()? { self.remove().and_then(|()| self.sync_parent()) } else { Ok(()) }
    }

    /// Deletes what is here, piece by piece.
    pub fn remove(&self) -> Result {
        let removed = match self.kind()? {
            None => return Ok(()),
            Some(Kind::Folder) => self.dir.remove_dir_all(&self.name),
            Some(_) => self.dir.remove_file(&self.name),
        };
        found(removed).map(drop).to("remove", &self.path)
    }

    pub fn rename(&self, target: &Self) -> io::Result<()> {
        self.dir.rename(&self.name, &target.dir, &target.name)
    }

    fn arrive(&self, target: &Self, step: fn(&Self, &Self) -> io::Result<()>) -> Result {
        match step(self, target) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                self.copy_beside(target, Sharing::Allowed)?.arrive(target, step)?;
                self.discard()
            }
            result => {
                result.to("write", &target.path)?;
                target.sync_parent()?;
                // After an exchange, the old entry is here.
                self.remove_durably()
            }
        }
    }

    fn copy_beside(&self, target: &Self, sharing: Sharing) -> Result<Self> {
        let copy = target.sibling(TEMPORARY);
        copy.remove()?;
        let copied = self.copy_to(&copy, sharing).and_then(|()| copy.sync());
        copied.inspect_err(|_| drop(copy.remove())).map(|()| copy)
    }

    /// Swaps two entries: in one step where the system can, else with a moment's gap.
    fn exchange(&self, target: &Self) -> io::Result<()> {
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        {
            use rustix::fs::{RenameFlags, renameat_with};
            match renameat_with(
                &*self.dir,
                &self.name,
                &*target.dir,
                &target.name,
                RenameFlags::EXCHANGE,
            ) {
                Err(error) if error != rustix::io::Errno::XDEV => {}
                result => return Ok(result?),
            }
        }
        let displaced = target.sibling(DISPLACED);
        displaced.remove().map_err(io::Error::other)?;
        target.rename(&displaced)?;
        if let Err(error) = self.rename(target) {
            displaced.rename(target)?;
            return Err(error);
        }
        displaced.rename(self)
    }

    pub(super) fn open_dir(&self) -> Result<Dir> {
        self.dir.open_dir_nofollow(&self.name).to("open", &self.path)
    }
}

fn sync_dir(dir: &Dir) -> io::Result<()> {
    // The handle itself may be `O_PATH`, which cannot be synced.
    match sync_all(&dir.open(".")?.into_std()) {
        // Some network file systems cannot sync a folder, and have no need to.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
            Ok(())
        }
        result => result,
    }
}

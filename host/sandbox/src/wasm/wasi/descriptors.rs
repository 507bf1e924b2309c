//! The methods of a descriptor, with the checks and errors of POSIX.

use std::hash::{DefaultHasher, Hash, Hasher};

use callbox_core::Name;
use callbox_core::config::Grant;
use callbox_core::plugin::view::EntryKind;

use super::file_system::{Mount, Open};
use super::types::{
    DateTime, DescriptorFlags, DirectoryEntry, ErrorCode, Handle, MetadataHash, OpenFlags, Outcome,
    Stat,
};
use crate::wasm::context::Context;

/// The most that one read gives.
const MAX_READ: u64 = 1 << 20;

impl Context {
    /// A C library takes `/` for the working directory, so that is the plugin's folder. A script
    /// also has its code, and its interpreter changes into the folder.
    pub(super) fn preopens(&mut self) -> Vec<(Handle, String)> {
        let mounts: &[_] = match self.script {
            Some(_) => &[(Mount::Folder, "/output"), (Mount::Code, "/code"), (Mount::Root, "/")],
            None => &[(Mount::Folder, "/")],
        };
        let flags = DescriptorFlags::READ | DescriptorFlags::MUTATE_DIRECTORY;
        let open = |&(mount, path): &(_, &str)| {
            (self.files.add(mount, Name::default(), flags), path.to_owned())
        };
        mounts.iter().map(open).collect()
    }

    /// Every path comes through here, which checks the grant and keeps models out of reach.
    pub(super) fn resolve(&mut self, folder: &Handle, path: &str) -> Outcome<(Mount, Name)> {
        let open = self.files.get(folder)?;
        let mount = open.mount;
        let (denied, code) = match follow(&open.name, path) {
            None => ("a forbidden path".into(), ErrorCode::NotPermitted),
            Some(name) if mount != Mount::Folder || name.as_str().is_empty() => {
                return Ok((mount, name));
            }
            Some(_) if !self.has(Grant::Files) => (Grant::Files.to_string(), ErrorCode::Access),
            Some(name) if name.is_among_models() => {
                ("a file among its models".into(), ErrorCode::Access)
            }
            Some(name) => return Ok((mount, name)),
        };
        self.note_denial(denied);
        Err(code.into())
    }

    /// A name that is to be made, replaced or removed, with what is there now.
    fn target(&mut self, folder: &Handle, path: &str) -> Outcome<(Name, Option<EntryKind>)> {
        let (mount, name) = self.resolve(folder, path)?;
        if mount != Mount::Folder {
            return Err(ErrorCode::ReadOnly.into());
        }
        let tree = self.tree(mount)?;
        let kind = tree.kind(&name)?;
        let parent = name.ancestors().nth(1).unwrap_or_default();
        match tree.kind(&parent)? {
            Some(EntryKind::Folder) => Ok((name, kind)),
            Some(_) => Err(ErrorCode::NotDirectory.into()),
            None => Err(ErrorCode::NoEntry.into()),
        }
    }

    pub(super) fn open_at(
        &mut self,
        folder: &Handle,
        path: &str,
        how: OpenFlags,
        flags: DescriptorFlags,
    ) -> Outcome<Handle> {
        let (mount, name) = self.resolve(folder, path)?;
        let writes = flags.contains(DescriptorFlags::WRITE)
            || how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE);
        let kind =
            if writes { self.target(folder, path)?.1 } else { self.tree(mount)?.kind(&name)? };
        // What a guest makes again after a resume was not there the first time.
        let must_be_new = how.contains(OpenFlags::EXCLUSIVE) && !self.files.is_repeating;
        let mut tree = self.tree(mount)?;
        match kind {
            None if !how.contains(OpenFlags::CREATE) => Err(ErrorCode::NoEntry)?,
            Some(_) if must_be_new => Err(ErrorCode::Exist)?,
            Some(EntryKind::Other) => Err(ErrorCode::NotPermitted)?,
            Some(EntryKind::Folder) if writes => Err(ErrorCode::IsDirectory)?,
            Some(EntryKind::Folder) => {}
            _ if how.contains(OpenFlags::DIRECTORY) => Err(ErrorCode::NotDirectory)?,
            _ if how.intersects(OpenFlags::TRUNCATE | OpenFlags::EXCLUSIVE) => {
                tree.replace(&name, Vec::new())?
            }
            None => tree.create(&name)?,
            Some(EntryKind::File(_)) => {}
        }
        Ok(self.files.add(mount, name, flags))
    }

    pub(super) fn close(&mut self, key: u32) -> Outcome {
        let Some(Open { name, .. }) = self.files.open.remove(&key) else { return Ok(()) };
        if name.is_draft() && !self.files.open.values().any(|other| other.name == name) {
            self.tree(Mount::Folder)?.remove(&name)?;
        }
        Ok(())
    }

    /// What is open under a handle, if it was opened for this use.
    fn opened(&mut self, handle: &Handle, flag: DescriptorFlags) -> Outcome<Open> {
        let open = self.files.get(handle)?;
        if open.flags.contains(flag) { Ok(open.clone()) } else { Err(ErrorCode::BadDescriptor)? }
    }

    pub(super) fn stream(
        &mut self,
        file: &Handle,
        flag: DescriptorFlags,
        position: Option<u64>,
    ) -> Outcome<Handle> {
        let open = self.opened(file, flag)?;
        Ok(self.files.insert(Open { position, ..open }))
    }

    pub(super) fn read_at(&mut self, file: &Handle, offset: u64, len: u64) -> Outcome<Vec<u8>> {
        let Open { mount, name, gap, .. } = self.opened(file, DescriptorFlags::READ)?;
        self.tree(mount)?.read(&name, gap.skip(offset), len.min(MAX_READ))
    }

    /// Without an offset, it appends.
    pub(super) fn write_at(&mut self, file: &Handle, offset: Option<u64>, data: &[u8]) -> Outcome {
        let Open { mount, name, gap, .. } = self.opened(file, DescriptorFlags::WRITE)?;
        self.tree(mount)?.write(&name, offset.map(|offset| gap.skip(offset)), data)
    }

    pub(super) fn read_on(&mut self, stream: &Handle, len: u64) -> Outcome<Vec<u8>> {
        let offset = self.files.get(stream)?.position.unwrap_or(0);
        let data = self.read_at(stream, offset, len)?;
        self.files.get(stream)?.position = Some(offset.saturating_add(data.len() as u64));
        Ok(data)
    }

    pub(super) fn write_on(&mut self, stream: &Handle, data: &[u8]) -> Outcome {
        let offset = self.files.get(stream)?.position;
        self.write_at(stream, offset, data)?;
        self.files.get(stream)?.position = offset.map(|at| at.saturating_add(data.len() as u64));
        Ok(())
    }

    pub(super) fn set_size(&mut self, file: &Handle, size: u64) -> Outcome {
        let Open { mount, name, gap, .. } = self.opened(file, DescriptorFlags::WRITE)?;
        self.tree(mount)?.resize(&name, gap.skip(size))
    }

    pub(super) fn stat(&mut self, file: &Handle) -> Outcome<Stat> {
        let Open { mount, name, gap, .. } = self.files.get(file)?.clone();
        let stat = self.stat_of(mount, &name)?;
        Ok(Stat { size: gap.hide(stat.size), ..stat })
    }

    pub(super) fn stat_of(&mut self, mount: Mount, name: &Name) -> Outcome<Stat> {
        let entry = self.tree(mount)?.entry(name)?.ok_or(ErrorCode::NoEntry)?;
        let size = if let EntryKind::File(len) = entry.kind { len } else { 0 };
        let time = Some(DateTime::from_millis(entry.modified));
        let kind = entry.kind.into();
        Ok(Stat { kind, links: 1, size, accessed: time, modified: time, changed: time })
    }

    pub(super) fn list(&mut self, folder: &Handle) -> Outcome<Handle> {
        let open = self.files.get(folder)?.clone();
        if open.mount == Mount::Root {
            return Err(ErrorCode::Access.into());
        }
        if open.mount == Mount::Folder && !self.has(Grant::Files) {
            self.note_denial(Grant::Files.to_string());
            return Err(ErrorCode::Access.into());
        }
        let tree = self.tree(open.mount)?;
        if tree.kind(&open.name)? != Some(EntryKind::Folder) {
            return Err(ErrorCode::NotDirectory.into());
        }
        let mut listing = tree.entries(&open.name)?;
        // Someone else may have put a file there whose name no plugin can use.
        listing.retain(|entry| {
            let name = Name::entry(open.name.join(entry).as_str());
            name.is_ok_and(|name| open.mount != Mount::Folder || !name.is_among_models())
        });
        listing.reverse();
        Ok(self.files.insert(Open { listing, ..open }))
    }

    pub(super) fn next_entry(&mut self, stream: &Handle) -> Outcome<Option<DirectoryEntry>> {
        loop {
            let open = self.files.get(stream)?;
            let Some(name) = open.listing.pop() else { return Ok(None) };
            let (mount, path) = (open.mount, open.name.join(&name));
            if let Some(kind) = self.tree(mount)?.kind(&path)? {
                return Ok(Some(DirectoryEntry { kind: kind.into(), name }));
            }
        }
    }

    pub(super) fn make_folder(&mut self, folder: &Handle, path: &str) -> Outcome {
        // Callbacks often make this before they save a model, which the host does for them.
        let open = self.files.get(folder)?;
        let name = follow(&open.name, path).filter(|_| open.mount == Mount::Folder);
        if name.is_some_and(|name| name.is_among_models()) {
            return Ok(());
        }
        match self.target(folder, path)? {
            (name, None) => self.tree(Mount::Folder)?.make_folder(&name),
            (_, Some(EntryKind::Folder)) if self.files.is_repeating => Ok(()),
            (_, Some(_)) => Err(ErrorCode::Exist.into()),
        }
    }

    pub(super) fn remove_at(&mut self, folder: &Handle, path: &str, is_folder: bool) -> Outcome {
        let (name, kind) = self.target(folder, path)?;
        self.vacate(&name, kind.ok_or(ErrorCode::NoEntry)?, is_folder)
    }

    pub(super) fn rename(&mut self, from: (&Handle, &str), to: (&Handle, &str)) -> Outcome {
        let (from, kind) = self.target(from.0, from.1)?;
        let (to, replaced) = self.target(to.0, to.1)?;
        match kind {
            None => return Err(ErrorCode::NoEntry.into()),
            Some(EntryKind::Other) => return Err(ErrorCode::NotPermitted.into()),
            _ if from == to => return Ok(()),
            _ if to.is_within(&from) => return Err(ErrorCode::Invalid.into()),
            _ => {}
        }
        if let Some(replaced) = replaced {
            self.vacate(&to, replaced, kind == Some(EntryKind::Folder))?;
        }
        self.relocate(&from, &to)
    }

    /// Removes a file or an empty folder. A file that is open lives on under a hidden name.
    fn vacate(&mut self, name: &Name, kind: EntryKind, is_folder: bool) -> Outcome {
        let is_open = |open: &Open| open.mount == Mount::Folder && open.name == *name;
        match (kind, is_folder) {
            _ if name.as_str().is_empty() => Err(ErrorCode::Busy)?,
            (EntryKind::Folder, false) => Err(ErrorCode::IsDirectory)?,
            (EntryKind::Folder, true) if self.tree(Mount::Folder)?.entries(name)?.is_empty() => {}
            (EntryKind::Folder, true) => Err(ErrorCode::NotEmpty)?,
            (_, true) => Err(ErrorCode::NotDirectory)?,
            (_, false) if self.files.open.values().any(is_open) => {
                let hidden = (0..).map(|n| Name::default().join(n.to_string()).draft());
                let mut free = hidden.filter(|it| self.files.open.values().all(|o| o.name != *it));
                let hidden = free.next().unwrap_or_default();
                return self.relocate(name, &hidden);
            }
            (_, false) => {}
        }
        self.tree(Mount::Folder)?.remove(name)
    }

    fn relocate(&mut self, from: &Name, to: &Name) -> Outcome {
        let mut tree = self.tree(Mount::Folder)?;
        tree.copy(from, to)?;
        tree.remove(from)?;
        for open in self.files.open.values_mut() {
            if open.mount == Mount::Folder && open.name.is_within(from) {
                open.name = to.join(open.name.path_from(from));
            }
        }
        Ok(())
    }
}

/// There are no links, so a name tells one file from another.
pub fn identity(mount: Mount, name: &Name) -> MetadataHash {
    let mut hasher = DefaultHasher::new();
    (mount, name.as_str()).hash(&mut hasher);
    MetadataHash { lower: hasher.finish(), upper: 0 }
}

/// Where a path leads from a folder, unless that is forbidden. With no links, `..` is plain.
fn follow(folder: &Name, path: &str) -> Option<Name> {
    if path.starts_with('/') {
        return None;
    }
    let mut parts: Vec<_> = folder.parts().collect();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            part => parts.push(part),
        }
    }
    Name::folder(&parts.join("/")).ok()
}

#[cfg(test)]
mod tests {
    use super::follow;
    use callbox_core::Name;

    #[test]
    fn a_path_may_go_up_but_not_out() {
        let from = |path| follow(&Name::entry("a").unwrap(), path);
        assert_eq!(from("b/./../../c/").unwrap().as_str(), "c");
        assert_eq!(from("..").unwrap().as_str(), "");
        for path in ["../..", "../../a/b", "/a", ".callbox/x", "b\0"] {
            assert_eq!(from(path), None, "{path}");
        }
    }
}

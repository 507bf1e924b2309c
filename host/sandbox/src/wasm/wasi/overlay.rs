//! A folder as a guest sees it during a hook: what is on disk, with the guest's changes on top.
//!
//! Nothing here writes. Once the hook has returned, the changes become requests, so they obey the
//! same quota and journal as any others, and count for nothing if the hook fails.

use std::collections::{BTreeMap, BTreeSet};

use callbox_core::Name;
use callbox_core::config::{Limit, Limits};
use callbox_core::plugin::FileRequest;
use callbox_core::plugin::view::{Entry, EntryKind, View};
use callbox_core::process::unix_millis;

use super::types::{ErrorCode, Outcome};

const MAX_ENDS: usize = 256;

#[derive(Default)]
pub struct Overlay {
    changes: BTreeMap<Name, Change>,
    /// The bytes that the changes hold.
    bytes: u64,
    /// The number of changes so far, which gives them their order.
    count: u64,
    /// Where the files end that earlier hooks appended to. Adding to one of those needs no look at
    /// the disk, which for an isolated plugin is a round trip to its parent.
    ends: BTreeMap<Name, u64>,
}

struct Change {
    node: Node,
    number: u64,
    time: u64,
}

enum Node {
    /// All that was inside a removed folder is marked as removed too.
    Removed,
    Folder,
    /// A file's whole contents.
    Whole(Vec<u8>),
    /// What comes after the `base` bytes that are on disk.
    Tail {
        base: u64,
        data: Vec<u8>,
    },
}

impl Node {
    fn bytes(&self) -> u64 {
        match self {
            Self::Whole(data) | Self::Tail { data, .. } => data.len() as u64,
            Self::Removed | Self::Folder => 0,
        }
    }
}

impl Overlay {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Takes the changes as requests, in the order of their making. A file that is only still open
    /// has one of the host's own names, and stays here.
    pub fn take_requests(&mut self) -> Vec<(Name, FileRequest)> {
        let taken = self.changes.extract_if(.., |name, _| !name.is_draft());
        let mut changes: Vec<_> = taken.collect();
        self.bytes -= changes.iter().map(|(_, change)| change.node.bytes()).sum::<u64>();
        changes.sort_unstable_by_key(|(_, change)| change.number);
        let removed = changes.iter().filter(|(_, change)| matches!(change.node, Node::Removed));
        let removed: BTreeSet<_> = removed.map(|(name, _)| name.clone()).collect();
        // Removing a folder takes its contents with it.
        changes.retain(|(name, _)| !name.ancestors().skip(1).any(|above| removed.contains(&above)));
        let appended = |(name, change): &(Name, Change)| match &change.node {
            Node::Tail { base, data } => Some((name.clone(), base + data.len() as u64)),
            _ => None,
        };
        self.ends.extend(changes.iter().filter_map(appended));
        let is_append = |(_, change): &(Name, Change)| matches!(change.node, Node::Tail { .. });
        if !changes.iter().all(is_append) || self.ends.len() > MAX_ENDS {
            self.forget_ends();
        }
        let request = |node| match node {
            Node::Removed => FileRequest::Remove,
            Node::Folder => FileRequest::MakeFolder,
            Node::Whole(data) => FileRequest::Publish(data),
            Node::Tail { data, .. } => FileRequest::Append(data),
        };
        changes.into_iter().map(|(name, change)| (name, request(change.node))).collect()
    }

    /// For when the folder changes in another way than by these appends.
    pub fn forget_ends(&mut self) {
        self.ends.clear();
    }

    fn take(&mut self, name: &Name) -> Option<Node> {
        let node = self.changes.remove(name)?.node;
        self.bytes -= node.bytes();
        Some(node)
    }

    fn put(&mut self, name: &Name, node: Node) {
        self.take(name);
        self.bytes += node.bytes();
        self.count += 1;
        self.changes.insert(name.clone(), Change { node, number: self.count, time: unix_millis() });
    }

    fn node(&self, name: &Name) -> Option<&Node> {
        self.changes.get(name).map(|change| &change.node)
    }
}

/// An overlay together with what lies below it. The callers check paths and kinds.
pub struct Tree<'a> {
    pub overlay: &'a mut Overlay,
    pub below: &'a dyn View,
    pub limits: &'a Limits,
}

impl Tree<'_> {
    pub fn entry(&self, name: &Name) -> Outcome<Option<Entry>> {
        // A plugin's folder is made only when something is first put there.
        if name.as_str().is_empty() {
            return Ok(Some(Entry { kind: EntryKind::Folder, modified: 0 }));
        }
        let Some(change) = self.overlay.changes.get(name) else {
            return Ok(self.below.kind(name)?);
        };
        let kind = match &change.node {
            Node::Removed => return Ok(None),
            Node::Folder => EntryKind::Folder,
            Node::Whole(data) => EntryKind::File(data.len() as u64),
            Node::Tail { base, data } => EntryKind::File(base + data.len() as u64),
        };
        Ok(Some(Entry { kind, modified: change.time }))
    }

    pub fn kind(&self, name: &Name) -> Outcome<Option<EntryKind>> {
        Ok(self.entry(name)?.map(|entry| entry.kind))
    }

    /// A file's length. One that someone else has deleted while it was open is empty.
    pub fn len(&self, name: &Name) -> Outcome<u64> {
        match self.kind(name)? {
            Some(EntryKind::File(len)) => Ok(len),
            Some(_) => Err(ErrorCode::IsDirectory.into()),
            None => Ok(0),
        }
    }

    /// The sorted names in a folder.
    pub fn entries(&self, folder: &Name) -> Outcome<Vec<String>> {
        let mut names = BTreeSet::from_iter(self.below.entries(folder)?);
        let inside = if folder.as_str().is_empty() {
            self.overlay.changes.range::<Name, _>(..)
        } else {
            self.overlay.changes.range(folder.inside())
        };
        for (name, change) in inside {
            let path = name.path_from(folder);
            if matches!(change.node, Node::Removed) {
                names.remove(path);
            } else if !path.contains('/') && !name.is_draft() {
                names.insert(path.into());
            }
        }
        Ok(names.into_iter().collect())
    }

    pub fn read(&self, name: &Name, offset: u64, len: u64) -> Outcome<Vec<u8>> {
        let (base, data) = match self.overlay.node(name) {
            None => (self.len(name)?, &[][..]),
            Some(Node::Whole(data)) => (0, &data[..]),
            Some(Node::Tail { base, data }) => (*base, &data[..]),
            Some(Node::Removed | Node::Folder) => return Err(ErrorCode::IsDirectory.into()),
        };
        let end = offset.saturating_add(len).min(base + data.len() as u64);
        let mut bytes = Vec::new();
        if offset < end.min(base) {
            bytes = self.below.read(name, offset, end.min(base) - offset)?;
        }
        if offset.max(base) < end {
            bytes.extend_from_slice(
                &data[offset.saturating_sub(base) as usize..(end - base) as usize],
            );
        }
        Ok(bytes)
    }

    /// Makes a file where there is none, to be appended to whatever is on disk by then.
    pub fn create(&mut self, name: &Name) -> Outcome {
        match self.overlay.node(name) {
            Some(_) => self.replace(name, Vec::new()),
            None => self.put(name, Node::Tail { base: 0, data: Vec::new() }),
        }
    }

    pub fn replace(&mut self, name: &Name, data: Vec<u8>) -> Outcome {
        self.put(name, Node::Whole(data))
    }

    /// Without an offset, it appends.
    pub fn write(&mut self, name: &Name, offset: Option<u64>, bytes: &[u8]) -> Outcome {
        if bytes.is_empty() {
            return Ok(());
        }
        if let (None, Some(&base)) = (self.overlay.node(name), self.overlay.ends.get(name))
            && offset.is_none_or(|offset| offset == base)
        {
            return self.put(name, Node::Tail { base, data: bytes.into() });
        }
        let offset = offset.map_or_else(|| self.len(name), Ok)?;
        let end = offset.saturating_add(bytes.len() as u64);
        self.edit(name, offset, end, |data, start| {
            data.resize(data.len().max(start + bytes.len()), 0);
            data[start..start + bytes.len()].copy_from_slice(bytes);
        })
    }

    pub fn resize(&mut self, name: &Name, len: u64) -> Outcome {
        match self.len(name)? {
            now if now == len => Ok(()),
            _ if len == 0 => self.replace(name, Vec::new()),
            _ => self.edit(name, len, len, |data, end| data.resize(end, 0)),
        }
    }

    pub fn make_folder(&mut self, name: &Name) -> Outcome {
        self.put(name, Node::Folder)
    }

    /// Removes a file, or a folder with its contents.
    pub fn remove(&mut self, name: &Name) -> Outcome {
        if self.kind(name)? == Some(EntryKind::Folder) {
            self.entries(name)?.iter().try_for_each(|child| self.remove(&name.join(child)))?;
        }
        self.overlay.take(name);
        if !name.is_draft() && self.below.kind(name)?.is_some() {
            self.put(name, Node::Removed)?;
        }
        Ok(())
    }

    /// Copies a file, or a folder with its contents, over a file or an empty folder.
    pub fn copy(&mut self, from: &Name, to: &Name) -> Outcome {
        if self.kind(from)? != Some(EntryKind::Folder) {
            let data = self.contents(from)?;
            return self.replace(to, data);
        }
        self.make_folder(to)?;
        self.entries(from)?.iter().try_for_each(|child| {
            let target = Name::entry(to.join(child).as_str()).or(Err(ErrorCode::NameTooLong))?;
            self.copy(&from.join(child), &target)
        })
    }

    /// Takes in a change that was asked for through `callbox:plugin/files`, and says whether it
    /// could. One that the host will refuse is left for it to refuse.
    pub fn absorb(&mut self, name: &Name, request: &mut FileRequest) -> Outcome<bool> {
        let is_append = matches!(request, FileRequest::Append(_));
        let data = match request {
            FileRequest::Remove => return self.remove(name).map(|()| true),
            FileRequest::Append(data) | FileRequest::Publish(data) => data,
            _ => return Ok(false),
        };
        let is_file = matches!(self.kind(name)?, None | Some(EntryKind::File(_)));
        if !is_file || !self.is_reachable(name)? {
            return Ok(false);
        }
        for folder in name.ancestors().skip(1).collect::<Vec<_>>().iter().rev() {
            if self.kind(folder)?.is_none() {
                self.make_folder(folder)?;
            }
        }
        if !is_append {
            return self.replace(name, std::mem::take(data)).map(|()| true);
        }
        if self.kind(name)?.is_none() {
            self.create(name)?;
        }
        self.write(name, None, data).map(|()| true)
    }

    /// Notes how long the files on disk are, for appends that were made before they could be seen.
    pub fn rebase(&mut self) -> Outcome {
        for (name, change) in &mut self.overlay.changes {
            if let Node::Tail { base, .. } = &mut change.node
                && let Some(Entry { kind: EntryKind::File(len), .. }) = self.below.kind(name)?
            {
                *base = len;
            }
        }
        Ok(())
    }

    /// Undoes every change to what is on disk, and keeps what was made under new names.
    pub fn keep_only_new(&mut self) -> Outcome {
        let Overlay { changes, .. } = std::mem::take(self.overlay);
        // A folder comes before its contents here.
        for (name, change) in changes {
            let is_new = !matches!(change.node, Node::Removed) && self.kind(&name)?.is_none();
            if is_new && self.is_reachable(&name)? {
                self.put(&name, change.node)?;
            }
        }
        Ok(())
    }

    /// Whether all above a name are folders, or could be made so.
    fn is_reachable(&self, name: &Name) -> Outcome<bool> {
        for above in name.ancestors().skip(1) {
            if self.kind(&above)?.is_some_and(|kind| kind != EntryKind::Folder) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Changes a file from `start` on, so that it may grow up to `end`. `change` gets the bytes
    /// that are held here and where `start` is among them. An append reads nothing from the disk.
    fn edit(
        &mut self,
        name: &Name,
        start: u64,
        end: u64,
        change: impl FnOnce(&mut Vec<u8>, usize),
    ) -> Outcome {
        let len = self.len(name)?;
        self.check_room(end.saturating_sub(len))?;
        if self.overlay.node(name).is_none() {
            self.put(name, Node::Tail { base: len, data: Vec::new() })?;
        }
        if matches!(self.overlay.node(name), Some(Node::Tail { base, .. }) if start < *base) {
            let data = self.contents(name)?;
            self.replace(name, data)?;
        }
        let node = match self.overlay.take(name) {
            Some(Node::Tail { base, mut data }) => {
                change(&mut data, (start - base) as usize);
                Node::Tail { base, data }
            }
            other => {
                let mut data = if let Some(Node::Whole(data)) = other { data } else { Vec::new() };
                change(&mut data, start as usize);
                Node::Whole(data)
            }
        };
        self.put(name, node)
    }

    fn contents(&self, name: &Name) -> Outcome<Vec<u8>> {
        let len = self.len(name)?;
        self.limits.check(Limit::Memory, len)?;
        self.read(name, 0, len)
    }

    fn put(&mut self, name: &Name, node: Node) -> Outcome {
        self.overlay.put(name, node);
        self.limits.check(Limit::Requests, self.overlay.changes.len() as u64)?;
        self.check_room(0)
    }

    fn check_room(&self, bytes: u64) -> Outcome {
        Ok(self.limits.check(Limit::Memory, self.overlay.bytes.saturating_add(bytes))?)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::{Overlay, Tree};
    use callbox_core::Name;
    use callbox_core::config::Limits;
    use callbox_core::plugin::FileRequest;
    use callbox_core::plugin::view::Files;

    fn name(path: &str) -> Name {
        Name::entry(path).unwrap()
    }

    fn carry_out(disk: &mut Files, overlay: &mut Overlay) {
        for (name, request) in overlay.take_requests() {
            match request {
                FileRequest::Append(data) => disk.0.entry(name).or_default().extend(data),
                FileRequest::Publish(data) => drop(disk.0.insert(name, data)),
                FileRequest::Remove => disk.0.retain(|file, _| !file.is_within(&name)),
                _ => {}
            }
        }
    }

    #[test]
    fn reads_and_requests_agree_with_plain_files() {
        let (mut random, limits) = (fastrand::Rng::with_seed(1), Limits::default());
        let (mut disk, mut overlay) = (Files::default(), Overlay::default());
        let mut plain: BTreeMap<Name, Vec<u8>> = BTreeMap::new();
        for _ in 0..5000 {
            let mut tree = Tree { overlay: &mut overlay, below: &disk, limits: &limits };
            let [file, other] = [(); 2].map(|()| name(["a", "b", "c"][random.usize(..3)]));
            let (offset, bytes) = (random.usize(..12), vec![random.u8(1..); random.usize(1..5)]);
            match (plain.get_mut(&file), random.u8(..6)) {
                (None, _) => {
                    tree.create(&file).unwrap();
                    plain.insert(file, Vec::new());
                }
                (Some(data), 0..3) => {
                    tree.write(&file, Some(offset as u64), &bytes).unwrap();
                    data.resize(data.len().max(offset + bytes.len()), 0);
                    data[offset..][..bytes.len()].copy_from_slice(&bytes);
                }
                (Some(data), 3) => {
                    tree.resize(&file, offset as u64).unwrap();
                    data.resize(offset, 0);
                }
                (Some(data), 4) => {
                    tree.copy(&file, &other).unwrap();
                    let data = data.clone();
                    plain.insert(other, data);
                }
                (Some(_), _) => {
                    tree.remove(&file).unwrap();
                    plain.remove(&file);
                }
            }
            let names: Vec<_> = plain.keys().map(Name::as_str).collect();
            assert_eq!(tree.entries(&Name::default()).unwrap(), names);
            for (file, data) in &plain {
                let expected: Vec<_> = data.iter().copied().skip(offset).take(5).collect();
                assert_eq!(tree.read(file, offset as u64, 5).unwrap(), expected);
            }
            if random.u8(..5) == 0 {
                carry_out(&mut disk, &mut overlay);
                assert_eq!((&disk.0, overlay.bytes), (&plain, 0));
            }
        }
    }

    #[test]
    fn undoing_keeps_only_what_is_new() {
        let mut disk = Files([(name("logs/old"), b"rows".to_vec())].into());
        let (mut overlay, limits) = (Overlay::default(), Limits::default());
        let mut tree = Tree { overlay: &mut overlay, below: &disk, limits: &limits };
        tree.remove(&name("logs")).unwrap();
        tree.make_folder(&name("logs")).unwrap();
        for file in ["logs/old", "logs/new"] {
            tree.replace(&name(file), b"header".to_vec()).unwrap();
        }
        tree.keep_only_new().unwrap();
        carry_out(&mut disk, &mut overlay);
        assert_eq!(disk.0.into_values().collect::<Vec<_>>(), [&b"header"[..], b"rows"]);
    }
}

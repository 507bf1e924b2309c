//! How a guest reads its folder. Every read is one question and one answer, both plain data, so a
//! guest needs no descriptor of its own and may be in another process.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek, SeekFrom};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use crate::model::IoContext;
use crate::storage::{Folder, Kind, Name};
use crate::{Error, Result};

/// The most that one [`Look::Read`] gives.
const MAX_READ: u64 = 4 << 20;

pub trait View: Send {
    fn look(&self, look: &Look) -> Result<Seen, Unseen>;
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Look {
    Kind(Name),
    /// The sorted names in a folder. A missing folder is empty.
    Entries(Name),
    /// The answer is short at the file's end, and for a very large `len`.
    Read {
        name: Name,
        offset: u64,
        len: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Seen {
    Kind(Option<Entry>),
    Entries(Vec<String>),
    Bytes(#[serde(with = "crate::model::bytes")] Vec<u8>),
}

/// What is at a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: EntryKind,
    /// When it last changed, in milliseconds since 1970.
    pub modified: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    /// With its length.
    File(u64),
    Folder,
    /// A link, a pipe or a device.
    Other,
}

/// Why the file system refused, in words that do not say where the folder is.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unseen(pub String);

impl dyn View + '_ {
    pub fn kind(&self, name: &Name) -> Result<Option<Entry>, Unseen> {
        let Seen::Kind(entry) = self.look(&Look::Kind(name.clone()))? else { return mismatch() };
        Ok(entry)
    }

    pub fn entries(&self, folder: &Name) -> Result<Vec<String>, Unseen> {
        let seen = self.look(&Look::Entries(folder.clone()))?;
        let Seen::Entries(names) = seen else { return mismatch() };
        Ok(names)
    }

    /// All `len` bytes from `offset`, unless the file ends first.
    pub fn read(&self, name: &Name, offset: u64, len: u64) -> Result<Vec<u8>, Unseen> {
        let mut data = Vec::new();
        loop {
            let done = data.len() as u64;
            let look = Look::Read { name: name.clone(), offset: offset + done, len: len - done };
            let Seen::Bytes(piece) = self.look(&look)? else { return mismatch() };
            data.extend_from_slice(&piece);
            if piece.is_empty() || data.len() as u64 >= len {
                return Ok(data);
            }
        }
    }
}

fn mismatch<T>() -> Result<T, Unseen> {
    Err(Unseen("the host answered another question".into()))
}

/// Files in memory, such as those that come with a script.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Files(pub BTreeMap<Name, Vec<u8>>);

impl Files {
    fn inside<'a>(&'a self, folder: &'a Name) -> impl Iterator<Item = &'a Name> {
        let start = if folder.as_str().is_empty() { folder.clone() } else { folder.inside().start };
        self.0.range(start..).map(|(name, _)| name).take_while(|name| name.is_within(folder))
    }
}

impl View for Files {
    fn look(&self, look: &Look) -> Result<Seen, Unseen> {
        Ok(match look {
            Look::Kind(name) => {
                let file = self.0.get(name).map(|data| EntryKind::File(data.len() as u64));
                let kind = file.or_else(|| self.inside(name).next().map(|_| EntryKind::Folder));
                Seen::Kind(kind.map(|kind| Entry { kind, modified: 0 }))
            }
            Look::Entries(folder) => {
                let paths = self.inside(folder).map(|name| name.path_from(folder));
                let names: BTreeSet<_> = paths.filter_map(|path| path.split('/').next()).collect();
                Seen::Entries(names.into_iter().map(String::from).collect())
            }
            Look::Read { name, offset, len } => {
                let data = self.0.get(name).ok_or_else(|| Unseen(format!("there is no {name}")))?;
                let rest = &data[(*offset).min(data.len() as u64) as usize..];
                Seen::Bytes(rest[..(*len).min(rest.len() as u64) as usize].into())
            }
        })
    }
}

impl View for Folder {
    fn look(&self, look: &Look) -> Result<Seen, Unseen> {
        let seen = match look {
            Look::Kind(name) => entry(self, name).map(Seen::Kind),
            Look::Entries(name) => self.entries(name).map(Seen::Entries),
            Look::Read { name, offset, len } => read(self, name, *offset, *len).map(Seen::Bytes),
        };
        seen.map_err(|error| match error {
            Error::Io { action, path, source } => {
                let name = path.file_name().unwrap_or_default().display();
                Unseen(format!("cannot {action} {name}: {source}"))
            }
            _ => Unseen("cannot read the folder".into()),
        })
    }
}

fn entry(folder: &Folder, name: &Name) -> Result<Option<Entry>> {
    let Some(slot) = folder.find(name)? else { return Ok(None) };
    let kind = match slot.kind()? {
        None => return Ok(None),
        Some(Kind::File(len)) => EntryKind::File(len),
        Some(Kind::Folder) => EntryKind::Folder,
        Some(Kind::Other) => EntryKind::Other,
    };
    let time = slot.path.symlink_metadata().and_then(|metadata| metadata.modified());
    let age = time.to("look at", &slot.path)?.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(Some(Entry { kind, modified: age.as_millis() as u64 }))
}

fn read(folder: &Folder, name: &Name, offset: u64, len: u64) -> Result<Vec<u8>> {
    let slot = folder.find(name)?.ok_or(std::io::Error::from(std::io::ErrorKind::NotFound));
    let slot = slot.to("open", name.as_str().as_ref())?;
    let (mut file, mut data) = (slot.open_to_read()?, Vec::new());
    file.seek(SeekFrom::Start(offset))
        .and_then(|_| file.take(len.min(MAX_READ)).read_to_end(&mut data))
        .to("read", &slot.path)?;
    Ok(data)
}

//! How a guest reads its folder. Every read is one question and one answer, both plain data, so a
//! guest needs no descriptor of its own and may be in another process.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::Name;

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
    Bytes(#[serde(with = "crate::bytes")] Vec<u8>),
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

//! A plugin's folder, as the plugin reads it.

use std::io::{Read, Seek, SeekFrom};
use std::time::UNIX_EPOCH;

use callbox_core::plugin::view::{Entry, EntryKind, Look, Seen, Unseen, View};
use callbox_core::{Error, IoContext, Name, Result};

use super::{Folder, Kind};

/// The most that one [`Look::Read`] gives.
const MAX_READ: u64 = 4 << 20;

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

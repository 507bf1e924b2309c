//! How much of its `disk` and `files` limits a plugin has used. Models have a limit of their own.

use callbox_core::config::{Limit, Limits};
use callbox_core::{Halt, Name, Result};

use crate::storage::Folder;

/// The bytes that the host keeps for a plugin outside its folder.
#[derive(Clone, Copy, Default)]
pub struct Elsewhere {
    /// Every copy of the metrics, pictures and texts that it has added.
    pub added: u64,
    pub tracker_journal: u64,
    /// Its latest state.
    pub state: u64,
}

pub struct Quota {
    pub limits: Limits,
    pub elsewhere: Elsewhere,
    folder: Folder,
    /// Measured from the disk when it is first needed, so that it counts across resumes.
    used: Option<Used>,
}

#[derive(Clone, Copy, Default)]
struct Used {
    bytes: u64,
    entries: u64,
}

impl Quota {
    pub fn new(folder: Folder, limits: Limits) -> Self {
        Self { limits, elsewhere: Elsewhere::default(), folder, used: None }
    }

    /// Takes on a change to what is kept elsewhere, if there is room. The folder of a plugin that
    /// `has_files` counts too. That of another holds only models.
    pub fn set_elsewhere(&mut self, elsewhere: Elsewhere, has_files: bool) -> Result<(), Halt> {
        let is_limited = self.limits[Limit::Disk] < u64::MAX && elsewhere.total() > 0;
        let files = if has_files && is_limited { self.used()?.bytes } else { 0 };
        self.limits.check(Limit::Disk, files + elsewhere.total())?;
        self.elsewhere = elsewhere;
        Ok(())
    }

    /// How much of each limit is used. It is empty until something has been charged.
    pub fn known_use(&self) -> Vec<(Limit, u64)> {
        let elsewhere = self.elsewhere.total();
        let both = |it: &Used| [(Limit::Disk, it.bytes + elsewhere), (Limit::Files, it.entries)];
        self.used.iter().flat_map(both).collect()
    }

    pub fn charge(&mut self, bytes: u64, entries: u64) -> Result<(), Halt> {
        let used = self.used()?;
        used.bytes += bytes;
        used.entries += entries;
        let Used { bytes, entries } = *used;
        self.limits.check(Limit::Disk, bytes + self.elsewhere.total())?;
        Ok(self.limits.check(Limit::Files, entries)?)
    }

    /// Charges for a name, if it is missing, and for the missing folders above it.
    pub fn charge_for_making(&mut self, name: &Name) -> Result<(), Halt> {
        let highest = self.folder.first_missing(name)?;
        let made =
            name.ancestors().take_while(|part| part.is_within(highest.as_ref().unwrap_or(name)));
        self.charge(0, made.count() as u64)
    }

    /// Corrects a charge, once it is known what compression made of the bytes.
    pub fn correct(&mut self, charged: u64, written: u64) {
        if let Some(used) = &mut self.used {
            used.bytes = (used.bytes + written).saturating_sub(charged);
        }
    }

    /// Gives back what a name uses, since it is about to go.
    pub fn refund(&mut self, name: &Name) -> Result {
        let freed = self.measure(name)?;
        let used = self.used()?;
        *used = used.without(freed);
        Ok(())
    }

    fn used(&mut self) -> Result<&mut Used> {
        let used = match self.used {
            Some(used) => used,
            None => {
                let (top, folder_itself) = (Name::default(), Used { bytes: 0, entries: 1 });
                self.measure(&top)?
                    .without(self.measure(&top.among_models())?)
                    .without(folder_itself)
            }
        };
        Ok(self.used.insert(used))
    }

    fn measure(&self, name: &Name) -> Result<Used> {
        let Some(slot) = self.folder.find(name)? else { return Ok(Used::default()) };
        slot.measure().map(|(bytes, entries)| Used { bytes, entries })
    }
}

impl Elsewhere {
    fn total(self) -> u64 {
        self.added + self.tracker_journal + self.state
    }
}

impl Used {
    fn without(self, part: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(part.bytes),
            entries: self.entries.saturating_sub(part.entries),
        }
    }
}

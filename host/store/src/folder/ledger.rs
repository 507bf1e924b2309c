//! The ledger of models: a line for each that the run has saved or removed.
//!
//! It lets a checkpoint name any number of models by one line number. Each line also lists the
//! model's files, which tells them from those that a user has since added or changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use callbox_core::{Name, Result};
use serde::{Deserialize, Serialize};

use super::{Layout, Manifest, ModelRecord};
use crate::storage::{JsonLines, Lease, Slot, StoredFolder, Sum};

/// A ledger shorter than this is never compacted.
const SPARE_LINES: usize = 256;

/// Each file that the trainer wrote for a model, by its path within it.
pub type Receipt = BTreeMap<String, FileStamp>;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    #[serde(flatten)]
    sum: Sum,
    /// In nanoseconds. While it holds, the file need not be read to know that it is unchanged.
    modified: i64,
}

impl FileStamp {
    pub fn new(sum: Sum, metadata: &Metadata) -> Self {
        Self { sum, modified: nanoseconds(metadata) }
    }

    pub fn matches(&self, path: &Path) -> bool {
        let is_same = |metadata: Metadata| {
            metadata.len() == self.sum.bytes
                && (nanoseconds(&metadata) == self.modified
                    || Sum::of_file(path).is_ok_and(|sum| sum == self.sum))
        };
        path.metadata().is_ok_and(is_same)
    }
}

fn nanoseconds(metadata: &Metadata) -> i64 {
    metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec())
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedModel {
    #[serde(flatten)]
    pub record: ModelRecord,
    /// `None` if only the model's size is known.
    pub files: Option<Receipt>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LedgerLine {
    pub number: u64,
    #[serde(flatten)]
    pub folder: StoredFolder,
    pub name: Name,
    /// `None` if the model of this name was removed.
    pub saved: Option<SavedModel>,
}

pub struct Ledger {
    layout: Layout,
    file: Option<JsonLines>,
    /// The number of the last line.
    position: u64,
    /// The position at the latest checkpoint, which may not be committed yet.
    at_checkpoint: u64,
    /// How many lines may be added before it is compacted.
    room: usize,
    is_durable: bool,
}

impl Ledger {
    pub(super) fn new(layout: &Layout) -> Self {
        let layout = layout.clone();
        Self {
            layout,
            file: None,
            position: 0,
            at_checkpoint: 0,
            room: SPARE_LINES,
            is_durable: true,
        }
    }

    pub fn read(layout: &Layout) -> Result<Vec<LedgerLine>> {
        JsonLines::read(&layout.models())
    }

    /// Goes on from a checkpoint's position.
    pub fn resume(&mut self, position: u64) {
        self.position = position;
        self.at_checkpoint = position;
    }

    /// Makes every line durable, and returns the position for a checkpoint to record.
    pub fn mark_checkpoint(&mut self) -> Result<u64> {
        self.sync()?;
        self.at_checkpoint = self.position;
        Ok(self.position)
    }

    /// Records a model durably, before it is put in place, or its removal.
    pub fn note(
        &mut self,
        lease: &Lease,
        folder: StoredFolder,
        name: &Name,
        saved: Option<&SavedModel>,
    ) -> Result {
        lease.check()?;
        if self.room == 0 {
            self.compact(lease)?;
        }
        self.room -= 1;
        self.position += 1;
        let line =
            LedgerLine { number: self.position, folder, name: name.clone(), saved: saved.cloned() };
        let is_new = self.file.is_none();
        JsonLines::open_once(&mut self.file, || self.layout.models())?
            .append(&JsonLines::line(line))?;
        self.is_durable = false;
        if is_new {
            Slot::at(&self.layout.models())?.sync_parent()?;
        }
        if saved.is_some() { self.sync() } else { Ok(()) }
    }

    /// Replaces every line, atomically and durably.
    pub fn rewrite(&mut self, lease: &Lease, lines: &[LedgerLine]) -> Result {
        self.close();
        let staged = lease.scratch()?;
        staged.write(&lines.iter().flat_map(JsonLines::line).collect::<Vec<_>>())?;
        staged.sync()?;
        staged.move_to(&Slot::at(&self.layout.models())?)?;
        self.room = lines.len() + SPARE_LINES;
        Ok(())
    }

    pub(super) fn close(&mut self) {
        self.file = None;
    }

    fn sync(&mut self) -> Result {
        if let (Some(file), false) = (&self.file, self.is_durable) {
            file.sync()?;
        }
        self.is_durable = true;
        Ok(())
    }

    fn compact(&mut self, lease: &Lease) -> Result {
        let mut positions = BTreeSet::from([self.at_checkpoint, self.position]);
        for number in self.layout.checkpoint_numbers()? {
            let manifest = Manifest::read(&self.layout.checkpoint(number))?;
            positions.extend(manifest.map(|manifest| manifest.ledger));
        }
        self.rewrite(lease, &needed(Self::read(&self.layout)?, &positions))
    }
}

/// The models that some lines of one folder leave, oldest first. `listed` are those that a
/// checkpoint or the summary names itself: they say which is best, and stand in for lost lines.
pub fn current_models<'a>(
    lines: impl IntoIterator<Item = &'a LedgerLine>,
    listed: &[ModelRecord],
) -> Vec<SavedModel> {
    let mut last = BTreeMap::new();
    for (order, line) in lines.into_iter().enumerate() {
        last.insert(&line.name, (order, &line.saved));
    }
    let unrecorded = listed.iter().filter(|record| !last.contains_key(&record.name));
    let mut models: Vec<_> =
        unrecorded.map(|record| SavedModel { record: record.clone(), files: None }).collect();
    let in_order: BTreeMap<_, _> = last.into_values().collect();
    models.extend(in_order.into_values().flatten().cloned());
    let best = listed.iter().find(|record| record.best).map(|record| &record.name);
    for SavedModel { record, .. } in &mut models {
        record.best = Some(&record.name) == best;
    }
    models
}

/// The lines that decide which models there are at any of `positions`.
fn needed(lines: Vec<LedgerLine>, positions: &BTreeSet<u64>) -> Vec<LedgerLine> {
    let mut next_for_name = BTreeMap::new();
    let mut decisive = Vec::new();
    for line in lines.into_iter().rev() {
        let next = next_for_name.insert((line.folder.clone(), line.name.clone()), line.number);
        let first_position = positions.range(line.number..).next();
        if first_position.is_some_and(|position| next.is_none_or(|next| *position < next)) {
            decisive.push(line);
        }
    }
    // A removal matters only after a save that is still listed.
    let mut saved = BTreeSet::new();
    let matters = |line: &LedgerLine| {
        let key = (line.folder.clone(), line.name.clone());
        if line.saved.is_some() {
            saved.insert(key);
            return true;
        }
        saved.remove(&key)
    };
    decisive.into_iter().rev().filter(matters).collect()
}

#[cfg(test)]
mod tests {
    use super::{LedgerLine, ModelRecord, SavedModel, current_models, needed};
    use crate::storage::StoredFolder;
    use callbox_core::Form;
    use callbox_core::Name;

    fn record(name: &str, step: u64) -> ModelRecord {
        let name = Name::entry(name).unwrap();
        ModelRecord { name, form: Form::Serving, epoch: 0, step, bytes: 1, best: false }
    }

    /// A line for each word: a model's name, after a minus if it is removed.
    fn lines(words: &str) -> Vec<LedgerLine> {
        let line = |(number, word): (u64, &str)| {
            let record = record(word.trim_start_matches('-'), number);
            let name = record.name.clone();
            let saved = (!word.starts_with('-')).then_some(SavedModel { record, files: None });
            LedgerLine { number, folder: StoredFolder::default(), name, saved }
        };
        (1..).zip(words.split(' ')).map(line).collect()
    }

    fn models_at(lines: &[LedgerLine], position: u64) -> Vec<SavedModel> {
        current_models(lines.iter().filter(|line| line.number <= position), &[])
    }

    #[test]
    fn a_replaced_model_is_the_newest_and_a_listed_one_is_never_lost() {
        let listed = [record("old", 0), ModelRecord { best: true, ..record("b", 2) }];
        let models = current_models(&lines("a b c a -c"), &listed);
        let seen = models.iter().map(|model| (model.record.name.as_str(), model.record.best));
        assert_eq!(seen.collect::<Vec<_>>(), [("old", false), ("b", true), ("a", false)]);
    }

    #[test]
    fn compacting_keeps_what_each_checkpoint_saw_and_no_more() {
        let all = lines("a a b a -b c -c a d -a a");
        for checkpoint in 0..=11 {
            let compact = needed(all.clone(), &[checkpoint, 11].into());
            for position in [checkpoint, 11] {
                assert_eq!(models_at(&compact, position), models_at(&all, position));
            }
        }
        assert_eq!(needed(all, &[11].into()).len(), 2);
    }
}

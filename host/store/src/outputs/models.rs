//! The models that a plugin keeps in its folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use callbox_core::config::{Limit, Limits};
use callbox_core::plugin::ModelRequest;
use callbox_core::{Error, Form, Halt, IoContext, Name, Position, Result};

use super::foreign::Foreign;
use super::journalled::JournalledFolder;
use crate::folder::{FileStamp, Kept, ModelRecord, Receipt, RunFolder, SavedModel};
use crate::storage::{Sharing, Slot, Sums, create_parent, within};

/// A checkpoint and the summary list this many of the newest models. The ledger has them all.
const LISTED: usize = 16;

pub struct SavedModels {
    limits: Limits,
    /// Each with its key in `by_age`.
    by_name: BTreeMap<Name, (u64, SavedModel)>,
    by_age: BTreeMap<u64, Name>,
    best: Option<Name>,
    bytes: u64,
    /// Files that a user had added to a model which a rollback took away.
    returning: BTreeMap<Name, Kept>,
}

impl SavedModels {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            by_name: BTreeMap::new(),
            by_age: BTreeMap::new(),
            best: None,
            bytes: 0,
            returning: BTreeMap::new(),
        }
    }

    /// Goes back to these models, which are oldest first.
    pub fn roll_back(&mut self, models: Vec<SavedModel>, returning: BTreeMap<Name, Kept>) {
        *self = Self { returning, ..Self::new(self.limits) };
        for saved in models {
            if saved.record.best {
                self.best = Some(saved.record.name.clone());
            }
            self.insert(saved);
        }
    }

    /// The newest models and the best one, oldest first.
    pub fn record(&self) -> Vec<ModelRecord> {
        let mut names: Vec<_> = self.by_age.values().rev().take(LISTED).collect();
        names.extend(self.best.as_ref().filter(|best| !names.contains(best)));
        let record = |name: &Name| ModelRecord {
            best: self.best.as_ref() == Some(name),
            ..self.by_name[name].1.record.clone()
        };
        names.into_iter().rev().map(record).collect()
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// Refuses a request that cannot be carried out, before the trainer does anything for it.
    pub fn check(&self, name: &Name, request: &ModelRequest, path: &Path) -> Result {
        use ModelRequest::{Load, MarkBest, RollBack};
        let outer = name.ancestors().skip(1).find(|above| self.by_name.contains_key(above));
        let saved_as = self.by_name.get(name).map(|(_, saved)| saved.record.form);
        Err(Error::Usage(match (outer, request, saved_as) {
            (Some(outer), ..) => format!("that would alter the model {outer}"),
            (_, Load | RollBack | MarkBest, None) => {
                "this plugin has saved no such model in this run".into()
            }
            (_, Load | RollBack, Some(form)) if form == Form::Serving || path.is_file() => {
                "it was saved for serving, or as a file".into()
            }
            _ => return Ok(()),
        }))
    }

    pub fn mark_best(&mut self, name: &Name) {
        self.best = Some(name.clone());
    }

    pub fn publish(
        &mut self,
        name: &Name,
        form: Form,
        staged: &Slot,
        Position { epoch, step, .. }: Position,
        outputs: &mut JournalledFolder,
        run: &mut RunFolder,
    ) -> Result<Contents, Halt> {
        let (bytes, _) = staged.measure()?;
        let replaced = self.within(name);
        let freed: u64 = replaced.iter().map(|name| self.by_name[name].1.record.bytes).sum();
        self.limits.check(Limit::ModelBytes, self.bytes - freed + bytes)?;
        let receipt = seal(staged)?;

        let folder = outputs.folder().clone();
        let path = folder.path().join(name.as_str());
        let has_room =
            |file: &PathBuf| staged.path.is_dir() && !within(&staged.path, file).exists();
        let mut foreign = self.foreign(name, outputs)?;
        let carried: Vec<_> = foreign.added.extract_if(.., |file| has_room(file)).collect();
        foreign.keep(run, &folder, name)?;
        copy_files(&path, &carried, staged)?;
        let returning = self.returning.remove(name).filter(|kept| kept.files.iter().all(has_room));
        if let Some(kept) = &returning {
            copy_files(&kept.path, &kept.files, staged)?;
        }

        let record = ModelRecord { name: name.clone(), form, epoch, step, bytes, best: false };
        let saved = SavedModel { record, files: Some(receipt) };
        run.ledger.note(&run.lease, folder.stored(run.layout.dir()), name, Some(&saved))?;
        outputs.put(run, name, staged)?;
        for old in replaced {
            self.forget(&old);
            if old != *name {
                run.ledger.note(&run.lease, folder.stored(run.layout.dir()), &old, None)?;
            }
        }
        self.insert(saved);
        if let Some(kept) = &returning {
            run.drop_kept(kept)?;
        }
        let is_pure = carried.is_empty() && returning.is_none();
        Ok(if is_pure { Contents::TrainersOnly } else { Contents::WithAdditions })
    }

    /// A model that another run left is the plugin's to rotate away, as `export` does by design.
    /// What a user added to one of this run's is not.
    pub fn remove(
        &mut self,
        name: &Name,
        outputs: &mut JournalledFolder,
        run: &mut RunFolder,
    ) -> Result {
        let removed = self.within(name);
        for name in &removed {
            self.foreign(name, outputs)?.keep(run, outputs.folder(), name)?;
        }
        outputs.remove(run, name)?;
        for name in removed {
            self.forget(&name);
            run.ledger.note(&run.lease, outputs.folder().stored(run.layout.dir()), &name, None)?;
        }
        Ok(())
    }

    fn foreign(&self, name: &Name, outputs: &JournalledFolder) -> Result<Foreign> {
        let versions: Vec<_> = self.by_name.get(name).map(|(_, saved)| saved).into_iter().collect();
        Foreign::find(outputs.folder(), name, &versions)
    }

    /// The models at a name or inside it.
    fn within(&self, name: &Name) -> Vec<Name> {
        let inside = self.by_name.range(name.inside());
        self.by_name
            .get_key_value(name)
            .into_iter()
            .chain(inside)
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn insert(&mut self, saved: SavedModel) {
        let age = self.by_age.last_key_value().map_or(0, |(age, _)| age + 1);
        self.bytes = self.bytes.saturating_add(saved.record.bytes);
        self.by_age.insert(age, saved.record.name.clone());
        self.by_name.insert(saved.record.name.clone(), (age, saved));
    }

    fn forget(&mut self, name: &Name) {
        if let Some((age, saved)) = self.by_name.remove(name) {
            self.by_age.remove(&age);
            self.bytes = self.bytes.saturating_sub(saved.record.bytes);
        }
        self.best.take_if(|best| best == name);
    }
}

/// What a published model holds. Only one with nothing added can stand in for another save.
#[derive(PartialEq)]
pub enum Contents {
    TrainersOnly,
    WithAdditions,
}

/// Makes a staged model durable, and lists its files.
fn seal(staged: &Slot) -> Result<Receipt> {
    let mut sums = Sums::default();
    sums.seal(staged)?;
    let stamp = |(file, sum): (&str, _)| {
        let path = within(&staged.path, file);
        Ok((file.to_owned(), FileStamp::new(sum, &path.metadata().to("look at", &path)?)))
    };
    sums.iter().map(stamp).collect()
}

fn copy_files(from: &Path, files: &[PathBuf], to: &Slot) -> Result {
    for file in files {
        let target = within(&to.path, file);
        create_parent(&target)?;
        Slot::at(&within(from, file))?.clone_to(&Slot::at(&target)?, Sharing::Allowed)?;
    }
    Ok(())
}

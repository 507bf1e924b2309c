//! Returns a run to one of its checkpoints.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use callbox_core::config::Place;
use callbox_core::{Error, Name, Options, Policy, Result};

use super::Part;
use crate::folder::{Audit, Evaluation, Layout, RunFolder, Summary};
use crate::outputs::{Rollback, Treatment};
use crate::storage::{Folder, Journal, Kind, Sharing, Slot, StoredFolder, create_parent};

/// How long this process may be silent before a job may take the folder from it.
const TAKEOVER: Duration = Duration::from_secs(30);

/// Returns the run in `dir`, with its outputs, to the checkpoint of this number, so that the next
/// launch goes on from there. What came later is moved to the folder that is returned.
///
/// It changes nothing if a job is live, or if any part of that checkpoint or its outputs is lost.
pub fn rewind(dir: impl AsRef<Path>, number: u64, options: &Options) -> Result<PathBuf> {
    let root = Layout::of_existing(dir.as_ref())?;
    if root.remote_mark().exists() || root.id().exists() {
        return Err(Error::Usage(format!(
            "{} is kept in an object store, which a rewind cannot change; fork it instead",
            root.dir().display()
        )));
    }
    let policy = Policy::in_force(options.policy.as_ref())?;
    let check = |parts: Vec<Part>| {
        parts.iter().try_for_each(|part| check_folders(part, &root, &policy)).map(|()| parts)
    };
    let acquire =
        |layout: &Layout| RunFolder::acquire(layout.clone(), TAKEOVER, options.reporter());
    let mut runs = vec![acquire(&root)?];
    let parts = check(Part::read_all(&root, number)?)?;
    for part in &parts[1..] {
        runs.push(acquire(&part.layout)?);
    }

    let aside = (1..).map(|number| root.rewound(number)).find(|aside| !aside.dir().exists());
    let aside = aside.unwrap_or_else(|| root.rewound(0));
    for ((rank, part), run) in (0..).zip(&parts).zip(&mut runs) {
        copy_later_outputs(part, &aside.of_rank(rank))?;
        go_back(part, run, &aside.of_rank(rank))?;
    }
    Ok(aside.dir().into())
}

/// No config says where this run may write, so the policy and the checkpoint must.
fn check_folders(part: &Part, root: &Layout, policy: &Policy) -> Result {
    let manifest = &part.checkpoint.manifest;
    policy.check_output(&Place::Local(root.dir().into()))?;
    for record in manifest.plugins.values() {
        let folder = part.folder(record);
        policy.check_output(&Place::Local(folder.path().into()))?;
        let original =
            manifest.location.as_deref().filter(|original| root.is_copy_of(original.as_ref()));
        if let Some(original) = original.filter(|_| folder.path() == record.folder.folder) {
            return Err(Error::Resume(callbox_core::text::printable(&format!(
                "{} is a copy of the run in {original}, whose outputs in {} a rewind would change; fork it instead",
                root.dir().display(),
                folder.path().display()
            ))));
        }
    }
    Ok(())
}

/// Copies each output that going back will remove, replace or cut.
fn copy_later_outputs(part: &Part, aside: &Layout) -> Result {
    for (plugin, record) in &part.checkpoint.manifest.plugins {
        let folder = part.folder(record);
        let mut names: BTreeSet<&Name> =
            part.past.of(&folder, part.layout.dir()).changed().collect();
        names.extend(record.logs.keys());
        let is_top = |name: &&&Name| !name.ancestors().skip(1).any(|above| names.contains(&above));
        for name in names.iter().filter(is_top) {
            let Some(slot) = folder.find(name)? else { continue };
            let sharing = match slot.kind()? {
                None => continue,
                // A log is about to be cut in place.
                Some(Kind::File(_)) => Sharing::Forbidden,
                Some(_) if record.logs.range(name.inside()).next().is_some() => Sharing::Forbidden,
                Some(_) => Sharing::Allowed,
            };
            slot.clone_to(&Folder::new(aside.plugin(plugin)).make_way(name)?, sharing)?;
        }
    }
    Ok(())
}

/// Once the later checkpoints have gone, a launch would finish this, so a kill cannot leave half.
fn go_back(part: &Part, run: &mut RunFolder, aside: &Layout) -> Result {
    let (layout, checkpoint, manifest) =
        (&part.layout, &part.checkpoint, &part.checkpoint.manifest);
    for (file, copy) in [(layout.summary(), aside.summary()), (layout.metrics(), aside.metrics())] {
        if file.exists() {
            create_parent(&copy)?;
            Slot::at(&file)?.clone_to(&Slot::at(&copy)?, Sharing::Forbidden)?;
        }
    }
    let later = Summary::read(layout)?;
    Summary::at_checkpoint(manifest, later).write_durably(run)?;
    for number in layout
        .checkpoint_numbers()?
        .into_iter()
        .rev()
        .take_while(|&later| later > checkpoint.number)
    {
        let (slot, target) = (Slot::at(&layout.checkpoint(number))?, aside.checkpoint(number));
        create_parent(&target)?;
        slot.move_to(&Slot::at(&target)?)?;
        slot.sync_parent()?;
    }
    // The user has chosen it, so a launch must not pass it over.
    checkpoint.clear_suspicion()?;

    let folders: Vec<_> = manifest.plugins.values().map(|record| part.folder(record)).collect();
    let treat =
        |stored: &StoredFolder| match folders.iter().find(|folder| stored.is(folder, layout.dir()))
        {
            Some(folder) => Treatment::Undo(folder.clone()),
            // Its plugin joined the run later.
            None => stored.inside(layout.dir()).map_or(Treatment::Accept, Treatment::UndoKeeping),
        };
    let journal = Journal::open(layout.journal(), manifest.journal)?;
    let mut rollback = Rollback::read(run, &journal, Some(manifest), &treat)?;
    rollback.accept(run, &journal)?;
    rollback.undo(run, &journal)?;
    rollback.rewind_ledger(run)?;
    for (record, folder) in manifest.plugins.values().zip(&folders) {
        for (name, mark) in &record.logs {
            folder.make_way(name)?.cut(mark.end.bytes)?;
        }
    }

    let staged = run.lease.scratch()?;
    staged.write(&Evaluation::lines_before(layout, manifest.position)?)?;
    staged.sync()?;
    staged.move_to(&Slot::at(&layout.metrics())?)?;
    run.audit(manifest.position, Audit::Rewind { checkpoint: checkpoint.number }).map(drop)
}

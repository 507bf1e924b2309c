//! Starts a new run from a checkpoint of another, which is only read.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use callbox_core::config::Place;
use callbox_core::paths::real_path;
use callbox_core::process::random_id;
use callbox_core::{Error, IoContext, Name, Options, Policy, Result, to_json};

use super::Part;
use crate::checkpoint::Checkpoint;
use crate::folder::{
    Audit, AuditLine, Evaluation, ForkOrigin, Layout, LedgerLine, PluginRecord, RunFolder, Summary,
};
use crate::storage::{
    FORMAT, Folder, FolderPast, Kind, Past, Sharing, Slot, create_dirs, create_parent,
};

/// Makes `new` a run that has the checkpoint of this number from the run in `dir`, and the outputs
/// as they were then. Those that were outside that run's folder are copied into the new one's.
///
/// The original may be training meanwhile. `new` appears whole, or not at all.
pub fn fork(
    dir: impl AsRef<Path>,
    new: impl AsRef<Path>,
    number: u64,
    options: &Options,
) -> Result {
    let root = Layout::of_existing(dir.as_ref())?;
    if new.as_ref().to_string_lossy().contains("://") {
        return Err(Error::Usage("a fork is made in a local folder, and not at a URL".into()));
    }
    let new = real_path(new.as_ref())?;
    Policy::in_force(options.policy.as_ref())?.check_output(&Place::Local(new.clone()))?;
    if new.exists() && new.read_dir().map_or(true, |mut entries| entries.next().is_some()) {
        return Err(Error::Usage(format!(
            "{} is not empty; a fork needs a new folder",
            new.display()
        )));
    }
    let parts = Part::read_all(&root, number)?;
    let folders = parts.iter().flat_map(|part| {
        part.checkpoint.manifest.plugins.values().map(|record| part.folder(record))
    });
    let mut outside: BTreeSet<_> = folders.map(|folder| folder.path().to_owned()).collect();
    outside.retain(|folder| !folder.starts_with(root.dir()));
    if let Some(theirs) =
        outside.iter().map(AsRef::as_ref).chain([root.dir()]).find(|theirs| new.starts_with(theirs))
    {
        return Err(Error::Usage(format!(
            "{} is inside {}, which a fork leaves untouched",
            new.display(),
            theirs.display()
        )));
    }

    create_parent(&new)?;
    let staged =
        Layout::new(new.with_file_name(format!("{}-fork-{}", Name::RESERVED, random_id())));
    let origin =
        ForkOrigin { format: FORMAT, original: root.dir().into(), checkpoint: number, outside };
    let build = || {
        for (rank, part) in (0..).zip(parts) {
            copy_part(part, &staged, rank, &origin, &new, options)?;
        }
        fs::write(staged.fork_origin(), to_json(&origin)).to("write", &staged.fork_origin())?;
        let slot = Slot::at(staged.dir())?;
        slot.sync()?;
        slot.move_to(&Slot::at(&new)?)
    };
    build().inspect_err(|_| drop(fs::remove_dir_all(staged.dir())))
}

fn copy_part(
    mut part: Part,
    staged: &Layout,
    rank: u32,
    origin: &ForkOrigin,
    new: &Path,
    options: &Options,
) -> Result {
    let (layout, number) = (staged.of_rank(rank), part.checkpoint.number);
    let mut run = RunFolder::acquire(layout.clone(), Duration::from_secs(30), options.reporter())?;
    let (mut records, mut ledger) = (part.checkpoint.manifest.plugins.clone(), Vec::new());
    for (plugin, record) in &mut records {
        let folder = Folder::new(match record.folder.inside(part.layout.dir()) {
            Some(_) => layout.dir().join(&record.folder.folder),
            // As for a plugin without an `output_dir`, which with several ranks is in each one's own.
            None if part.checkpoint.manifest.ranks > 1
                && record.folder.folder.ends_with(Layout::rank_name(rank)) =>
            {
                staged.dir().join(Layout::rank_name(rank)).join(plugin)
            }
            None => layout.plugin(plugin),
        });
        copy_outputs(&mut part, record, &folder)?;
        let (stored, position) = (folder.stored(layout.dir()), part.checkpoint.manifest.ledger);
        ledger.extend(part.models(record).into_iter().map(|saved| LedgerLine {
            number: position,
            folder: stored.clone(),
            name: saved.record.name.clone(),
            saved: Some(saved),
        }));
        record.folder = stored;
    }
    run.ledger.rewrite(&run.lease, &ledger)?;

    let path = layout.checkpoint(number);
    create_parent(&path)?;
    Slot::at(&part.checkpoint.path)?.copy_to(&Slot::at(&path)?, Sharing::Forbidden)?;
    let copy = Checkpoint::verify(path, number)?;
    let mut copy = copy.map_err(|_| {
        Error::Resume(format!("checkpoint {number} was deleted while it was copied"))
    })?;
    copy.manifest.plugins = records;
    copy.manifest.location = new.to_str().map(String::from);
    copy.rewrite_manifest()?;
    copy.clear_suspicion()?;

    let (manifest, position) = (&copy.manifest, copy.manifest.position);
    fs::write(layout.metrics(), Evaluation::lines_before(&part.layout, position)?)
        .to("write", &layout.metrics())?;
    fs::write(layout.audit(), AuditLine::lines_until(&part.layout, number)?)
        .to("write", &layout.audit())?;
    run.audit(position, Audit::Fork { original: origin.original.clone(), checkpoint: number })?;
    Summary::at_checkpoint(manifest, Summary::read(&part.layout)?).write(&run)
}

/// Copies a plugin's folder as it was at the checkpoint.
fn copy_outputs(part: &mut Part, record: &PluginRecord, target: &Folder) -> Result {
    const TRIES: usize = 5;
    let (folder, dir) = (part.folder(record), part.layout.dir().to_owned());
    for _ in 0..TRIES {
        let past = part.past.of(&folder, &dir);
        let before: Vec<Name> = past.changed().cloned().collect();
        let copied = copy_as_it_was(&past, &Name::default(), target);
        // A live run may have replaced a file meanwhile, and the journal then says where it went.
        part.past = Past::read(part.layout.journal(), part.checkpoint.manifest.journal)?;
        if part.past.of(&folder, &dir).changed().eq(&before) {
            copied?;
            return record
                .logs
                .iter()
                .try_for_each(|(name, mark)| target.make_way(name)?.cut(mark.end.bytes));
        }
        if target.path().exists() {
            Slot::at(target.path())?.remove()?;
        }
    }
    Err(Error::InUse(format!(
        "{} keeps changing; stop the job, and fork it then",
        folder.path().display()
    )))
}

fn copy_as_it_was(past: &FolderPast<'_>, name: &Name, target: &Folder) -> Result {
    let Some(path) = past.find(name) else { return Ok(()) };
    let source = Slot::at(&path)?;
    if source.kind()? != Some(Kind::Folder) {
        let copy = target.make_way(name)?;
        source.copy_to(&copy, Sharing::Forbidden)?;
        return past.length(name).map_or(Ok(()), |len| copy.cut(len));
    }
    create_dirs(&target.path().join(name.as_str()))?;
    // What has been removed since is known from the journal alone.
    let mut children: BTreeSet<_> =
        source.children()?.iter().map(|child| name.join(child.name())).collect();
    children.extend(past.changed_children(name));
    children.iter().try_for_each(|child| copy_as_it_was(past, child, target))
}

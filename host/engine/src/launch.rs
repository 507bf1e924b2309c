//! Takes the run folder. Whatever can refuse a launch is checked before that, so a launch that is
//! refused changes nothing and displaces nobody.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use callbox_core::config::Resume;
use callbox_core::text::printable;
use callbox_core::{Error, Result};
use callbox_store::bucket::Mirror;
use callbox_store::checkpoint::{Backups, Checkpoint};
use callbox_store::folder::{
    Audit, AuditLine, ForkOrigin, Layout, Manifest, RunFolder, Summary, archive, keep_stage,
};
use callbox_store::storage::{Lease, read_versioned};

use crate::identity::{self, Differences, Launch};
use crate::plan::RunPlan;
use crate::plugin_info::PluginInfo;
use crate::setup::Setup;
use crate::stages::{Succession, succession};

/// One rank's hold on a run.
pub struct Taken {
    pub folder: RunFolder,
    /// How rank 0's plugins want checkpoints, if they turned them on.
    pub backups: Option<Backups>,
    /// Rank 0's, if the config has a URL.
    pub mirror: Option<Box<dyn Mirror>>,
    /// On another rank, what uploads that rank's part for rank 0's mirror.
    pub upload_helper: Option<Box<dyn Send>>,
}

/// Takes every rank's folder. Rank 0 goes first, since it may move the others' aside or fetch them.
pub fn take(plan: &RunPlan, setup: &Setup) -> Result<Taken> {
    let (group, buckets) = (&setup.group, &setup.backends.buckets);
    let url = plan.remotes.run.as_ref().filter(|_| !group.is_leader());
    if let Some(url) = url {
        buckets.help_fetch(url, group, setup.options.interrupted)?;
    }
    let mut leaders = None;
    let (backups, tasks, token) = group.broadcast("take the folder", || {
        let Taken { backups, mirror, folder, .. } = leaders.insert(take_as_leader(plan, setup)?);
        let tasks = mirror.as_ref().and_then(|it| it.tasks()).map(PathBuf::from);
        Ok((backups.clone(), tasks, folder.lease.token()))
    })?;
    let take_own = || {
        if backups.is_some() {
            check_shared(plan, &token, setup)?;
        }
        let help = |(url, tasks): (_, PathBuf)| buckets.help_upload(url, &tasks, group.rank);
        let upload_helper = url.zip(tasks).map(help).transpose()?;
        Ok(Taken { folder: acquire(plan, setup)?, backups, mirror: None, upload_helper })
    };
    group.barrier("take a folder", leaders.map_or_else(take_own, Ok))
}

fn take_as_leader(plan: &RunPlan, setup: &Setup) -> Result<Taken> {
    let (config, layout, backups) = (&setup.config, &plan.layout, plan.backups());
    let connect = |starts_anew| {
        let connect = || setup.backends.buckets.connect(&plan.remotes, layout, starts_anew);
        (!plan.remotes.is_empty()).then(connect).transpose()
    };
    let mut remote = connect(config.resume == Resume::Never)?;
    let (summary, manifest) = match remote.as_ref().map_or(Ok(None), |it| it.newer_copy())? {
        Some(stored) => stored,
        None => (Summary::read(layout)?, Checkpoint::newest_manifest(layout)?),
    };
    let has_checkpoint = manifest.is_some() || !layout.checkpoint_numbers()?.is_empty();
    check_must(plan, config.resume, has_checkpoint, &setup.location)?;
    let manifest = manifest.filter(|_| config.resume != Resume::Never && backups.is_some());
    let succession = manifest.as_ref().and_then(|manifest| succession(manifest, setup));
    if let Some(manifest) = &manifest {
        check_checkpoint(manifest, summary.as_ref(), plan, setup)?;
    }
    check_fork(plan)?;
    let restarts = succession == Some(Succession::Restarts);
    if restarts {
        remote = connect(true)?;
    }

    let folder = acquire(plan, setup)?;
    if let Some(earlier) = manifest.filter(|_| succession.is_some()) {
        keep_stage(&folder, earlier.identity.stage, earlier.ranks)?;
    }
    if let Some(remote) = &mut remote {
        remote.fetch(&folder, &setup.group)?;
    }
    clear_the_way(&folder, restarts, plan, setup)?;
    let mirror = remote.map(|it| it.start(&folder, &setup.location, config.store_timeout));
    Ok(Taken { mirror: mirror.transpose()?, folder, backups, upload_helper: None })
}

/// Refuses a folder that is not rank 0's, from which no checkpoint could be resumed. `token` is that
/// of rank 0's lease.
fn check_shared(plan: &RunPlan, token: &str, setup: &Setup) -> Result {
    // A network file system may take a moment to show what another machine has made.
    const TRIES: u32 = 30;
    const PAUSE: Duration = Duration::from_millis(100);
    for _ in 0..TRIES {
        if Lease::live_token(&plan.leaders_layout.attempts())?.as_deref() == Some(token) {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
    }
    let setting = if plan.remotes.run.is_some() { "work_dir" } else { "dir" };
    Err(Error::Config(format!(
        "the ranks do not share their folder: {} on rank {} is not the one that rank 0 has opened; \
         give all the same `{setting}`, on a disk that every machine has",
        plan.leaders_layout.dir().display(),
        setup.group.rank
    )))
}

fn acquire(plan: &RunPlan, setup: &Setup) -> Result<RunFolder> {
    RunFolder::acquire(plan.layout.clone(), setup.config.takeover, setup.reporter.clone())
}

/// Refuses a checkpoint of some other run. Returns how the launch differs from it otherwise.
pub fn check_checkpoint(
    manifest: &Manifest,
    summary: Option<&Summary>,
    plan: &RunPlan,
    setup: &Setup,
) -> Result<Differences> {
    let launch = Launch {
        identity: &setup.identity,
        adjustable: &setup.options.adjustable,
        is_anyway: setup.config.resume == Resume::Anyway,
        has_model: setup.has_model,
        ranks: setup.group.count,
        writes_on_every_rank: plan.infos().any(|plugin| plugin.config.sandbox.every_rank),
    };
    let differences = match succession(manifest, setup) {
        Some(_) => Differences::default(),
        None => identity::compare(manifest, summary.is_some_and(Summary::is_finished), &launch)
            .map_err(|what| Error::Resume(format!("{} holds {what}", setup.location)))?,
    };

    let Some(original) =
        manifest.location.as_deref().filter(|then| plan.layout.is_copy_of(then.as_ref()))
    else {
        return Ok(differences);
    };
    let is_shared = |plugin: &&PluginInfo| {
        let mut folders = manifest.plugins.values().map(|record| &record.folder.folder);
        plugin.can_write() && folders.any(|folder| folder == plugin.folder.path())
    };
    match plan.infos().find(is_shared) {
        Some(plugin) => Err(Error::Resume(format!(
            "{} is a copy of the run in {}, and resuming it would roll back that run's outputs in \
             {}; give plugin `{}` an `output_dir` of its own",
            setup.location,
            printable(original),
            plugin.folder.path().display(),
            plugin.name()
        ))),
        None => Ok(differences),
    }
}

/// A fork that is launched with its original's config must not write in that run's outputs.
pub fn check_fork(plan: &RunPlan) -> Result {
    let Some(origin) = read_versioned::<ForkOrigin>(&plan.layout.fork_origin())? else {
        return Ok(());
    };
    let is_theirs =
        |plugin: &&PluginInfo| plugin.can_write() && origin.outside.contains(plugin.folder.path());
    let Some(plugin) = plan.infos().find(is_theirs) else { return Ok(()) };
    Err(Error::Resume(printable(&format!(
        "{} is a fork of {}, and {} holds that run's outputs; take the `output_dir` of plugin `{}` \
         out of the config to go on with the fork's own copy, or give it a new one",
        plan.layout.dir().display(),
        origin.original.display(),
        plugin.folder.path().display(),
        plugin.name()
    ))))
}

fn check_must(plan: &RunPlan, resume: Resume, has_checkpoint: bool, location: &str) -> Result {
    let lack = match resume {
        Resume::Must if plan.backups().is_none() => "there is no `backup` plugin".into(),
        Resume::Must if !has_checkpoint => format!("{location} has no checkpoint"),
        _ => return Ok(()),
    };
    Err(Error::Resume(format!("`resume` is \"must\", but {lack}")))
}

/// Moves an earlier run aside if it is not to be resumed, or cannot be.
fn clear_the_way(run: &RunFolder, restarts: bool, plan: &RunPlan, setup: &Setup) -> Result {
    let layout = &run.layout;
    let summary = Summary::read(layout)?;
    let (is_resumable, has_checkpoint) =
        (plan.backups().is_some(), !layout.checkpoint_numbers()?.is_empty());
    let starts_anew = setup.config.resume == Resume::Never;
    let has_outputs = |summary: &Summary| {
        let mut folders = summary.plugins.values().map(|it| it.folder.locate(layout.dir()));
        folders.any(|folder| folder.path().exists())
    };
    let why = if starts_anew {
        "`resume` is \"never\""
    } else if restarts {
        "this fit goes on from the model of the last one, and counts its epochs anew"
    } else if !is_resumable && (has_checkpoint || summary.as_ref().is_some_and(has_outputs)) {
        // Nothing would record the changes that this attempt makes, so they could not be undone.
        "there is no `backup` plugin"
    } else if !has_checkpoint && once_had_a_checkpoint(layout)? {
        "its checkpoints have been deleted"
    } else {
        if summary.is_some() && !is_resumable {
            run.reporter.warn(&format!(
                "{} holds an earlier run, and there is no `backup` plugin to resume it; training \
                 starts again",
                setup.location
            ));
        }
        return Ok(());
    };

    let manifest = Checkpoint::newest_manifest(layout)?;
    let summarized =
        summary.iter().flat_map(|summary| summary.plugins.values().map(|plugin| &plugin.folder));
    let recorded =
        manifest.iter().flat_map(|manifest| manifest.plugins.values().map(|record| &record.folder));
    let mut outputs: BTreeSet<_> =
        summarized.chain(recorded).map(|stored| layout.dir().join(&stored.folder)).collect();
    if summary.is_none() {
        outputs.extend(plan.infos().map(|plugin| plugin.folder.path().to_owned()));
    }
    if !starts_anew {
        // A folder that is shown at a URL of its own stays, as one outside the run folder does.
        // Otherwise the next upload would delete its objects there.
        for (folder, _) in &plan.remotes.outputs {
            outputs.remove(&layout.dir().join(folder));
        }
    }
    outputs.extend(layout.stages_from(setup.identity.stage)?);
    if let Some(place) = archive(layout, outputs)? {
        run.reporter.warn(&format!("{why}, so the earlier run was moved to {}", place.display()));
    }
    Ok(())
}

fn once_had_a_checkpoint(layout: &Layout) -> Result<bool> {
    Ok(AuditLine::read_all(layout)?.iter().any(|line| {
        matches!(line.event, Audit::Checkpoint { background: false, .. } | Audit::Commit { .. })
    }))
}

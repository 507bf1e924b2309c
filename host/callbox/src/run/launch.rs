//! Takes the run folder. Whatever can refuse a launch is checked before that, so a launch that is
//! refused changes nothing and displaces nobody.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Setup;
use super::identity::{self, Launch};
use super::member::Member;
use super::plan::RunPlan;
use crate::checkpoint::Checkpoint;
use crate::config::Resume;
use crate::folder::{Audit, AuditLine, ForkOrigin, Layout, Manifest, RunFolder, Summary, archive};
use crate::ranks::Ranks;
use crate::remote::Mirror;
use crate::storage::read_versioned;
use crate::{Error, Result};

/// Rank 0's hold on the run, here and in any object store.
pub fn take_as_leader(
    plan: &RunPlan,
    setup: &Setup,
    ranks: &Ranks,
) -> Result<(RunFolder, Option<Mirror>)> {
    let (config, layout) = (&setup.config, &plan.layout);
    let starts_anew = config.resume == Resume::Never;
    let mut remote = plan.remotes.connect(layout, starts_anew)?;
    let (summary, manifest) = match remote.newer_copy()? {
        Some(stored) => stored,
        None => (Summary::read(layout)?, Checkpoint::newest_manifest(layout)?),
    };
    let has_checkpoint = manifest.is_some() || !layout.checkpoint_numbers()?.is_empty();
    check_must(plan, config.resume, has_checkpoint, &setup.location)?;
    if let Some(manifest) = manifest.filter(|_| !starts_anew && plan.backups().is_some()) {
        check_checkpoint(&manifest, summary.as_ref(), &plan.members, setup, layout)?;
    }

    check_fork(plan)?;

    let mut run = RunFolder::acquire(layout.clone(), config.takeover, setup.options.reporter())?;
    remote.fetch(&run, ranks)?;
    clear_the_way(&mut run, plan, setup)?;
    let mirror = remote.start(&run, &setup.location, config.store_timeout)?;
    Ok((run, mirror))
}

/// Refuses a checkpoint of some other run. Returns the warnings for resuming it otherwise.
pub fn check_checkpoint(
    manifest: &Manifest,
    summary: Option<&Summary>,
    members: &[Member],
    setup: &Setup,
    layout: &Layout,
) -> Result<Vec<String>> {
    let launch = Launch {
        identity: &setup.identity,
        has_model: setup.has_model,
        ranks: setup.options.rank_and_ranks().1,
        writes_on_every_rank: members.iter().any(|member| member.every_rank),
    };
    let warnings = identity::compare(manifest, summary.is_some_and(Summary::is_finished), &launch);
    let warnings =
        warnings.map_err(|what| Error::Resume(format!("{} holds {what}", setup.location)))?;

    let Some(original) =
        manifest.location.as_deref().filter(|then| layout.is_copy_of(then.as_ref()))
    else {
        return Ok(warnings);
    };
    let is_shared = |member: &&Member| {
        let mut folders = manifest.plugins.values().map(|record| &record.folder.folder);
        member.can_write() && folders.any(|folder| folder == member.folder().path())
    };
    match members.iter().find(is_shared) {
        Some(member) => Err(Error::Resume(format!(
            "{} is a copy of the run in {}, and resuming it would roll back that run's outputs in \
             {}; give plugin `{}` an `output_dir` of its own",
            setup.location,
            crate::printable(original),
            member.folder().path().display(),
            member.name
        ))),
        None => Ok(warnings),
    }
}

/// Counts on from what earlier attempts cost.
pub fn carry_on_costs(summary: &Summary, members: &mut [Member], run: &RunFolder) {
    run.lease.carry_on(Duration::try_from_secs_f64(summary.seconds).unwrap_or_default());
    for member in members {
        if let Some(earlier) = summary.plugins.get(&member.name) {
            member.earlier_usage = earlier.usage;
        }
    }
}

/// A fork that is launched with its original's config must not write in that run's outputs.
pub fn check_fork(plan: &RunPlan) -> Result {
    let Some(origin) = read_versioned::<ForkOrigin>(&plan.layout.fork_origin())? else {
        return Ok(());
    };
    let is_theirs =
        |member: &&Member| member.can_write() && origin.outside.contains(member.folder().path());
    let Some(member) = plan.members.iter().find(is_theirs) else { return Ok(()) };
    Err(Error::Resume(crate::printable(&format!(
        "{} is a fork of {}, and {} holds that run's outputs; take the `output_dir` of plugin `{}` \
         out of the config to go on with the fork's own copy, or give it a new one",
        plan.layout.dir().display(),
        origin.original.display(),
        member.folder().path().display(),
        member.name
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
fn clear_the_way(run: &mut RunFolder, plan: &RunPlan, setup: &Setup) -> Result {
    let layout = &run.layout;
    let summary = Summary::read(layout)?;
    let (is_resumable, has_checkpoint) =
        (plan.backups().is_some(), !layout.checkpoint_numbers()?.is_empty());
    let why = if setup.config.resume == Resume::Never {
        "`resume` is \"never\""
    } else if has_checkpoint && !is_resumable {
        // Changes that no journal records would leave the earlier checkpoints unusable.
        "there is no `backup` plugin"
    } else if !has_checkpoint && once_had_a_checkpoint(layout)? {
        "its checkpoints have been deleted"
    } else {
        if summary.is_some() && !is_resumable {
            run.keeps_foreign_files = false;
            run.reporter.warn(&format!(
                "{} holds an earlier run, and there is no `backup` plugin to resume it; training \
                 starts again, and adds to or replaces its outputs",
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
        outputs.extend(plan.members.iter().map(|member| member.folder().path().to_owned()));
    }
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

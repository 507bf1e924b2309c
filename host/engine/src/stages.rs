//! Fits that go on from one another in one folder, as the stages of fine-tuning do.
//!
//! The folder's run is always that of the latest stage. An earlier stage has its last checkpoint in
//! a subfolder, where it runs when the script is launched again.

use callbox_core::config::{Grant, Place, Resume};
use callbox_core::{Config, Result};
use callbox_store::folder::{Manifest, RunFolder};

use crate::plan::{RunPlan, newest_manifest};
use crate::setup::Setup;

/// How a fit takes over the run of the stage before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Succession {
    /// It counts its epochs on, so the run and its outputs go on.
    Continues,
    /// It counts its epochs anew, so the run is moved aside.
    Restarts,
}

/// `None` unless the checkpoint is of an earlier stage than the fit that is being launched.
pub fn succession(then: &Manifest, setup: &Setup) -> Option<Succession> {
    let (first_epoch, reached) = (setup.options.first_epoch, then.position.epoch);
    let counts_on = first_epoch > 0 && first_epoch >= reached;
    (then.identity.stage < setup.identity.stage).then_some(if counts_on {
        Succession::Continues
    } else {
        Succession::Restarts
    })
}

/// The config for this fit's own subfolder, if a later stage has taken over the run.
pub fn config_if_passed(plan: &RunPlan, setup: &Setup) -> Result<Option<Config>> {
    let Some(stage) = setup.options.stage.filter(|_| setup.config.resume != Resume::Never) else {
        return Ok(None);
    };
    let own = plan.layout.stage(stage);
    let passed = setup.group.broadcast("find the stage", || {
        let is_passed = plan.backups().is_some()
            && match newest_manifest(&plan.remotes, &plan.layout, &setup.backends)? {
                Some(manifest) => manifest.identity.stage > stage,
                None => !own.checkpoint_numbers()?.is_empty(),
            };
        let trackers = plan.infos().filter(|it| it.has(Grant::Tracker) && !it.has(Grant::Stop));
        let trackers = Vec::from_iter(trackers.map(|it| it.name().to_owned()));
        Ok(is_passed.then(|| (own.dir().to_owned(), trackers)))
    })?;
    let Some((dir, trackers)) = passed else { return Ok(None) };
    fetch(plan, setup)?;
    if setup.group.is_leader() {
        let location = &setup.location;
        let text = format!("{location} holds a later fit, so this one runs in {}", dir.display());
        match own.checkpoint_numbers().is_ok_and(|numbers| numbers.is_empty()) {
            true => setup.reporter.warn(&format!("{text}, where it trains from the beginning")),
            false => setup.reporter.progress(&text),
        }
    }

    // The tracker's run, and any outputs outside the folder, belong to the later stage.
    let mut config = setup.config.clone();
    config.plugins.retain(|plugin| !trackers.contains(&plugin.name));
    config.plugins.iter_mut().for_each(|plugin| plugin.output_dir = None);
    (config.dir, config.work_dir) = (Some(Place::Local(dir)), None);
    if config.resume == Resume::Must {
        config.resume = Resume::Auto;
    }
    Ok(Some(config))
}

/// Brings a run in an object store to this machine, and with it the subfolders of its stages.
fn fetch(plan: &RunPlan, setup: &Setup) -> Result {
    let (group, buckets) = (&setup.group, &setup.backends.buckets);
    let Some(url) = &plan.remotes.run else { return Ok(()) };
    if !group.is_leader() {
        buckets.help_fetch(url, group, setup.options.interrupted)?;
    }
    group.broadcast("fetch the stage", || {
        let mut remote = buckets.connect(&plan.remotes, &plan.layout, false)?;
        let (layout, reporter) = (plan.layout.clone(), setup.reporter.clone());
        let mut folder = RunFolder::acquire(layout, setup.config.takeover, reporter)?;
        let fetched = remote.fetch(&folder, group);
        folder.release();
        fetched
    })
}

//! A visit: an attempt that trains nothing, for a framework's hooks around a test or a prediction.
//!
//! It has only the plugins that watch events, and they can add files and models to their folders.
//! It reads no checkpoint, and leaves the run's summary as it is.

use callbox_core::plugin::{ModelRequest, Request};
use callbox_core::{Error, Map, Result, Value};
use callbox_store::bucket::Connection;
use callbox_store::folder::{RunFolder, Summary};

use crate::launch::Taken;
use crate::plan::RunPlan;
use crate::plugin_info::PluginInfo;
use crate::plugins::Plugins;
use crate::setup::Setup;

/// Takes the run's folder as it is, and lets go of the plugins that a visit has nothing for.
pub fn take(plan: &mut RunPlan, setup: &Setup) -> Result<Taken> {
    plan.plugins.retain(|plugin| {
        let profile = &plugin.info().profile;
        !profile.is_standard() && !profile.declared.events.is_empty()
    });
    let mut remote = connect(plan, setup)?;
    let folder =
        RunFolder::acquire(plan.layout.clone(), setup.config.takeover, setup.reporter.clone())?;
    if let Some(remote) = &mut remote {
        remote.fetch(&folder, &setup.group)?;
    }
    let mirror = remote.map(|it| it.start(&folder, &setup.location, setup.config.store_timeout));
    Ok(Taken { folder, backups: None, mirror: mirror.transpose()?, upload_helper: None })
}

/// Reaches the run's object stores, if it has any and this is rank 0.
fn connect(plan: &RunPlan, setup: &Setup) -> Result<Option<Box<dyn Connection>>> {
    if plan.remotes.is_empty() {
        return Ok(None);
    }
    let (rank, ranks) = setup.options.rank_and_ranks();
    let is_spread = |plugin: &&PluginInfo| plugin.config.sandbox.every_rank && plugin.can_write();
    if let Some(plugin) = plan.infos().find(is_spread).filter(|_| ranks > 1) {
        // Rank 0 uploads, and here it does not wait for the others to finish their files.
        return Err(Error::Usage(format!(
            "plugin `{}` writes on every rank, and outside training its files would not reach the \
             object store",
            plugin.name()
        )));
    }
    if rank > 0 {
        return Ok(None);
    }
    let remote = setup.backends.buckets.connect(&plan.remotes, &plan.layout, false)?;
    match remote.newer_copy()? {
        Some((summary, _)) if !summary.as_ref().is_some_and(Summary::has_ended) => {
            Err(Error::Usage(format!(
                "{} holds a run that has not ended, and taking it over would stop any process that \
                 is training it",
                setup.location
            )))
        }
        _ => Ok(Some(remote)),
    }
}

/// Gives each plugin the state that it had when training, or the visit before, ended.
pub fn restore(plugins: &mut Plugins, states: &Map) -> Result {
    (0..plugins.all().len()).try_for_each(|id| match states.get(plugins.all()[id].info().name()) {
        Some(Value::Map(state)) => plugins.get_mut(id).restore(state),
        _ => Ok(()),
    })
}

/// Whether a request would need the trainer's own state, or the run's checkpoints or trackers.
pub fn needs_training(request: &Request) -> bool {
    use Request::{Checkpoint, Hold, Model, Restore, Track};
    match request {
        Model(_, ModelRequest::SaveAs { .. } | ModelRequest::Remove) => false,
        _ => matches!(request, Checkpoint | Hold | Restore | Model(..) | Track(..)),
    }
}

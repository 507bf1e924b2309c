//! A visit: an attempt that trains nothing, for a framework's hooks around a test or a prediction.
//!
//! It has only the plugins that watch events, and they can add files to their folders. It reads no
//! checkpoint and leaves the run's own records as they are.

use callbox_core::plugin::Request;
use callbox_core::{Error, Map, Result, Value};
use callbox_store::folder::RunFolder;

use crate::launch::Taken;
use crate::plan::RunPlan;
use crate::plugins::Plugins;
use crate::setup::Setup;

/// Takes the run's folder as it is, and lets go of the plugins that a visit has nothing for.
pub fn take(plan: &mut RunPlan, setup: &Setup) -> Result<Taken> {
    if !plan.remotes.is_empty() {
        let problem = "hooks outside training do not come for a run with an object store";
        return Err(Error::Usage(problem.into()));
    }
    plan.plugins.retain(|plugin| {
        let profile = &plugin.info().profile;
        !profile.is_standard() && !profile.declared.events.is_empty()
    });
    let folder =
        RunFolder::acquire(plan.layout.clone(), setup.config.takeover, setup.reporter.clone())?;
    Ok(Taken { folder, backups: None, mirror: None, upload_helper: None })
}

/// Gives each plugin the state that it had when training, or the visit before, ended.
pub fn restore(plugins: &mut Plugins, states: &Map) -> Result {
    (0..plugins.all().len()).try_for_each(|id| match states.get(plugins.all()[id].info().name()) {
        Some(Value::Map(state)) => plugins.get_mut(id).restore(state),
        _ => Ok(()),
    })
}

/// Whether a request would need the run's records of models, checkpoints or trackers.
pub fn needs_training(request: &Request) -> bool {
    use Request::{Checkpoint, Hold, Model, Restore, Track};
    matches!(request, Checkpoint | Hold | Restore | Model(..) | Track(..))
}

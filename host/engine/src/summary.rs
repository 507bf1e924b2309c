//! What a run tells its readers of itself.

use callbox_core::config::{Place, Url};
use callbox_core::{Condition, Error, Result, Verdict};
use callbox_store::checkpoint::Checkpoints;
use callbox_store::folder::{Audit, PluginSummary, RunFolder, States, Summary};
use callbox_store::storage::FORMAT;

use crate::outputs::Outputs;
use crate::plugin::LoadedPlugin;
use crate::schedule::Schedule;
use crate::setup::Setup;

/// How a run stands.
pub enum Standing {
    Running,
    /// With the plugins' state after `train-end`.
    Ended(States),
    /// With the error, and its line for the audit log.
    Failed(String, Audit),
    Interrupted,
}

impl Standing {
    pub fn after(error: &Error) -> Self {
        match error {
            Error::Interrupted => Self::Interrupted,
            error => Self::Failed(error.to_string(), Audit::of_error(error)),
        }
    }
}

pub fn summarize(
    standing: &Standing,
    (plugins, outputs): (&[LoadedPlugin], &Outputs),
    verdict: Option<&Verdict>,
    schedule: &Schedule,
    setup: &Setup,
    folder: &RunFolder,
) -> Result<Summary> {
    let (condition, error, states) = match standing {
        Standing::Running => (Condition::Running, None, None),
        Standing::Ended(states) if schedule.is_stopped_by_command() => {
            (Condition::Stopped, None, Some(states.clone()))
        }
        Standing::Ended(states) => (Condition::Finished, None, Some(states.clone())),
        Standing::Failed(error, _) => (Condition::Failed, Some(error.clone()), None),
        Standing::Interrupted => (Condition::Interrupted, None, None),
    };
    let plugin = |plugin: &LoadedPlugin| {
        let info = plugin.info();
        let summary = PluginSummary {
            source: info.config.source.clone(),
            sha256: info.profile.digest.clone(),
            url: info.config.output_dir.as_ref().and_then(Place::url).map(Url::to_string),
            disabled: plugin.disabled().map(String::from),
            usage: plugin.usage(),
            ..outputs.summary(info.name(), states.is_some(), folder)?
        };
        Ok((info.name().to_owned(), summary))
    };
    Ok(Summary {
        format: FORMAT,
        condition,
        error,
        position: schedule.position(),
        seconds: folder.lease.total_time().as_secs_f64(),
        stop: schedule.progress().stop().cloned(),
        verdict: verdict.cloned(),
        is_unsaved: schedule.is_unsaved(),
        hyperparameters: Some(setup.options.hyperparameters.clone()),
        plugins: plugins.iter().map(plugin).collect::<Result<_>>()?,
        states,
    })
}

/// Writes the summary. For a run that is closing, it also audits how it closed, and marks the newest
/// checkpoint if the weights went bad right after it.
pub fn record(
    standing: &Standing,
    summary: &Summary,
    unsound_at: Option<u64>,
    checkpoints: &Checkpoints,
    folder: &mut RunFolder,
) -> Result {
    match standing {
        Standing::Running => return folder.write_summary(summary),
        // The summary has the error too, so a full disk must not keep that from being written.
        Standing::Failed(_, line) => drop(folder.audit(summary.position, line.clone())),
        Standing::Ended(_) | Standing::Interrupted => {}
    }
    unsound_at.map_or(Ok(()), |step| checkpoints.note_unsound(folder, step))?;
    folder.write_summary(summary)?;
    folder.audit(summary.position, Audit::Close { condition: summary.condition }).map(drop)
}

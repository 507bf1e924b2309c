//! The steps that come before a run closes: at the end of training, and at a preemption.

use callbox_core::plugin::Call;
use callbox_core::{Hook, Position, Result, Stop, Trainer};

use crate::ranks::Moment;
use crate::schedule::Schedule;
use crate::setup::Setup;
use crate::training::{Facts, Training};

const UNDECIDED: &str = "training is stopping inside an epoch, and the loop has not said whether \
                         that epoch has more batches";

/// The last checkpoint comes before `train-end`, so it holds the last weights and not a restored
/// best, and training can go on from it.
pub fn end_training(
    resumed_from: Option<Position>,
    setup: &Setup,
    schedule: &mut Schedule,
    training: &mut Training,
    trainer: &mut dyn Trainer,
) -> Result {
    if setup.is_visit() {
        return Ok(());
    }
    training.begin(schedule, trainer)?;
    training.agree(Moment::Event("last checkpoint"), schedule, trainer)?;
    if setup.group.is_leader() {
        remark_on_ending(resumed_from, setup, schedule, &training.facts());
    }
    training.finish_background_write(schedule)?;
    if schedule.is_checkpoint_due_at_end() {
        training.checkpoint(true, schedule, trainer)?;
    }
    let last = schedule.progress().record().1.clone();
    let metrics = last.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_f64()?)));
    let calls = [Call::Plain(Hook::TrainEnd)];
    training.dispatch(&calls, &Vec::from_iter(metrics), None, schedule, trainer)?;
    training.agree(Moment::Event("train-end"), schedule, trainer)
}

/// Saves all that can be saved, and tells the plugins that the process is being preempted.
///
/// The checkpoint comes first, since a hook may fail, or outlast the time that the job has left.
/// A second one follows only if the hooks have changed something.
#[cold]
pub fn terminate(
    setup: &Setup,
    schedule: &mut Schedule,
    training: &mut Training,
    trainer: &mut dyn Trainer,
) -> Result {
    training.begin(schedule, trainer)?;
    training.finish_background_write(schedule)?;
    training.agree(Moment::Interruption("preemption"), schedule, trainer)?;
    let can_save = !schedule.progress().is_undecided();
    if can_save {
        training.checkpoint(true, schedule, trainer)?;
    } else if training.facts().is_resumable && training.facts().listener.is_none() {
        // With a listener, `describe_preemption` says this.
        setup
            .reporter
            .warn(&format!("no checkpoint was taken, because {UNDECIDED}; the one before stands"));
    }
    let has_changed = training.tell_of_preemption(schedule, trainer)?;
    if can_save && has_changed {
        training.checkpoint(true, schedule, trainer)?;
    } else if can_save && schedule.why_no_more_checkpoints().is_none() {
        // The checkpoint just taken answers any request for one.
        schedule.note_checkpoint();
    }
    schedule.note_preemption();
    // The process, and its disk, may be gone in a moment.
    training.upload(true, schedule)
}

/// What came of [`terminate`], for the user.
pub fn describe_preemption(
    has_saved: bool,
    is_resumable: bool,
    result: &Result,
    schedule: &Schedule,
) -> String {
    let Position { epoch, step, .. } = schedule.position();
    match result {
        Ok(()) if has_saved => format!("saved a checkpoint at epoch {epoch}, step {step}"),
        Ok(()) if is_resumable => {
            let why = schedule.why_no_more_checkpoints().unwrap_or(UNDECIDED);
            format!("no checkpoint was taken, because {why}; the one before stands")
        }
        Ok(()) => "the plugins have been told, but no checkpoint was taken, because there is no \
                   `backup` plugin"
            .into(),
        Err(error) if has_saved => {
            format!("saved a checkpoint at epoch {epoch}, step {step}, but {error}")
        }
        Err(error) => format!("no checkpoint was taken, because {error}"),
    }
}

fn remark_on_ending(
    resumed_from: Option<Position>,
    Setup { reporter, location, .. }: &Setup,
    schedule: &Schedule,
    facts: &Facts<'_>,
) {
    if resumed_from == Some(schedule.position()) {
        let why = schedule.progress().stop().map(|Stop { plugin, reason, .. }| {
            format!(" (`{plugin}` stopped it, until its settings change: {reason})")
        });
        reporter.warn(&format!(
            "nothing is left to train in {location}{}, so this gives that run's final model; for a \
             new one, use a new folder or set `resume` to \"never\"",
            why.unwrap_or_default()
        ));
    } else if schedule.has_missed_a_checkpoint() && facts.checkpoints.newest().is_none() {
        reporter.warn(
            "no checkpoint was taken, because the loop never ended an epoch or marked a resume point",
        );
    } else if schedule.unsound_at().is_some() && facts.is_resumable {
        reporter.progress(
            "these weights are in no checkpoint, so a relaunch goes on from earlier ones",
        );
    }
}

//! What the training loop reports, and the steps that each report takes.
//!
//! An event runs each plugin's hook and then that hook's requests, then the ranks' agreement, and at
//! a resume point at most one checkpoint. So a large save never counts against a hook's deadline.

use callbox_core::data::Chunk;
use callbox_core::plugin::{Background, Call};
use callbox_core::process::Signal;
use callbox_core::{Hook, Result, Tensor, Trainer};

use crate::model::add_metrics;
use crate::ranks::Moment;
use crate::schedule::{Action, Schedule};
use crate::setup::Setup;
use crate::training::Training;
use crate::{commands, ending};

pub type Metrics<'a> = &'a [(&'a str, f64)];

pub enum Event<'a> {
    /// Any other event begins training too, if this has not come.
    TrainBegin,
    /// It does nothing if the epoch has begun already, as it has after a resume inside it.
    EpochBegin,
    IterationBegin,
    EvaluationEnd(Metrics<'a>),
    /// Its metrics, if it has any, are also an evaluation.
    EpochEnd {
        metrics: Metrics<'a>,
        is_resume_point: bool,
    },
    /// The rows of one batch.
    Records(&'a mut dyn Iterator<Item = Result<Chunk>>),
    Tensors(&'a [Tensor]),
    /// The trainer, loaded as it is now, would go on exactly as it is about to.
    ResumePoint,
    /// A resume point at which the loop itself wants a checkpoint.
    Checkpoint,
    /// The process is being preempted.
    Terminate,
}

/// Returns the signal that is to be served now, if one is.
pub fn handle(
    event: Event<'_>,
    setup: &Setup,
    schedule: &mut Schedule,
    training: &mut Training,
    trainer: &mut dyn Trainer,
) -> Result<Option<Signal>> {
    if !matches!(event, Event::ResumePoint | Event::Checkpoint) {
        training.begin(schedule, trainer)?;
    }
    match event {
        Event::TrainBegin => {}
        Event::EpochBegin if schedule.position().in_epoch => {}
        Event::EpochBegin => {
            let warning =
                schedule.check_beginning_of_epoch().filter(|_| training.facts().is_resumable);
            warning.into_iter().for_each(|warning| setup.reporter.warn(warning));
            schedule.note_event();
            schedule.progress_mut().begin_epoch();
            training.dispatch(&[Call::Plain(Hook::EpochBegin)], &[], None, schedule, trainer)?;
            training.agree(Moment::Event("epoch-begin"), schedule, trainer)?;
        }
        Event::IterationBegin => {
            schedule.note_event();
            if training.facts().subscriptions.wants(Hook::IterationBegin) {
                training.dispatch(
                    &[Call::Plain(Hook::IterationBegin)],
                    &[],
                    None,
                    schedule,
                    trainer,
                )?;
            }
        }
        Event::EvaluationEnd(metrics) => {
            schedule.note_event();
            if !metrics.is_empty() {
                training.evaluate(
                    &[Call::Plain(Hook::EvaluationEnd)],
                    metrics,
                    schedule,
                    trainer,
                )?;
            }
            training.agree(Moment::Event("evaluation-end"), schedule, trainer)?;
        }
        Event::EpochEnd { .. } if schedule.progress_mut().cut_epoch_short() => {}
        Event::EpochEnd { metrics, is_resume_point } => {
            if let Some(warning) = schedule.check_end_of_epoch(is_resume_point) {
                setup.reporter.warn(&warning);
            }
            schedule.note_event();
            let calls = [Call::Plain(Hook::EvaluationEnd), Call::Plain(Hook::EpochEnd)];
            let metrics = training.evaluate(&calls, metrics, schedule, trainer)?;
            training.agree(Moment::Event("epoch-end"), schedule, trainer)?;
            schedule.progress_mut().end_epoch(metrics);
            if is_resume_point {
                return reach_resume_point(false, setup, schedule, training, trainer);
            }
        }
        Event::Records(chunks) => {
            schedule.note_data(training.facts().is_alone);
            for chunk in chunks {
                training.dispatch(&[Call::Records(&chunk?)], &[], None, schedule, trainer)?;
            }
        }
        Event::Tensors(tensors) => {
            schedule.note_data(training.facts().is_alone);
            training.dispatch(&[Call::Tensors(tensors)], &[], None, schedule, trainer)?;
        }
        Event::ResumePoint => return reach_resume_point(false, setup, schedule, training, trainer),
        Event::Checkpoint => {
            schedule.ask_for_checkpoint();
            // A script that asks may go on to use the checkpoint, unless it chose the background.
            let waits = training.facts().checkpoints.backups().background != Background::Always;
            let signal = reach_resume_point(waits, setup, schedule, training, trainer)?;
            if waits {
                training.finish_background_write(schedule)?;
            }
            return Ok(signal);
        }
        Event::Terminate => ending::terminate(setup, schedule, training, trainer)?,
    }
    Ok(None)
}

/// This comes at every step, and so has a path of its own, with no `Event` to build and match.
/// `begin` and `agree` would return at once in the cases that it skips, but each call costs time.
#[inline(always)]
pub fn end_iteration(
    step: u64,
    metrics: Metrics<'_>,
    schedule: &mut Schedule,
    training: &mut Training,
    trainer: &mut dyn Trainer,
) -> Result {
    if !training.facts().has_begun {
        training.begin(schedule, trainer)?;
    }
    schedule.note_event();
    schedule.progress_mut().end_iteration(step);
    let calls = [Call::Plain(Hook::IterationEnd)];
    let added = training.dispatch(&calls, metrics, None, schedule, trainer)?;
    if !added.is_empty() {
        add_metrics(&added, trainer)?;
    }
    if training.facts().is_alone {
        return Ok(());
    }
    training.agree(Moment::Iteration, schedule, trainer)
}

#[inline]
fn reach_resume_point(
    caller_waits: bool,
    setup: &Setup,
    schedule: &mut Schedule,
    training: &mut Training,
    trainer: &mut dyn Trainer,
) -> Result<Option<Signal>> {
    loop {
        training.agree(Moment::ResumePoint, schedule, trainer)?;
        match schedule.reach_resume_point() {
            Action::Nothing => return Ok(None),
            Action::Checkpoint => training.checkpoint(caller_waits, schedule, trainer)?,
            Action::Obey(command) => commands::obey(command, setup, schedule, training, trainer)?,
            Action::Preempt(signal) => return Ok(Some(signal)),
        }
    }
}

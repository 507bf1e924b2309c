//! What a live job does for each command. Every rank does it, at the same resume point.

use callbox_core::{Command, Error, Position, Result, Trainer};
use indexmap::IndexSet;

use crate::inbox::Outcome;
use crate::schedule::Schedule;
use crate::setup::Setup;
use crate::training::{Training, find_revoked, prepare_reload, revoke, swap_plugins};

/// A refusal is an answer to the command's sender, and no error of the run's.
#[cold]
pub fn obey(
    command: Command,
    setup: &Setup,
    schedule: &mut Schedule,
    training: &mut Training,
    trainer: &mut dyn Trainer,
) -> Result {
    training.obey(command, schedule.position(), |training, user| {
        training.finish_background_write(schedule)?;
        match command {
            Command::Checkpoint => checkpoint(schedule, training, trainer),
            Command::Reload => reload(setup, schedule, training, trainer),
            Command::Stop => {
                let answer = match checkpoint(schedule, training, trainer)? {
                    Ok(saved) => {
                        format!("{saved}; training is ending, and a relaunch goes on from there")
                    }
                    Err(why) => format!("training is ending, but {why}"),
                };
                schedule.stop_on_command(user);
                Ok(Ok(answer))
            }
            _ => Ok(Err("this job does not know that command".into())),
        }
    })
}

/// Takes a checkpoint, unless the newest is of this very moment.
fn checkpoint(
    schedule: &mut Schedule,
    training: &mut Training,
    trainer: &mut dyn Trainer,
) -> Result<Outcome> {
    if !training.facts().is_resumable {
        return Ok(Err("checkpoints are off, since the job has no `backup` plugin".into()));
    }
    let before = training.facts().checkpoints.last();
    if schedule.is_unsaved() || before == 0 {
        training.checkpoint(true, schedule, trainer)?;
        if let Some(why) = schedule.why_no_more_checkpoints() {
            return Ok(Err(format!("no checkpoint was taken, because {why}")));
        }
    }
    let (Position { epoch, step, .. }, number) =
        (schedule.position(), training.facts().checkpoints.last());
    Ok(Ok(format!("saved checkpoint {number} at epoch {epoch}, step {step}")))
}

/// A plugin that the policy no longer allows stops even if the rest of the reload is refused, so
/// that a broken config cannot keep it running.
fn reload(
    setup: &Setup,
    schedule: &mut Schedule,
    training: &mut Training,
    trainer: &mut dyn Trainer,
) -> Result<Outcome> {
    let changes = change_plugins(setup, schedule, training, trainer)?;
    let everyones = setup.group.all_gather("find the revoked", find_revoked(training))?;
    let stops = everyones.iter().flatten().map(|(_, why)| format!("{why}; it has been stopped"));
    let stops = Vec::from_iter(IndexSet::<String>::from_iter(stops)).join("\n");
    if !stops.is_empty() {
        // Stopping a plugin rolls its outputs back, and they were allowed up to this moment.
        checkpoint(schedule, training, trainer).map(drop)?;
        revoke(training, everyones[setup.group.rank as usize].clone())?;
    }
    Ok(match (changes, stops.is_empty()) {
        (Ok(changes), true) if changes.is_empty() => Ok("no plugin has changed".into()),
        (Ok(changes), _) => Ok(format!("{changes}\n{stops}").trim().into()),
        (Err(problem), true) => Err(format!("{problem}\nThe job goes on as it was.")),
        (Err(problem), false) => Err(format!("{problem}\n{stops}\nThe rest goes on as it was.")),
    })
}

/// Every check, on every rank, comes before the first change. The answer lists the changes.
fn change_plugins(
    setup: &Setup,
    schedule: &mut Schedule,
    training: &mut Training,
    trainer: &mut dyn Trainer,
) -> Result<Outcome> {
    let group = &setup.group;
    let states = group.barrier("reload", training.snapshot(schedule))?;
    let prepared = match prepare_reload(training, &states, schedule, trainer) {
        Err(Error::Interrupted) => return Err(Error::Interrupted),
        prepared => prepared.map_err(|error| error.to_string()),
    };
    // A bad edit is an answer, so it travels as a value and not as an error of the exchange.
    let problems = group.all_gather("reload checked", Ok(prepared.as_ref().err().cloned()))?;
    let reload = match (prepared, problems.into_iter().flatten().next()) {
        (Ok(reload), None) => reload,
        (Err(problem), _) | (_, Some(problem)) => return Ok(Err(problem)),
    };
    let (changes, backups) = group.broadcast("reload planned", || Ok(reload.describe()))?;
    if changes.is_empty() {
        return Ok(Ok(changes));
    }
    // A plugin that leaves stays in later checkpoints as it is in this one, if one can be taken.
    checkpoint(schedule, training, trainer).map(drop)?;
    swap_plugins(training, reload, backups, schedule, trainer)?;
    Ok(Ok(changes))
}

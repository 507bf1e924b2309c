//! Changes the plugins of a live run, in two steps so that a bad config changes nothing.

use callbox_core::plugin::Call;
use callbox_core::{Hook, Result, Trainer};
use callbox_store::checkpoint::Backups;
use callbox_store::folder::States;

use super::{Training, requests};
use crate::reload::Reload;
use crate::schedule::Schedule;

/// Starts the plugins of today's config, and has those that differ begin, as a resume would. It
/// changes nothing in the run, and their requests wait for [`swap_plugins`].
pub fn prepare_reload(
    training: &mut Training,
    states: &States,
    schedule: &Schedule,
    trainer: &mut dyn Trainer,
) -> Result<Reload> {
    let (progress, checkpoints) = (schedule.progress(), training.checkpointer.checkpoints());
    let reload = Reload::plan(
        training.plugins.all(),
        checkpoints,
        progress,
        &training.setup,
        &training.folder,
    )?;
    reload.begin(states, progress, |plugins, id| {
        let (plugin, input) = plugins.input_for(id);
        training.model.describe(plugin, training.ranks.deferred(), input, trainer)?;
        let answer = |question| training.model.answer(question, trainer);
        plugins.call(id, Call::Plain(Hook::TrainBegin), &mut training.folder, answer)
    })
}

/// Puts the plugins that [`prepare_reload`] has started in place of the running ones.
pub fn swap_plugins(
    training: &mut Training,
    reload: Reload,
    backups: Backups,
    schedule: &mut Schedule,
    trainer: &mut dyn Trainer,
) -> Result {
    training.checkpointer.set_backups(backups);
    training.folder.note_summary_stale();
    let (next, begun) = reload.into_plugins();
    let removed = training.plugins.replace(next, |id| begun.contains_key(&id));
    removed.iter().for_each(|plugin| training.model.release(plugin.info()));
    training.plugins.begin_event(schedule.progress(), &[], None);
    let swapped = training.outputs.follow(training.plugins.infos()).and_then(|()| {
        begun.into_iter().try_for_each(|(id, requests)| {
            training.plugins.get_mut(id).audit_load(&mut training.folder, schedule.position())?;
            let hook = Hook::TrainBegin;
            let Err(halt) = requests::carry_out(training, id, hook, requests, schedule, trainer)
            else {
                return Ok(());
            };
            training.fail(id, hook.name(), halt).or_else(|error| training.ranks.fail(error))
        })
    });
    // This calls no hook, but announces the pictures and texts that they have shown.
    let announced = swapped.and_then(|()| training.dispatch(&[], &[], None, schedule, trainer));
    training.setup.group.barrier("reload done", announced)?;
    training.plugins.share_subscriptions(&training.setup.group)
}

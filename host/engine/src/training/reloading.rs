//! Changes the plugins of a live run, in two steps so that a bad config changes nothing.

use callbox_core::plugin::Call;
use callbox_core::{Hook, Policy, Result, Trainer};
use callbox_store::checkpoint::Backups;
use callbox_store::folder::States;

use super::{Training, requests};
use crate::plugins::Id;
use crate::reload::Reload;
use crate::revocation::objection;
use crate::schedule::Schedule;
use crate::setup::Setup;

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

/// This rank's running plugins that today's policy does not allow, each with the reason.
pub fn find_revoked(training: &Training) -> Result<Vec<(Id, String)>> {
    let Setup { options, backends, .. } = &*training.setup;
    // A policy that cannot be read has refused the reload, and says nothing of any plugin.
    let Ok(policy) = Policy::in_force(options.policy.as_ref()) else { return Ok(Vec::new()) };
    let mut revoked = Vec::new();
    for (id, plugin) in training.plugins.all().iter().enumerate() {
        if plugin.active().is_some() {
            let why = objection(plugin.info(), &policy, options, backends)?;
            revoked.extend(why.map(|why| (id, why)));
        }
    }
    Ok(revoked)
}

/// Stops the plugins that [`find_revoked`] has found.
pub fn revoke(training: &mut Training, revoked: Vec<(Id, String)>) -> Result {
    let stopped = revoked.into_iter().try_for_each(|(id, why)| {
        training.plugins.revoke(id, why, &mut training.folder)?;
        training.let_go(&training.plugins.all()[id].info().clone())
    });
    training.setup.group.barrier("revoked", stopped)?;
    training.plugins.share_subscriptions(&training.setup.group)
}

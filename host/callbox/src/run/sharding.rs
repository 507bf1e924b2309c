//! When the ranks of a sharded trainer stand by for rank 0's plugins.
//!
//! Plugins run on rank 0, but only all ranks together can save, hold or load a sharded model. So
//! while a hook runs, the others wait for its orders. A request then takes effect in its own turn
//! and on its own step, as it does on one rank.

use super::member::Member;
use super::plugins::Plugins;
use super::{Run, Services};
use crate::checkpoint::Capture;
use crate::config::Grant;
use crate::plugin::Call;
use crate::trainer::saves_in_parts;
use crate::{Error, Hook, Result, Trainer};

impl Run {
    /// Asks whether the trainer is sharded, which a framework may know only once it has optimizers.
    pub(super) fn learn_sharding(&mut self, trainer: &mut dyn Trainer) -> Result {
        let ranks = &self.agreement.ranks;
        let answer = check_savable(&self.plugins.members, trainer);
        let answers =
            ranks.all_gather("sharding", answer.and_then(|()| saves_in_parts(trainer)))?;
        if answers.contains(&true) {
            self.storage.saver.save_in_parts(ranks);
        }
        let (plugins, mut services) = self.split(trainer);
        share_needs(plugins, &mut services)
    }

    #[cold]
    pub(super) fn dispatch_sharded(
        &mut self,
        trainer: &mut dyn Trainer,
        calls: &[Call<'_>],
        metrics: &[(&str, f64)],
        is_due: &dyn Fn(Hook, u64) -> bool,
    ) -> Result {
        let (plugins, mut services) = self.split(trainer);
        let are_all_here = |call: &Call<'_>| match call.hook() {
            // Each rank has data at moments of its own.
            Hook::Records | Hook::Tensors => false,
            // This costs an exchange at every step, which most runs have no need of.
            Hook::IterationBegin | Hook::IterationEnd => services.storage.iterations_need_all_ranks,
            _ => true,
        };
        if !calls.iter().all(are_all_here) {
            return plugins.dispatch(&mut services, calls, metrics, is_due);
        }
        together(&mut services, None, |services, _| {
            plugins.dispatch(services, calls, metrics, is_due)
        })
    }
}

/// Refuses a trainer that cannot be saved, if a plugin would save it.
pub fn check_savable(members: &[Member], trainer: &dyn Trainer) -> Result {
    let saves = |member: &&Member| member.has(Grant::Models) || member.has(Grant::Checkpoints);
    let Some(member) = members.iter().find(saves) else { return Ok(()) };
    match trainer.why_unsavable() {
        Some(why) => {
            Err(Error::Config(format!("plugin `{}` would save the model, but {why}", member.name)))
        }
        None => Ok(()),
    }
}

/// Tells every rank whether rank 0's plugins may ask for the model at an iteration.
pub fn share_needs(plugins: &Plugins, services: &mut Services<'_>) -> Result {
    let may_ask = |member: &Member| {
        (member.has(Grant::Models) || member.has(Grant::Data))
            && member.every(Hook::IterationBegin).max(member.every(Hook::IterationEnd)) > 0
    };
    services.storage.iterations_need_all_ranks =
        services.agreement.ranks.broadcast("needs", || Ok(plugins.members.iter().any(may_ask)))?;
    Ok(())
}

/// Does `work` on every rank. If the trainer is sharded, the other ranks then carry out the orders
/// that rank 0 gives during its own.
pub fn together(
    services: &mut Services<'_>,
    mut capture: Option<&mut Capture>,
    work: impl FnOnce(&mut Services<'_>, Option<&mut Capture>) -> Result,
) -> Result {
    if let Some(shards) = services.storage.saver.shards() {
        shards.begin();
    }
    let result = work(services, capture.as_deref_mut());
    let Services { storage, trainer, .. } = services;
    match storage.saver.shards() {
        Some(shards) => shards.end(result, &storage.folder, capture, *trainer),
        None => result,
    }
}

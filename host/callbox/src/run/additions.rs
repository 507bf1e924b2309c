//! What a trainer and its plugins exchange beside the usual events: named events, added metrics,
//! and notice of the questions that may come.

use super::Run;
use crate::plugin::Call;
use crate::trainer::TrainerResult;
use crate::{Hook, Map, Result, Topic, Trainer};

impl Run {
    /// Whether a plugin on this rank may ask about a topic, for a trainer that has to prepare its
    /// answer at some cost. The standard plugins never ask.
    pub fn may_ask(&self, topic: Topic) -> bool {
        let mut own = self.plugins.members.iter().filter(|member| !member.source.is_standard());
        let grants = topic.grants();
        own.any(|member| grants.is_empty() || grants.iter().any(|&grant| member.has(grant)))
    }

    /// Whether this is rank 0, and a plugin may add to the metrics that it records.
    pub fn may_add_metrics(&self) -> bool {
        self.agreement.ranks.is_leader() && self.plugins.may_add_metrics()
    }

    /// Whether a plugin on this rank watches an event. If none does, it needs no values.
    pub fn wants_event(&self, name: &str) -> bool {
        self.wants(Hook::Event) && self.plugins.members.iter().any(|member| member.watches(name))
    }

    /// Tells the plugins that watch it of a moment that has no hook of its own. It returns the
    /// metrics that they added, which the run does not record.
    ///
    /// It is not a step of training: it may come between epochs, and on one rank alone.
    pub fn announce(
        &mut self,
        trainer: &mut dyn Trainer,
        name: &str,
        values: Map,
    ) -> Result<Vec<(String, f64)>> {
        self.close_on_error(|run| {
            run.ensure_begun(trainer)?;
            run.storage.saver.note_change();
            let (plugins, mut services) = run.split(trainer);
            plugins.announce(&mut services, name, values.into())?;
            Ok(std::mem::take(&mut plugins.added))
        })
    }

    /// Gives the plugins an evaluation's metrics. It records and returns them, with any that they add.
    pub(super) fn evaluate(
        &mut self,
        trainer: &mut dyn Trainer,
        calls: &[Call<'_>],
        metrics: &[(&str, f64)],
        is_due: impl Fn(Hook, u64) -> bool,
    ) -> Result<Vec<(String, f64)>> {
        let position = self.position();
        if !metrics.is_empty() {
            self.compare(|check| check.note_evaluation(position, metrics));
        }
        let called = self.dispatch(trainer, calls, metrics, is_due);
        let mut added = std::mem::take(&mut self.plugins.added);
        let mut all = metrics.to_vec();
        all.extend(added.iter().map(|(name, value)| (name.as_str(), *value)));
        // The evaluation happened, even if a plugin has failed on it.
        let noted = if all.is_empty() {
            Ok(())
        } else {
            self.storage.folder.note_evaluation(position, &all)
        };
        called.and(noted)?;
        let all = all.into_iter().map(|(name, value)| (name.into(), value)).collect();
        if self.plugins.may_add_metrics() {
            // A framework that acts on a metric must have it on every rank. Bits keep a NaN whole.
            let bits =
                || Ok(added.iter().map(|(name, value)| (name.clone(), value.to_bits())).collect());
            let shared: Vec<(String, u64)> =
                self.agreement.ranks.broadcast("added metrics", bits)?;
            added = shared.into_iter().map(|(name, bits)| (name, f64::from_bits(bits))).collect();
        }
        hand_over(&added, trainer)?;
        Ok(all)
    }
}

/// Gives the trainer the metrics that plugins have added, if it takes them.
#[cold]
pub(super) fn hand_over(added: &[(String, f64)], trainer: &mut dyn Trainer) -> Result {
    if !added.is_empty() {
        let added = added.iter().map(|(name, value)| (name.clone(), (*value).into())).collect();
        trainer.add_metrics(&added).optional("add_metrics")?;
    }
    Ok(())
}

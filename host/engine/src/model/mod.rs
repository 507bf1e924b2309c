//! Every call on the trainer: saving and loading it, its hyperparameters, and plugins' questions.

mod held;
mod overrides;
mod saver;
mod shards;
mod share;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callbox_core::config::Grant;
use callbox_core::plugin::{Input, ModelRequest, Question, Reply, Request};
use callbox_core::text::printable;
use callbox_core::{
    Communicator, Deferred, Error, Form, Halt, Map, Name, Reporter, Result, Tensor, Topic, Trainer,
    TrainerError, TrainerResult, Value,
};
use callbox_store::checkpoint::{Checkpoint, Checkpoints, Staging};
use callbox_store::folder::HeldRecord;
use callbox_store::folder::in_checkpoint::LOCAL;
use callbox_store::storage::{Lease, Slot};

use crate::plugin_info::PluginInfo;
use held::Held;
use overrides::Overrides;
use saver::ModelSaver;
use weights::Shapes;

/// How many missing collections are warned of, so that a plugin cannot flood the user's log.
const MAX_MISSED: usize = 64;

pub struct Model {
    group: Communicator,
    lease: Arc<Lease>,
    saver: ModelSaver,
    /// By the name of the plugin that holds them.
    held: BTreeMap<String, Held>,
    overrides: Overrides,
    /// The collections that have been asked for in vain, each with the plugin that asked.
    missed: BTreeSet<(String, String)>,
}

/// The trainer's part of a checkpoint.
pub struct ModelRecord {
    pub staging: Staging,
    pub is_in_parts: bool,
    pub overrides: Map,
    pub held: BTreeMap<String, HeldRecord>,
}

impl Model {
    pub fn new(group: Communicator, lease: Arc<Lease>) -> Self {
        let (held, overrides, missed) = Default::default();
        Self { saver: ModelSaver::new(lease.clone()), group, lease, held, overrides, missed }
    }

    /// Loads the weights that `plugins` held, and then the trainer from `folder`. `part` is this
    /// rank's part of that checkpoint, if it has one.
    pub fn resume<'a>(
        &mut self,
        folder: &Path,
        overrides: &Map,
        part: Option<&Checkpoint>,
        plugins: impl Iterator<Item = &'a str>,
        trainer: &mut dyn Trainer,
    ) -> Result {
        for (name, part) in plugins.filter_map(|name| Some((name, part?))) {
            if let Some(record) = part.manifest.plugins.get(name).and_then(|it| it.held.as_ref()) {
                let held = Held::resume(record, &part.held_folder(name), trainer)?;
                self.held.insert(name.into(), held);
            }
        }
        Overrides::prepare_load(overrides, trainer)?;
        trainer.load(folder).required("load")?;
        if let Some(local) = part.map(|part| part.path.join(LOCAL)).filter(|local| local.exists()) {
            trainer.load_local(&local).optional("load_local")?;
        }
        self.overrides.apply(overrides, trainer)
    }

    /// Asks whether the trainer is sharded, which a framework may know only once it has optimizers.
    pub fn learn_sharding<'a>(
        &mut self,
        plugins: impl Iterator<Item = &'a PluginInfo>,
        trainer: &dyn Trainer,
    ) -> Result {
        let ask = |()| trainer.saves_in_parts().optional("saves_in_parts");
        let answers =
            self.group.all_gather("sharding", check_savable(plugins, trainer).and_then(ask))?;
        if answers.contains(&Some(true)) {
            self.saver.save_in_parts(&self.group);
        }
        Ok(())
    }

    /// Has the other ranks of a sharded trainer stand by for rank 0's plugins, so that a request
    /// takes effect in its own turn and on its own step, as it does on one rank. Returns whether
    /// there are such ranks.
    #[inline]
    pub fn begin_orders(&mut self) -> bool {
        self.saver.begin_orders()
    }

    /// Whether a request gives new weights to this rank alone. Shards all carry it out at once.
    pub fn must_share_weights_after(&self, request: &Request) -> bool {
        request.changes_weights() && !self.saver.is_sharded()
    }

    pub fn end_orders(&mut self, result: Result, trainer: &mut dyn Trainer) -> Result {
        self.saver.end_orders(result, None, trainer)
    }

    /// Notes that training may have changed the model since it was last saved.
    #[inline]
    pub fn note_change(&mut self) {
        self.saver.note_change();
    }

    /// Puts what a plugin may read of the model in the input of its next hook. It is shown the
    /// `pending` hyperparameters as if they had been set.
    #[inline(always)]
    pub fn describe(
        &mut self,
        plugin: &PluginInfo,
        pending: &Deferred,
        input: &mut Input,
        trainer: &mut dyn Trainer,
    ) -> Result {
        if plugin.can_change_in_place() {
            self.saver.note_change();
        }
        input.is_holding = plugin.has(Grant::Models) && self.held.contains_key(plugin.name());
        input.is_rolling_back = pending.rollback.is_some();
        if !plugin.has(Grant::Hyperparameters) {
            return Ok(());
        }
        let watched = &plugin.profile.declared.watched;
        self.overrides.read(watched, &pending.hyperparameters, trainer, &mut input.hyperparameters)
    }

    pub fn answer(
        &mut self,
        Question { topic, argument }: Question,
        trainer: &mut dyn Trainer,
    ) -> Result<Reply, Halt> {
        let needs_model = !matches!(topic, Topic::Call | Topic::Fact | Topic::Weights);
        if needs_model && let Err(refusal) = self.saver.check_whole() {
            return Ok(Err(refusal.to_string()));
        }
        if topic == Topic::Call {
            // The script's function may do anything to the model.
            self.saver.note_change();
        }
        Ok(match trainer.answer(topic, &argument) {
            Ok(answer) => Ok(answer),
            Err(TrainerError::Interrupted) => return Err(Error::Interrupted.into()),
            Err(TrainerError::Failed(error)) => Err(error.to_string()),
            Err(_) if topic == Topic::Fact => Ok(Value::Null),
            Err(_) => Err(format!("this trainer cannot give {}", topic.subject())),
        })
    }

    /// The change that setting a hyperparameter comes to, beside the `pending` ones.
    pub fn plan_setting(&self, name: &str, value: &Value, pending: &Map) -> Result<Map> {
        self.overrides.check_room(name, pending)?;
        Ok(Map::from([(name.into(), value.clone())]))
    }

    /// The change that freezing or unfreezing some weights comes to, beside the `pending` ones.
    pub fn plan_freezing(
        &self,
        names: &[String],
        is_trainable: bool,
        pending: &Map,
        trainer: &mut dyn Trainer,
    ) -> Result<Map> {
        Shapes::of(trainer)?.check_names(names)?;
        Ok(self.overrides.with_trainable(names, is_trainable, pending))
    }

    /// Makes changes of those two kinds, once the ranks have agreed on them.
    pub fn apply(&mut self, changes: &Map, trainer: &mut dyn Trainer) -> Result {
        if changes.is_empty() {
            return Ok(());
        }
        self.saver.note_change();
        self.group.barrier("set", self.overrides.apply(changes, trainer))
    }

    pub fn set_weights(&mut self, arrays: &Map, trainer: &mut dyn Trainer) -> Result {
        self.saver.check_whole()?;
        Shapes::of(trainer)?.check_arrays(arrays)?;
        self.saver.note_change();
        trainer.set_weights(arrays).required("set_weights")
    }

    /// Gives the other ranks the weights of rank 0, by way of the run folder.
    pub fn share_weights(&mut self, trainer: &mut dyn Trainer) -> Result {
        let mut saved = None;
        let path: PathBuf = self.group.broadcast("weights", || {
            let slot = saved.insert(self.saver.stage(Form::Resumable, trainer)?);
            slot.sync().map(|()| slot.path.clone())
        })?;
        let loaded = if saved.is_some() { Ok(()) } else { trainer.load(&path).required("load") };
        self.group.barrier("weights loaded", loaded)?;
        saved.map_or(Ok(()), |saved| self.saver.discard(&saved))
    }

    /// Has every rank load the model that rank 0 has `found`. Returns whether it has found one.
    pub fn roll_back(&mut self, found: Option<PathBuf>, trainer: &mut dyn Trainer) -> Result<bool> {
        let Some(path) = self.group.broadcast("rollback", || Ok(found))? else { return Ok(false) };
        self.saver.note_change();
        // What plugins have set since that model was saved still holds.
        let loaded = self.overrides.record(trainer).and_then(|overrides| {
            trainer.load(&path).required("load")?;
            self.overrides.apply(&overrides, trainer)
        });
        self.group.barrier("rolled back", loaded).map(|()| true)
    }

    /// Does the trainer's part of a request about the model at `path`. For a save, it returns the
    /// folder that the trainer wrote in.
    pub fn serve(
        &mut self,
        name: &Name,
        request: &ModelRequest,
        path: &Path,
        trainer: &mut dyn Trainer,
    ) -> Result<Option<Slot>> {
        let staged = match *request {
            ModelRequest::MarkBest | ModelRequest::RollBack => return Ok(None),
            ModelRequest::Load => return self.saver.load(path, trainer).map(|()| None),
            ModelRequest::Remove => None,
            ModelRequest::Save(form) | ModelRequest::SaveFile(form) => {
                Some(self.saver.stage(form, trainer)?)
            }
            ModelRequest::SaveAs { weights_only } => {
                self.saver.check_whole()?;
                let staged = self.lease.scratch()?;
                staged.create_scratch_dir()?;
                let file = staged.path.join(name.file_name());
                trainer.save_as(&file, weights_only).required("save_as")?;
                Some(staged)
            }
        };
        self.saver.forget(path);
        Ok(staged)
    }

    /// Notes a published folder that holds the model as it is now, and so can stand in for a save.
    pub fn note_copy(&mut self, form: Form, path: PathBuf) {
        self.saver.note_copy(form, path);
    }

    pub fn hold(&mut self, plugin: &PluginInfo, trainer: &mut dyn Trainer) -> Result<(), Halt> {
        let old = self.held.remove(plugin.name());
        let held = Held::take(old, &plugin.profile.limits, &mut self.saver, trainer)?;
        self.held.insert(plugin.name().into(), held);
        Ok(())
    }

    /// Puts back the weights that a plugin holds. `in_checkpoint` gives their folder there.
    pub fn restore(
        &mut self,
        plugin: &str,
        in_checkpoint: impl FnOnce() -> Result<PathBuf>,
        trainer: &mut dyn Trainer,
    ) -> Result {
        let held = self.held.get(plugin).ok_or_else(|| Error::Usage("it holds none".into()))?;
        held.restore(in_checkpoint, &mut self.saver, trainer)
    }

    /// Lets go of the weights and models of a plugin that has been disabled or removed.
    pub fn release(&mut self, plugin: &PluginInfo) {
        self.held.remove(plugin.name());
        self.saver.forget(plugin.folder.path());
    }

    /// Has the trainer compute a collection. If it has none of that name, `warn` is told once.
    pub fn collect(
        &mut self,
        plugin: &str,
        (name, rows): (&str, u32),
        warn: Option<&Reporter>,
        trainer: &mut dyn Trainer,
    ) -> Result<Vec<Tensor>> {
        let tensors = self.saver.collect(name, rows, trainer)?;
        if let (None, Some(reporter)) = (&tensors, warn)
            && self.missed.len() < MAX_MISSED
            && self.missed.insert((name.into(), plugin.into()))
        {
            reporter.warn(&format!(
                "plugin `{plugin}` asked for the collection `{}`, which this trainer does not have",
                printable(name)
            ));
        }
        tensors.iter().flatten().try_for_each(Tensor::check)?;
        Ok(tensors.unwrap_or_default())
    }

    pub fn is_sharded(&self) -> bool {
        self.saver.is_sharded()
    }

    /// About how much of the trainer this rank would copy for a checkpoint. 0 if it does not say.
    pub fn state_bytes(&self, trainer: &dyn Trainer) -> Result<u64> {
        if !self.group.is_leader() && !self.saver.saves_in_parts() {
            return Ok(0);
        }
        Ok(trainer.state_bytes().optional("state_bytes")?.unwrap_or(0))
    }

    /// Begins the files of a checkpoint. `ready` is how this rank has fared with it so far.
    pub fn stage<T>(&self, ready: Result<T>) -> Result<(T, Staging)> {
        let is_for_leader = self.saver.saves_in_parts() && !self.group.is_leader();
        let staged = ready.and_then(|it| Ok((it, Staging::begin(&self.lease, is_for_leader)?)));
        // A rank that has failed must not leave the others waiting inside the trainer's save.
        if self.saver.saves_in_parts() { self.group.barrier("save", staged) } else { staged }
    }

    /// Adds the trainer and the held weights to a checkpoint. `in_background` says that a copy will
    /// do for now.
    pub fn capture(
        &mut self,
        mut staging: Staging,
        in_background: bool,
        checkpoints: &Checkpoints,
        trainer: &mut dyn Trainer,
    ) -> Result<ModelRecord> {
        let is_in_parts = self.saver.saves_in_parts();
        if trainer.has_model() && (self.group.is_leader() || is_in_parts) {
            self.saver.save_for(&mut staging, in_background, trainer)?;
        }
        let local = staging.local_slot()?;
        local.create_scratch_dir()?;
        if trainer.save_local(&local.path).optional("save_local")?.is_none() {
            local.remove()?;
        }
        let overrides = self.overrides.record(trainer)?;

        self.saver.begin_orders();
        let mut held = BTreeMap::new();
        let recorded =
            std::mem::take(&mut self.held).into_iter().try_for_each(|(plugin, weights)| {
                let (weights, record) =
                    weights.record(&plugin, checkpoints, &mut staging, &mut self.saver, trainer)?;
                self.held.insert(plugin.clone(), weights);
                held.insert(plugin, record);
                Ok(())
            });
        self.saver.end_orders(recorded, Some(&mut staging), trainer)?;
        Ok(ModelRecord { staging, is_in_parts, overrides, held })
    }
}

/// Refuses a trainer that cannot be saved, if a plugin would save it.
pub fn check_savable<'a>(
    mut plugins: impl Iterator<Item = &'a PluginInfo>,
    trainer: &dyn Trainer,
) -> Result {
    let saves = |plugin: &&PluginInfo| plugin.has(Grant::Models) || plugin.has(Grant::Checkpoints);
    let Some(name) = plugins.find(saves).map(PluginInfo::name) else { return Ok(()) };
    trainer.why_unsavable().map_or(Ok(()), |why| {
        Err(Error::Config(format!("plugin `{name}` would save the model, but {why}")))
    })
}

/// Gives the trainer the metrics that plugins have added, if it takes them.
#[cold]
pub fn add_metrics(added: &[(String, f64)], trainer: &mut dyn Trainer) -> Result {
    if !added.is_empty() {
        let added = added.iter().map(|(name, value)| (name.clone(), (*value).into())).collect();
        trainer.add_metrics(&added).optional("add_metrics")?;
    }
    Ok(())
}

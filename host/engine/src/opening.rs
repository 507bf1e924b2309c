//! Opening a run: choosing its checkpoint, and loading that.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use callbox_core::config::Resume;
use callbox_core::{
    Communicator, Config, Options, Policy, Position, Result, Trainer, Usage, secrets,
};
use callbox_store::checkpoint::Checkpoints;
use callbox_store::folder::{Audit, Identity, Manifest, RunFolder, States, Summary};

use crate::checkpointer::Checkpointer;
use crate::launch::{self, Taken};
use crate::model::{Model, check_savable};
use crate::origin::{Origin, follow_moves};
use crate::outputs::Outputs;
use crate::pins::Pins;
use crate::plan::RunPlan;
use crate::plugins::Plugins;
use crate::progress::Progress;
use crate::resume_check::ResumeCheck;
use crate::setup::{Backends, Setup};
use crate::stages;
use crate::subscriptions::Subscriptions;
use crate::training::{Beginning, Training};
use crate::visit;

/// A run whose folder has been taken and whose checkpoint has been chosen. Nothing in it has changed.
pub struct Opening {
    setup: Arc<Setup>,
    plugins: Plugins,
    checkpointer: Checkpointer,
    folder: RunFolder,
    origin: Option<Origin>,
    /// What the attempt before said of the run, if this one resumes it.
    summary: Option<Summary>,
}

/// What choosing a checkpoint has settled, for the rest of the attempt.
pub struct Start {
    pub is_leader: bool,
    /// This rank's local run folder.
    pub dir: PathBuf,
    pub is_resumable: bool,
    pub resumed_from: Option<Position>,
    /// The folder that the trainer is to load.
    pub chosen_folder: Option<PathBuf>,
    /// The settings that have changed since the checkpoint.
    pub changed: Vec<String>,
    /// Whether the config lets it go on from a checkpoint of another launch.
    pub resumes_anyway: bool,
}

impl Opening {
    /// Starts the plugins, takes the folder and chooses the checkpoint. It asks the trainer only
    /// whether it has a model that can be saved.
    pub fn choose(
        config: Config,
        options: Options,
        backends: Backends,
        trainer: &dyn Trainer,
    ) -> Result<(Self, Start, Progress)> {
        let group = Communicator::new(options.group.clone())?;
        let (mut setup, mut plan) = plan_together(config, options, backends, &group, trainer)?;
        if let Some(config) = stages::config_if_passed(&plan, &setup)? {
            drop(plan);
            (setup, plan) = plan_together(config, setup.options, setup.backends, &group, trainer)?;
        }
        let Taken { mut folder, backups, mirror, upload_helper } = match setup.is_visit() {
            true => visit::take(&mut plan, &setup)?,
            false => launch::take(&plan, &setup)?,
        };

        let is_resumable = backups.is_some();
        let read = Checkpoints::open(&plan.layout, backups.unwrap_or_default())
            .and_then(|checkpoints| Ok((checkpoints, Summary::read(&plan.layout)?)));
        let (mut checkpoints, summary) = group.barrier("read the folder", read)?;
        let summary = summary.filter(|_| is_resumable);
        if !setup.is_visit() {
            checkpoints.select(summary.as_ref(), &group, &setup.reporter)?;
        }
        follow_moves(&mut checkpoints, &plan, &setup);
        if is_resumable {
            group.barrier("journal", folder.open_journal(checkpoints.manifest()))?;
        }
        let origin = group.broadcast("origin", || {
            let of = |newest| Origin::of(newest, summary.as_ref(), &plan, &setup);
            checkpoints.newest().map(of).transpose()
        })?;

        if let Some(summary) = &summary {
            folder.lease.carry_on(Duration::try_from_secs_f64(summary.seconds).unwrap_or_default());
        }
        for plugin in &mut plan.plugins {
            let usage =
                earlier_usage(plugin.info().name(), summary.as_ref(), checkpoints.manifest());
            plugin.carry_on(usage);
        }
        let progress = Progress::new(
            origin.as_ref().map(|origin| origin.position).unwrap_or_default(),
            origin.as_ref().map(|origin| origin.epoch).unwrap_or_default(),
            origin.as_ref().and_then(|origin| origin.stop.clone()),
            checkpoints.manifest().map(|manifest| manifest.metrics.clone()).unwrap_or_default(),
            setup.options.boosting || setup.options.whole_epochs,
        );
        let setup = Arc::new(setup);
        let resumed = origin.as_ref().filter(|origin| !origin.is_earlier_stage);
        let start = Start {
            is_leader: group.is_leader(),
            resumes_anyway: setup.config.resume == Resume::Anyway,
            dir: plan.layout.dir().into(),
            is_resumable,
            resumed_from: resumed.map(|origin| origin.position),
            chosen_folder: resumed.filter(|_| setup.has_model).map(|it| it.trainer.clone()),
            changed: resumed.map(|origin| origin.changed.clone()).unwrap_or_default(),
        };
        let plugins = Plugins::new(plan.plugins, folder.lease.earlier_time());
        let checkpointer = Checkpointer::new(group, checkpoints, mirror, upload_helper);
        Ok((Self { setup, plugins, checkpointer, folder, origin, summary }, start, progress))
    }

    pub fn setup(&self) -> Arc<Setup> {
        self.setup.clone()
    }

    pub fn subscriptions(&self) -> &Subscriptions {
        self.plugins.subscriptions()
    }

    pub fn stored_states(&self) -> States {
        self.plugins.states_at(self.checkpointer.checkpoints().newest())
    }

    /// Restores the plugins and then the trainer. Only after both have succeeded are the outputs
    /// rolled back. A run whose training had ended stays exactly as it is until training begins, so
    /// that opening it only to load its weights loses nothing.
    pub fn load(mut self, position: Position, trainer: &mut dyn Trainer) -> Result<Training> {
        let group = self.setup.group.clone();
        let (mut model, mut outputs) =
            (Model::new(group.clone(), self.folder.lease.clone()), Outputs::default());
        outputs.follow(self.plugins.infos())?;
        group.barrier("load", self.restore(&mut model, trainer))?;
        let verdict = self.summary.as_ref().and_then(|summary| summary.verdict.clone());
        let ended = self.summary.take().filter(Summary::has_ended);
        let rolled_back = match ended.is_none() && !self.setup.is_visit() {
            true => self.checkpointer.drop_later(&self.folder).and_then(|()| {
                let manifest = self.checkpointer.checkpoints().manifest();
                outputs.roll_back(manifest, None, &mut self.folder)
            }),
            false if self.setup.is_visit() => outputs.take_up_models(&self.folder),
            false => Ok(()),
        };
        group.barrier("roll back", rolled_back)?;
        let checkpoints = self.checkpointer.checkpoints();
        outputs.restore_reports(checkpoints.manifest());

        let mut check = ResumeCheck::new(verdict);
        if self.origin.as_ref().is_some_and(|origin| origin.is_repeat) && group.is_leader() {
            check.compare_from(&self.folder.layout, checkpoints.last(), position)?;
        }
        self.plugins.share_subscriptions(&group)?;
        self.say_how_it_opened(position)?;
        self.folder.note_summary_stale();

        let Self { setup, plugins, checkpointer, folder, origin, .. } = self;
        let deferred = origin.map(|origin| origin.deferred).unwrap_or_default();
        let beginning = Beginning { deferred, ended };
        Ok(Training::new(setup, (plugins, outputs), model, checkpointer, folder, check, beginning))
    }

    fn restore(&mut self, model: &mut Model, trainer: &mut dyn Trainer) -> Result {
        if let Some(visit) = &self.setup.options.visit {
            return visit::restore(&mut self.plugins, &visit.states);
        }
        let Some(origin) = &self.origin else { return Ok(()) };
        let part = self.checkpointer.checkpoints().newest();
        if let Some(part) = part {
            self.plugins.restore(part, origin.is_earlier_stage, &self.setup.reporter)?;
        }
        if !self.setup.has_model || origin.is_earlier_stage {
            return Ok(());
        }
        let active = self.plugins.all().iter().filter(|plugin| plugin.active().is_some());
        let names = active.map(|plugin| plugin.info().name());
        model.resume(&origin.trainer, &origin.overrides, part, names, trainer)
    }

    fn say_how_it_opened(&mut self, position: Position) -> Result {
        let checkpoint = self.origin.as_ref().map(|_| self.checkpointer.checkpoints().last());
        let Position { epoch, step, in_epoch, .. } = position;
        if !self.setup.is_visit() {
            let pid = std::process::id();
            self.folder.audit(position, Audit::Open { pid, checkpoint, in_epoch })?;
        }
        for id in 0..self.plugins.all().len() {
            self.plugins.get_mut(id).audit_load(&mut self.folder, position)?;
        }
        let Setup { location, reporter, .. } = &*self.setup;
        let unit = self.setup.epoch_word();
        if self.origin.as_ref().is_some_and(|origin| origin.is_earlier_stage) {
            reporter.progress(&format!("a new fit goes on in {location} at {unit} {epoch}"));
        } else if checkpoint.is_some() {
            reporter.progress(&format!("resumed {location} at {unit} {epoch}, step {step}"));
        } else if self.folder.is_resumable() {
            reporter.progress(&format!("no checkpoint in {location}; starting from the beginning"));
        }
        Ok(())
    }
}

/// Starts every rank's plugins, with the digests that rank 0 has chosen for those from registries.
fn plan_together(
    config: Config,
    options: Options,
    backends: Backends,
    group: &Communicator,
    trainer: &dyn Trainer,
) -> Result<(Setup, RunPlan)> {
    let config = Policy::in_force(options.policy.as_ref()).and_then(|policy| {
        let config = config.with_plugins_of(&policy)?;
        options.fit.iter().try_fold(config, |config, fit| config.for_fit(fit))
    });
    let config = group.barrier("config", config)?;
    let pin =
        |resume| group.broadcast("pin", || Pins::for_launch(&config, resume, &options, &backends));
    let start = |pins: &Pins| {
        let (config, options, backends) = (config.clone(), options.clone(), backends.clone());
        group.barrier("plan", plan(config, pins, options, backends, group.clone(), trainer))
    };
    let pins = pin(config.resume)?;
    let (setup, plan) = start(&pins)?;
    // Only the started plugins can tell that checkpoints are off, and so that nothing is resumed.
    if pins.are_recorded && group.broadcast("starts anew", || Ok(plan.backups().is_none()))? {
        drop(plan);
        return start(&pin(Resume::Never)?);
    }
    Ok((setup, plan))
}

/// What a plugin has cost in earlier attempts. After a kill, the checkpoint may be the newer record.
fn earlier_usage(plugin: &str, summary: Option<&Summary>, manifest: Option<&Manifest>) -> Usage {
    let summarized = summary.and_then(|summary| summary.plugins.get(plugin));
    let mut usage = summarized.map(|it| it.usage).unwrap_or_default();
    let saved = manifest.and_then(|manifest| manifest.plugins.get(plugin)?.total_seconds);
    if saved > usage.total_seconds {
        usage.total_seconds = saved;
    }
    usage
}

/// Starts the plugins, and writes nothing.
fn plan(
    mut config: Config,
    pins: &Pins,
    mut options: Options,
    backends: Backends,
    group: Communicator,
    trainer: &dyn Trainer,
) -> Result<(Setup, RunPlan)> {
    // All that records or shows the key or the hyperparameters gets them from here.
    secrets::remove_from_key(&mut config.key);
    secrets::remove_from(&mut options.hyperparameters);
    let plan = RunPlan::new(&config, pins, &[], &options, &backends)?;
    let has_model = trainer.has_model();
    if !has_model && options.visit.is_none() {
        plan.check_needs_no_trainer()?;
    }
    check_savable(plan.infos(), trainer)?;
    let Options { structure, hyperparameters, shaping, details, loose_details, .. } =
        options.clone();
    let (key, stage) = (config.key.clone(), options.stage.unwrap_or(0));
    let identity =
        Identity { key, structure, hyperparameters, shaping, details, loose_details, stage };
    let (location, reporter) = (plan.place.to_string(), options.reporter());
    Ok((Setup { config, options, backends, group, reporter, identity, has_model, location }, plan))
}

//! Opening a run: choosing its checkpoint, loading that, and beginning to train.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::commands::Inbox;
use super::progress::Progress;
use super::sharding::check_savable;
use super::{
    Agreement, Plugins, ResumeCheck, Run, RunPlan, Setup, Stage, Storage, launch, restore,
};
use crate::checkpoint::{Checkpoints, select};
use crate::effects::ModelSaver;
use crate::effects::Overrides;
use crate::folder::in_checkpoint::{LOCAL, TRAINER};
use crate::folder::{Audit, Identity, RunFolder, Summary};
use crate::model::{Deferred, Habits};
use crate::process::{ForkGuard, Listener};
use crate::ranks::Ranks;
use crate::remote::{CrewMember, help_fetch};
use crate::storage::Journal;
use crate::trainer::TrainerResult;
use crate::{Config, Hook, Map, Options, Position, Result, Stop, Trainer};

pub struct Opening {
    origin: Option<Origin>,
    pub is_loaded: bool,
    /// The summary of a run that had finished. Until training begins, such a run stays exactly as
    /// it is, so that opening it only to load its weights loses nothing.
    finished: Option<Summary>,
}

impl Opening {
    /// Whether this launch has yet to change anything in the run folder.
    pub fn is_read_only(&self) -> bool {
        !self.is_loaded || self.finished.is_some()
    }
}

/// What every rank needs to know of rank 0's checkpoint.
#[derive(Default, Serialize, Deserialize)]
struct Origin {
    /// The folder that the trainer saved.
    trainer: PathBuf,
    position: Position,
    overrides: Map,
    stop: Option<Stop>,
    deferred: Deferred,
    habits: Habits,
    /// Whether nothing has changed that would make this attempt differ from the last.
    is_repeat: bool,
}

impl Run {
    /// Starts the plugins and takes the run folder. If it has a checkpoint, this loads the trainer
    /// from it and puts the plugins and their outputs back as they were.
    pub fn open(config: Config, options: Options, trainer: &mut dyn Trainer) -> Result<Self> {
        let mut run = Self::choose(config, options, trainer)?;
        run.load(trainer)?;
        Ok(run)
    }

    /// The first half of [`Run::open`], for a framework that loads at a moment of its own. It takes
    /// the folder and chooses the checkpoint, and asks the trainer only whether it has a model.
    pub fn choose(config: Config, options: Options, trainer: &dyn Trainer) -> Result<Self> {
        let ranks = Ranks::new(options.group.clone())?;
        let (setup, plan) = ranks.barrier("plan", prepare(config, options, trainer))?;

        // Rank 0 goes first, since it may move the other ranks' folders aside or fetch them.
        let mut taken = None;
        let url = plan.remotes.run.as_ref().filter(|_| !ranks.is_leader());
        if let Some(url) = url {
            help_fetch(url, &ranks, setup.options.interrupted)?;
        }
        let (backups, crew) = ranks.broadcast("take the folder", || {
            let (_, mirror) = taken.insert(launch::take_as_leader(&plan, &setup, &ranks)?);
            Ok((plan.backups(), mirror.as_ref().and_then(|mirror| mirror.crew.clone())))
        })?;
        let join = |(url, crew): (_, PathBuf)| CrewMember::start(url, &crew, ranks.rank);
        let crew_member = ranks.barrier("crew", url.zip(crew).map(join).transpose())?;
        let take_own = || {
            let reporter = setup.options.reporter();
            Ok((RunFolder::acquire(plan.layout.clone(), setup.config.takeover, reporter)?, None))
        };
        let found = taken.map_or_else(take_own, Ok).and_then(|taken| {
            Ok((
                taken,
                Summary::read(&plan.layout)?,
                Checkpoints::open(&plan.layout, backups.clone().unwrap_or_default())?,
            ))
        });
        let ((mut folder, mirror), summary, mut checkpoints) =
            ranks.barrier("take a folder", found)?;
        let summary = summary.filter(|_| backups.is_some());

        select(&mut checkpoints, &ranks, &folder.reporter)?;
        let mut members = plan.members;
        if let Some(newest) = &mut checkpoints.newest {
            restore::follow_renames(newest, &members, summary.as_ref(), &folder);
        }
        if let Some(summary) = &summary {
            launch::carry_on_costs(summary, &mut members, &folder);
        }
        let mut plugins = Plugins::new(members);
        plugins.input.earlier_time = folder.lease.earlier_time();
        let next_change = checkpoints.manifest().map_or(0, |manifest| manifest.journal);
        let journal =
            backups.map(|_| Journal::open(folder.layout.journal(), next_change)).transpose();
        folder.journal = ranks.barrier("journal", journal)?;
        let origin = ranks.broadcast("origin", || {
            Origin::of(&checkpoints, summary.as_ref(), &plugins, &setup, &folder)
        })?;

        let start = origin.as_ref();
        let progress = Progress::new(
            start.map(|origin| origin.position).unwrap_or_default(),
            start.and_then(|origin| origin.stop.clone()),
            start.map(|origin| origin.habits).unwrap_or_default(),
            setup.options.boosting,
        );
        let agreement =
            Agreement::new(ranks, progress, folder.reporter.clone(), setup.epoch_word());
        let storage = Storage {
            epoch_metrics: checkpoints
                .manifest()
                .map(|manifest| manifest.metrics.clone())
                .unwrap_or_default(),
            verdict: summary.as_ref().and_then(|summary| summary.verdict.clone()),
            hyperparameters: setup.options.hyperparameters.clone(),
            saver: ModelSaver::default(),
            iterations_need_all_ranks: false,
            folder,
            checkpoints,
            mirror,
            crew_member,
        };
        let resumed_from = start.map(|origin| origin.position);
        let opening =
            Opening { origin, is_loaded: false, finished: summary.filter(Summary::is_finished) };
        Ok(Self {
            setup,
            plugins,
            agreement,
            storage,
            stage: Stage::Opening(Box::new(opening)),
            resumed_from,
            check: None,
            first_loss_of: 0,
            fork_guard: ForkGuard::new(),
        })
    }

    /// Until training begins, the folder that [`Trainer::load`] is given, if there is a checkpoint.
    pub fn chosen_folder(&self) -> Option<&Path> {
        let Stage::Opening(opening) = &self.stage else { return None };
        let origin = opening.origin.as_ref().filter(|_| self.setup.has_model)?;
        Some(&origin.trainer)
    }

    /// The second half of [`Run::open`]. The first event does this if it has not been done.
    pub fn load(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.close_on_error(|run| run.ensure_loaded(trainer))
    }

    fn ensure_loaded(&mut self, trainer: &mut dyn Trainer) -> Result {
        let Self { stage: Stage::Opening(opening), plugins, agreement, storage, .. } = self else {
            return Ok(());
        };
        if opening.is_loaded {
            return Ok(());
        }
        let load = |origin: &Origin| origin.load(plugins, agreement, storage, trainer);
        let loaded = opening.origin.as_ref().map_or(Ok(()), load);
        agreement.ranks.barrier("load", loaded)?;

        let is_finished = opening.finished.is_some();
        let rolled_back = if is_finished {
            Ok(())
        } else {
            restore::roll_back_all(&mut plugins.members, storage, None)
        };
        agreement.ranks.barrier("roll back", rolled_back)?;
        opening.is_loaded = true;
        storage.folder.is_summary_stale = true;
        if let Some(origin) =
            opening.origin.as_ref().filter(|origin| origin.is_repeat && agreement.ranks.is_leader())
        {
            self.check = ResumeCheck::read(
                &storage.folder.layout,
                storage.checkpoints.last,
                origin.position,
            )?;
        }
        let (plugins, services) = self.split(trainer);
        plugins.share_subscriptions(&services)?;
        self.say_how_it_opened()
    }

    #[inline]
    pub(super) fn ensure_begun(&mut self, trainer: &mut dyn Trainer) -> Result {
        if matches!(self.stage, Stage::Opening(_)) { self.begin(trainer) } else { Ok(()) }
    }

    #[cold]
    fn begin(&mut self, trainer: &mut dyn Trainer) -> Result {
        self.ensure_loaded(trainer)?;
        self.learn_sharding(trainer)?;
        let Stage::Opening(opening) = &mut self.stage else { return Ok(()) };
        let deferred = opening.origin.take().map(|origin| origin.deferred).unwrap_or_default();
        let rolled_back = match &mut opening.finished {
            Some(summary) => {
                restore::roll_back_all(&mut self.plugins.members, &mut self.storage, Some(summary))
            }
            None => Ok(()),
        };
        self.agreement.ranks.barrier("reopen", rolled_back)?;
        self.stage = Stage::Training;

        // Not before now, since a framework may put in a handler of its own while it sets up.
        if self.setup.options.handle_signals && self.wants(Hook::Terminate) {
            let (config, reporter) = (&self.setup.config, self.storage.folder.reporter.clone());
            self.agreement.listener =
                Some(Listener::install(&config.signals, config.grace, reporter)?);
        }
        if self.agreement.ranks.is_leader() {
            self.agreement.inbox = Some(Inbox::open(&self.storage.folder)?);
        }
        self.call_all(trainer, Hook::TrainBegin, &[])?;
        // An uninterrupted run had no agreement here, so what was waiting then goes on waiting.
        // That holds also if a plugin has just asked again, as `guard` does for a spent budget.
        self.agreement.pending.deferred.stop.take_if(|_| deferred.stop.is_some());
        self.agree(trainer, "train-begin")?;
        self.agreement.request(trainer, |pending| pending.deferred = deferred)
    }

    fn say_how_it_opened(&mut self) -> Result {
        let (position, run) = (self.position(), &mut self.storage.folder);
        let checkpoint = self.resumed_from.map(|_| self.storage.checkpoints.last);
        run.audit(
            position,
            Audit::Open { pid: std::process::id(), checkpoint, in_epoch: position.in_epoch },
        )?;
        self.plugins.members.iter_mut().try_for_each(|member| member.audit_load(run, position))?;

        let (location, unit) = (&self.setup.location, self.setup.epoch_word());
        if checkpoint.is_some() {
            let Position { epoch, step, .. } = position;
            run.reporter.progress(&format!("resumed {location} at {unit} {epoch}, step {step}"));
        } else if run.journal.is_some() {
            run.reporter
                .progress(&format!("no checkpoint in {location}; starting from the beginning"));
        }
        Ok(())
    }
}

impl Setup {
    fn epoch_word(&self) -> &'static str {
        if self.options.boosting { "round" } else { "epoch" }
    }
}

/// Starts the plugins, and writes nothing.
fn prepare(
    mut config: Config,
    options: Options,
    trainer: &dyn Trainer,
) -> Result<(Setup, RunPlan)> {
    if let Some(fit) = &options.fit {
        config = config.for_fit(fit)?;
    }
    let plan = RunPlan::new(&config, &options)?;
    if !trainer.has_model() {
        plan.check_needs_no_trainer()?;
    }
    check_savable(&plan.members, trainer)?;
    let Options { structure, hyperparameters, shaping, details, .. } = options.clone();
    let identity =
        Identity { key: config.key.clone(), structure, hyperparameters, shaping, details };
    let location = plan.place.to_string();
    Ok((Setup { config, options, identity, has_model: trainer.has_model(), location }, plan))
}

impl Origin {
    /// Refuses a checkpoint of some other run, and warns of what else has changed.
    fn of(
        checkpoints: &Checkpoints,
        summary: Option<&Summary>,
        plugins: &Plugins,
        setup: &Setup,
        run: &RunFolder,
    ) -> Result<Option<Self>> {
        let Some(checkpoint) = &checkpoints.newest else { return Ok(None) };
        let (manifest, members) = (&checkpoint.manifest, &plugins.members);
        let warnings = launch::check_checkpoint(manifest, summary, members, setup, &run.layout)?;
        warnings.iter().for_each(|warning| run.reporter.warn(warning));

        let finished = summary.filter(|summary| summary.is_finished());
        let ended_here =
            finished.is_some_and(|end| end.position == manifest.position && !end.is_unsaved);
        let mut steering = members.iter().filter(|member| member.can_steer());
        let is_steered_as_before = steering.all(|member| {
            manifest
                .plugins
                .get(&member.name)
                .is_some_and(|then| then.fingerprint == member.fingerprint)
        });
        let standing = |stop: &Option<Stop>| restore::standing(stop.as_ref(), manifest, members);
        Ok(Some(Self {
            trainer: checkpoint.path.join(TRAINER),
            position: manifest.position,
            overrides: manifest.overrides.clone(),
            stop: standing(&manifest.stop),
            deferred: Deferred {
                stop: standing(&manifest.deferred.stop),
                ..manifest.deferred.clone()
            },
            habits: Habits {
                reenters_epoch: manifest.habits.reenters_epoch && !ended_here,
                ..manifest.habits
            },
            is_repeat: warnings.is_empty() && finished.is_none() && is_steered_as_before,
        }))
    }

    /// Restores the plugins, and then the trainer. It writes nothing.
    fn load(
        &self,
        plugins: &mut Plugins,
        agreement: &mut Agreement,
        storage: &Storage,
        trainer: &mut dyn Trainer,
    ) -> Result {
        let part = storage.checkpoints.newest.as_ref();
        if let Some(part) = part {
            for member in &mut plugins.members {
                restore::restore_member(member, part, &storage.folder, trainer)?;
            }
        }
        if !trainer.has_model() {
            return Ok(());
        }
        Overrides::prepare_load(&self.overrides, trainer)?;
        trainer.load(&self.trainer).required("load")?;
        if let Some(local) = part.map(|part| part.path.join(LOCAL)).filter(|local| local.exists()) {
            trainer.load_local(&local).optional("load_local")?;
        }
        agreement.overrides.apply(&self.overrides, trainer)
    }
}

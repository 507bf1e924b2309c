//! Opening a run folder. Every check comes before the first change to it.

use serde_json::json;

use super::aside::move_aside;
use super::{Audit, Cast, Host, Progress, Run, Stage, Weights, resume};
use crate::checkpoint::{self, Checkpoints, Identity, States};
use crate::config::{Grant, Resume};
use crate::event::Metrics;
use crate::outputs::Disk;
use crate::process::{Birth, Listener};
use crate::status::Summary;
use crate::storage::{Journal, Lease};
use crate::{Config, Error, Hook, Options, Result, Trainer};

impl Run {
    /// Starts the plugins and takes the run folder. If it has a checkpoint, this loads the trainer
    /// from it and puts the plugins and their outputs back as they were.
    pub fn open(config: Config, options: Options, trainer: &mut dyn Trainer) -> Result<Self> {
        let mut cast = Cast::assemble(&config, &options)?;
        check_trainer(&cast, trainer)?;
        let keep = cast.keep();
        if config.resume == Resume::Must
            && (keep.is_none() || checkpoint::numbers(&cast.dir)?.is_empty())
        {
            let lack = if keep.is_none() {
                "there is no `backup` plugin".into()
            } else {
                format!("{} has no checkpoint", cast.dir.display())
            };
            return Err(Error::Resume(format!("`resume` is \"must\", but {lack}")));
        }
        // A newer format is refused before even the lease is taken.
        Summary::read(&cast.dir)?;
        let lease = Lease::acquire(&cast.dir, config.takeover, &options)?;
        clear_the_way(&mut cast, config.resume, &options)?;

        let Cast { dir, mut plugins } = cast;
        let Options { structure, hyperparameters, .. } = options.clone();
        let identity = Identity { key: config.key, structure, hyperparameters };
        let mut checkpoints = Checkpoints::open(&dir, keep.unwrap_or(0), &options)?;
        let mut stop = None;
        if let Some(checkpoint) = &checkpoints.newest {
            resume::check_identity(&dir, checkpoint, &identity, trainer, &options)?;
            stop = resume::restore(&dir, checkpoint, &mut plugins, trainer, &options)?;
        }

        checkpoints.drop_damaged(&lease)?;
        let manifest = checkpoints.newest.as_ref().map(|checkpoint| &checkpoint.manifest);
        let journal = Journal::rewind(&dir, manifest.map_or(0, |manifest| manifest.journal))?;
        manifest
            .map(|manifest| resume::cut_logs(&dir, manifest, &mut plugins, &options))
            .transpose()?;
        let resumed_from = manifest.map(|manifest| manifest.position);

        let host = Host {
            audit: Audit::open(&dir)?,
            disk: Disk { lease, journal: keep.map(|_| journal) },
            position: resumed_from.unwrap_or_default(),
            overrides: manifest.map(|manifest| manifest.overrides.clone()).unwrap_or_default(),
            epoch_metrics: manifest.map(|manifest| manifest.metrics.clone()).unwrap_or_default(),
            weights: Weights::default(),
            wants_checkpoint: false,
            is_summary_stale: true,
            dir,
            options,
            identity,
            checkpoints,
            stop,
        };
        let mut run = Self {
            plugins,
            host,
            stage: Stage::Opened,
            metrics: Metrics::default(),
            wanted: 0,
            progress: Progress::default(),
            resumed_from,
            last_states: States::new(),
            birth: Birth::here(),
            listener: None,
        };
        run.count_subscriptions();
        run.guarded(Self::announce)?;
        if run.host.options.handle_signals && run.wants(Hook::Terminate) {
            run.listener = Some(Listener::install(&config.signals, config.grace)?);
        }
        Ok(run)
    }

    fn announce(&mut self) -> Result {
        let host = &mut self.host;
        let resumed = host.checkpoints.newest.as_ref().map(|checkpoint| checkpoint.number);
        host.audit.note(
            "open",
            host.position,
            json!({ "pid": std::process::id(), "checkpoint": resumed }),
        )?;
        for plugin in &mut self.plugins {
            host.audit.loaded(plugin, host.position)?;
            host.pass_on_notes(plugin)?;
        }
        let (dir, position) = (host.dir.display(), host.position);
        if resumed.is_some() {
            let unit = if host.options.boosting { "round" } else { "epoch" };
            host.options.progress(&format!(
                "resumed {dir} at {unit} {}, step {}",
                position.epoch, position.step
            ));
        } else if host.disk.journal.is_some() {
            host.options.progress(&format!("no checkpoint in {dir}; starting from the beginning"));
        }
        Ok(())
    }
}

fn check_trainer(cast: &Cast, trainer: &dyn Trainer) -> Result {
    for plugin in cast.plugins.iter().filter(|_| !trainer.has_model()) {
        let needed =
            plugin.guest.as_ref().map(|guest| guest.context().needed()).unwrap_or_default();
        if let Some(grant) =
            [Grant::Models, Grant::Hyperparameters].into_iter().find(|&grant| needed.has(grant))
        {
            return Err(Error::Config(format!(
                "plugin `{}` works with {grant}, so the run needs a trainer",
                plugin.name
            )));
        }
    }
    Ok(())
}

/// Moves an earlier run aside if it is not to be resumed, or else carries on its plugins' costs.
fn clear_the_way(cast: &mut Cast, resume: Resume, options: &Options) -> Result {
    let summary = Summary::read(&cast.dir)?;
    let is_resumable = cast.keep().is_some();
    // Changes that no journal records would leave the earlier checkpoints unusable.
    let is_orphaned = !is_resumable && !checkpoint::numbers(&cast.dir)?.is_empty();
    if resume == Resume::Never || is_orphaned {
        if let Some(place) = move_aside(cast, summary.as_ref())? {
            let why = if resume == Resume::Never {
                "`resume` is \"never\""
            } else {
                "there is no `backup` plugin"
            };
            options.warn(&format!("{why}, so the earlier run was moved to {}", place.display()));
        }
    } else if let Some(summary) = summary.as_ref().filter(|_| is_resumable) {
        for plugin in &mut cast.plugins {
            plugin.earlier_usage =
                summary.plugins.get(&plugin.name).map(|earlier| earlier.usage).unwrap_or_default();
        }
    } else if summary.is_some() {
        options.warn(&format!(
            "{} holds an earlier run, and there is no `backup` plugin to resume it; training \
             starts again, and adds to or replaces its outputs",
            cast.dir.display()
        ));
    }
    Ok(())
}

//! Opening a run folder. Every check comes before the first change to it.

use std::time::Duration;

use serde_json::json;

use super::aside::move_aside;
use super::choose::choose;
use super::{Audit, Cast, Host, Progress, Run, Stage, Weights, Wishes, resume};
use crate::checkpoint::{self, Checkpoints, Identity, States};
use crate::config::{Grant, Resume};
use crate::event::Metrics;
use crate::group::Peers;
use crate::history::MetricLog;
use crate::outputs::Disk;
use crate::process::Birth;
use crate::remote::Mirror;
use crate::status::Summary;
use crate::storage::{Journal, Lease};
use crate::{Config, Error, Options, Result, Trainer};

impl Run {
    /// Starts the plugins and takes the run folder. If it has a checkpoint, this loads the trainer
    /// from it and puts the plugins and their outputs back as they were.
    pub fn open(config: Config, options: Options, trainer: &mut dyn Trainer) -> Result<Self> {
        let peers = Peers::new(&options)?;
        let cast = Cast::assemble(&config, &options);
        let mut cast = peers.together(cast.and_then(|cast| check_trainer(cast, trainer)))?;
        let mut held = None;
        let keep = peers.lead(|| {
            held = Some(take_folder(&mut cast, &config, &options)?);
            Ok(cast.keep())
        })?;
        let own = || Ok((Lease::acquire(&cast.dir, config.takeover, &options)?, None));
        let (lease, mirror) = peers.together(held.map_or_else(own, Ok))?;

        let Options { structure, hyperparameters, .. } = options.clone();
        let identity = Identity { key: config.key.clone(), structure, hyperparameters };
        let mut checkpoints = peers.together(Checkpoints::open(&cast.dir, keep.unwrap_or(0)))?;
        let origin = choose(&mut checkpoints, &peers, &options)?;
        let part = checkpoints.newest.as_ref();
        let stop = peers.lead(|| {
            let Some(part) = part else { return Ok(None) };
            resume::check_identity(&cast, part, &identity, trainer, &options)?;
            Ok(resume::standing_stop(&part.manifest, &cast.plugins))
        })?;
        let restore = |origin| resume::restore(&mut cast, origin, part, trainer, &options);
        peers.together(origin.as_ref().map_or(Ok(()), restore))?;

        let Cast { dir, mut plugins, .. } = cast;
        let rewound = resume::rewind(&dir, &mut checkpoints, &lease, &mut plugins, &options);
        let logs = |journal: Journal| Ok((journal, Audit::open(&dir)?, MetricLog::open(&dir)?));
        let (journal, audit, metric_log) = peers.together(rewound.and_then(logs))?;
        for guest in plugins.iter_mut().filter_map(|plugin| plugin.guest.as_mut()) {
            guest.context_mut().facts.earlier_time = lease.earlier_time();
        }

        let resumed_from = origin.as_ref().map(|origin| origin.position);
        let manifest = checkpoints.newest.as_ref().map(|checkpoint| &checkpoint.manifest);
        let host = Host {
            disk: Disk { lease, journal: keep.map(|_| journal) },
            position: resumed_from.unwrap_or_default(),
            overrides: origin.map(|origin| origin.overrides).unwrap_or_default(),
            epoch_metrics: manifest.map(|manifest| manifest.metrics.clone()).unwrap_or_default(),
            weights: Weights::default(),
            wants_checkpoint: false,
            is_summary_stale: true,
            wishes: Wishes::default(),
            failure: None,
            signal: None,
            dir,
            config,
            options,
            identity,
            mirror,
            audit,
            metric_log,
            checkpoints,
            stop,
            peers,
        };
        let mut run = Self {
            plugins,
            host,
            stage: Stage::Opened,
            metrics: Metrics::default(),
            wanted: 0,
            wanted_by_leader: 0,
            progress: Progress::default(),
            resumed_from,
            last_states: States::new(),
            birth: Birth::here(),
            listener: None,
        };
        run.count_subscriptions();
        run.guarded(|run| {
            let wanted = run.host.peers.lead(|| Ok(run.wanted))?;
            if !run.host.peers.is_leader() {
                (run.wanted, run.wanted_by_leader) = (wanted, wanted);
            }
            run.announce()
        })?;
        Ok(run)
    }

    fn announce(&mut self) -> Result {
        let host = &mut self.host;
        let resumed = self.resumed_from.map(|_| host.checkpoints.last);
        host.audit.note(
            "open",
            host.position,
            json!({ "pid": std::process::id(), "checkpoint": resumed, "in_epoch": host.position.in_epoch }),
        )?;
        for plugin in &mut self.plugins {
            host.audit.loaded(plugin, host.position)?;
            host.pass_on_notes(plugin)?;
        }
        let (dir, position) = (host.place(), host.position);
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

fn check_trainer(cast: Cast, trainer: &dyn Trainer) -> Result<Cast> {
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
    Ok(cast)
}

/// Rank 0's hold on the run, here and in any object store.
fn take_folder(
    cast: &mut Cast,
    config: &Config,
    options: &Options,
) -> Result<(Lease, Option<Mirror>)> {
    if cast.remotes.run.is_none() {
        check_must(cast, config)?;
    }
    // A newer format is refused before even the lease is taken.
    Summary::read(&cast.dir)?;
    let lease = Lease::acquire(&cast.dir, config.takeover, options)?;
    let fetched = cast.remotes.fetch(&cast.dir, &lease, options)?;
    check_must(cast, config)?;
    clear_the_way(cast, config.resume, &lease, options)?;
    Ok((lease, fetched.start(config.store_timeout, options)?))
}

fn check_must(cast: &Cast, config: &Config) -> Result {
    let lack = match config.resume {
        Resume::Must if cast.keep().is_none() => "there is no `backup` plugin".into(),
        Resume::Must if checkpoint::numbers(&cast.dir)?.is_empty() => {
            format!("{} has no checkpoint", cast.place)
        }
        _ => return Ok(()),
    };
    Err(Error::Resume(format!("`resume` is \"must\", but {lack}")))
}

/// Moves an earlier run aside if it is not to be resumed, or else carries on its costs.
fn clear_the_way(cast: &mut Cast, resume: Resume, lease: &Lease, options: &Options) -> Result {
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
        lease.carry_on(Duration::try_from_secs_f64(summary.seconds).unwrap_or_default());
        for plugin in &mut cast.plugins {
            plugin.earlier_usage =
                summary.plugins.get(&plugin.name).map(|earlier| earlier.usage).unwrap_or_default();
        }
    } else if summary.is_some() {
        options.warn(&format!(
            "{} holds an earlier run, and there is no `backup` plugin to resume it; training \
             starts again, and adds to or replaces its outputs",
            cast.place
        ));
    }
    Ok(())
}

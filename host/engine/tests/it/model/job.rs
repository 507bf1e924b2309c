//! A training job whose every detail is a parameter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callbox_core::data::Chunk;
use callbox_core::{
    Best, Error, Group, Map, Position, Result, Snapshot, Stop, Trainer, TrainerError, Value, Writer,
};
use callbox_engine::{Attempt, Event};
use callbox_store::folder::{Layout, Summary};
use callbox_test_kit::large::{Large, Mode};
use callbox_test_kit::ranks::on_ranks;
use callbox_test_kit::tree;

use super::slow_disk::SlowDisk;
use crate::closures::Launch;
use crate::plugins;

#[derive(Debug, Clone)]
pub struct Job {
    pub ranks: usize,
    pub sync_every: u64,
    pub epoch_lengths: Vec<u64>,
    pub style: Loop,
    /// The validation loss goes round these, by step.
    pub losses: Vec<u8>,
    pub resume_every: u64,
    pub evaluate_every: u64,
    /// 0 is at each epoch's end.
    pub backup_steps: u64,
    pub export_steps: u64,
    pub patience: u64,
    pub max_steps: Option<u64>,
    /// The step whose training loss is NaN.
    pub nan_at: Option<u64>,
    /// Whether a NaN is answered with a rollback.
    pub heals: bool,
    pub mode: Mode,
    /// How many steps a background write lasts, unless the host waits for it.
    pub steps_per_write: u64,
    pub keep_every: Option<u32>,
}

/// How the loop looks for a stop.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loop {
    /// Before each batch, as Python's `run.batches` does.
    AsksFirst,
    /// After each batch.
    Breaks,
    /// After each batch, having said how long the first epoch is.
    StatesLength,
    /// Between epochs only.
    FinishesEpochs,
}

#[derive(Debug, Clone, Copy)]
pub struct Interruption {
    pub mishap: Mishap,
    /// How many chances for it this attempt lets go by.
    pub at: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mishap {
    Kill,
    OneRankDies,
    Preemption,
    SaveFails,
    PluginFails,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    ranks: Vec<RankOutcome>,
    files: BTreeMap<PathBuf, Option<Vec<u8>>>,
    /// Each plugin's models, and whether it has marked them as best.
    models: Vec<(String, bool)>,
}

#[derive(Debug, PartialEq)]
struct RankOutcome {
    position: Position,
    stop: Option<Stop>,
    best: Option<(String, Best)>,
    states: Vec<(String, Map)>,
    weights: Vec<u8>,
}

/// Each update records the learning rate, so a rate that is set a step late shows in the weights.
struct Learner {
    model: Large,
    rate: f64,
    saves_left: Option<u64>,
}

impl Learner {
    fn count_save(&mut self) -> Result<(), TrainerError> {
        self.saves_left = self.saves_left.map(|left| left.wrapping_sub(1));
        if self.saves_left == Some(u64::MAX) {
            return Err(std::io::Error::other("the disk is full").into());
        }
        Ok(())
    }
}

impl Trainer for Learner {
    fn save(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.model.save(folder)?;
        self.count_save()
    }

    fn save_later(&mut self, folder: &Path) -> Result<Writer, TrainerError> {
        let (write, outcome) = (self.model.save_later(folder)?, self.count_save());
        Ok(Box::new(|| write().and(outcome)))
    }

    fn saves_in_parts(&self) -> Result<bool, TrainerError> {
        self.model.saves_in_parts()
    }

    fn load(&mut self, folder: &Path) -> Result<(), TrainerError> {
        self.model.load(folder)
    }

    fn snapshot(&mut self) -> Result<Snapshot, TrainerError> {
        self.model.snapshot()
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Result<(), TrainerError> {
        self.model.restore(snapshot)
    }

    fn write_held(&mut self, snapshot: &Snapshot, folder: &Path) -> Result<Writer, TrainerError> {
        self.model.write_held(snapshot, folder)
    }

    fn read_held(&mut self, folder: &Path) -> Result<Snapshot, TrainerError> {
        self.model.read_held(folder)
    }

    fn get(&mut self, _: &str) -> Result<Value, TrainerError> {
        Ok(self.rate.into())
    }

    fn set(&mut self, _: &str, rate: &Value) -> Result<(), TrainerError> {
        self.rate = rate.as_f64().unwrap();
        Ok(())
    }
}

/// Counts down to one kind of mishap.
struct Fuse(Option<Interruption>);

impl Fuse {
    fn blows(&mut self, mishap: Mishap) -> bool {
        let Some(fuse) = self.0.as_mut().filter(|fuse| fuse.mishap == mishap) else { return false };
        fuse.at = fuse.at.wrapping_sub(1);
        fuse.at == u64::MAX
    }

    fn check(&mut self, is_last_rank: bool) -> Result {
        let dies = self.blows(Mishap::Kill) || (is_last_rank && self.blows(Mishap::OneRankDies));
        if dies {
            SlowDisk::die();
            return Err(Error::Interrupted);
        }
        Ok(())
    }
}

impl Job {
    pub fn attempt(
        &self,
        root: &Path,
        interruption: Option<Interruption>,
    ) -> Result<Outcome, String> {
        let dir = root.canonicalize().unwrap().join("run");
        let ranks = on_ranks(self.ranks, |group| {
            let outcome = self.train(&dir, group, interruption);
            // A write that the run has given up must not wait for ever.
            SlowDisk::die();
            outcome
        });
        let ranks =
            ranks.into_iter().collect::<Result<_, _>>().map_err(|error| error.to_string())?;
        let summary = Summary::read(&Layout::new(dir.clone())).unwrap().unwrap();
        let models = summary.plugins.values().flat_map(|plugin| &plugin.models);
        let models = models.map(|model| (model.name.to_string(), model.best)).collect();
        Ok(Outcome { ranks, files: tree(&dir), models })
    }

    fn launch(&self, dir: &Path, interruption: Option<Interruption>) -> Launch {
        let failing = interruption.filter(|each| each.mishap == Mishap::PluginFails);
        let mut backup = plugins::backup(self.backup_steps);
        if self.mode.background {
            backup.declared.background = callbox_core::plugin::Background::Always;
        }
        backup.declared.keep_every = self.keep_every;
        let plugins = vec![
            ("stop", plugins::early_stop(self.patience)),
            ("backup", backup),
            ("plateau", plugins::plateau()),
            ("guard", plugins::guard(self.max_steps, self.heals)),
            ("best", plugins::best_model("val_loss")),
            ("export", plugins::export(self.export_steps)),
            ("rows", plugins::shards()),
            ("log", plugins::log(failing.map(|each| each.at % 4))),
        ];
        Launch { sync_every: self.sync_every, ..Launch::new(dir, plugins) }
    }

    fn train(
        &self,
        dir: &Path,
        group: Arc<dyn Group>,
        interruption: Option<Interruption>,
    ) -> Result<RankOutcome> {
        let (rank, mut launch) = (group.rank() as usize, self.launch(dir, interruption));
        launch.options.group = Some(group);
        let mut model = Large::new(self.mode, rank as u32);
        if self.mode.background {
            model.disk = SlowDisk::install();
            launch.options.wait = SlowDisk::wait;
        }
        let failing = interruption.filter(|each| each.mishap == Mishap::SaveFails);
        let learner = &mut Learner { model, rate: 128.0, saves_left: failing.map(|each| each.at) };
        let (mut fuse, is_last_rank) = (Fuse(interruption), rank + 1 == self.ranks);

        let mut run = launch.open(learner)?;
        let stated = (self.style == Loop::StatesLength).then(|| self.epoch_lengths[0]);
        run.progress_mut().declare_lengths(None, stated);
        run.handle(Event::TrainBegin, learner)?;
        while let Some(&length) = self.epoch_lengths.get(run.progress().position().epoch as usize)
            && !run.progress().should_stop()
        {
            let epoch = run.progress().position().epoch;
            run.handle(Event::EpochBegin, learner)?;
            for batch in run.progress().position().batch..stated.unwrap_or(length) {
                if self.style == Loop::AsksFirst && !run.progress_mut().next_batch() {
                    break;
                }
                fuse.check(is_last_rank)?;
                self.train_batch(&mut run, learner, rank)?;
                fuse.check(is_last_rank)?;
                if (batch + 1).is_multiple_of(self.resume_every) {
                    run.handle(Event::ResumePoint, learner)?;
                    if fuse.blows(Mishap::Preemption) {
                        return run.handle(Event::Terminate, learner).and(Err(Error::Interrupted));
                    }
                }
                let may_break = matches!(self.style, Loop::Breaks | Loop::StatesLength);
                if may_break && run.progress().should_stop() {
                    break;
                }
            }
            if self.style == Loop::AsksFirst {
                run.progress_mut().end_batches();
            }
            fuse.check(is_last_rank)?;
            let metrics = &[("val_loss", self.validation_loss(&run))];
            run.handle(Event::EpochEnd { metrics, is_resume_point: true }, learner)?;
            if run.progress().position().epoch == epoch {
                break;
            }
        }
        fuse.check(is_last_rank)?;
        run.end(learner)?;
        Ok(RankOutcome {
            position: run.progress().position(),
            stop: run.progress().stop().cloned(),
            best: run.best(),
            states: run.states()?.into_iter().collect(),
            weights: learner.model.toy.weights.clone(),
        })
    }

    fn train_batch(&self, run: &mut Attempt, learner: &mut Learner, rank: usize) -> Result {
        let step = run.progress().position().step + 1;
        learner.model.learn(step as u8);
        learner.model.learn(learner.rate as u8);
        SlowDisk::note_step(self.steps_per_write);
        let metrics = &[("loss", if self.nan_at == Some(step) { f64::NAN } else { 1.0 })];
        run.end_iteration(step, metrics, learner)?;
        // Each rank has data on steps of its own.
        if step.is_multiple_of(rank as u64 + 1) {
            let mut chunks = std::iter::once(Ok(Chunk { rows: 1, columns: Vec::new() }));
            run.handle(Event::Records(&mut chunks), learner)?;
        }
        if step.is_multiple_of(self.evaluate_every) {
            run.handle(Event::EvaluationEnd(&[("val_loss", self.validation_loss(run))]), learner)?;
        }
        Ok(())
    }

    fn validation_loss(&self, run: &Attempt) -> f64 {
        self.losses[run.progress().position().step as usize % self.losses.len()].into()
    }
}

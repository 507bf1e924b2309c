//! A training job whose every detail is a parameter.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use callbox::{
    Config, Group, Map, Position, Run, Snapshot, Status, Stop, Trainer, TrainerError, Value, Writer,
};
use callbox_tests::fixture::Fixture;
use callbox_tests::large::{Large, Mode};
use callbox_tests::ranks::on_ranks;
use callbox_tests::{quiet, tree};
use serde_json::json;

use super::slow_disk::SlowDisk;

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
    best_model: Option<PathBuf>,
    exports: usize,
}

#[derive(Debug, PartialEq)]
struct RankOutcome {
    position: Position,
    stop: Option<Stop>,
    states: Vec<(String, Map)>,
    weights: Vec<u8>,
}

/// A plugin that logs each epoch, and then the same one failing in each of the first epochs.
static SCRIBES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let write = |fails_in: i64| {
        let body = format!(
            "(i64.store8 (i32.const 8) (local.get $epoch)) (call $append {{epochs}} (i32.const 8) (i32.const 1) {{}})
             (if (i64.eq (local.get $epoch) (i64.const {fails_in})) (then (unreachable)))"
        );
        Fixture::new(&body)
            .write(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("scribe{fails_in}.wasm")))
    };
    (-1..4).map(write).collect()
});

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

    fn check(&mut self, is_last_rank: bool) -> callbox::Result {
        let dies = self.blows(Mishap::Kill) || (is_last_rank && self.blows(Mishap::OneRankDies));
        if dies {
            SlowDisk::die();
            return Err(callbox::Error::Interrupted);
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
        let status = Status::read(&dir).unwrap();
        let files = tree(&dir);
        Ok(Outcome {
            ranks,
            files,
            best_model: status.best_model.map(|path| path.strip_prefix(&dir).unwrap().into()),
            exports: status.plugins.iter().map(|plugin| plugin.models.len()).sum(),
        })
    }

    fn config(&self, dir: &Path, interruption: Option<Interruption>) -> Config {
        let failing = interruption.filter(|each| each.mishap == Mishap::PluginFails);
        let plugins = json!({
            "stop": { "use": "early-stop", "patience": self.patience, "restore_best": true },
            "backup": { "use": "backup", "every_steps": (self.backup_steps > 0).then_some(self.backup_steps),
                "background": self.mode.background, "keep_every": self.keep_every },
            "plateau": { "use": "plateau", "patience": 1, "factor": 0.5 },
            "guard": { "use": "guard", "max_steps": self.max_steps, "non_finite": "loss" },
            "best": { "use": "best-model" },
            "export": { "use": "export", "max_to_keep": 2, "every_steps": self.export_steps },
            "log": { "use": "log", "file": "metrics.csv", "print": false },
            "rows": { "use": "tfrecord", "shard_rows": 3, "sandbox": { "every_rank": true } },
            "scribe": { "use": SCRIBES[failing.map_or(0, |each| 1 + each.at as usize % 4)] },
        });
        let config = json!({ "dir": dir, "sync_every": self.sync_every, "plugins": plugins });
        Config::from_json(&config.to_string()).unwrap()
    }

    fn train(
        &self,
        dir: &Path,
        group: Arc<dyn Group>,
        interruption: Option<Interruption>,
    ) -> callbox::Result<RankOutcome> {
        let (rank, mut options) = (group.rank() as usize, quiet());
        options.group = Some(group);
        let mut model = Large::new(self.mode, rank as u32);
        if self.mode.background {
            model.disk = SlowDisk::install();
            options.wait = SlowDisk::wait;
        }
        let failing = interruption.filter(|each| each.mishap == Mishap::SaveFails);
        let learner = &mut Learner { model, rate: 128.0, saves_left: failing.map(|each| each.at) };
        let (mut fuse, is_last_rank) = (Fuse(interruption), rank + 1 == self.ranks);

        let mut run = Run::open(self.config(dir, interruption), options, learner)?;
        run.train_begin(
            learner,
            None,
            (self.style == Loop::StatesLength).then(|| self.epoch_lengths[0]),
        )?;
        while let Some(&length) = self.epoch_lengths.get(run.position().epoch as usize)
            && !run.should_stop()
        {
            let length =
                if self.style == Loop::StatesLength { self.epoch_lengths[0] } else { length };
            let epoch = run.position().epoch;
            run.epoch_begin(learner)?;
            for batch in run.position().batch..length {
                if self.style == Loop::AsksFirst && !run.next_batch() {
                    break;
                }
                fuse.check(is_last_rank)?;
                self.train_batch(&mut run, learner, rank)?;
                fuse.check(is_last_rank)?;
                if (batch + 1).is_multiple_of(self.resume_every) {
                    run.resume_point(learner)?;
                    if fuse.blows(Mishap::Preemption) {
                        return run.terminate(learner).and(Err(callbox::Error::Interrupted));
                    }
                }
                if matches!(self.style, Loop::Breaks | Loop::StatesLength) && run.should_stop() {
                    break;
                }
            }
            if self.style == Loop::AsksFirst {
                run.end_batches();
            }
            // A rank that only looks at the stop, to print it, must change nothing.
            if interruption.is_some() && rank == 1 {
                run.should_stop();
            }
            fuse.check(is_last_rank)?;
            run.epoch_end(learner, &[("val_loss", self.validation_loss(&run))])?;
            if run.position().epoch == epoch {
                break;
            }
        }
        fuse.check(is_last_rank)?;
        run.train_end(learner)?;
        let (position, stop) = (run.position(), run.stop().cloned());
        Ok(RankOutcome {
            position,
            stop,
            states: run.state()?.into_iter().collect(),
            weights: learner.model.toy.weights.clone(),
        })
    }

    fn train_batch(&self, run: &mut Run, learner: &mut Learner, rank: usize) -> callbox::Result {
        let step = run.position().step + 1;
        learner.model.learn(step as u8);
        learner.model.learn(learner.rate as u8);
        SlowDisk::note_step(self.steps_per_write);
        run.iteration_end(
            learner,
            &[("loss", if self.nan_at == Some(step) { f64::NAN } else { 1.0 })],
        )?;
        // Each rank has data on steps of its own.
        if step.is_multiple_of(rank as u64 + 1) {
            let ids: ArrayRef = Arc::new(Int64Array::from(vec![step as i64]));
            run.write_records(learner, &RecordBatch::try_from_iter([("id", ids)]).unwrap())?;
        }
        if step.is_multiple_of(self.evaluate_every) {
            run.evaluation_end(learner, &[("val_loss", self.validation_loss(run))])?;
        }
        Ok(())
    }

    fn validation_loss(&self, run: &Run) -> f64 {
        self.losses[run.position().step as usize % self.losses.len()].into()
    }
}

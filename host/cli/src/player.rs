//! Plays a metrics log into a run, in place of a trainer.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use anyhow::Result;
use callbox::{Config, Decision, Map, Options, Run};

use crate::metric_log::{Event, Kind};
use crate::stand_in::{FakeModel, StandIn};

/// How a log is to be played.
#[derive(clap::Args)]
pub struct Flags {
    /// Take epochs to be boosting rounds
    #[arg(long)]
    boosting: bool,
    /// The learning rate that plugins see at first
    #[arg(long, value_name = "RATE", default_value_t = 0.001)]
    learning_rate: f64,
}

pub struct Player {
    pub run: Run,
    pub trainer: StandIn,
    decisions: Receiver<Decision>,
}

impl Player {
    pub fn open(
        config: Config,
        mut options: Options,
        flags: &Flags,
        log: &[Event],
        model: Option<FakeModel>,
    ) -> Result<Self> {
        let (sender, decisions) = channel();
        options.observe = Some(Arc::new(move |decision| drop(sender.send(decision))));
        options.boosting = flags.boosting;
        // Keeps a replay from resuming a real run, and the other way round.
        options.structure = Some("a replay's stand-in".into());
        let hyperparameters = Map::from([("learning_rate".into(), flags.learning_rate.into())]);
        let mut trainer = StandIn { hyperparameters, model, seen: Vec::new(), last_change: None };
        let mut run = Run::open(config, options, &mut trainer)?;
        trainer.go_to(run.position().step);
        let epochs = log.iter().filter(|event| event.kind == Kind::Epoch).count() as u64;
        // What a resume has put back is no plugin's doing.
        trainer.last_change = None;
        run.train_begin(&mut trainer, Some(epochs).filter(|&epochs| epochs > 0), None)?;
        Ok(Self { run, trainer, decisions })
    }

    /// Plays one event, and marks a resume point after it.
    pub fn play(&mut self, event: &Event) -> Result<()> {
        let (run, trainer) = (&mut self.run, &mut self.trainer);
        let metrics: Vec<_> =
            event.metrics.iter().map(|(name, value)| (name.as_str(), *value)).collect();
        run.epoch_begin(trainer)?;
        run.iteration_begin(trainer)?;
        trainer.go_to(event.step);
        run.iteration_end_at(trainer, event.step, &metrics)?;
        match event.kind {
            Kind::Iteration => {}
            Kind::Evaluation => run.evaluation_end(trainer, &metrics)?,
            Kind::Epoch => run.epoch_end(trainer, &metrics)?,
        }
        Ok(run.resume_point(trainer)?)
    }

    pub fn checkpoint(&mut self) -> Result<()> {
        Ok(self.run.checkpoint(&mut self.trainer)?)
    }

    pub fn finish(&mut self) -> Result<()> {
        Ok(self.run.train_end(&mut self.trainer)?)
    }

    /// Those made since the last call.
    pub fn decisions(&self) -> Vec<Decision> {
        self.decisions.try_iter().collect()
    }
}

/// Hides the host's news of a scratch folder. Warnings and plugins' messages still show.
pub fn hushed(mut options: Options) -> Options {
    let report = options.report.clone();
    options.report = Arc::new(move |level, message| {
        if level != callbox::Level::Progress {
            report(level, message);
        }
    });
    options
}

//! Runs a plugin natively, against a fake host, for unit tests.

pub(crate) mod host;

use crate::driver::{Driver, Instance};
use crate::{Column, Hook, Plugin, Result, Run, Value};
pub use host::Request;
use host::{FAKE, Fake};

/// One plugin in a pretend run, with every grant and a learning rate of 0.1.
///
/// Each event returns the requests that it caused. Files and models are kept in memory.
pub struct Harness<P: Plugin> {
    driver: Driver<P>,
    fake: Fake,
    epoch: u64,
    step: u64,
}

impl<P: Plugin> Harness<P> {
    /// Configures the plugin and begins training.
    pub fn new(settings: &[(&str, Value)]) -> Result<Self> {
        let mut harness =
            Self { driver: Driver::default(), fake: Fake::new(settings), epoch: 0, step: 0 };
        harness.start()?;
        Ok(harness)
    }

    /// The plugin's state.
    pub fn state(&self) -> &P::State {
        &self.driver.state
    }

    /// Replaces the plugin with a new one restored from its snapshot, as a resume does.
    pub fn resume(&mut self) -> Result {
        self.enter(|driver| {
            driver.snapshot();
            Ok(())
        })?;
        self.driver = Driver::default();
        self.fake.resumed = true;
        self.start()
    }

    /// Ends an iteration.
    pub fn iteration_end(&mut self, metrics: &[(&str, f64)]) -> Result<Vec<Request>> {
        self.step += 1;
        self.fake.batch += 1;
        self.call(Hook::IterationEnd, self.step, metrics)
    }

    /// Reports an evaluation.
    pub fn evaluation_end(&mut self, metrics: &[(&str, f64)]) -> Result<Vec<Request>> {
        self.call(Hook::EvaluationEnd, 0, metrics)
    }

    /// Ends an epoch, whose metrics are also an evaluation.
    pub fn epoch_end(&mut self, metrics: &[(&str, f64)]) -> Result<Vec<Request>> {
        let mut requests =
            if metrics.is_empty() { Vec::new() } else { self.evaluation_end(metrics)? };
        requests.extend(self.call(Hook::EpochEnd, self.epoch + 1, metrics)?);
        (self.epoch, self.fake.batch) = (self.epoch + 1, 0);
        Ok(requests)
    }

    /// Sends a record batch.
    pub fn records(&mut self, rows: usize, columns: &[Column]) -> Result<Vec<Request>> {
        let run = Run::at(self.epoch, self.step);
        self.fake.columns = columns.to_vec();
        self.enter(|driver| driver.records(&run, rows, columns))
    }

    /// Announces a named event.
    pub fn event(&mut self, name: &str, values: Value) -> Result<Vec<Request>> {
        if !self.fake.watched.contains(name) {
            return Ok(Vec::new());
        }
        self.fake.event = Some((name.into(), values));
        self.call(Hook::Event, 0, &[])
    }

    /// Stands in for the trainer. `answer` takes a question's topic, such as `predict`, and its
    /// argument, as the host's `Topic` describes them.
    pub fn answer_with(&mut self, answer: impl FnMut(&str, Value) -> Result<Value> + 'static) {
        self.fake.answerer = Some(Box::new(answer));
    }

    /// Announces a preemption.
    pub fn terminate(&mut self) -> Result<Vec<Request>> {
        self.call(Hook::Terminate, 0, &[])
    }

    /// Ends training.
    pub fn train_end(&mut self) -> Result<Vec<Request>> {
        self.call(Hook::TrainEnd, 0, &[])
    }

    fn start(&mut self) -> Result {
        let resumed = self.fake.resumed;
        self.enter(|driver| {
            driver.describe();
            FAKE.with_borrow(Fake::check_settings)?;
            driver.configure()?;
            if resumed { driver.restore() } else { Ok(()) }
        })?;
        self.fake.is_unaware_of_resume = resumed;
        let begun = self.call(Hook::TrainBegin, 0, &[]);
        self.fake.is_unaware_of_resume = false;
        begun.map(drop)
    }

    fn call(&mut self, hook: Hook, count: u64, metrics: &[(&str, f64)]) -> Result<Vec<Request>> {
        let every = self.fake.subscriptions.get(hook.name()).copied().unwrap_or(0);
        if every == 0 || !count.is_multiple_of(every) {
            return Ok(Vec::new());
        }
        self.fake.metrics = metrics.iter().map(|&(name, value)| (name.into(), value)).collect();
        let run = Run::at(self.epoch, self.step);
        self.enter(|driver| driver.call(hook, &run))
    }

    fn enter(&mut self, call: impl FnOnce(&mut Driver<P>) -> Result) -> Result<Vec<Request>> {
        FAKE.set(std::mem::take(&mut self.fake));
        let result = call(&mut self.driver);
        self.fake = FAKE.take();
        let requests = std::mem::take(&mut self.fake.requests);
        result?;
        requests.iter().for_each(|request| self.fake.carry_out(request));
        Ok(requests)
    }
}

//! The host, as a hook sees it.

use crate::{
    Evaluation, Files, Hyperparameters, Media, Model, Models, Records, Result, Tracker, Value, host,
};

/// Where training is, and what a hook can ask of it.
///
/// Whatever changes something is a request: the host carries it out after the hook has returned,
/// and only if the hook succeeded.
#[non_exhaustive]
pub struct Run {
    /// The current epoch, from 0.
    pub epoch: u64,
    /// The number of iterations finished.
    pub step: u64,
    /// The plugin's own folder.
    pub files: Files,
    /// TFRecord files in that folder.
    pub records: Records,
    /// The models that the plugin keeps.
    pub models: Models,
    /// The trainer's hyperparameters.
    pub hyperparameters: Hyperparameters,
    /// The experiment tracker.
    pub tracker: Tracker,
    /// The model that is being trained.
    pub model: Model,
    /// Pictures and texts.
    pub media: Media,
}

impl Run {
    pub(crate) fn at(epoch: u64, step: u64) -> Self {
        Self {
            epoch,
            step,
            files: Files,
            records: Records,
            models: Models,
            hyperparameters: Hyperparameters,
            tracker: Tracker,
            model: Model,
            media: Media,
        }
    }

    /// One metric of this event.
    pub fn metric(&self, name: &str) -> Option<f64> {
        host::metrics::get(name)
    }

    /// All the metrics of this event, in the framework's order.
    pub fn metrics(&self) -> Vec<(String, f64)> {
        host::metrics::all()
    }

    /// Adds a metric to this event, for the later plugins, the logs and the trainer.
    pub fn add_metric(&self, name: &str, value: f64) -> Result {
        Ok(host::metrics::add(name, value)?)
    }

    /// The name and values of the event that [`crate::Plugin::event`] is called for.
    pub fn event(&self) -> (String, Value) {
        (host::events::name(), Value::assemble(host::events::values()))
    }

    /// A plain fact that the trainer offers, such as a framework's own settings.
    pub fn fact(&self, name: &str) -> Result<Option<Value>> {
        Ok(host::run::fact(name)?.map(Value::assemble))
    }

    /// Asks training to stop.
    pub fn stop(&self, reason: &str) -> Result {
        Ok(host::stop::request(reason)?)
    }

    /// Asks training to stop because the weights have gone bad. They go into no checkpoint, so a
    /// relaunch goes on from earlier ones.
    pub fn abort(&self, reason: &str) -> Result {
        Ok(host::stop::abort(reason)?)
    }

    /// Reports the best evaluation so far, or with `None` takes back the last report. Readers show
    /// it, and a booster's model predicts with its round.
    pub fn report_best(&self, best: Option<&Evaluation>) -> Result {
        Ok(host::best::report(best)?)
    }

    /// Asks for a checkpoint at the next exact resume point.
    pub fn checkpoint(&self) -> Result {
        Ok(host::checkpoints::request()?)
    }

    /// Has the trainer compute a collection, such as `weights`, from at most `rows` examples, and
    /// send it to [`crate::Plugin::tensors`].
    pub fn collect(&self, collection: &str, rows: u32) -> Result {
        Ok(host::collections::request(collection, rows)?)
    }

    /// The same, but the user is not warned if the trainer lacks it.
    pub fn collect_if_any(&self, collection: &str, rows: u32) -> Result {
        Ok(host::collections::request_if_any(collection, rows)?)
    }

    /// Tells the user something.
    pub fn info(&self, message: &str) {
        host::log::info(message);
    }

    /// Warns the user.
    pub fn warn(&self, message: &str) {
        host::log::warn(message);
    }

    /// This plugin's name in the config.
    pub fn name(&self) -> String {
        host::run::name()
    }

    /// Whether epochs are boosting rounds.
    pub fn boosting(&self) -> bool {
        host::run::boosting()
    }

    /// Whether the state came from a checkpoint.
    pub fn resumed(&self) -> bool {
        host::run::resumed()
    }

    /// The number of iterations finished in the current epoch.
    pub fn batch(&self) -> u64 {
        host::run::batch()
    }

    /// The number of epochs that the trainer means to run, if it said.
    pub fn epochs(&self) -> Option<u64> {
        host::run::epochs()
    }

    /// The number of steps in an epoch, if the trainer said.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        host::run::steps_per_epoch()
    }

    /// This process's place among those that train together, from 0.
    pub fn rank(&self) -> u32 {
        host::run::rank()
    }

    /// The number of processes that train together.
    pub fn ranks(&self) -> u32 {
        host::run::ranks()
    }

    /// Seconds since this attempt began, to the millisecond.
    pub fn elapsed(&self) -> f64 {
        host::run::elapsed()
    }

    /// Seconds that all attempts have taken. A resume does not roll this back.
    pub fn total_elapsed(&self) -> f64 {
        host::run::total_elapsed()
    }

    /// Seconds since 1970, to the millisecond.
    pub fn now(&self) -> f64 {
        host::run::now()
    }
}

//! The `best-model` plugin.

use callbox_plugin::{
    Form, Grant, Monitor, Plugin, Result, Run, Settings, Setup, State, Watch, bail, plugin,
};

/// Saves the model each time that a metric improves, in place of the last one.
#[derive(Settings)]
pub struct BestModel {
    #[flatten]
    monitor: Monitor,
    /// The smallest change that counts as a gain.
    #[default(0.0)]
    min_delta: f64,
    /// The model's folder.
    #[default("best")]
    name: String,
    /// Whether it is for training on, or for serving.
    #[default(Form::Resumable)]
    form: Form,
}

#[derive(Default, State)]
pub struct Best {
    best: Option<f64>,
    best_epoch: Option<u64>,
    best_step: Option<u64>,
    #[flatten]
    watch: Watch,
}

#[plugin]
impl Plugin for BestModel {
    type State = Best;

    const NEEDS: &[Grant] = &[Grant::Models];

    fn configure(&mut self, setup: &Setup) -> Result {
        if !self.min_delta.is_finite() {
            bail!("`min_delta` must be finite");
        }
        setup.check_model("name", &self.name)?;
        self.monitor.configure(setup)
    }

    fn evaluation_end(&self, state: &mut Best, run: &Run) -> Result {
        let Some(reading) = self.monitor.read(&mut state.watch, run)? else { return Ok(()) };
        if reading.first && state.best.take().is_some() {
            run.report_best(None)?;
        }
        if !reading.direction.improves(reading.value, state.best, self.min_delta.abs()) {
            return Ok(());
        }
        (state.best, state.best_epoch, state.best_step) =
            (Some(reading.value), Some(run.epoch), Some(run.step));
        run.report_best(Some(&reading.as_best(run)))?;
        run.models.save(&self.name, self.form)?;
        run.models.mark_best(&self.name)
    }

    fn train_end(&self, state: &mut Best, run: &Run) -> Result {
        self.monitor.finish(&state.watch, run)
    }
}

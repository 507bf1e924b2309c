//! The `early-stop` plugin.

use callbox_plugin::{
    Form, Grant, Monitor, Plugin, Reading, Result, Run, Settings, Setup, State, Watch, bail, plugin,
};

/// Stops training when a metric has stopped improving.
#[derive(Settings)]
pub struct EarlyStop {
    #[flatten]
    monitor: Monitor,
    /// How many evaluations without a gain end training. By default 0, but boosting needs a number.
    patience: Option<u64>,
    /// The smallest change that counts as a gain.
    #[default(0.0)]
    min_delta: f64,
    /// A value that the metric must beat. Until it does, a gain does not reset the patience counter.
    baseline: Option<f64>,
    /// Evaluations in earlier epochs are ignored.
    #[default(0)]
    start_from_epoch: u64,
    /// At the end, put the best weights back in the trainer and save them as `best`.
    #[default(false)]
    restore_best: bool,
}

#[derive(Default, State)]
pub struct Progress {
    best: Option<f64>,
    best_epoch: Option<u64>,
    best_step: Option<u64>,
    wait: u64,
    /// Whether the held weights are the best: `restore_best` may have been off at the time.
    best_held: bool,
    #[flatten]
    watch: Watch,
}

#[plugin]
impl Plugin for EarlyStop {
    type State = Progress;

    const NEEDS: &[Grant] = &[Grant::Stop];

    fn configure(&mut self, setup: &Setup) -> Result {
        if !self.min_delta.is_finite() || self.baseline.is_some_and(f64::is_nan) {
            bail!("`min_delta` must be finite, and `baseline` cannot be NaN");
        }
        if self.patience.is_none() && setup.boosting() {
            bail!(
                "`patience` must be given when boosting, or the first round without a gain would \
                 end training; 50 rounds is a common choice"
            );
        }
        self.min_delta = self.min_delta.abs();
        if self.restore_best {
            setup.need(Grant::Models);
        }
        self.monitor.configure(setup)
    }

    fn evaluation_end(&self, state: &mut Progress, run: &Run) -> Result {
        let Some(reading) = self.monitor.read(&mut state.watch, run)? else { return Ok(()) };
        let Reading { ref metric, value, direction, first, .. } = reading;
        if first {
            if state.best.is_some() {
                run.report_best(None)?;
            }
            *state = Progress { watch: std::mem::take(&mut state.watch), ..Progress::default() };
        }
        if run.epoch < self.start_from_epoch {
            return Ok(());
        }
        state.wait += 1;
        if direction.improves(value, state.best, self.min_delta) {
            (state.best, state.best_epoch, state.best_step) =
                (Some(value), Some(run.epoch), Some(run.step));
            if self.baseline.is_none_or(|baseline| direction.beats(value, baseline, self.min_delta))
            {
                state.wait = 0;
            }
            run.report_best(Some(&reading.as_best(run)))?;
            state.best_held = self.restore_best;
            if self.restore_best {
                run.models.hold()?;
            }
        // As in Keras, the very first evaluation never stops training.
        } else if state.wait >= self.patience.unwrap_or(0) && !(first && run.epoch == 0) {
            run.stop(&match state.best.zip(state.best_epoch) {
                Some((best, epoch)) => {
                    let unit = if run.boosting() { "round" } else { "epoch" };
                    format!("{metric} has not improved on {} of {unit} {epoch}", best as f32)
                }
                None => format!("{metric} has only been NaN"),
            })?;
        }
        Ok(())
    }

    fn train_end(&self, state: &mut Progress, run: &Run) -> Result {
        self.monitor.finish(&state.watch, run)?;
        if !self.restore_best || state.best.is_none() {
            return Ok(());
        }
        if !state.best_held {
            run.warn("the best weights were not kept: `restore_best` was off at the time");
            return Ok(());
        }
        if !run.models.holding()? {
            run.warn("the best weights were lost with a damaged checkpoint, so the last ones stay");
            return Ok(());
        }
        run.models.restore()?;
        run.models.save("best", Form::Resumable)?;
        run.models.mark_best("best")
    }
}

#[cfg(test)]
mod tests {
    use callbox_plugin::testing::{Harness, Request};

    use super::EarlyStop;

    #[test]
    fn holds_each_best_and_keeps_its_patience_across_resumes() {
        let settings = [("patience", 2.into()), ("restore_best", true.into())];
        let mut harness = Harness::<EarlyStop>::new(&settings).unwrap();
        let stop = Request::Stop("val_loss has not improved on 0.4 of epoch 1".into());
        for (loss, expected) in
            [(0.5, Some(Request::Hold)), (0.4, Some(Request::Hold)), (0.4, None), (0.6, Some(stop))]
        {
            assert_eq!(harness.epoch_end(&[("val_loss", loss)]).unwrap().pop(), expected);
            harness.resume().unwrap();
        }
        assert_eq!(harness.train_end().unwrap()[0], Request::Restore);
    }

    #[test]
    fn counts_a_step_once() {
        let mut harness = Harness::<EarlyStop>::new(&[("patience", 5.into())]).unwrap();
        for _ in 0..3 {
            harness.iteration_end(&[]).unwrap();
            harness.evaluation_end(&[("val_loss", 1.0)]).unwrap();
            harness.epoch_end(&[("val_loss", 1.0)]).unwrap();
        }
        assert_eq!(harness.state().wait, 2);
    }
}

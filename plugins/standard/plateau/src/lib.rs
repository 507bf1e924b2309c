//! The `plateau` plugin.

use callbox_plugin::{
    Grant, Monitor, Plugin, Result, Run, Settings, Setup, State, Watch, bail, plugin,
};

/// Lowers the learning rate when a metric has stopped improving.
#[derive(Settings)]
pub struct Plateau {
    #[flatten]
    monitor: Monitor,
    /// What the rate is multiplied by.
    #[default(0.1)]
    factor: f64,
    /// How many evaluations without a gain lower the rate.
    #[default(10)]
    patience: u64,
    /// The smallest change that counts as a gain.
    #[default(1e-4)]
    min_delta: f64,
    /// How many evaluations pass after a change before patience runs again.
    #[default(0)]
    cooldown: u64,
    /// The rate goes no lower.
    #[default(0.0)]
    min_lr: f64,
}

#[derive(Default, State)]
pub struct Progress {
    best: Option<f64>,
    wait: u64,
    cooldown_left: u64,
    #[flatten]
    watch: Watch,
}

#[plugin]
impl Plugin for Plateau {
    type State = Progress;

    const NEEDS: &[Grant] = &[Grant::Hyperparameters];

    fn configure(&mut self, setup: &Setup) -> Result {
        if !(0.0..1.0).contains(&self.factor) {
            bail!("`factor` must be from 0 to below 1, not {}", self.factor);
        }
        if !self.min_delta.is_finite() || !self.min_lr.is_finite() {
            bail!("`min_delta` and `min_lr` must be finite");
        }
        self.monitor.configure(setup)
    }

    fn evaluation_end(&self, state: &mut Progress, run: &Run) -> Result {
        let Some(reading) = self.monitor.read(&mut state.watch, run)? else { return Ok(()) };
        let Some(rate) = run.hyperparameters.get::<f64>("learning_rate")? else {
            bail!("the trainer has no `learning_rate` to lower");
        };
        if reading.first {
            state.best = None;
        }
        if state.cooldown_left > 0 {
            (state.cooldown_left, state.wait) = (state.cooldown_left - 1, 0);
        }
        if reading.direction.improves(reading.value, state.best, self.min_delta.abs()) {
            (state.best, state.wait) = (Some(reading.value), 0);
        } else if state.cooldown_left == 0 {
            state.wait += 1;
            // Most trainers round the rate to 32 bits, which may leave it a hair above the floor.
            if state.wait >= self.patience && rate as f32 > self.min_lr as f32 {
                let rate = self.min_lr.max(rate * self.factor);
                (state.cooldown_left, state.wait) = (self.cooldown, 0);
                run.info(&format!("epoch {}: the learning rate is now {rate:.3e}", run.epoch));
                run.hyperparameters.set("learning_rate", rate)?;
            }
        }
        Ok(())
    }

    fn train_end(&self, state: &mut Progress, run: &Run) -> Result {
        self.monitor.finish(&state.watch, run)
    }
}

//! Keeping a model that is known to be good, and going back to it.
//!
//! An iteration's loss comes from the weights before its update. So a saved model is on trial until
//! a later loss has vouched for it, and only then takes the place of the last good one.

use callbox_plugin::{Form, Result, Run, State};

#[derive(Default, State)]
pub struct Healing {
    /// The step of the last good model.
    good: Option<u64>,
    /// The step of a newer one that nothing has vouched for yet.
    on_trial: Option<u64>,
    /// The latest step whose weights have given a sound loss.
    sound_through: Option<u64>,
    rollbacks: u64,
}

impl Healing {
    /// Saves the model, unless it is about to be replaced or has been saved at this step.
    pub fn save_model(&mut self, run: &Run) -> Result {
        if run.models.rolling_back()? || self.newest() == Some(run.step) {
            return Ok(());
        }
        run.models.save(&name(run.step), Form::Resumable)?;
        discard(self.on_trial.replace(run.step), run)?;
        self.promote(run)
    }

    /// Whether there is no model yet, or the newest is at least so many steps old.
    pub fn is_older_than(&self, steps: u64, run: &Run) -> bool {
        self.newest().is_none_or(|newest| run.step.saturating_sub(newest) >= steps)
    }

    /// Notes that the weights of a step have given a sound loss.
    pub fn vouch_for(&mut self, step: u64, run: &Run) -> Result {
        self.sound_through = Some(step);
        self.promote(run)
    }

    /// Goes back to the last good model. If there is none, or that has been tried `most` times, it
    /// stops training without saving the bad weights.
    pub fn roll_back(&mut self, finding: &str, most: u64, run: &Run) -> Result {
        let Some(good) = self.good else {
            return run.abort(&format!("{finding}, and there is no good model to go back to yet"));
        };
        if self.rollbacks >= most {
            return run.abort(&format!("{finding}, and `max_rollbacks` ({most}) is spent"));
        }
        self.rollbacks += 1;
        run.warn(&format!(
            "step {}: {finding}; going on with the weights and the optimizer of step {good} \
             (rollback {} of at most {most})",
            run.step, self.rollbacks
        ));
        discard(self.on_trial.take(), run)?;
        run.models.roll_back(&name(good))
    }

    /// Removes the saved models. A relaunch that goes on gets them back with its checkpoint.
    pub fn finish(&mut self, run: &Run) -> Result {
        discard(self.on_trial.take(), run)?;
        discard(self.good.take(), run)
    }

    fn newest(&self) -> Option<u64> {
        self.on_trial.or(self.good)
    }

    fn promote(&mut self, run: &Run) -> Result {
        match self.on_trial.take_if(|step| Some(*step) <= self.sound_through) {
            Some(step) => discard(self.good.replace(step), run),
            None => Ok(()),
        }
    }
}

fn name(step: u64) -> String {
    format!("step-{step}")
}

fn discard(step: Option<u64>, run: &Run) -> Result {
    step.map_or(Ok(()), |step| run.models.remove(&name(step)))
}

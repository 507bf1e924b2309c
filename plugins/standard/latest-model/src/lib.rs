//! The `latest-model` plugin.

use callbox_plugin::{
    Cadence, Form, Grant, Origin, Plugin, Result, Run, Settings, Setup, Timer, plugin,
};

/// Keeps the newest model under one name, also when training ends or is preempted.
#[derive(Settings)]
pub struct LatestModel {
    /// The model's folder.
    #[default("latest")]
    name: String,
    /// Whether it is for training on, or for serving.
    #[default(Form::Resumable)]
    form: Form,
    /// For a trainer that writes one file: `name` is that file, not a folder around it.
    #[default(false)]
    single_file: bool,
    #[flatten]
    cadence: Cadence,
}

#[plugin]
impl Plugin for LatestModel {
    type State = Timer;

    const NEEDS: &[Grant] = &[Grant::Models];

    fn configure(&mut self, setup: &Setup) -> Result {
        setup.check_model("name", &self.name)?;
        self.cadence.configure(setup)
    }

    fn iteration_end(&self, timer: &mut Timer, run: &Run) -> Result {
        if self.cadence.iteration_due(timer, run) { self.save(run) } else { Ok(()) }
    }

    fn epoch_end(&self, timer: &mut Timer, run: &Run) -> Result {
        if self.cadence.epoch_due(timer, run) { self.save(run) } else { Ok(()) }
    }

    fn terminate(&self, _: &mut Timer, run: &Run) -> Result {
        self.save(run)
    }

    fn train_end(&self, _: &mut Timer, run: &Run) -> Result {
        self.save(run)
    }
}

impl LatestModel {
    fn save(&self, run: &Run) -> Result {
        // The model that is there is the last good one.
        if run.models.weights_origin()? == Origin::Aborted {
            Ok(())
        } else if self.single_file {
            run.models.save_file(&self.name, self.form)
        } else {
            run.models.save(&self.name, self.form)
        }
    }
}

//! The `mlflow` plugin.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use callbox_plugin::{
    Choice, Data, Grant, Hook, Plugin, Result, Run, Settings, Setup, State, Value, bail, plugin,
};

/// Logs metrics to MLflow. The host delivers them, and holds the token.
#[derive(Settings)]
pub struct Mlflow {
    /// By default MLFLOW_TRACKING_URI.
    tracking_uri: Option<String>,
    /// Its name. It is made if need be. By default MLflow's variables say, or else "Default".
    experiment: Option<String>,
    /// By default the run folder's name and a random suffix.
    name: Option<String>,
    /// The run to nest this one under: an id, or a name that all trials of a sweep share.
    parent: Option<String>,
    /// Labels for the run.
    tags: Option<BTreeMap<String, Value>>,
    /// A folder whose key.json has an `mlflow_token`. Only the host reads it.
    #[expect(dead_code)]
    key_path: Option<String>,
    /// Also log the metrics of every nth iteration, and plot against the step.
    every_steps: Option<NonZeroU64>,
}

/// What MLflow's one step counts.
#[derive(Clone, Copy, PartialEq, Choice)]
enum Axis {
    Epoch,
    Step,
}

/// A run that evaluates inside its epochs is plotted against the step, and any other against the
/// epoch. Where the trainer does not say which it is, the event after the first evaluation shows.
#[derive(Default, State)]
pub struct Plotting {
    axis: Option<Axis>,
    /// The first evaluation, while it waits for that event.
    held: Option<Evaluation>,
}

#[derive(Default, State)]
struct Evaluation {
    epoch: u64,
    step: u64,
    metrics: BTreeMap<String, f64>,
}

#[plugin]
impl Plugin for Mlflow {
    type State = Plotting;

    const NEEDS: &[Grant] = &[Grant::Tracker];

    fn configure(&mut self, setup: &Setup) -> Result {
        let address = self.tracking_uri.as_deref().and_then(|uri| uri.split_once("://"));
        let authority = address.and_then(|(_, rest)| rest.split('/').next());
        if authority.is_some_and(|authority| authority.contains('@'))
            || address.is_some_and(|(_, rest)| rest.contains('?'))
        {
            bail!(
                "`tracking_uri` cannot hold a user, a password or a query, since a plugin sees \
                 its settings; put such a URL in MLFLOW_TRACKING_URI"
            );
        }
        if self.experiment.as_ref().is_some_and(|name| name.chars().count() > 500) {
            bail!("`experiment` has at most 500 characters");
        }
        setup.subscribe(Hook::IterationEnd, self.every_steps.map_or(0, u64::from));
        setup.watch_event("callbox.image")?;
        setup.watch_event("callbox.text")
    }

    fn train_begin(&self, plotting: &mut Plotting, run: &Run) -> Result {
        let options = [
            ("experiment", self.experiment.to_value()),
            ("name", self.name.to_value()),
            ("parent", self.parent.to_value()),
            ("tags", self.tags.to_value()),
        ];
        run.tracker.open(options.map(|(name, value)| (name.into(), value)).into())?;
        if self.every_steps.is_some() {
            plotting.axis = Some(Axis::Step);
        }
        Ok(())
    }

    fn iteration_end(&self, _: &mut Plotting, run: &Run) -> Result {
        let batch = |(name, value): (String, f64)| (format!("batch/{name}"), value.into());
        let values: Vec<_> = run.metrics().into_iter().map(batch).collect();
        if values.is_empty() { Ok(()) } else { run.tracker.log(values) }
    }

    fn evaluation_end(&self, plotting: &mut Plotting, run: &Run) -> Result {
        let is_inside_epoch =
            run.steps_per_epoch().is_some_and(|steps| (1..steps).contains(&run.batch()));
        if is_inside_epoch || plotting.held.as_ref().is_some_and(|held| held.step != run.step) {
            plotting.decide(Axis::Step, run)?;
        }
        let mut evaluation = plotting.held.take().unwrap_or_default();
        (evaluation.epoch, evaluation.step) = (run.epoch, run.step);
        evaluation.metrics.extend(run.metrics());
        match plotting.axis {
            Some(axis) => evaluation.log(axis, run),
            None => {
                plotting.held = Some(evaluation);
                Ok(())
            }
        }
    }

    fn epoch_end(&self, plotting: &mut Plotting, run: &Run) -> Result {
        match &plotting.held {
            Some(held) if held.step == run.step => plotting.decide(Axis::Epoch, run),
            Some(_) => plotting.decide(Axis::Step, run),
            None => Ok(()),
        }
    }

    fn event(&self, _: &mut Plotting, run: &Run) -> Result {
        let (_, shown) = run.event();
        let name = shown.get("name").and_then(String::from_value).unwrap_or_default();
        run.tracker.log(vec![(name, Value::Map(vec![("$media".into(), shown)]))])
    }

    fn train_end(&self, plotting: &mut Plotting, run: &Run) -> Result {
        plotting.decide(Axis::Step, run)?;
        run.tracker.finish()
    }
}

impl Plotting {
    /// An axis that has been chosen stays, or the run's rows would be on two scales.
    fn decide(&mut self, axis: Axis, run: &Run) -> Result {
        let axis = *self.axis.get_or_insert(axis);
        self.held.take().map_or(Ok(()), |held| held.log(axis, run))
    }
}

impl Evaluation {
    fn log(mut self, axis: Axis, run: &Run) -> Result {
        if axis == Axis::Step {
            self.metrics.entry("epoch".into()).or_insert(self.epoch as f64);
        }
        // The destination takes the value named `step` for MLflow's.
        self.metrics.remove("step");
        let step = ("step".into(), if axis == Axis::Step { self.step } else { self.epoch }.into());
        let metrics = self.metrics.into_iter().map(|(name, value)| (name, value.into()));
        run.tracker.log(metrics.chain([step]).collect())
    }
}

#[cfg(test)]
mod tests {
    use callbox_plugin::Value;
    use callbox_plugin::testing::{Harness, Request};

    use super::Mlflow;

    fn steps(requests: Vec<Request>) -> Vec<Value> {
        let step = |request| match request {
            Request::Track("log", Value::Map(mut values)) => values.pop().map(|(_, step)| step),
            _ => None,
        };
        requests.into_iter().filter_map(step).collect()
    }

    #[test]
    fn an_evaluation_that_ends_an_epoch_is_plotted_against_the_epoch() {
        let mut run = Harness::<Mlflow>::new(&[]).unwrap();
        run.iteration_end(&[]).unwrap();
        assert_eq!(steps(run.evaluation_end(&[("val_loss", 1.0)]).unwrap()), []);
        assert_eq!(steps(run.epoch_end(&[("loss", 1.0)]).unwrap()), [0_u64.into()]);
    }

    #[test]
    fn evaluations_inside_an_epoch_are_plotted_against_the_step() {
        let mut run = Harness::<Mlflow>::new(&[]).unwrap();
        run.iteration_end(&[]).unwrap();
        run.evaluation_end(&[("val_loss", 1.0)]).unwrap();
        run.resume().unwrap();
        run.iteration_end(&[]).unwrap();
        let logged = steps(run.evaluation_end(&[("val_loss", 1.0)]).unwrap());
        assert_eq!(logged, [1_u64.into(), 2_u64.into()]);
    }
}

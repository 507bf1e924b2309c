//! Following one metric from evaluation to evaluation.

use crate::{Choice, Direction, Evaluation, Result, Run, Settings, Setup, State, bail, host};

const DEFAULT_METRICS: [&str; 2] = ["val_loss", "eval_loss"];

/// The settings `monitor` and `mode`, to `#[flatten]` into a plugin's own.
#[derive(Settings)]
pub struct Monitor {
    /// The metric to follow. By default the trainer's `val_loss` (else `eval_loss`), or when boosting its last set's last metric.
    monitor: Option<String>,
    /// Whether lower or higher is better. "auto" knows the usual metrics by name.
    #[default(Mode::Auto)]
    mode: Mode,
}

#[derive(Clone, Copy, Choice)]
enum Mode {
    Auto,
    Min,
    Max,
}

/// What a [`Monitor`] remembers, to `#[flatten]` into a plugin's state.
#[derive(Default, State)]
pub struct Watch {
    metric: Option<String>,
    direction: Option<Direction>,
    seen_epoch: Option<u64>,
    seen_step: Option<u64>,
    /// The metrics that came in its place, while the metric has never come.
    seen_instead: Option<Vec<String>>,
    /// Whether `metric` was chosen because the user named none.
    is_default: bool,
}

impl Watch {
    /// Which way the metric improves, once it has been read.
    pub fn direction(&self) -> Option<Direction> {
        self.direction
    }

    /// Whether the metric has been read at this very step.
    pub fn is_current(&self, run: &Run) -> bool {
        // A loop that reports no iterations stays at step 0, and only its epoch moves.
        self.seen_step == Some(run.step) && (run.step > 0 || self.seen_epoch == Some(run.epoch))
    }
}

/// The monitored metric in one evaluation.
#[non_exhaustive]
pub struct Reading {
    /// The metric's name.
    pub metric: String,
    /// Its value.
    pub value: f64,
    /// Which way it improves.
    pub direction: Direction,
    /// Whether earlier readings, if any, were of another metric or direction and must be dropped.
    pub first: bool,
}

impl Reading {
    /// This reading as the best so far, for [`Run::report_best`].
    pub fn as_best(&self, run: &Run) -> Evaluation {
        Evaluation {
            metric: self.metric.clone(),
            value: self.value,
            higher_is_better: self.direction == Direction::Max,
            epoch: run.epoch,
            step: run.step,
        }
    }
}

impl Monitor {
    /// Whether the user named a metric.
    pub fn is_given(&self) -> bool {
        self.monitor.is_some()
    }

    /// Refuses a name whose direction is unknown, unless the trainer may yet declare it.
    pub fn configure(&mut self, _: &Setup) -> Result {
        if host::metrics::declares_directions() {
            return Ok(());
        }
        self.monitor.iter().try_for_each(|metric| self.direction(metric).map(drop))
    }

    /// The metric in this evaluation, once a step.
    ///
    /// An evaluation without it is skipped, unless the name looks mistaken: then it is an error.
    pub fn read(&self, watch: &mut Watch, run: &Run) -> Result<Option<Reading>> {
        let found = match self.chosen(watch) {
            Some(metric) => run.metric(metric).map(|value| (metric.to_owned(), value)),
            None => default_metric(run),
        };
        let Some((metric, value)) = found else {
            return self.note_absence(watch, run).map(|()| None);
        };
        let same_metric = watch.metric.as_ref() == Some(&metric);
        let direction = self.direction(&metric)?;
        let first = !same_metric || watch.direction != Some(direction);
        if watch.is_current(run) && !first {
            return Ok(None);
        }
        *watch = Watch {
            metric: Some(metric.clone()),
            direction: Some(direction),
            seen_epoch: Some(run.epoch),
            seen_step: Some(run.step),
            seen_instead: None,
            is_default: self.monitor.is_none(),
        };
        Ok(Some(Reading { metric, value, direction, first }))
    }

    /// For `train_end`: an error if training went by without the metric.
    pub fn finish(&self, watch: &Watch, run: &Run) -> Result {
        match &watch.seen_instead {
            Some(present) => Err(absence(self.name(watch), present).into()),
            None if watch.metric.is_none() && (run.epoch > 0 || run.step > 0) => {
                run.warn("no evaluation was reported, so there was no metric to monitor");
                Ok(())
            }
            None => Ok(()),
        }
    }

    fn direction(&self, metric: &str) -> Result<Direction> {
        let declared = host::metrics::higher_is_better(metric);
        let declared =
            declared.map(|is_higher| if is_higher { Direction::Max } else { Direction::Min });
        match (self.mode, declared.or_else(|| Direction::of(metric))) {
            (Mode::Min, _) => Ok(Direction::Min),
            (Mode::Max, _) => Ok(Direction::Max),
            (Mode::Auto, Some(direction)) => Ok(direction),
            (Mode::Auto, None) => bail!(
                "cannot tell whether a lower or a higher `{metric}` is better; \
                 check the name, or set `mode` to \"min\" or \"max\""
            ),
        }
    }

    /// The metric that the user named, or the one that the first evaluation made the default.
    fn chosen<'a>(&'a self, watch: &'a Watch) -> Option<&'a str> {
        self.monitor.as_deref().or(watch.metric.as_deref().filter(|_| watch.is_default))
    }

    fn name<'a>(&'a self, watch: &'a Watch) -> &'a str {
        self.chosen(watch).unwrap_or(DEFAULT_METRICS[0])
    }

    fn note_absence(&self, watch: &mut Watch, run: &Run) -> Result {
        let metric = self.name(watch).to_owned();
        let is_booster_default = run.boosting() && self.monitor.is_none();
        // A booster reports the same metrics in each round, so it lacks one only if a later launch
        // has changed them. Waiting for that one would switch the plugin off.
        let may_come_again = match is_booster_default {
            true => host::metrics::reported().is_empty(),
            false => watch.metric.as_ref() == Some(&metric),
        };
        if may_come_again {
            return Ok(());
        }
        let present: Vec<_> = run.metrics().into_iter().map(|(name, _)| name).collect();
        if run.boosting() || present.iter().any(|name| is_validation(name) || alike(name, &metric))
        {
            return Err(absence(&metric, &present).into());
        }
        if watch.seen_instead.is_none() {
            let present = present.join(", ");
            run.info(&format!("waiting for `{metric}`; so far the metrics are: {present}"));
        }
        watch.seen_instead = Some(present);
        Ok(())
    }
}

/// One of the trainer's own metrics, so that another plugin's additions do not change the choice.
fn default_metric(run: &Run) -> Option<(String, f64)> {
    let mut reported = host::metrics::reported();
    if run.boosting() {
        return reported.pop();
    }
    DEFAULT_METRICS.iter().find_map(|name| reported.iter().find(|own| own.0 == *name).cloned())
}

fn absence(metric: &str, present: &[String]) -> String {
    format!("there is no metric `{metric}`; set `monitor` to one of: {}", present.join(", "))
}

/// Whether a metric's name says that it is of a validation set, as `val_loss` and `eval-auc` do.
pub fn is_validation(metric: &str) -> bool {
    let dataset = metric.split(['_', '-', '/', '.']).next().unwrap_or_default();
    ["val", "valid", "validation", "eval"].contains(&dataset)
}

/// Whether one name could be a slip for the other: cut short, or in another letter case.
fn alike(a: &str, b: &str) -> bool {
    a.bytes().zip(b.bytes()).all(|(a, b)| a.eq_ignore_ascii_case(&b))
}

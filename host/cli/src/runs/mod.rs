//! Runs as `status` and `report` show them: what was read, and what follows from it.

mod comparison;
// The plugins' own table, so that both agree on which way a metric improves.
#[path = "../../templates/sdk/src/direction/names.rs"]
mod metric_names;
mod state;

use std::path::{Path, PathBuf};

use anyhow::Result;
use callbox::{Best, Condition, History, Overview, Reader, Reading, Status};
use indexmap::IndexSet;

pub use comparison::{Comparison, Entry};
pub use state::{shown_state, shown_value};

use crate::metric_log::is_validation;
use crate::text::duration;

const READ_TOGETHER: usize = 8;

pub struct Run {
    /// Its folder or URL, as the user would type it.
    pub place: PathBuf,
    pub status: Status,
    pub overview: Overview,
    /// Empty unless it was read with [`Detail::History`].
    pub history: History,
}

/// How much of each run's logs to read.
#[derive(Clone, Copy)]
pub enum Detail {
    Overview,
    History,
}

/// What the user's arguments come to.
pub enum Runs {
    One(Box<Run>),
    Several(Vec<Run>),
}

/// A metric to judge runs by.
#[derive(Debug, Clone, PartialEq)]
pub struct Goal {
    pub metric: String,
    /// `None` if neither a plugin nor the name says, and then the last value counts.
    pub is_higher_better: Option<bool>,
}

impl Runs {
    /// Each place is a run, or has runs below it. Among several, one that cannot be read is only
    /// warned of, since a pattern such as `runs/*` may match other things too.
    pub fn read(places: &[PathBuf], detail: Detail, warn: &mut dyn FnMut(String)) -> Result<Self> {
        let (mut found, mut problems) = (IndexSet::new(), Vec::new());
        for place in places {
            match callbox::find_runs(place) {
                // Reading it will say why it is not a run.
                Ok(runs) if runs.is_empty() => found.extend([place.clone()]),
                Ok(runs) => found.extend(runs),
                Err(error) => problems.push(error),
            }
        }
        let mut runs = Vec::new();
        // A run in a bucket takes several round trips, which are better made side by side.
        for batch in Vec::from_iter(found).chunks(READ_TOGETHER) {
            let read = std::thread::scope(|scope| {
                let threads: Vec<_> = batch
                    .iter()
                    .map(|place| scope.spawn(move || Run::read(place, detail)))
                    .collect();
                Vec::from_iter(
                    threads
                        .into_iter()
                        .map(|thread| thread.join().expect("reading does not panic")),
                )
            });
            for run in read {
                match run {
                    Ok(run) => runs.push(run),
                    Err(error) => problems.push(error),
                }
            }
        }
        if runs.is_empty() {
            return Err(problems.swap_remove(0).into());
        }
        problems.iter().for_each(|problem| warn(problem.to_string()));
        let is_named_alone = matches!((places, &runs[..]), ([named], [run]) if *named == run.place);
        Ok(if is_named_alone { Self::One(runs.remove(0).into()) } else { Self::Several(runs) })
    }

    pub fn all(&self) -> &[Run] {
        match self {
            Self::One(run) => std::slice::from_ref(run),
            Self::Several(runs) => runs,
        }
    }
}

impl Run {
    fn read(place: &Path, detail: Detail) -> callbox::Result<Self> {
        let reader = Reader::open(place)?;
        let (status, overview) = (reader.status()?, reader.overview()?);
        let history = match detail {
            Detail::Overview => History::default(),
            Detail::History => reader.history()?,
        };
        Ok(Self { place: place.into(), status, overview, history })
    }

    pub fn is_running(&self) -> bool {
        self.status.condition == Condition::Running
    }

    pub fn condition(&self) -> String {
        format!("{:?}", self.status.condition).to_lowercase()
    }

    /// The epochs and steps done. A live run's log may be ahead of its summary.
    pub fn progress(&self) -> (u64, u64) {
        let recorded = (self.status.position.epoch, self.status.position.step);
        let last = self.overview.evaluated_at.filter(|_| self.is_running());
        last.map_or(recorded, |last| recorded.max(last))
    }

    /// Whether an epoch is too coarse to say where something happened.
    pub fn counts_in_steps(&self) -> bool {
        let (epochs, steps) = self.progress();
        (epochs == 0 && steps > 0) || self.overview.divides_an_epoch
    }

    /// "at step 1200" or "in epoch 3"
    pub fn when(&self, epoch: u64, step: u64) -> String {
        if self.counts_in_steps() { format!("at step {step}") } else { format!("in epoch {epoch}") }
    }

    /// "12 steps/s", or the time that a step or an epoch takes where that is longer than a second.
    pub fn rate(&self) -> Option<String> {
        let rate = self.overview.rate?;
        let (per_second, unit) = match rate.steps_per_second > 0.0 {
            true => (rate.steps_per_second, "step"),
            false => (rate.epochs_per_second, "epoch"),
        };
        (per_second > 0.0).then(|| crate::text::rate(per_second, unit))
    }

    /// "training waited 3.0 s for 2 checkpoints (1.5 s for the last), 40.0% of its time"
    pub fn checkpoint_cost(&self) -> Option<String> {
        let cost = self.overview.checkpoint_cost?;
        let (all, last) = (duration(cost.seconds), duration(cost.last_seconds));
        let plural = if cost.count == 1 { "" } else { "s" };
        let share = (100.0 * cost.seconds / self.status.seconds.max(1e-9)).min(100.0);
        Some(format!(
            "training waited {all} for {} checkpoint{plural} ({last} for the last), {share:.1}% of its time",
            cost.count
        ))
    }

    /// What its plugins have reported a best evaluation by, in the order of the config.
    pub fn monitored(&self) -> Vec<Goal> {
        self.reported().map(Goal::of).collect()
    }

    fn reported(&self) -> impl Iterator<Item = &Best> {
        self.status.plugins.iter().filter_map(|plugin| plugin.best.as_ref())
    }

    /// What it monitors, or else its validation metrics, or else its loss, or else any metric.
    pub fn goals(&self) -> Vec<Goal> {
        let monitored = self.monitored();
        if !monitored.is_empty() {
            return monitored;
        }
        let names: Vec<_> = self.overview.metrics.keys().collect();
        let tiers: [fn(&str) -> bool; 3] = [is_validation, |name| name.ends_with("loss"), |_| true];
        let tier = tiers.into_iter().find(|fits| names.iter().any(|name| fits(name)));
        let chosen = names.iter().filter(|name| tier.is_some_and(|fits| fits(name)));
        let mut goals: Vec<_> = chosen.map(|name| Goal::named(name)).collect();
        goals.sort_by_key(|goal| (goal.is_higher_better.is_none(), !goal.metric.ends_with("loss")));
        goals
    }

    /// A finished run's best is the one that its plugin kept, so that it matches the best model.
    pub fn best(&self, goal: &Goal) -> Option<Reading> {
        let kept = self.reported().find(|best| Goal::of(best) == *goal).map(reading_of);
        if kept.is_some() && self.status.condition == Condition::Finished {
            return kept;
        }
        let metric = self.overview.metrics.get(&goal.metric)?;
        Some(match goal.is_higher_better {
            None => metric.last(),
            Some(true) => metric.highest(),
            Some(false) => metric.lowest(),
        })
    }

    /// A path inside the run without the run's own.
    pub fn short(&self, path: &Path) -> String {
        let root = self.place.canonicalize().unwrap_or(self.place.clone());
        path.strip_prefix(root).unwrap_or(path).display().to_string()
    }
}

impl Goal {
    fn of(best: &Best) -> Self {
        Self { metric: best.metric.clone(), is_higher_better: Some(best.higher_is_better) }
    }

    pub fn named(metric: &str) -> Self {
        Self { metric: metric.into(), is_higher_better: metric_names::is_higher_better(metric) }
    }

    /// "best val_loss"
    pub fn title(&self) -> String {
        format!("{} {}", if self.is_higher_better.is_some() { "best" } else { "last" }, self.metric)
    }

    /// A number that is lower for a better value. NaN is the worst.
    pub fn cost(&self, value: f64) -> f64 {
        match self.is_higher_better {
            _ if value.is_nan() => f64::INFINITY,
            Some(true) => -value,
            _ => value,
        }
    }
}

pub fn reading_of(&Best { value, epoch, step, .. }: &Best) -> Reading {
    Reading { value, epoch, step }
}

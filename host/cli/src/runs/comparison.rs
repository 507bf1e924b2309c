//! Several runs side by side: how well each did, and what sets it apart.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use callbox::{History, Map, Reading, Series, Value};
use indexmap::{IndexMap, IndexSet};

use super::{Goal, Run, shown_value};
use crate::text::natural_key;

const MAX_GOALS: usize = 3;

pub struct Comparison<'a> {
    /// The folder that all of the runs are in.
    pub parent: PathBuf,
    pub goals: Vec<Goal>,
    /// The hyperparameters that are not the same in every run.
    pub differing: Vec<String>,
    pub counts_in_steps: bool,
    /// The best by the first goal comes first.
    pub entries: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub run: &'a Run,
    /// Its path within the parent.
    pub name: String,
    /// One for each goal.
    pub bests: Vec<Option<Reading>>,
    /// With nested names joined by dots.
    pub hyperparameters: Map,
}

impl<'a> Comparison<'a> {
    /// `metrics` are those that the user asked to see, if any.
    pub fn new(runs: &'a [Run], metrics: &[String]) -> Result<Self> {
        check_metrics(runs, metrics)?;
        let (parent, goals) = (common_parent(runs), goals(runs, metrics));
        let entry = |run: &'a Run| Entry {
            run,
            name: run.place.strip_prefix(&parent).unwrap_or(&run.place).display().to_string(),
            bests: goals.iter().map(|goal| run.best(goal)).collect(),
            hyperparameters: flattened(&run.status.hyperparameters),
        };
        let mut entries: Vec<_> = runs.iter().map(entry).collect();
        entries.sort_by_cached_key(|entry| natural_key(&entry.name));
        let differing = differing(&entries);
        if let Some(goal) = goals.first().filter(|goal| goal.is_higher_better.is_some()) {
            let cost =
                |entry: &Entry<'_>| entry.bests[0].map_or(f64::NAN, |best| goal.cost(best.value));
            entries.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        }
        let counts_in_steps = runs.iter().any(Run::counts_in_steps);
        Ok(Self { parent, goals, differing, counts_in_steps, entries })
    }

    /// "step" or "epoch"
    pub fn unit(&self) -> &'static str {
        if self.counts_in_steps { "step" } else { "epoch" }
    }

    /// A position in that unit.
    pub fn count(&self, (epoch, step): (u64, u64)) -> u64 {
        if self.counts_in_steps { step } else { epoch }
    }

    pub fn point(&self, Reading { value, epoch, step }: Reading) -> (f64, f64) {
        (self.count((epoch, step)) as f64, value)
    }

    /// The points of each of a run's metrics.
    pub fn curves(&self, run: &'a Run) -> IndexMap<&'a str, Vec<(f64, f64)>> {
        let History { positions, metrics, .. } = &run.history;
        let point = |(row, value): (usize, f64)| (self.count(positions[row]) as f64, value);
        let curve = |series: &Series| series.iter().map(point).collect();
        metrics.iter().map(|(name, series)| (name.as_str(), curve(series))).collect()
    }
}

impl Entry<'_> {
    pub fn hyperparameter(&self, name: &str) -> Option<String> {
        self.hyperparameters.get(name).map(|value| match value {
            Value::Text(text) => text.clone(),
            // In full, or two values that differ could look alike.
            Value::Float(number) => format!("{number:?}"),
            value => shown_value(value),
        })
    }
}

/// A run that is training may not have come to a metric yet.
fn check_metrics(runs: &[Run], metrics: &[String]) -> Result<()> {
    if metrics.is_empty() || runs.iter().any(Run::is_running) {
        return Ok(());
    }
    let known: IndexSet<_> =
        runs.iter().flat_map(|run| run.overview.metrics.keys().cloned()).collect();
    for metric in metrics {
        let names = || known.iter().take(50).cloned().collect::<Vec<_>>().join(", ");
        ensure!(known.contains(metric), "no run has the metric `{metric}`; they have: {}", names());
    }
    Ok(())
}

fn goals(runs: &[Run], metrics: &[String]) -> Vec<Goal> {
    let mut goals = IndexMap::new();
    let monitored: Vec<_> = runs.iter().flat_map(Run::monitored).collect();
    let guessed = runs.iter().flat_map(Run::goals);
    for goal in monitored.into_iter().chain(guessed) {
        goals.entry(goal.metric.clone()).or_insert(goal);
    }
    if metrics.is_empty() {
        return goals.into_values().take(MAX_GOALS).collect();
    }
    metrics.iter().map(|name| goals.get(name).cloned().unwrap_or(Goal::named(name))).collect()
}

fn common_parent(runs: &[Run]) -> PathBuf {
    let holds_all = |folder: &&Path| {
        runs.iter().all(|run| run.place.starts_with(folder) && run.place != *folder)
    };
    runs.first().and_then(|run| run.place.ancestors().find(holds_all)).unwrap_or("".as_ref()).into()
}

fn flattened(values: &Map) -> Map {
    let mut flat = Map::new();
    for (name, value) in values {
        match value {
            Value::Map(inner) if !inner.is_empty() => {
                flat.extend(
                    flattened(inner).into_iter().map(|(key, each)| (format!("{name}.{key}"), each)),
                );
            }
            _ => flat.extend([(name.clone(), value.clone())]),
        }
    }
    flat
}

/// A run that recorded no hyperparameters at all says nothing about which ones differ.
fn differing(entries: &[Entry<'_>]) -> Vec<String> {
    let all: Vec<_> = entries
        .iter()
        .map(|entry| &entry.hyperparameters)
        .filter(|each| !each.is_empty())
        .collect();
    let names: IndexSet<_> = all.iter().flat_map(|each| each.keys()).collect();
    let differs = |name: &&String| all.iter().any(|each| each.get(*name) != all[0].get(*name));
    names.into_iter().filter(differs).cloned().collect()
}

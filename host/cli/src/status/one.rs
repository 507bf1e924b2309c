//! The status of one run.

use std::time::SystemTime;

use bytesize::ByteSize;
use callbox::{MetricDigest, PluginStatus};

use super::table::aligned;
use crate::runs::{Goal, Run, shown_state};
use crate::text::{self, duration, number};

const MAX_METRICS: usize = 40;
const MAX_MODELS: usize = 10;

pub fn lines(run: &Run, goals: &[Goal], now: SystemTime) -> Vec<String> {
    let mut sections = vec![heading(run, now), metrics(run, goals), checkpoints(run)];
    sections.extend(run.status.plugins.iter().map(|plugin| self::plugin(run, plugin)));
    sections.retain(|lines| !lines.is_empty());
    sections.join(&String::new())
}

fn position(run: &Run, (epoch, step): (u64, u64)) -> String {
    match (run.counts_in_steps(), run.progress().0) {
        (true, 0) => format!("step {step}"),
        (true, _) => format!("step {step}, epoch {epoch}"),
        (false, _) => format!("epoch {epoch}, step {step}"),
    }
}

fn heading(run: &Run, now: SystemTime) -> Vec<String> {
    let (status, place) = (&run.status, run.place.display());
    let mut lines =
        vec![format!("{place}: {} at {}", run.condition(), position(run, run.progress()))];
    lines.extend(status.holder.iter().map(|holder| format!("held by {holder}")));
    if let Some(stop) = &status.stop {
        let when = run.when(stop.epoch, stop.step);
        lines.push(format!("stopped by `{}` {when}: {}", stop.plugin, stop.reason));
    }
    lines.extend(status.error.iter().flat_map(|error| error.lines()).map(String::from));
    lines.extend(status.verdict.iter().map(ToString::to_string));
    lines.extend(status.best_model.iter().map(|best| format!("best model: {}", run.short(best))));

    let mut pace = Vec::from_iter(run.rate());
    if let Some(rate) =
        run.overview.rate.filter(|rate| rate.steps_per_second > rate.epochs_per_second)
    {
        let has_epochs = rate.epochs_per_second > 0.0 && !run.counts_in_steps();
        pace.extend(has_epochs.then(|| text::rate(rate.epochs_per_second, "epoch")));
    }
    if !pace.is_empty() {
        lines.push(format!("rate: {}", pace.join(", ")));
    }
    if let Some(updated) = run.overview.updated.filter(|_| run.is_running()) {
        let age = now.duration_since(updated).unwrap_or_default();
        lines.push(format!("its logs last grew {} ago", duration(age.as_secs_f64())));
    }
    lines
}

fn metrics(run: &Run, goals: &[Goal]) -> Vec<String> {
    let (Some((epoch, step)), mut latest) =
        (run.overview.evaluated_at, run.overview.metrics.clone())
    else {
        return Vec::new();
    };
    let goal_for = |name: &str| goals.iter().find(|goal| goal.metric == name);
    if latest.len() > MAX_METRICS {
        latest.sort_by_cached_key(|name, _| goal_for(name).is_none());
    }
    let row = |(name, metric): (&String, &MetricDigest)| {
        let judged = goal_for(name).filter(|goal| goal.is_higher_better.is_some());
        let best = judged
            .and_then(|goal| run.best(goal))
            .map(|best| format!("best {} {}", number(best.value), run.when(best.epoch, best.step)));
        let older = Some(metric.last()).filter(|last| last.at() != (epoch, step));
        let when = older.map(|older| format!(" ({})", run.when(older.epoch, older.step)));
        vec![
            format!("  {name}"),
            number(metric.last().value) + &when.unwrap_or_default(),
            best.unwrap_or_default(),
        ]
    };
    let mut lines = vec![format!("latest metrics, {}", run.when(epoch, step))];
    lines.extend(aligned(&latest.iter().take(MAX_METRICS).map(row).collect::<Vec<_>>()));
    if latest.len() > MAX_METRICS {
        lines.push(format!("  and {} more, which `--json` has", latest.len() - MAX_METRICS));
    }
    lines
}

fn checkpoints(run: &Run) -> Vec<String> {
    if run.status.checkpoints.is_empty() {
        return vec!["no checkpoints".into()];
    }
    let mut lines = vec!["checkpoints".to_owned()];
    lines.extend(run.checkpoint_cost().map(|cost| format!("  cost: {cost}")));
    let row = |checkpoint: &callbox::CheckpointInfo| {
        vec![
            format!("  {}", checkpoint.number),
            position(run, (checkpoint.position.epoch, checkpoint.position.step)),
            ByteSize(checkpoint.bytes).to_string(),
            checkpoint.time.clone(),
            run.short(&checkpoint.path),
        ]
    };
    lines.extend(aligned(&run.status.checkpoints.iter().map(row).collect::<Vec<_>>()));
    lines
}

fn plugin(run: &Run, plugin: &PluginStatus) -> Vec<String> {
    let (memory, disk) = (ByteSize(plugin.usage.peak_memory), ByteSize(plugin.disk));
    let mut lines = vec![
        format!("{} ({})", plugin.name, plugin.source),
        format!(
            "  cost: {:.3} s in its hooks, {:.3} s of CPU, {memory} peak memory, {disk} on disk",
            plugin.usage.seconds, plugin.usage.cpu_seconds
        ),
    ];
    let state = shown_state(plugin);
    if !state.is_empty() {
        lines.push(format!("  state: {state}"));
    }
    if !plugin.models.is_empty() {
        let older = plugin.models.len().saturating_sub(MAX_MODELS);
        let mut names = Vec::from_iter((older > 0).then(|| format!("{older} older ones")));
        names.extend(plugin.models[older..].iter().map(|model| run.short(&model.path)));
        lines.push(format!("  models: {}", names.join(", ")));
    }
    lines.extend(plugin.disabled.iter().map(|why| format!("  disabled: {why}")));
    lines
}

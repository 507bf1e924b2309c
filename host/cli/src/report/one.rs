//! The page of one run.

use bytesize::ByteSize;
use callbox::{MilestoneKind, PluginStatus, Reading};
use indexmap::IndexMap;
use maud::{Markup, html};

use super::chart::{Chart, Curve, Mark};
use super::html::{self, Text};
use crate::runs::{Comparison, Run, reading_of, shown_state};
use crate::text::{duration, number};

const DATA_SETS: [&str; 6] = ["train", "val", "valid", "validation", "eval", "test"];
const SIGNS: [(&str, &str); 6] = [
    ("checkpoint", "╷"),
    ("export", "▼"),
    ("resume", "┆"),
    ("rollback", "┆"),
    ("best", "●"),
    ("stop", "│"),
];

/// The comparison is of this run alone.
pub fn body(comparison: &Comparison<'_>) -> Markup {
    let entry = &comparison.entries[0];
    let run = entry.run;
    let goal = comparison.goals.first().filter(|goal| goal.is_higher_better.is_some());
    let judged = goal.and_then(|goal| Some((goal.metric.as_str(), entry.bests[0]?)));
    // A plugin may report a best by something that is not among the run's metrics.
    let reported = run.status.best.as_ref().map(|best| (best.metric.as_str(), reading_of(best)));
    let best = judged.or(reported);
    html! {
        (remarks(run))
        (facts(comparison, best))
        h2 { "Metrics" }
        (charts(comparison, best))
        (super::media::section(&run.status.plugins))
        (html::hyperparameters("Hyperparameters", entry, |_| true))
        h2 { "Plugins" }
        table {
            tr {
                th { "name" } th { "uses" }
                th.n { "time in hooks" } th.n { "peak memory" } th.n { "disk" }
                th { "state" }
            }
            @for plugin in &run.status.plugins { (plugin_row(plugin)) }
        }
    }
}

fn remarks(run: &Run) -> Markup {
    html! {
        @if let Some(error) = &run.status.error {
            pre { (Text(error)) }
        } @else if let Some(stop) = &run.status.stop {
            p {
                "Stopped by " b { (Text(&stop.plugin)) } " "
                (run.when(stop.epoch, stop.step)) ": " (Text(&stop.reason))
            }
        }
        @if let Some(verdict) = &run.status.verdict {
            p { "Self-check: " (Text(&verdict.to_string())) }
        }
    }
}

fn facts(comparison: &Comparison<'_>, best: Option<(&str, Reading)>) -> Markup {
    let run = comparison.entries[0].run;
    let (epochs, steps) = run.progress();
    let count = |kind| run.history.milestones.iter().filter(|each| each.kind == kind).count();
    let mut facts = vec![("condition".to_owned(), run.condition())];
    let counts = [("epochs", epochs), ("steps", steps)].into_iter().filter(|(_, count)| *count > 0);
    facts.extend(counts.map(|(label, count)| (label.into(), count.to_string())));
    facts.push(("resumes".into(), count(MilestoneKind::Resume).to_string()));
    let rollbacks = Some(count(MilestoneKind::Rollback)).filter(|&count| count > 0);
    facts.extend(rollbacks.map(|count| ("rollbacks".into(), count.to_string())));
    if let Some((metric, Reading { value, epoch, step })) = best {
        let at = comparison.count((epoch, step));
        facts.push((format!("best {}", comparison.unit()), at.to_string()));
        facts.push((format!("best {metric}"), number(value)));
    }
    facts.extend(run.rate().map(|rate| ("rate".into(), rate)));
    let waited = run.overview.checkpoint_cost.map(|cost| duration(cost.seconds));
    facts.extend(waited.map(|waited| ("waited for checkpoints".into(), waited)));
    html::facts(&facts)
}

fn marks(comparison: &Comparison<'_>, best: Option<Reading>) -> Vec<Mark> {
    let run = comparison.entries[0].run;
    let mark =
        |position, style, label| Mark { at: comparison.count(position) as f64, style, label };
    let mut marks = Vec::new();
    for milestone in &run.history.milestones {
        let (style, label) = match &milestone.kind {
            MilestoneKind::Checkpoint => ("checkpoint", "checkpoint".into()),
            MilestoneKind::Resume => ("resume", "resumed".into()),
            MilestoneKind::Rollback => ("rollback", "rolled back".into()),
            MilestoneKind::Export(name) => ("export", format!("exported {name}")),
            _ => continue,
        };
        marks.push(mark((milestone.epoch, milestone.step), style, label));
    }
    marks.extend(best.map(|best| mark((best.epoch, best.step), "best", "best".into())));
    let stop = run.status.stop.as_ref();
    marks.extend(stop.map(|stop| mark((stop.epoch, stop.step), "stop", stop.reason.clone())));
    marks
}

fn charts(comparison: &Comparison<'_>, best: Option<(&str, Reading)>) -> Markup {
    // A metric's curves on each data set share a chart.
    let mut groups = IndexMap::<_, Vec<Curve<'_>>>::new();
    for (name, points) in comparison.curves(comparison.entries[0].run) {
        let curves = groups.entry(without_data_set(name)).or_default();
        let dot =
            best.filter(|(metric, _)| *metric == name).map(|(_, best)| comparison.point(best));
        let style = format!("c{} alone", curves.len() % 4);
        curves.push(Curve { label: name, style, points, best: dot });
    }
    if groups.is_empty() {
        return html::no_metrics();
    }
    let marks = marks(comparison, best.map(|(_, best)| best));
    let used = SIGNS.iter().filter(|(style, _)| marks.iter().any(|mark| mark.style == *style));
    let (is_wide, unit) = (groups.len() == 1, comparison.unit());
    html! {
        p.key { @for (style, sign) in used { span { b class=(style) { (sign) } " " (style) } } }
        div.charts {
            @for (title, curves) in groups {
                @let caption = html! {
                    @for curve in &curves { span class=(curve.style) { (Text(curve.label)) } }
                };
                (Chart { title, caption, unit, is_wide, curves, marks: &marks })
            }
        }
    }
}

/// `val_loss` is `loss`, and `validation_0-rmse` is `rmse`.
fn without_data_set(name: &str) -> &str {
    let numbered =
        |set: &str| set.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_').to_owned();
    let splits = [name.split_once('-'), name.split_once(['_', '/'])];
    let known = splits.into_iter().flatten().find(|(set, _)| DATA_SETS.contains(&&*numbered(set)));
    known.map_or(name, |(_, metric)| metric)
}

fn plugin_row(plugin: &PluginStatus) -> Markup {
    let state = match &plugin.disabled {
        Some(why) => format!("disabled: {why}"),
        None => shown_state(plugin),
    };
    html! {
        tr {
            td { (Text(&plugin.name)) }
            td { (Text(&plugin.source)) }
            td.n { (format!("{:.1} ms", plugin.usage.seconds * 1e3)) }
            td.n { (ByteSize(plugin.usage.peak_memory).to_string()) }
            td.n { (ByteSize(plugin.disk).to_string()) }
            td.state { (Text(&state)) }
        }
    }
}

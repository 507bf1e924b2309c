//! The page of several runs: a table of them, and their curves over each other.

use indexmap::IndexMap;
use maud::{Markup, PreEscaped, html};

use super::chart::{Chart, Curve, Point};
use super::html::{self, Text};
use crate::runs::{Comparison, Entry, Goal};
use crate::text::{cut, number};

/// More than this cannot be told apart, so the runs that rank lower are grey.
const COLOURS: usize = 10;
const MAX_CELL_CHARS: usize = 60;

pub fn body(comparison: &Comparison<'_>) -> Markup {
    let Comparison { entries, differing, .. } = comparison;
    let is_shared = |name: &str| !differing.iter().any(|other| other == name);
    let shared = entries.iter().find(|entry| !entry.hyperparameters.is_empty());
    html! {
        style { @for rank in 0..entries.len() { (PreEscaped(rules(rank))) } }
        (facts(comparison))
        (table(comparison))
        (charts(comparison))
        @if let Some(entry) = shared {
            (html::hyperparameters("The same in every run", entry, is_shared))
        }
    }
}

/// The page has no script, so CSS hides a run that is unticked and singles out one under the mouse.
fn rules(rank: usize) -> String {
    format!(
        "body:has(#r{rank}:not(:checked)) g.r{rank} {{ display: none; }}\n\
         body:has(.r{rank}:hover):has(#r{rank}:checked) :is(g, .runs label):not(.r{rank}) {{ opacity: 0.18; }}\n"
    )
}

fn style(rank: usize) -> String {
    if rank < COLOURS { format!("r{rank} c{rank}") } else { format!("r{rank} grey") }
}

fn facts(comparison: &Comparison<'_>) -> Markup {
    let mut conditions = IndexMap::<_, usize>::new();
    for entry in &comparison.entries {
        *conditions.entry(entry.run.condition()).or_default() += 1;
    }
    let mut facts = vec![("runs".to_owned(), comparison.entries.len().to_string())];
    facts.extend(conditions.into_iter().map(|(condition, count)| (condition, count.to_string())));
    let winner = &comparison.entries[0];
    let goal = comparison.goals.first().filter(|goal| goal.is_higher_better.is_some());
    if let Some((goal, best)) = goal.and_then(|goal| Some((goal, winner.bests[0]?))) {
        facts
            .extend([(goal.title(), number(best.value)), ("best run".into(), winner.name.clone())]);
    }
    html::facts(&facts)
}

fn table(comparison: &Comparison<'_>) -> Markup {
    let unit = comparison.unit();
    html! {
        div.scroll {
            table {
                tr {
                    th { "run" } th { "condition" } th.n { (unit) "s" }
                    @for goal in &comparison.goals { th.h { (Text(&goal.title())) } th { "at " (unit) } }
                    @for name in &comparison.differing { th.h { (Text(name)) } }
                }
                @for (rank, entry) in comparison.entries.iter().enumerate() {
                    (row(comparison, rank, entry))
                }
            }
        }
    }
}

fn row(comparison: &Comparison<'_>, rank: usize, entry: &Entry<'_>) -> Markup {
    let (run, status) = (entry.run, &entry.run.status);
    let why = status.error.as_ref().or(status.stop.as_ref().map(|stop| &stop.reason));
    html! {
        tr class={ "r" (rank) } {
            td { b class=(style(rank)) { "●" } " " (Text(&entry.name)) }
            td class=(run.condition()) title=(Text(why.map_or("", String::as_str))) { (run.condition()) }
            td.n { (comparison.count(run.progress())) }
            @for best in &entry.bests {
                td.h { @if let Some(best) = best { (number(best.value)) } }
                td.soft { @if let Some(best) = best { (comparison.point(*best).0.to_string()) } }
            }
            @for name in &comparison.differing {
                td.h { (Text(&cut(&entry.hyperparameter(name).unwrap_or_default(), MAX_CELL_CHARS))) }
            }
        }
    }
}

fn charts(comparison: &Comparison<'_>) -> Markup {
    let Comparison { goals, entries, .. } = comparison;
    let mut metrics: IndexMap<&str, Vec<Curve<'_>>> =
        goals.iter().map(|goal| (goal.metric.as_str(), Vec::new())).collect();
    for (rank, entry) in entries.iter().enumerate() {
        for (metric, points) in comparison.curves(entry.run) {
            let goal = goals
                .iter()
                .position(|goal| goal.metric == metric && goal.is_higher_better.is_some());
            let best = goal.and_then(|goal| entry.bests[goal]).map(|best| comparison.point(best));
            let curve = Curve { label: &entry.name, style: style(rank), points, best };
            metrics.entry(metric).or_default().push(curve);
        }
    }
    metrics.retain(|_, curves| !curves.is_empty());
    if metrics.is_empty() {
        return html::no_metrics();
    }
    let mut charts = Vec::new();
    for (index, (title, mut curves)) in metrics.into_iter().enumerate() {
        // The best run is drawn last, and so on top.
        curves.reverse();
        let goal = goals.first().filter(|goal| goal.metric == title);
        let close_up = goal.and_then(|goal| close_up(goal, &curves));
        let chart = |note: Markup, is_wide, curves| {
            let caption = html! { span { (Text(title)) } (note) };
            Chart { title, caption, unit: comparison.unit(), is_wide, curves, marks: &[] }
        };
        charts.push(chart(html! {}, index == 0, curves));
        let note = html! { small { "close-up of the best values" } " " };
        charts.extend(close_up.map(|curves| chart(note, false, curves)));
    }
    html! {
        h2 { "Metrics" }
        section {
            p.runs {
                @for (rank, entry) in entries.iter().enumerate() {
                    label class=(style(rank)) {
                        input type="checkbox" id={ "r" (rank) } checked;
                        span { (Text(&entry.name)) }
                    }
                }
            }
            div.charts { @for chart in charts { (chart) } }
        }
    }
}

/// The better half of all points, if they lie so close together that the full chart hides which
/// run is ahead.
fn close_up<'a>(goal: &Goal, curves: &[Curve<'a>]) -> Option<Vec<Curve<'a>>> {
    goal.is_higher_better?;
    let points = curves.iter().flat_map(|curve| &curve.points);
    let mut costs: Vec<_> =
        points.map(|point| goal.cost(point.1)).filter(|cost| cost.is_finite()).collect();
    costs.sort_by(f64::total_cmp);
    let (best, median, worst) = (*costs.first()?, costs[costs.len() / 2], *costs.last()?);
    let is_shown = |point: &Point| goal.cost(point.1) <= median;
    let clipped = |curve: &Curve<'a>| Curve {
        label: curve.label,
        style: curve.style.clone(),
        points: curve
            .points
            .iter()
            .map(|point| if is_shown(point) { *point } else { (point.0, f64::NAN) })
            .collect(),
        best: curve.best.filter(is_shown),
    };
    (median > best && median - best < (worst - best) / 4.0)
        .then(|| curves.iter().map(clipped).collect())
}

//! The metric curves, as SVG.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use callbox::{History, MilestoneKind, Stop};
use indexmap::IndexMap;

use super::axis::Axis;
use super::html::{Text, number};

const ACROSS: Range<f64> = 62.0..508.0;
const UP: Range<f64> = 214.0..24.0;
/// A longer curve keeps only the extremes of each stretch.
const MAX_POINTS: usize = 1000;
const DATA_SETS: [&str; 6] = ["train", "val", "valid", "validation", "eval", "test"];

#[derive(Clone, Copy)]
pub struct Best {
    pub value: f64,
    pub epoch: u64,
    pub step: u64,
}

type Point = (f64, f64);
type Curves<'a> = IndexMap<&'a str, Vec<Point>>;

pub struct Charts<'a> {
    /// A metric's curves on each data set share a chart.
    charts: IndexMap<&'a str, Curves<'a>>,
    unit: &'static str,
    /// Each one's place, style and tooltip.
    marks: Vec<(f64, &'static str, String)>,
    best: Option<Point>,
}

impl<'a> Charts<'a> {
    pub fn new(history: &'a History, best: Option<Best>, stop: Option<&Stop>) -> Self {
        let by_step = history.evaluations.windows(2).any(|pair| pair[0].epoch == pair[1].epoch);
        let at = |epoch, step| if by_step { step as f64 } else { epoch as f64 };
        let mut charts = IndexMap::<_, Curves<'_>>::new();
        for evaluation in &history.evaluations {
            for (name, value) in &evaluation.metrics {
                let curve =
                    charts.entry(without_data_set(name)).or_default().entry(name).or_default();
                curve.push((
                    at(evaluation.epoch, evaluation.step),
                    value.as_f64().unwrap_or(f64::NAN),
                ));
            }
        }
        let mut marks = Vec::new();
        for milestone in &history.milestones {
            let (style, label) = match &milestone.kind {
                MilestoneKind::Checkpoint => ("checkpoint", "checkpoint".into()),
                MilestoneKind::Resume => ("resume", "resumed".into()),
                MilestoneKind::Export(name) => ("export", format!("exported {name}")),
                _ => continue,
            };
            marks.push((at(milestone.epoch, milestone.step), style, label));
        }
        marks.extend(best.map(|best| (at(best.epoch, best.step), "best", "best".into())));
        marks.extend(stop.map(|stop| (at(stop.epoch, stop.step), "stop", stop.reason.clone())));
        let best = best.map(|best| (at(best.epoch, best.step), best.value));
        Self { charts, unit: if by_step { "step" } else { "epoch" }, marks, best }
    }

    fn draw(&self, f: &mut Formatter<'_>, title: &str, curves: &Curves<'_>) -> fmt::Result {
        let points = || curves.values().flatten();
        let across = Axis::new(points().map(|p| p.0).chain(self.marks.iter().map(|m| m.0)), ACROSS);
        let up = Axis::new(points().map(|point| point.1), UP);
        write!(f, "<figure><figcaption>")?;
        for (index, name) in curves.keys().enumerate() {
            write!(f, r#"<span class="c{}">{}</span>"#, index % 4, Text(name))?;
        }
        write!(
            f,
            r#"</figcaption><svg viewBox="0 0 520 262" role="img" aria-label="{}">"#,
            Text(title)
        )?;
        self.draw_axes(f, &across, &up)?;
        self.draw_marks(f, &across)?;
        for (index, curve) in curves.values().enumerate() {
            write!(f, r#"<path class="curve c{}" d=""#, index % 4)?;
            // A value that is not finite leaves a gap.
            for stretch in thinned(curve).split(|point| !point.1.is_finite()) {
                for (index, &(x, y)) in stretch.iter().enumerate() {
                    let (x, y) = (across.place(x), up.place(y));
                    if index == 0 {
                        write!(f, "M{x:.1} {y:.1}h0")
                    } else {
                        write!(f, "L{x:.1} {y:.1}")
                    }?;
                }
            }
            write!(f, r#""/>"#)?;
        }
        if let Some((x, y)) = self.best.filter(|best| points().any(|point| point == best)) {
            let (x, y) = (across.place(x), up.place(y));
            write!(f, r#"<circle class="best" cx="{x:.1}" cy="{y:.1}" r="4"/>"#)?;
        }
        writeln!(f, "</svg></figure>")
    }

    fn draw_axes(&self, f: &mut Formatter<'_>, across: &Axis, up: &Axis) -> fmt::Result {
        let Range { start: left, end: right } = ACROSS;
        for tick in up.ticks(0.0) {
            let y = up.place(tick);
            write!(f, r#"<path class="grid" d="M{left} {y:.1}H{right}"/>"#)?;
            write!(
                f,
                r#"<text x="56" y="{y:.1}" dy="4" text-anchor="end">{}</text>"#,
                number(tick)
            )?;
        }
        for tick in across.ticks(1.0) {
            write!(
                f,
                r#"<text x="{:.1}" y="243" text-anchor="middle">{tick}</text>"#,
                across.place(tick)
            )?;
        }
        write!(f, r#"<text x="{right}" y="258" text-anchor="end">{}</text>"#, self.unit)
    }

    fn draw_marks(&self, f: &mut Formatter<'_>, across: &Axis) -> fmt::Result {
        let mut drawn = std::collections::HashSet::new();
        for (at, style, label) in &self.marks {
            let x = across.place(*at);
            let shape = match *style {
                _ if !drawn.insert((*style, x as u32)) => continue,
                "checkpoint" => "220v9",
                "export" => "16l4 -8h-8z",
                _ => "18V220",
            };
            let title = format!("{} {at}: {}", self.unit, Text(label));
            write!(
                f,
                r#"<path class="mark {style}" d="M{x:.1} {shape}"><title>{title}</title></path>"#
            )?;
        }
        Ok(())
    }
}

impl Display for Charts<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.charts.is_empty() {
            return writeln!(f, "<p>No epoch or evaluation has reported a metric.</p>");
        }
        write!(f, r#"<p class="key">"#)?;
        for (style, sign) in
            [("checkpoint", "╷"), ("export", "▼"), ("resume", "┆"), ("best", "●"), ("stop", "│")]
        {
            if self.marks.iter().any(|mark| mark.1 == style) {
                write!(f, r#"<span><b class="{style}">{sign}</b> {style}</span>"#)?;
            }
        }
        writeln!(f, r#"</p><div class="charts">"#)?;
        self.charts.iter().try_for_each(|(title, curves)| self.draw(f, title, curves))?;
        writeln!(f, "</div>")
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

fn thinned(curve: &[Point]) -> Vec<Point> {
    let extremes = |stretch: &[Point]| {
        let by_value = |a: &&Point, b: &&Point| a.1.total_cmp(&b.1);
        let mut ends: Vec<Point> = stretch.iter().min_by(by_value).into_iter().copied().collect();
        ends.extend(stretch.iter().max_by(by_value).filter(|_| stretch.len() > 1));
        ends.sort_by(|a, b| a.0.total_cmp(&b.0));
        ends
    };
    curve.chunks(curve.len().div_ceil(MAX_POINTS / 2).max(1)).flat_map(extremes).collect()
}

//! Curves on one pair of axes, as SVG.

use std::collections::HashSet;
use std::ops::Range;

use maud::{Markup, Render, html};

use super::axis::Axis;
use super::html::Text;
use crate::text::number;

const LEFT: f64 = 62.0;
/// A longer curve keeps only the extremes of each stretch.
const MAX_POINTS: usize = 1000;

pub type Point = (f64, f64);

pub struct Curve<'a> {
    pub label: &'a str,
    /// The CSS classes that give it its colour.
    pub style: String,
    pub points: Vec<Point>,
    /// A point to draw a dot on.
    pub best: Option<Point>,
}

/// Something that happened at one place on the horizontal axis.
pub struct Mark {
    pub at: f64,
    pub style: &'static str,
    pub label: String,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub caption: Markup,
    pub unit: &'static str,
    /// Whether it takes a whole row of the page.
    pub is_wide: bool,
    /// Later ones are drawn over earlier ones.
    pub curves: Vec<Curve<'a>>,
    pub marks: &'a [Mark],
}

struct Frame {
    across: Axis,
    up: Axis,
    right: f64,
    bottom: f64,
}

impl Render for Chart<'_> {
    fn render(&self) -> Markup {
        let (width, height, class) =
            if self.is_wide { (1072.0, 380.0, "wide") } else { (520.0, 262.0, "half") };
        let (right, bottom) = (width - 12.0, height - 42.0);
        let points = || self.curves.iter().flat_map(|curve| &curve.points);
        let places = points().map(|point| point.0).chain(self.marks.iter().map(|mark| mark.at));
        let across = Axis::linear(places, LEFT..right);
        let heights: Range<f64> = bottom - 6.0..24.0;
        let up = Axis::fitting(points().map(|point| point.1), heights);
        let frame = Frame { across, up, right, bottom };

        html! {
            figure class=(class) {
                figcaption { (self.caption) @if frame.up.is_logarithmic() { small { "log scale" } } }
                svg viewBox={ "0 0 " (whole(width)) " " (whole(height)) } role="img" aria-label=(Text(self.title)) {
                    (frame.axes(self.unit))
                    (frame.marks(self.marks, self.unit))
                    @for curve in &self.curves { (frame.curve(curve)) }
                }
            }
        }
    }
}

impl Frame {
    fn axes(&self, unit: &str) -> Markup {
        let Self { across, up, right, bottom } = self;
        html! {
            @for tick in up.ticks(0.0) {
                @let y = tenths(up.place(tick));
                path.grid d=(format!("M{LEFT} {y}H{right}")) {}
                text x="56" y=(y) dy="4" text-anchor="end" { (number(tick)) }
            }
            @for tick in across.ticks(1.0) {
                @let x = tenths(across.place(tick));
                text x=(x) y=(whole(bottom + 23.0)) text-anchor="middle" { (tick.to_string()) }
            }
            text x=(whole(*right)) y=(whole(bottom + 38.0)) text-anchor="end" { (unit) }
        }
    }

    fn marks(&self, marks: &[Mark], unit: &str) -> Markup {
        let mut drawn = HashSet::new();
        let placed = marks.iter().map(|mark| (self.across.place(mark.at), mark));
        let shape = |style| match style {
            "checkpoint" => format!("{}v9", self.bottom),
            "export" => "16l4 -8h-8z".into(),
            _ => format!("18V{}", self.bottom),
        };
        html! {
            @for (x, Mark { at, style, label }) in placed {
                @if drawn.insert((*style, x as u32)) {
                    path class={ "mark " (style) } d={ "M" (tenths(x)) " " (shape(style)) } {
                        title { (format!("{unit} {at}: ")) (Text(label)) }
                    }
                }
            }
        }
    }

    fn curve(&self, curve: &Curve<'_>) -> Markup {
        let place = |&(x, y): &Point| (self.across.place(x), self.up.place(y));
        let step = |(index, (x, y)): (usize, Point)| match index {
            0 => format!("M{x:.1} {y:.1}h0"),
            _ => format!("L{x:.1} {y:.1}"),
        };
        // A value that is not finite leaves a gap.
        let line: String = thinned(&curve.points)
            .split(|point| !point.1.is_finite())
            .flat_map(|stretch| stretch.iter().map(place).enumerate().map(step))
            .collect();
        html! {
            g class=(curve.style) {
                title { (Text(curve.label)) }
                path.curve d=(line) {}
                @if let Some((x, y)) = curve.best.filter(|best| best.1.is_finite()).as_ref().map(place) {
                    circle cx=(tenths(x)) cy=(tenths(y)) r="4" {}
                }
            }
        }
    }
}

fn whole(length: f64) -> String {
    format!("{length:.0}")
}

fn tenths(length: f64) -> String {
    format!("{length:.1}")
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

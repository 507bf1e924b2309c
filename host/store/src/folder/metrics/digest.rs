//! What some consecutive rows of the metric log come to. Two digests join into that of all their rows.

use std::time::SystemTime;

use callbox_core::Value;
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::row::{Number, Row};

/// A value of a metric, and where the run had it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// The metric's value.
    #[serde(serialize_with = "write_float", deserialize_with = "read_float")]
    pub value: f64,
    /// The epoch that it came in.
    pub epoch: u64,
    /// The step that it came at.
    pub step: u64,
}

/// Where a run was at some time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: SystemTime,
    pub epoch: u64,
    pub step: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub first: Sample,
    pub last: Sample,
    /// Whether some epoch has evaluations at more than one step.
    pub divides_an_epoch: bool,
    /// In the order of their first appearance.
    pub metrics: IndexMap<String, MetricDigest>,
}

/// The last, the lowest and the highest value of one metric.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct MetricDigest {
    first_at: (u64, u64),
    /// The lowest and the highest before `last`. A later value at the same position replaces
    /// `last`, so that one is kept apart.
    earlier: Option<(Reading, Reading)>,
    last: Reading,
}

impl Reading {
    /// Its epoch and step.
    pub fn at(&self) -> (u64, u64) {
        (self.epoch, self.step)
    }
}

impl Sample {
    pub fn at(&self) -> (u64, u64) {
        (self.epoch, self.step)
    }
}

impl Digest {
    pub(super) fn of(row: &Row<'_>) -> Self {
        let (first, last, metrics) = (row.sample(), row.sample(), IndexMap::new());
        let mut digest = Self { first, last, divides_an_epoch: false, metrics };
        digest.add(row);
        digest
    }

    pub(super) fn add(&mut self, row: &Row<'_>) {
        self.go_on(row.sample(), row.sample());
        for (place, (name, value)) in row.metrics().enumerate() {
            let last = Reading { value, epoch: row.epoch, step: row.step };
            self.add_metric(place, name, &MetricDigest { first_at: row.at(), earlier: None, last });
        }
    }

    pub(super) fn join(&mut self, later: &Self) {
        self.go_on(later.first, later.last);
        self.divides_an_epoch |= later.divides_an_epoch;
        for (place, (name, metric)) in later.metrics.iter().enumerate() {
            self.add_metric(place, name, metric);
        }
    }

    fn go_on(&mut self, from: Sample, to: Sample) {
        self.divides_an_epoch |= from.epoch == self.last.epoch && from.step != self.last.step;
        self.last = to;
    }

    /// Most rows have the same names in the same order, so trying `place` first saves hashing.
    fn add_metric(&mut self, place: usize, name: &str, later: &MetricDigest) {
        let is_in_place = self.metrics.get_index(place).is_some_and(|(known, _)| known == name);
        match if is_in_place { Some(place) } else { self.metrics.get_index_of(name) } {
            Some(index) => self.metrics[index].join(later),
            None => drop(self.metrics.insert(name.into(), *later)),
        }
    }
}

impl MetricDigest {
    /// Its latest value.
    pub fn last(&self) -> Reading {
        self.last
    }

    /// The first of its lowest values. NaN counts as infinitely high.
    pub fn lowest(&self) -> Reading {
        self.extremes().0
    }

    /// The first of its highest values. NaN counts as infinitely low.
    pub fn highest(&self) -> Reading {
        self.extremes().1
    }

    fn extremes(&self) -> (Reading, Reading) {
        widen(self.earlier, (self.last, self.last))
    }

    fn join(&mut self, later: &Self) {
        if self.last.at() != later.first_at {
            self.earlier = Some(self.extremes());
        }
        if let Some(extremes) = later.earlier {
            self.earlier = Some(widen(self.earlier, extremes));
        }
        self.last = later.last;
    }
}

fn widen(earlier: Option<(Reading, Reading)>, later: (Reading, Reading)) -> (Reading, Reading) {
    let Some(earlier) = earlier else { return later };
    let least = |first: Reading, second: Reading, sign: f64| {
        // `min` passes over NaN.
        let cost = |reading: Reading| (sign * reading.value).min(f64::INFINITY);
        if cost(second) < cost(first) { second } else { first }
    };
    (least(earlier.0, later.0, 1.0), least(earlier.1, later.1, -1.0))
}

/// Spells NaN as the rest of our JSON does.
fn write_float<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    Value::Float(*value).serialize(serializer)
}

fn read_float<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Number::deserialize(deserializer).map(|Number(value)| value)
}

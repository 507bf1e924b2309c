//! A range of values, laid along a range of pixels.

use std::ops::Range;

pub struct Axis {
    values: Range<f64>,
    pixels: Range<f64>,
}

impl Axis {
    /// Spans the finite ones among `values`.
    pub fn new(values: impl Iterator<Item = f64>, pixels: Range<f64>) -> Self {
        let finite =
            values.filter(|value| value.is_finite()).map(|value| value.clamp(-1e300, 1e300));
        let widen =
            |(low, high): (f64, f64), (value, _): (f64, f64)| (low.min(value), high.max(value));
        let (low, high) = finite.map(|value| (value, value)).reduce(widen).unwrap_or((0.0, 1.0));
        let margin = if high - low > high.abs() * 1e-9 { 0.0 } else { high.abs().max(1.0) / 10.0 };
        Self { values: low - margin..high + margin, pixels }
    }

    pub fn place(&self, value: f64) -> f64 {
        let share = (value - self.values.start) / (self.values.end - self.values.start);
        self.pixels.start + share.clamp(0.0, 1.0) * (self.pixels.end - self.pixels.start)
    }

    /// About five round values, at least `finest` apart.
    pub fn ticks(&self, finest: f64) -> impl Iterator<Item = f64> {
        let rough = (self.values.end - self.values.start) / 6.0;
        let power = 10_f64.powf(rough.log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step =
            steps.into_iter().find(|&step| step >= rough).unwrap_or(10.0 * power).max(finest);
        let first = (self.values.start / step).ceil();
        let ticks = (0..8).map(move |index| (first + f64::from(index)) * step);
        ticks.take_while(|&tick| tick <= self.values.end)
    }
}

#[cfg(test)]
mod tests {
    use super::Axis;

    #[test]
    fn ticks_are_round_and_inside() {
        let ticks = |values: &[f64]| {
            Axis::new(values.iter().copied(), 0.0..1.0).ticks(1.0).collect::<Vec<_>>()
        };
        assert_eq!(ticks(&[3.0, 47.0, f64::NAN]), [10.0, 20.0, 30.0, 40.0]);
        assert_eq!(ticks(&[0.0, 2.0]), [0.0, 1.0, 2.0]);
        assert_eq!(ticks(&[5.0]), [5.0]);
        assert_eq!(ticks(&[f64::INFINITY]), [0.0, 1.0]);
    }
}

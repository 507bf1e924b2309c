//! The arithmetic of the rules.

use callbox_plugin::State;

/// How long a loss has gone without falling.
#[derive(Default, State)]
pub struct Stall {
    low: Option<f64>,
    evaluations: u64,
    at: Vec<u64>,
}

impl Stall {
    /// The number of evaluations since the loss last fell by `share`. A position counts once.
    pub fn observe(&mut self, loss: f64, share: f64, at: [u64; 2]) -> u64 {
        if self.low.map_or(!loss.is_nan(), |low| loss < low - share * low.abs()) {
            (self.low, self.evaluations) = (Some(loss), 0);
        } else if self.at != at {
            self.evaluations += 1;
        }
        self.at = at.into();
        self.evaluations
    }
}

/// The latest values of a loss, spikes aside.
#[derive(Default, State)]
pub struct Level {
    recent: Vec<f64>,
}

impl Level {
    const WINDOW: usize = 50;
    /// With fewer values than this, nothing is known of the loss's usual swings.
    const FEWEST: usize = 10;

    /// Takes a loss in, unless it is a spike: then it returns the highest of the recent values.
    pub fn observe(&mut self, loss: f64, factor: f64) -> Option<f64> {
        let highest = self.recent.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        // By the distance, so that it also holds for a loss below zero.
        if self.recent.len() >= Self::FEWEST && loss - highest > (factor - 1.0) * highest.abs() {
            return Some(highest);
        }
        if self.recent.len() == Self::WINDOW {
            self.recent.remove(0);
        }
        self.recent.push(loss);
        None
    }
}

pub fn gap((train, validation): (f64, f64)) -> f64 {
    (validation - train) / train.abs()
}

/// The `count` heaviest features and their share, unless there are no others.
pub fn dominant(mut weights: Vec<(&str, f64)>, count: usize) -> Option<(Vec<&str>, f64)> {
    weights.sort_by(|a, b| b.1.total_cmp(&a.1));
    let total = |weights: &[(&str, f64)]| weights.iter().map(|(_, weight)| weight).sum::<f64>();
    let top = weights.get(..count).filter(|_| weights.len() > count)?;
    Some((top.iter().map(|(name, _)| *name).collect(), total(top) / total(&weights)))
}

#[cfg(test)]
mod tests {
    use super::{Stall, dominant};

    #[test]
    fn small_falls_add_up() {
        let mut stall = Stall::default();
        let losses = [100.0, 99.6, 99.2, 98.9, 98.9, f64::NAN];
        let counts: Vec<_> =
            (0..).zip(losses).map(|(at, loss)| stall.observe(loss, 0.01, [at, at])).collect();
        assert_eq!(counts, [0, 1, 2, 0, 1, 2]);
    }

    #[test]
    fn features_dominate_only_if_there_are_others() {
        let weights = vec![("a", 1.0), ("b", 6.0), ("c", 3.0)];
        assert_eq!(dominant(weights.clone(), 2), Some((vec!["b", "c"], 0.9)));
        assert_eq!(dominant(weights, 3), None);
    }
}

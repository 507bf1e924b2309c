//! How many iterations the ranks may train without hearing from one another.
//!
//! A signal reaches all ranks only when they meet, and must be served within `grace`. Their clocks
//! differ, so they cannot each look at their own. They agree on how long an iteration takes, and then
//! count iterations.

use std::time::{Duration, Instant};

/// The share of `grace` that a signal may wait for a meeting. The rest is for the resume point.
const SHARE_OF_GRACE: u32 = 5;

pub struct Pace {
    longest_wait: Duration,
    /// Until an iteration has been timed, this is one.
    allowed: u64,
    iterations: u64,
    met_at: Instant,
}

impl Pace {
    pub fn new(grace: Duration) -> Self {
        Self {
            longest_wait: grace / SHARE_OF_GRACE,
            allowed: 1,
            iterations: 0,
            met_at: Instant::now(),
        }
    }

    /// Counts an iteration, and returns whether the ranks must now meet.
    #[inline]
    pub fn count_iteration(&mut self) -> bool {
        self.iterations += 1;
        self.iterations >= self.allowed
    }

    /// How long this rank's iterations have taken since the last meeting, if it has had any.
    pub fn iteration_time(&self) -> Option<Duration> {
        self.met_at.elapsed().checked_div(self.iterations.try_into().unwrap_or(u32::MAX))
    }

    /// Starts counting again, by the time that the ranks have agreed on.
    pub fn note_meeting(&mut self, iteration_time: Option<Duration>) {
        if let Some(time) = iteration_time {
            self.allowed = self.longest_wait.div_duration_f64(time) as u64;
        }
        (self.iterations, self.met_at) = (0, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Pace;

    #[test]
    fn slow_iterations_bring_meetings_closer() {
        let mut pace = Pace::new(Duration::from_secs(20));
        assert!(pace.count_iteration());
        for (milliseconds, iterations) in [(5000, 1), (1300, 3), (1, 4000)] {
            pace.note_meeting(Some(Duration::from_millis(milliseconds)));
            // A meeting with no iteration before it changes nothing.
            pace.note_meeting(None);
            assert_eq!((1..).find(|_| pace.count_iteration()), Some(iterations));
        }
    }
}

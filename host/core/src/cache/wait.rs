//! A wait for slow work that another process does.

use std::time::{Duration, Instant};

use crate::{Error, Reporter, Result};

const PAUSE: Duration = Duration::from_millis(25);
const REPORT_EVERY: Duration = Duration::from_secs(10);

pub struct Wait<'a> {
    /// What the user is told is still going on, such as "building the interpreter".
    activity: String,
    reporter: &'a Reporter,
    started: Instant,
    reports: u32,
}

impl<'a> Wait<'a> {
    pub fn new(activity: String, reporter: &'a Reporter) -> Self {
        Self { activity, reporter, started: Instant::now(), reports: 0 }
    }

    /// Sleeps a moment, tells the user now and then that work goes on, and notices Ctrl-C.
    pub fn pause(&mut self) -> Result {
        // The work may be that of another thread, which needs the caller's global lock.
        self.reporter.waiting(|| std::thread::sleep(PAUSE));
        let elapsed = self.started.elapsed();
        if elapsed >= REPORT_EVERY * (self.reports + 1) {
            self.reports = elapsed.div_duration_f32(REPORT_EVERY) as u32;
            self.reporter.info(&format!("still {} ({} s)", self.activity, elapsed.as_secs()));
        }
        if (self.reporter.interrupted)() { Err(Error::Interrupted) } else { Ok(()) }
    }
}

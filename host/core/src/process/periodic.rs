//! A background thread that does one small thing again and again.

use std::path::Path;
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use super::ForkGuard;
use crate::{IoContext, Result};

/// The thread ends when this is dropped.
pub struct Periodic {
    /// The thread runs while this is held, and completes it once it has started.
    alive: Option<Arc<Once>>,
    thread: thread::Thread,
    fork_guard: ForkGuard,
}

impl Periodic {
    pub fn spawn(
        name: &str,
        interval: Duration,
        mut work: impl FnMut() + Send + 'static,
    ) -> Result<Self> {
        let alive = Arc::new(Once::new());
        let owner = Arc::downgrade(&alive);
        let repeat = move || {
            if let Some(started) = owner.upgrade() {
                started.call_once(|| {});
            }
            let mut last = Instant::now();
            while owner.strong_count() > 0 {
                match interval.checked_sub(last.elapsed()) {
                    Some(left) => thread::park_timeout(left),
                    None => {
                        last = Instant::now();
                        work();
                    }
                }
            }
        };
        let spawned = thread::Builder::new().name(name.into()).stack_size(256 << 10).spawn(repeat);
        let thread = spawned.to("start the thread", Path::new(name))?.thread().clone();
        Ok(Self { alive: Some(alive), thread, fork_guard: ForkGuard::here() })
    }

    /// Waits until the thread is past the system calls with which a thread starts.
    pub fn await_start(&self) {
        self.alive.iter().for_each(|started| started.wait());
    }

    pub fn is_running(&self) -> bool {
        self.fork_guard.is_same_process()
    }
}

impl Drop for Periodic {
    fn drop(&mut self) {
        self.alive = None;
        if self.is_running() {
            self.thread.unpark();
        }
    }
}

//! Work on a thread of its own, whose result training picks up at a later event.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use callbox_core::{Error, IoContext, Reporter, Result};

const THREAD: &str = "callbox-backup";
/// How often a wait looks for Ctrl-C.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Background<T>(Arc<(Mutex<Option<Result<T>>>, Condvar)>);

impl<T: Send + 'static> Background<T> {
    pub fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        let ours = Self(Arc::default());
        let theirs = Self(ours.0.clone());
        let work = move || {
            let panicked =
                |_| Err(Error::Usage("the thread that writes checkpoints panicked".into()));
            let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked);
            *theirs.result() = Some(result);
            theirs.0.1.notify_all();
        };
        let thread = std::thread::Builder::new().name(THREAD.into());
        thread.spawn(work).to("start the thread", THREAD.as_ref())?;
        Ok(ours)
    }

    pub fn is_done(&self) -> bool {
        self.result().is_some()
    }

    /// Waits for the work, and shows `look` its result if it succeeded. The result stays for
    /// [`Self::finish`]. This fails only if it is interrupted.
    pub fn wait<R>(&self, reporter: &Reporter, look: impl FnOnce(Option<&T>) -> R) -> Result<R> {
        let wait = || drop(self.0.1.wait_timeout_while(self.result(), PATIENCE, |it| it.is_none()));
        while !self.is_done() {
            reporter.waiting(wait);
            if !self.is_done() && (reporter.interrupted)() {
                return Err(Error::Interrupted);
            }
        }
        Ok(look(self.result().as_ref().and_then(|result| result.as_ref().ok())))
    }

    pub fn finish(self, reporter: &Reporter) -> Result<T> {
        self.wait(reporter, |_| ())?;
        self.result().take().unwrap_or(Err(Error::Interrupted))
    }

    fn result(&self) -> MutexGuard<'_, Option<Result<T>>> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

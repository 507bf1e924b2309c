//! Work on a thread of its own, whose result training picks up at a later event.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::model::{IoContext, Reporter};
use crate::{Error, Result};

const THREAD: &str = "callbox-backup";
/// How often a wait looks for Ctrl-C.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Background<T> {
    coming: Receiver<Result<T>>,
    result: Option<Result<T>>,
}

impl<T: Send + 'static> Background<T> {
    pub fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        let (sender, coming) = mpsc::channel();
        let thread = std::thread::Builder::new().name(THREAD.into());
        thread.spawn(move || drop(sender.send(work()))).to("start the thread", THREAD.as_ref())?;
        Ok(Self { coming, result: None })
    }

    pub fn is_done(&mut self) -> bool {
        self.receive(Duration::ZERO)
    }

    /// Waits for the result, and leaves it for [`Self::finish`]. It fails only if it is interrupted.
    pub fn wait(&mut self, reporter: &Reporter) -> Result<Option<&T>> {
        while !self.is_done() && !reporter.waiting(|| self.receive(PATIENCE)) {
            if (reporter.interrupted)() {
                return Err(Error::Interrupted);
            }
        }
        Ok(self.result.as_ref().and_then(|result| result.as_ref().ok()))
    }

    pub fn finish(mut self, reporter: &Reporter) -> Result<T> {
        self.wait(reporter)?;
        self.result.unwrap_or(Err(Error::Interrupted))
    }

    fn receive(&mut self, most: Duration) -> bool {
        if self.result.is_none() {
            self.result = match self.coming.recv_timeout(most) {
                Ok(result) => Some(result),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => {
                    Some(Err(Error::Usage("the thread that writes checkpoints panicked".into())))
                }
            };
        }
        self.result.is_some()
    }
}

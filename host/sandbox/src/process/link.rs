//! The parent's line to a child: it waits only so long, and explains a child that is lost.

use std::io::ErrorKind;
use std::time::Duration;

use callbox_core::config::{Limit, Limits};
use callbox_core::{Error, Halt, Options};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::launch::{Process, REMEDY, command_line};
use super::messages::{GREETING, Job, Report, nonsense};
use super::pipe::{Pipe, PipeError};
use super::stream::Stream;
use super::window::Window;

/// How long a program may take to start, perhaps from a cold network file system.
pub const STARTING: Duration = Duration::from_secs(60);

const OPTING_OUT: &str = "a plugin that you trust can run with `sandbox.isolate = false`";

pub struct Link {
    pipe: Pipe<Stream>,
    /// `None` only where a test or the fuzzer plays the child.
    process: Option<Process>,
    is_lost: bool,
    limits: Limits,
    /// The limits that a child has gone past if it is too slow, or runs out of memory.
    time_limit: Limit,
    memory_limit: Limit,
}

impl Link {
    /// Starts a child, and waits until it has confined itself.
    pub fn open(job: &Job, plugin: &str, limits: Limits, options: &Options) -> Result<Self, Halt> {
        let refuse = |problem| {
            Halt::from(Error::Config(format!("it cannot be isolated: {problem}; {OPTING_OUT}")))
        };
        let Some(command) = command_line(options) else {
            return Err(refuse(format!("there is no program to run it in; {REMEDY}")));
        };
        let program = callbox_core::text::printable(&command[0].to_string_lossy());
        let started = Stream::new(options.interrupted).and_then(|(stream, theirs)| {
            Ok(Self::new(stream, Some(Process::start(&command, plugin, theirs)?), job, limits))
        });
        let mut link =
            started.map_err(|error| refuse(format!("cannot run {program} ({error}); {REMEDY}")))?;

        link.begin(STARTING);
        let problem = match link.pipe.take::<String>(1024) {
            Ok((greeting, _)) if greeting == GREETING => None,
            Ok((other, _)) => {
                Some(format!("is {}, not {GREETING}", callbox_core::text::printable(&other)))
            }
            Err(PipeError::Io(error)) if error.kind() != ErrorKind::TimedOut => {
                match link.explain(error.into()) {
                    halt @ Halt::Host(_) => return Err(halt),
                    halt => Some(format!("did not start: {halt}")),
                }
            }
            Err(_) => Some("does not answer as callbox does".into()),
        };
        if let Some(problem) = problem {
            return Err(refuse(format!("{program} {problem}; {REMEDY}")));
        }
        link.put(job);
        link.flush()?;
        let (confined, _) = link.take::<Result<(), String>>(4096, link.memory_limit)?;
        confined.map_err(|problem| refuse(format!("its process is not confined: {problem}")))?;
        Ok(link)
    }

    pub fn new(stream: Stream, process: Option<Process>, job: &Job, limits: Limits) -> Self {
        let (time_limit, memory_limit) = match job {
            Job::Compile { .. } => (Limit::CompileTimeout, Limit::CompileMemory),
            Job::Run { .. } => (Limit::Timeout, Limit::Memory),
        };
        Self { pipe: Pipe::new(stream), process, is_lost: false, limits, time_limit, memory_limit }
    }

    /// Hears whether the child has opened the window that its job named, and if so uses it too.
    pub fn share(&mut self, window: Window) -> Result<(), Halt> {
        let (is_open, _) = self.take::<bool>(64, self.memory_limit)?;
        self.pipe.use_window(is_open.then_some(window));
        Ok(())
    }

    /// Starts the clock for an order.
    pub fn begin(&mut self, allowed: Duration) {
        self.pipe.stream().allow(allowed);
    }

    /// Does work whose time is not the child's.
    pub fn off_the_clock<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let done = work();
        self.pipe.stream().excuse();
        done
    }

    /// The time that the order has taken, up to the last that was heard of the child.
    pub fn spent(&mut self) -> Duration {
        self.pipe.stream().spent()
    }

    pub fn cpu_time(&self) -> Duration {
        self.process.as_ref().map(Process::cpu_time).unwrap_or_default()
    }

    pub fn put(&mut self, message: &(impl Serialize + ?Sized)) {
        self.pipe.put(message);
    }

    pub fn flush(&mut self) -> Result<(), Halt> {
        if self.process.as_ref().is_some_and(|process| !process.is_ours()) {
            let problem = "an isolated plugin cannot be used from a fork of its process";
            return Err(Error::Usage(problem.into()).into());
        }
        if self.is_lost {
            return Err(Halt::fault("its process has ended"));
        }
        self.pipe.flush().map_err(|error| self.explain(error.into()))
    }

    pub fn send_raw(&mut self, bytes: &[u8]) -> Result<(), Halt> {
        self.pipe.send_raw(bytes).map_err(|error| self.explain(error.into()))
    }

    /// The next message, and what it has used of `budget`. One that needs more is past `limit`.
    pub fn take<T: DeserializeOwned>(
        &mut self,
        budget: u64,
        limit: Limit,
    ) -> Result<(T, u64), Halt> {
        self.pipe.take(budget).map_err(|error| match error {
            PipeError::TooLarge => self.kill(self.limits.exceeded(limit).into()),
            error => self.explain(error),
        })
    }

    /// Waits for the end of an order that runs no guest, and so has nothing else to report.
    pub fn await_step(&mut self) -> Result<(), Halt> {
        match self.take(1 << 20, self.memory_limit)?.0 {
            Report::Done { failed: None, .. } => Ok(()),
            Report::Done { failed: Some(failed), .. } => Err(failed.into_halt(&self.limits)),
            _ => Err(nonsense("it spoke for a plugin that has not started")),
        }
    }

    pub fn take_raw(&mut self, budget: u64) -> Result<Vec<u8>, Halt> {
        self.pipe.take_raw(budget).map_err(|error| self.explain(error))
    }

    /// Ends a child that has failed in this way, and so cannot be spoken to again.
    pub fn kill(&mut self, halt: Halt) -> Halt {
        self.is_lost = true;
        self.process.as_mut().and_then(Process::end);
        halt
    }

    #[cold]
    fn explain(&mut self, error: PipeError) -> Halt {
        let halt = match error {
            PipeError::TooLarge => self.limits.exceeded(self.memory_limit).into(),
            PipeError::Garbled => nonsense(&error.to_string()),
            PipeError::Io(error) if error.kind() == ErrorKind::TimedOut => {
                self.limits.exceeded(self.time_limit).into()
            }
            PipeError::Io(error) => match error.downcast::<Error>() {
                Ok(interrupted) => interrupted.into(),
                Err(_) => self.cause_of_death(),
            },
        };
        self.kill(halt)
    }

    fn cause_of_death(&mut self) -> Halt {
        let status = self.process.as_mut().and_then(Process::end);
        let words = self.process.as_ref().map(Process::last_words).unwrap_or_default();
        // This is what Rust says before it aborts.
        if words.contains("memory allocation of") {
            return self.limits.exceeded(self.memory_limit).into();
        }
        let status = status.map(|status| format!(" ({status})")).unwrap_or_default();
        Halt::fault(format!("its process ended{status}\n{words}"))
    }
}

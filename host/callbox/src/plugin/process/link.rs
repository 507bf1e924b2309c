//! The parent's line to a child: it waits only so long, and explains a child that is lost.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::launch::{Process, REMEDY, command_line};
use super::messages::{GREETING, Job, Report, nonsense};
use super::pipe::{Pipe, PipeError};
use crate::config::{Limit, Limits};
use crate::model::Halt;
use crate::{Error, Options};

/// How long a program may take to start, perhaps from a cold network file system.
pub const STARTING: Duration = Duration::from_secs(60);

/// How often a wait looks at the clock, and at whether the user has interrupted it.
const SLICE: Duration = Duration::from_millis(50);

/// A longer gap between two looks means that the job was suspended, which is no plugin's fault.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// Only a wait this long is cut short by the user: a quick hook is left to finish.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Link {
    pipe: Pipe<Socket>,
    /// `None` only where a test or the fuzzer plays the child.
    process: Option<Process>,
    limits: Limits,
    /// The limits that a child has gone past if it is too slow, or runs out of memory.
    time_limit: Limit,
    memory_limit: Limit,
}

impl Link {
    /// Starts a child with `output` as its standard output, and waits until it has confined itself.
    pub fn open(
        job: Job,
        output: Stdio,
        plugin: &str,
        limits: Limits,
        options: &Options,
    ) -> Result<Self, Halt> {
        let refuse = |problem| Error::Config(format!("it cannot be isolated: {problem}")).into();
        let Some(command) = command_line(options) else {
            return Err(refuse(format!("there is no program to run it in; {REMEDY}")));
        };
        let program = crate::printable(&command[0].to_string_lossy());
        let started = Process::start(&command, output, plugin).and_then(|(process, socket)| {
            Self::new(socket, Some(process), job, limits, options.interrupted)
        });
        let mut link =
            started.map_err(|error| refuse(format!("cannot run {program} ({error}); {REMEDY}")))?;

        link.begin(STARTING);
        let problem = match link.pipe.take::<String>(1024) {
            Ok((greeting, _)) if greeting == GREETING => None,
            Ok((other, _)) => Some(format!("is {}, not {GREETING}", crate::printable(&other))),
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
        link.put(&job);
        link.flush()?;
        let (confined, _) = link.take::<Result<(), String>>(4096, link.memory_limit)?;
        confined.map_err(|problem| refuse(format!("its process is not confined: {problem}")))?;
        Ok(link)
    }

    pub fn new(
        stream: UnixStream,
        process: Option<Process>,
        job: Job,
        limits: Limits,
        interrupted: fn() -> bool,
    ) -> io::Result<Self> {
        stream.set_read_timeout(Some(SLICE))?;
        stream.set_write_timeout(Some(SLICE))?;
        let (spent, allowed) = Default::default();
        let socket = Socket { stream, spent, allowed, looked: Instant::now(), interrupted };
        let (time_limit, memory_limit) = match job {
            Job::Compile { .. } => (Limit::CompileTimeout, Limit::CompileMemory),
            Job::Run { .. } => (Limit::Timeout, Limit::Memory),
        };
        Ok(Self { pipe: Pipe::new(socket), process, limits, time_limit, memory_limit })
    }

    /// Starts the clock for an order.
    pub fn begin(&mut self, allowed: Duration) {
        let socket = self.pipe.stream();
        (socket.spent, socket.allowed, socket.looked) = (Duration::ZERO, allowed, Instant::now());
    }

    /// Does work whose time is not the child's.
    pub fn off_the_clock<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let done = work();
        self.pipe.stream().looked = Instant::now();
        done
    }

    /// The time that the order has taken, up to the last that was heard of the child.
    pub fn spent(&mut self) -> Duration {
        self.pipe.stream().spent
    }

    pub fn put(&mut self, message: &(impl Serialize + ?Sized)) {
        self.pipe.put(message);
    }

    pub fn flush(&mut self) -> Result<(), Halt> {
        if self.process.as_ref().is_some_and(|process| !process.is_ours()) {
            let problem = "an isolated plugin cannot be used from a fork of its process";
            return Err(Error::Usage(problem.into()).into());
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
        let _ = self.pipe.stream().stream.shutdown(std::net::Shutdown::Both);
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

/// A socket whose reads and writes fail once the child's time is up.
struct Socket {
    stream: UnixStream,
    spent: Duration,
    allowed: Duration,
    /// When `spent` was brought up to date.
    looked: Instant,
    interrupted: fn() -> bool,
}

impl Socket {
    /// The clock is read after every transfer, so a child gains nothing by sending a trickle.
    fn wait(
        &mut self,
        mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            let result = transfer(&self.stream);
            let before = std::mem::replace(&mut self.looked, Instant::now());
            self.spent += (self.looked - before).min(LONGEST_GAP);
            if self.spent > self.allowed {
                return Err(ErrorKind::TimedOut.into());
            }
            if self.spent > PATIENCE && (self.interrupted)() {
                return Err(io::Error::other(Error::Interrupted));
            }
            match result.as_ref().map_err(io::Error::kind) {
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                _ => return result,
            }
        }
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait(|mut stream| stream.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // The timeout is for each wait, so one long write to a slow reader might never return.
        let piece = &bytes[..bytes.len().min(256 << 10)];
        self.wait(|mut stream| stream.write(piece))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

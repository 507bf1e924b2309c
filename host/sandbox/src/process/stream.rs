//! The parent's ends of a child's two pipes, whose reads and writes fail once its time is up.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use callbox_core::Error;
use rustix::io::ioctl_fionbio;

/// How often a wait looks at the clock, and at whether the user has interrupted it.
const SLICE_MILLIS: i32 = 50;

/// A longer gap between two looks means that the job was suspended, which is no plugin's fault.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// Only a wait this long is cut short by the user: a quick hook is left to finish.
const PATIENCE: Duration = Duration::from_millis(100);

pub struct Stream {
    to_child: PipeWriter,
    from_child: PipeReader,
    /// Writing to a pipe that has no reader raises a signal, which may end the trainer.
    _spare_reader: PipeReader,
    spent: Duration,
    allowed: Duration,
    /// When `spent` was brought up to date.
    looked: Instant,
    interrupted: fn() -> bool,
}

impl Stream {
    /// Returns it with the child's ends.
    pub fn new(interrupted: fn() -> bool) -> io::Result<(Self, (PipeReader, PipeWriter))> {
        let ((input, to_child), (from_child, output)) = (io::pipe()?, io::pipe()?);
        ioctl_fionbio(&to_child, true)?;
        ioctl_fionbio(&from_child, true)?;
        let stream = Self {
            to_child,
            from_child,
            _spare_reader: input.try_clone()?,
            spent: Duration::ZERO,
            allowed: Duration::ZERO,
            looked: Instant::now(),
            interrupted,
        };
        Ok((stream, (input, output)))
    }

    /// Starts the clock afresh.
    pub fn allow(&mut self, allowed: Duration) {
        (self.spent, self.allowed, self.looked) = (Duration::ZERO, allowed, Instant::now());
    }

    /// Leaves out the time since the last read or write.
    pub fn excuse(&mut self) {
        self.looked = Instant::now();
    }

    pub fn spent(&self) -> Duration {
        self.spent
    }

    /// Waits a little for something to read, or for room to write. Returns whether the child has
    /// hung up. Every read waits first, so a child gains no time by sending a trickle.
    fn wait(&mut self, to_write: bool) -> io::Result<bool> {
        let watch = |fd, events| libc::pollfd { fd, events, revents: 0 };
        let mut ends = [
            watch(self.from_child.as_raw_fd(), if to_write { 0 } else { libc::POLLIN }),
            watch(self.to_child.as_raw_fd(), libc::POLLOUT),
        ];
        // SAFETY: the array has as many entries as it is said to. A failure is one more short wait.
        unsafe { libc::poll(ends.as_mut_ptr(), if to_write { 2 } else { 1 }, SLICE_MILLIS) };

        let before = std::mem::replace(&mut self.looked, Instant::now());
        self.spent += (self.looked - before).min(LONGEST_GAP);
        if self.spent > self.allowed {
            Err(ErrorKind::TimedOut.into())
        } else if self.spent > PATIENCE && (self.interrupted)() {
            Err(io::Error::other(Error::Interrupted))
        } else {
            Ok(ends[0].revents & libc::POLLHUP != 0)
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.wait(false)?;
            match self.from_child.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.to_child.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            if self.wait(true)? {
                return Err(ErrorKind::BrokenPipe.into());
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

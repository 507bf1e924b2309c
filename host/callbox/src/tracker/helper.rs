//! A destination's program, in a process of its own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

pub const POLL: Duration = Duration::from_millis(50);

/// Dropping it kills it.
pub struct Helper<'a> {
    child: Child,
    /// A socket, since writing to a closed pipe raises a signal that may end the trainer.
    input: UnixStream,
    output: File,
    give_up: &'a AtomicBool,
}

impl<'a> Helper<'a> {
    /// `folder` is for the program's own files.
    pub fn start(
        python: &Path,
        program: &str,
        folder: &Path,
        give_up: &'a AtomicBool,
    ) -> io::Result<Self> {
        let ((input, theirs), output) = (UnixStream::pair()?, tempfile::tempfile()?);
        input.set_write_timeout(Some(POLL))?;
        let length = program.chars().count();
        // Nothing in the working directory may pass for the SDK.
        let boot = format!(
            "import sys; sys.path = [p for p in sys.path if p]; exec(sys.stdin.read({length}))"
        );
        let child = Command::new(python)
            .args(["-X", "utf8", "-c", &boot])
            .arg(folder)
            .stdin(OwnedFd::from(theirs))
            .stdout(output.try_clone()?)
            .stderr(Stdio::null())
            // A signal for the trainer's group should leave it to finish.
            .process_group(0)
            .spawn();
        let child = child.map_err(|error| {
            io::Error::other(format!(
                "cannot run {} ({error}); set CALLBOX_PYTHON",
                python.display()
            ))
        })?;
        let mut helper = Self { child, input, output, give_up };
        helper.send(program.as_bytes())?;
        Ok(helper)
    }

    pub fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.input.write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                // It is either busy or on its way out.
                Err(_) => self.pause()?,
            }
        }
        Ok(())
    }

    /// Waits a moment, and fails if the program has ended.
    pub fn pause(&mut self) -> io::Result<()> {
        match self.poll()? {
            None => Ok(()),
            Some(_) => Err(io::Error::other("the helper process ended early")),
        }
    }

    /// Returns what it has to tell the user.
    pub fn finish(mut self) -> io::Result<String> {
        // A forked worker may hold the socket too, so closing ours would not be seen.
        self.input.shutdown(std::net::Shutdown::Write)?;
        loop {
            if let Some(news) = self.poll()? {
                return Ok(news);
            }
        }
    }

    fn poll(&mut self) -> io::Result<Option<String>> {
        if self.give_up.load(Ordering::Relaxed) {
            return Err(io::Error::other("the service did not answer in time"));
        }
        let Some(status) = self.child.try_wait()? else {
            thread::sleep(POLL);
            return Ok(None);
        };
        let mut said = String::new();
        io::Seek::rewind(&mut self.output)?;
        (&self.output).take(4096).read_to_string(&mut said)?;
        match said.lines().next_back() {
            _ if status.success() => Ok(Some(said)),
            Some(problem) => Err(io::Error::other(problem.to_owned())),
            None => Err(io::Error::other(format!("the helper process failed ({status})"))),
        }
    }
}

impl Drop for Helper<'_> {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let group = rustix::process::Pid::from_child(&self.child);
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

//! The process that holds a run folder, and whether it is still alive.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use callbox_core::process::{host_name, random_id};
use callbox_core::text::printable;
use callbox_core::{Error, IoContext, Reporter, Result};
use serde::{Deserialize, Serialize};

use super::{FORMAT, read_versioned};

#[derive(Serialize, Deserialize)]
pub struct Owner {
    format: u32,
    host: String,
    pid: u32,
    /// Equal for processes that can see each other's ids.
    machine: String,
    /// Tells the process from a later one with its id.
    started: Option<String>,
    /// Tells the run folder from a copy of it.
    inode: u64,
    /// The name of its work folder, which no other attempt has had.
    pub token: String,
    /// How long its heartbeat may pause.
    takeover_ms: u64,
}

impl Owner {
    pub fn me(attempts: &Path, takeover: Duration) -> Result<Self> {
        Ok(Self {
            format: FORMAT,
            host: host_name(),
            pid: std::process::id(),
            machine: machine(),
            started: start_time(std::process::id()),
            inode: attempts.metadata().to("look at", attempts)?.ino(),
            token: format!("work-{}", random_id()),
            takeover_ms: takeover.as_millis() as u64,
        })
    }

    pub fn of(attempts: &Path, number: Option<u64>) -> Result<Option<Self>> {
        number.map_or(Ok(None), |number| {
            read_versioned(&attempts.join(format!("{number}/owner.json")))
        })
    }

    pub fn name(&self) -> String {
        format!("process {} on {}", self.pid, printable(&self.host))
    }

    pub fn refusal(&self, run_dir: &Path) -> Error {
        Error::InUse(format!(
            "{} is in use by {}; end that run, or use another folder",
            run_dir.display(),
            self.name()
        ))
    }

    pub fn takeover(&self) -> Duration {
        Duration::from_millis(self.takeover_ms)
    }

    pub fn heartbeat(&self, attempts: &Path, number: Option<u64>) -> PathBuf {
        attempts.join(number.unwrap_or(0).to_string()).join(&self.token).join("heartbeat")
    }

    /// `None` if it is on another machine.
    pub fn is_running_here(&self, attempts: &Path) -> Option<bool> {
        let pid = rustix::process::Pid::from_raw(self.pid.try_into().ok()?)?;
        (self.machine == machine()).then(|| {
            let is_original =
                attempts.metadata().is_ok_and(|metadata| metadata.ino() == self.inode);
            is_original
                && match rustix::process::test_kill_process(pid) {
                    Ok(()) => start_time(self.pid) == self.started,
                    // Another user's process, whose details may be hidden.
                    Err(error) => error == rustix::io::Errno::PERM,
                }
        })
    }

    /// Clocks differ between machines, so this watches for a beat instead of reading its time.
    pub fn is_alive(
        &self,
        attempts: &Path,
        number: Option<u64>,
        reporter: &Reporter,
    ) -> Result<bool> {
        if let Some(is_running) = self.is_running_here(attempts) {
            return Ok(is_running);
        }
        let wait = humantime::format_duration(self.takeover());
        reporter.info(&format!(
            "{} last had this run; waiting up to {wait} to see if it is gone",
            self.name()
        ));
        let heartbeat = self.heartbeat(attempts, number);
        let (first, since) = (fs::read(&heartbeat).ok(), Instant::now());
        while since.elapsed() < self.takeover() && heartbeat.parent().is_some_and(Path::exists) {
            thread::sleep(Duration::from_millis(50));
            if (reporter.interrupted)() {
                return Err(Error::Interrupted);
            }
            if fs::read(&heartbeat).is_ok_and(|beat| Some(beat) != first) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn machine() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{} {} {}", host_name(), boot.trim(), namespace.display())
}

/// When a process started, unless it has ended or the system does not say.
fn start_time(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !["Z", "X"].contains(state))?;
    fields.nth(18).map(String::from)
}

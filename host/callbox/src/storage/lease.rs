//! One writer at a time, by renames alone.
//!
//! The writer owns the highest number in `attempts/`, and stages all that it commits in a work
//! folder there. A successor deletes that folder, after which nothing of the old writer's can be
//! renamed into place.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{FORMAT, HOST_DIR, Slot, create_dirs, numbered, read_versioned, to_json};
use crate::error::{IoContext, found};
use crate::process::{Birth, Periodic};
use crate::text::{hex, printable};
use crate::{Error, Options, Result};

const BEATS_PER_TAKEOVER: u32 = 6;
/// Deleting more than this takes long enough to be worth a thread.
const BULKY_BYTES: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
struct Owner {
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
    token: String,
    /// How long its heartbeat may pause.
    takeover_ms: u64,
}

pub struct Lease {
    run_dir: PathBuf,
    work: PathBuf,
    scratches: Cell<u64>,
    sweeper: Cell<Option<JoinHandle<()>>>,
    birth: Birth,
    /// `None` once the lease is released.
    heartbeat: Option<Periodic>,
}

impl Lease {
    pub fn acquire(run_dir: &Path, takeover: Duration, options: &Options) -> Result<Self> {
        let attempts = attempts_dir(run_dir);
        create_dirs(&attempts)?;
        let last = numbered(&attempts, "")?.pop();
        if let Some(owner) = Owner::of(&attempts, last)?
            && owner.is_alive(&attempts, last, options)?
        {
            return Err(owner.refusal(run_dir));
        }

        let me = Owner::me(&attempts, takeover)?;
        let number = last.map_or(1, |last| last + 1);
        let (staged, mine) = (attempts.join(&me.token), attempts.join(number.to_string()));
        let claim = || {
            fs::create_dir_all(staged.join(&me.token))?;
            fs::write(staged.join("owner.json"), to_json(&me))?;
            fs::rename(&staged, &mine)
        };
        let claimed = claim();
        let highest = numbered(&attempts, "")?.pop();
        if claimed.is_err() || highest != Some(number) {
            let _ = fs::remove_dir_all(if claimed.is_ok() { &mine } else { &staged });
            if let Some(winner) = Owner::of(&attempts, highest)?.filter(|_| highest >= Some(number))
            {
                return Err(winner.refusal(run_dir));
            }
            claimed.to("create", &mine)?;
        }

        let work = mine.join(&me.token);
        let (heartbeat, mut beats) = (work.join("heartbeat"), 0_u64);
        let beat = move || {
            beats += 1;
            let _ = fs::write(&heartbeat, beats.to_string());
        };
        let lease = Self {
            run_dir: run_dir.into(),
            work,
            scratches: Cell::new(0),
            sweeper: Cell::new(None),
            birth: Birth::here(),
            heartbeat: Some(Periodic::spawn(
                "callbox-heartbeat",
                takeover / BEATS_PER_TAKEOVER,
                beat,
            )?),
        };
        for other in Slot::at(&attempts)?.children()? {
            let rank = other.name().to_str().and_then(|name| name.parse::<u64>().ok());
            if rank.is_none_or(|rank| rank < number) {
                lease.throw_away(&other)?;
            }
        }
        Ok(lease)
    }

    /// The process that has a run folder, if one seems to.
    pub fn holder(run_dir: &Path) -> Result<Option<String>> {
        let attempts = attempts_dir(run_dir);
        let last = numbered(&attempts, "")?.pop();
        let is_alive = |owner: &Owner| {
            let heartbeat = owner.heartbeat(&attempts, last);
            let changed = heartbeat
                .ancestors()
                .take(2)
                .find_map(|path| path.metadata().ok()?.modified().ok());
            let is_recent =
                changed.is_some_and(|time| time.elapsed().unwrap_or_default() < owner.takeover());
            owner.is_running_here(&attempts).unwrap_or(is_recent)
        };
        Ok(Owner::of(&attempts, last)?.filter(is_alive).map(|owner| owner.name()))
    }

    /// Fails if a successor has taken over.
    pub fn check(&self) -> Result {
        if found(self.work.metadata()).to("look at", &self.work)?.is_some() {
            return Ok(());
        }
        let dir = self.run_dir.display();
        Err(Error::InUse(match Self::holder(&self.run_dir)? {
            Some(holder) => {
                format!("{dir} was taken over by {holder}, so this process cannot write to it")
            }
            None => format!("{dir} was taken over or deleted, so this process cannot write to it"),
        }))
    }

    /// A free slot on the run folder's file system.
    pub fn scratch(&self) -> Result<Slot> {
        self.scratches.set(self.scratches.get() + 1);
        Slot::at(&self.work.join(self.scratches.get().to_string()))
            .or_else(|error| self.check().and(Err(error)))
    }

    /// Removes an entry of the run folder at once, and frees its space soon.
    pub fn throw_away(&self, slot: &Slot) -> Result {
        let trash = self.scratch()?;
        if found(slot.rename(&trash)).to("remove", &slot.path)?.is_none() {
            return Ok(());
        }
        // What cannot be deleted now goes with the work folder.
        if trash.measure().is_ok_and(|(bytes, _)| bytes > BULKY_BYTES) {
            let earlier = self.sweeper.take();
            let sweep = move || {
                earlier.map(JoinHandle::join);
                let _ = trash.remove();
            };
            self.sweeper.set(thread::Builder::new().spawn(sweep).ok());
        } else {
            let _ = trash.remove();
        }
        Ok(())
    }

    /// Waits until what was thrown away has freed its space.
    pub fn finish_sweeping(&self) {
        self.sweeper.take().map(JoinHandle::join);
    }

    /// Lets the next attempt start at once.
    pub fn release(&mut self) {
        if self.heartbeat.take().is_none() || !self.birth.is_here() {
            return std::mem::forget(self.sweeper.take());
        }
        self.finish_sweeping();
        // Whatever is left behind, the next attempt removes.
        if let (Some(mine), Some(token), Ok(())) =
            (self.work.parent(), self.work.file_name(), self.check())
        {
            let retired = mine.with_file_name(token);
            let _ = fs::rename(mine, &retired).and_then(|()| fs::remove_dir_all(retired));
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}

fn attempts_dir(run_dir: &Path) -> PathBuf {
    run_dir.join(HOST_DIR).join("attempts")
}

impl Owner {
    fn me(attempts: &Path, takeover: Duration) -> Result<Self> {
        let mut random = [0; 8];
        getrandom::fill(&mut random)
            .map_err(|error| std::io::Error::other(error.to_string()))
            .to("name", attempts)?;
        Ok(Self {
            format: FORMAT,
            host: host_name(),
            pid: std::process::id(),
            machine: machine(),
            started: start_time(std::process::id()),
            inode: attempts.metadata().to("look at", attempts)?.ino(),
            token: format!("work-{}", hex(&random)),
            takeover_ms: takeover.as_millis() as u64,
        })
    }

    fn of(attempts: &Path, number: Option<u64>) -> Result<Option<Self>> {
        number.map_or(Ok(None), |number| {
            read_versioned(&attempts.join(format!("{number}/owner.json")))
        })
    }

    fn name(&self) -> String {
        format!("process {} on {}", self.pid, printable(&self.host))
    }

    fn refusal(&self, run_dir: &Path) -> Error {
        Error::InUse(format!(
            "{} is in use by {}; end that run, or use another folder",
            run_dir.display(),
            self.name()
        ))
    }

    fn takeover(&self) -> Duration {
        Duration::from_millis(self.takeover_ms)
    }

    fn heartbeat(&self, attempts: &Path, number: Option<u64>) -> PathBuf {
        attempts.join(number.unwrap_or(0).to_string()).join(&self.token).join("heartbeat")
    }

    /// `None` if it is on another machine.
    fn is_running_here(&self, attempts: &Path) -> Option<bool> {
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
    fn is_alive(&self, attempts: &Path, number: Option<u64>, options: &Options) -> Result<bool> {
        if let Some(is_running) = self.is_running_here(attempts) {
            return Ok(is_running);
        }
        let wait = humantime::format_duration(self.takeover());
        options.info(&format!(
            "{} last had this run; waiting up to {wait} to see if it is gone",
            self.name()
        ));
        let heartbeat = self.heartbeat(attempts, number);
        let (first, since) = (fs::read(&heartbeat).ok(), Instant::now());
        while since.elapsed() < self.takeover() && heartbeat.parent().is_some_and(Path::exists) {
            thread::sleep(Duration::from_millis(50));
            if (options.interrupted)() {
                return Err(Error::Interrupted);
            }
            if fs::read(&heartbeat).is_ok_and(|beat| Some(beat) != first) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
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

//! One writer at a time, by renames alone.
//!
//! The writer owns the highest number in `attempts/`, and stages all that it commits in a work
//! folder there. A successor deletes that folder, after which nothing of the old writer's can be
//! renamed into place.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use callbox_core::process::{ForkGuard, Periodic};
use callbox_core::to_json;
use callbox_core::{Error, IoContext, Reporter, Result, found};

use super::owner::Owner;
use super::{Slot, create_dirs, numbered};

const BEATS_PER_TAKEOVER: u32 = 6;
/// Deleting more than this takes long enough to be worth a thread.
const BULKY_BYTES: u64 = 8 << 20;

/// The thread that writes checkpoints in the background shares it.
pub struct Lease {
    run_dir: PathBuf,
    attempts: PathBuf,
    work: PathBuf,
    scratches: AtomicU64,
    sweeper: Mutex<Option<JoinHandle<()>>>,
    fork_guard: ForkGuard,
    acquired: Instant,
    /// The milliseconds that earlier attempts took. Each heartbeat gives these plus its own.
    earlier_ms: Arc<AtomicU64>,
    /// The last heartbeat of a predecessor that was killed.
    inherited_ms: u64,
    /// `None` once the lease is released.
    heartbeat: Mutex<Option<Periodic>>,
}

impl Lease {
    /// `attempts` is the run folder's folder of leases.
    pub fn acquire(
        run_dir: &Path,
        attempts: PathBuf,
        takeover: Duration,
        reporter: &Reporter,
    ) -> Result<Self> {
        create_dirs(&attempts)?;
        let last = numbered(&attempts, "")?.pop();
        let mut inherited_ms = 0;
        if let Some(owner) = Owner::of(&attempts, last)? {
            if owner.is_alive(&attempts, last, reporter)? {
                return Err(owner.refusal(run_dir));
            }
            let beat = fs::read_to_string(owner.heartbeat(&attempts, last));
            inherited_ms = beat.unwrap_or_default().parse().unwrap_or(0);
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
            claimed.map_err(explain_claim).to("create", &mine)?;
        }

        let work = mine.join(&me.token);
        let (acquired, earlier_ms) = (Instant::now(), Arc::new(AtomicU64::new(0)));
        let (heartbeat, earlier) = (work.join("heartbeat"), earlier_ms.clone());
        let beat = move || {
            let millis = earlier.load(Ordering::Relaxed) + acquired.elapsed().as_millis() as u64;
            let _ = fs::write(&heartbeat, millis.to_string());
        };
        let lease = Self {
            run_dir: run_dir.into(),
            attempts: attempts.clone(),
            work,
            scratches: AtomicU64::new(0),
            sweeper: Mutex::new(None),
            fork_guard: ForkGuard::here(),
            acquired,
            earlier_ms,
            inherited_ms,
            heartbeat: Mutex::new(Some(Periodic::spawn(
                "callbox-heartbeat",
                takeover / BEATS_PER_TAKEOVER,
                beat,
            )?)),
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
    pub fn holder(attempts: &Path) -> Result<Option<String>> {
        Ok(Self::live_owner(attempts)?.map(|owner| owner.name()))
    }

    /// The [`Self::token`] of that process's attempt.
    pub fn live_token(attempts: &Path) -> Result<Option<String>> {
        Ok(Self::live_owner(attempts)?.map(|owner| owner.token))
    }

    /// A name that no other attempt has had.
    pub fn token(&self) -> String {
        self.work.file_name().unwrap_or_default().to_string_lossy().into()
    }

    fn live_owner(attempts: &Path) -> Result<Option<Owner>> {
        let last = numbered(attempts, "")?.pop();
        let is_alive = |owner: &Owner| {
            let heartbeat = owner.heartbeat(attempts, last);
            let changed = heartbeat
                .ancestors()
                .take(2)
                .find_map(|path| path.metadata().ok()?.modified().ok());
            let is_recent =
                changed.is_some_and(|time| time.elapsed().unwrap_or_default() < owner.takeover());
            owner.is_running_here(attempts).unwrap_or(is_recent)
        };
        Ok(Owner::of(attempts, last)?.filter(is_alive))
    }

    /// Counts on from the time that the run has recorded, or that a killed attempt got to.
    pub fn carry_on(&self, recorded: Duration) {
        self.earlier_ms
            .store(self.inherited_ms.max(recorded.as_millis() as u64), Ordering::Relaxed);
    }

    pub fn earlier_time(&self) -> Duration {
        Duration::from_millis(self.earlier_ms.load(Ordering::Relaxed))
    }

    pub fn total_time(&self) -> Duration {
        self.earlier_time() + self.acquired.elapsed()
    }

    /// Fails if a successor has taken over.
    pub fn check(&self) -> Result {
        if found(self.work.metadata()).to("look at", &self.work)?.is_some() {
            return Ok(());
        }
        let dir = self.run_dir.display();
        Err(Error::InUse(match Self::holder(&self.attempts)? {
            Some(holder) => {
                format!("{dir} was taken over by {holder}, so this process cannot write to it")
            }
            None => format!("{dir} was taken over or deleted, so this process cannot write to it"),
        }))
    }

    /// A free slot on the run folder's file system.
    pub fn scratch(&self) -> Result<Slot> {
        let number = self.scratches.fetch_add(1, Ordering::Relaxed) + 1;
        Slot::at(&self.work.join(number.to_string())).or_else(|error| self.check().and(Err(error)))
    }

    /// Removes an entry of the run folder at once, and frees its space soon.
    pub fn throw_away(&self, slot: &Slot) -> Result {
        let trash = self.scratch()?;
        if found(slot.rename(&trash)).to("remove", &slot.path)?.is_none() {
            return Ok(());
        }
        // What cannot be deleted now goes with the work folder.
        if trash.measure().is_ok_and(|(bytes, _)| bytes > BULKY_BYTES) {
            let mut sweeper = lock(&self.sweeper);
            let earlier = sweeper.take();
            let sweep = move || {
                earlier.map(JoinHandle::join);
                let _ = trash.remove();
            };
            *sweeper = thread::Builder::new().spawn(sweep).ok();
        } else {
            let _ = trash.remove();
        }
        Ok(())
    }

    /// Waits until what was thrown away has freed its space.
    pub fn finish_sweeping(&self) {
        let sweeper = lock(&self.sweeper).take();
        sweeper.map(JoinHandle::join);
    }

    /// Lets the next attempt start at once.
    pub fn release(&self) {
        if !self.fork_guard.is_same_process() || lock(&self.heartbeat).take().is_none() {
            return;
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
        if !self.fork_guard.is_same_process() {
            // The thread is the parent's.
            std::mem::forget(std::mem::take(&mut self.sweeper));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A claim is the first rename of a folder, which a mounted bucket usually cannot do.
fn explain_claim(error: io::Error) -> io::Error {
    use rustix::io::Errno;
    let unsupported = [Errno::NOSYS, Errno::OPNOTSUPP, Errno::PERM, Errno::XDEV];
    if !Errno::from_io_error(&error).is_some_and(|errno| unsupported.contains(&errno)) {
        return error;
    }
    io::Error::other(format!(
        "its file system cannot rename a folder ({error}); if it is a mounted bucket, give the \
         bucket's s3:// or gs:// URL as `dir`"
    ))
}

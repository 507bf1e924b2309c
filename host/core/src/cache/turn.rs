//! Decides which of the processes that miss an entry makes it.
//!
//! The turn is a lock on a file, which the kernel releases if its holder is killed. A holder also
//! touches the file every second, so that one that is suspended, or whose machine is lost, can be
//! passed over. The lock only saves work: if two processes make an entry, both entries are right.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::create_folder;
use crate::process::Periodic;

const HEARTBEAT: Duration = Duration::from_millis(if cfg!(test) { 20 } else { 1000 });
/// How long a holder may be silent before its turn is taken away.
pub const SILENCE: Duration = HEARTBEAT.saturating_mul(20);
/// Once a waiter has seen this many holders leave no entry, it stops queueing. The work probably
/// fails for everyone, and fifty jobs should not find that out one after another.
const MOST_FAILURES: u64 = 2;

/// One process's place among those that want to make an entry.
pub struct Queue {
    /// The lock file. Each holder adds a byte to it, and the one that succeeds removes it.
    path: PathBuf,
    /// The file's length when this process began to wait.
    first_len: Option<u64>,
    /// The file's inode and time of change, and since when they have been seen.
    last_sign: Option<((u64, Option<SystemTime>), Instant)>,
}

/// The right to make an entry. Where there are no locks, everyone has it.
pub struct Turn(Option<Held>);

struct Held {
    path: PathBuf,
    file: File,
    _heartbeat: Periodic,
}

impl Queue {
    pub fn new(dir: &Path, name: &str) -> Self {
        Self { path: dir.join(format!("lock-{name}")), first_len: None, last_sign: None }
    }

    /// `None` while it is another process's turn.
    pub fn take_turn(&mut self) -> Option<Turn> {
        self.try_take().unwrap_or(Some(Turn(None)))
    }

    fn try_take(&mut self) -> io::Result<Option<Turn>> {
        // Opening the file anew makes a network file system show its present state.
        let file = self.open()?;
        match file.try_lock() {
            Ok(()) if is_at(&file, &self.path) => self.hold(file).map(Some),
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => self.watch_holder(&file.metadata()?),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn open(&self) -> io::Result<File> {
        self.path.parent().map(create_folder).transpose()?;
        let mut options = File::options();
        // Whoever can open the file can lock it, so only its owner may.
        options.append(true).create(true).mode(0o600);
        options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&self.path)
    }

    fn hold(&self, mut file: File) -> io::Result<Turn> {
        file.write_all(b".")?;
        let touched = file.try_clone()?;
        let touch = move || drop(touched.set_modified(SystemTime::now()));
        let _heartbeat =
            Periodic::spawn("callbox-cache", HEARTBEAT, touch).map_err(io::Error::other)?;
        Ok(Turn(Some(Held { path: self.path.clone(), file, _heartbeat })))
    }

    /// Only changes count, and no timestamp is compared with this machine's clock.
    fn watch_holder(&mut self, lock: &Metadata) -> io::Result<Option<Turn>> {
        if lock.len() >= *self.first_len.get_or_insert(lock.len().max(1)) + MOST_FAILURES {
            return Ok(Some(Turn(None)));
        }
        let sign = (lock.ino(), lock.modified().ok());
        match self.last_sign {
            Some((last, since)) if last == sign && since.elapsed() > SILENCE => {
                // The holder keeps its lock, but on a file that nobody will open again.
                crate::found(fs::remove_file(&self.path))?;
            }
            Some((last, _)) if last == sign => {}
            _ => self.last_sign = Some((sign, Instant::now())),
        }
        Ok(None)
    }
}

impl Turn {
    /// Ends a turn after which the entry is there.
    pub fn finish(self) {
        if let Some(held) = self.0.as_ref().filter(|held| is_at(&held.file, &held.path)) {
            let _ = fs::remove_file(&held.path);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // Closing would not release the lock while the heartbeat or a fork still has the file.
        let _ = self.file.unlock();
    }
}

/// Whether an open file is still the one that has its name.
fn is_at(file: &File, path: &Path) -> bool {
    let inode = |metadata: io::Result<Metadata>| metadata.ok().map(|it| it.ino());
    inode(file.metadata()).is_some_and(|own| Some(own) == inode(path.symlink_metadata()))
}

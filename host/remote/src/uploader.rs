//! Uploads pinned folders in the background. At most one waits, so an outage cannot fill the disk.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use callbox_core::process::ForkGuard;
use callbox_core::{Error, IoContext, Reporter, Result};

use super::chunks::ChunkLists;
use super::commit_store::CommitStore;
use super::pinned::PinnedFiles;
use super::published::PublishedOutputs;
use super::rank_uploads::RankUploaders;

const RETRY: Duration = Duration::from_secs(1);

pub struct Targets {
    pub commits: Option<CommitStore>,
    pub published: Vec<PublishedOutputs>,
    pub lists: ChunkLists,
    /// The other ranks, if there are any and the run itself is in the store.
    pub other_ranks: Option<RankUploaders>,
}

impl Targets {
    fn upload(&mut self, pinned: &PinnedFiles, reporter: &Reporter) -> Result {
        if let (Some(other_ranks), Some(commits)) = (&mut self.other_ranks, &mut self.commits) {
            other_ranks.hand_out(pinned, &self.lists, commits);
            let listed = self.lists.update(pinned, |name| !other_ranks.has(name));
            let mine = listed.and_then(|()| commits.send(pinned, &self.lists));
            for (name, chunks) in other_ranks.collect() {
                commits.note_sent(&chunks);
                self.lists.insert(&name, pinned.files[&name].1, chunks);
            }
            mine?;
        }
        self.lists.update(pinned, |_| true)?;
        // The commit is first, since it shows that the run is still ours.
        if let Some(commits) = &mut self.commits {
            commits.upload(pinned, &self.lists)?;
        }
        let prefixes: Vec<_> = self.published.iter().map(|each| each.prefix().into()).collect();
        self.published
            .iter_mut()
            .try_for_each(|each| each.update(pinned, &self.lists, &prefixes, reporter))
    }
}

#[derive(Default)]
struct State {
    waiting: Option<PinnedFiles>,
    is_busy: bool,
    is_closed: bool,
    /// Why the last try failed.
    problem: Option<String>,
    /// Why no later one can succeed.
    takeover: Option<String>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, most: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, most).unwrap_or_else(PoisonError::into_inner).0
    }

    fn work(&self, mut targets: Targets, reporter: &Reporter) {
        let mut state = self.lock();
        while !state.is_closed && state.takeover.is_none() {
            let Some(pinned) = state.waiting.take() else {
                state = self.wait(state, Duration::from_secs(3600));
                continue;
            };
            state.is_busy = true;
            let is_first_try = state.problem.is_none();
            drop(state);
            let outcome = targets.upload(&pinned, reporter);
            if let Err(error @ (Error::Store(_) | Error::Io { .. })) = &outcome {
                if is_first_try && !self.lock().is_closed {
                    reporter.warn(&format!("{error}; training goes on, and uploads are delayed"));
                }
                std::thread::sleep(RETRY);
            }
            state = self.lock();
            state.problem = outcome.as_ref().err().map(ToString::to_string);
            match outcome {
                Ok(()) => {}
                Err(Error::InUse(takeover)) => state.takeover = Some(takeover),
                Err(_) => drop(state.waiting.get_or_insert(pinned)),
            }
            state.is_busy = false;
            self.changed.notify_all();
        }
    }
}

pub struct Uploader {
    shared: Arc<Shared>,
    sent: Arc<AtomicU64>,
    reporter: Reporter,
    fork_guard: ForkGuard,
}

impl Uploader {
    pub fn start(targets: Targets, sent: Arc<AtomicU64>, reporter: Reporter) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let (theirs, their_reporter) = (shared.clone(), reporter.clone());
        let thread = std::thread::Builder::new().name("callbox-upload".into());
        let work = move || theirs.work(targets, &their_reporter);
        thread.spawn(work).to("start the thread", "callbox-upload".as_ref())?;
        Ok(Self { shared, sent, reporter, fork_guard: ForkGuard::here() })
    }

    /// Takes the place of any that has not been started on.
    pub fn submit(&self, pinned: PinnedFiles) -> Result {
        let mut state = self.shared.lock();
        state.waiting = Some(pinned);
        self.shared.changed.notify_all();
        state.takeover.clone().map_or(Ok(()), |takeover| Err(Error::InUse(takeover)))
    }

    /// Fails once nothing has been sent for `timeout`.
    pub fn drain(&self, timeout: Duration, dir: &Path) -> Result {
        self.reporter.waiting(|| self.wait_until_idle(timeout, dir))
    }

    fn wait_until_idle(&self, timeout: Duration, dir: &Path) -> Result {
        let (mut sent, mut since) = (0, Instant::now());
        loop {
            let state = self.shared.lock();
            if let Some(takeover) = &state.takeover {
                return Err(Error::InUse(takeover.clone()));
            } else if state.waiting.is_none() && !state.is_busy {
                return Ok(());
            }
            let now = self.sent.load(Ordering::Relaxed);
            if std::mem::replace(&mut sent, now) != now {
                since = Instant::now();
            } else if since.elapsed() > timeout {
                return Err(Error::Store(format!(
                    "{}; the run is whole in {}, and starting it again on this machine uploads it",
                    state.problem.as_deref().unwrap_or("the store does not answer"),
                    dir.display()
                )));
            }
            drop(self.shared.wait(state, Duration::from_millis(100)));
            if (self.reporter.interrupted)() {
                return Err(Error::Interrupted);
            }
        }
    }
}

impl Drop for Uploader {
    fn drop(&mut self) {
        if self.fork_guard.is_same_process() {
            self.shared.lock().is_closed = true;
            self.shared.changed.notify_all();
        }
    }
}

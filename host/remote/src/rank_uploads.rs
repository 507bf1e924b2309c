//! Has each rank upload its own part of a checkpoint. Rank 0 alone commits and deletes.
//!
//! Uploads go on between the ranks' agreements, so rank 0's uploader reaches the others through a
//! folder for each in its staging folder. It never depends on them: whatever one does not do, for
//! any reason, rank 0 does itself. Chunks are named by their contents, so a repeat does no harm.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use callbox_core::config::Url;
use callbox_core::process::ForkGuard;
use callbox_core::{IoContext, Result, to_json};
use callbox_store::folder::Layout;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::chunks::{Chunk, ChunkLists, spans};
use super::commit_store::{CommitStore, chunk_name, put_chunk};
use super::parallel;
use super::pinned::PinnedFiles;
use super::store::Store;

/// A smaller file is sent sooner than it is handed over.
const WORTH_HANDING_OVER: u64 = 256 << 10;
const POLL: Duration = Duration::from_millis(100);
/// How long a rank may go without finishing a chunk before rank 0 takes its task back.
const PATIENCE: Duration = Duration::from_secs(15);

// These are rewritten in place, since NFS may go on denying that a new name exists. A reader that
// finds half of one tries again.
const TASK: &str = "task";
/// The number of the task, which is written last.
const TURN: &str = "turn";
const ANSWER: &str = "answer";

#[derive(Serialize, Deserialize)]
struct Task {
    claim: u64,
    /// Each pinned file, with its length.
    files: Vec<(PathBuf, u64)>,
    /// The digests of the chunks that the store has.
    stored: HashSet<String>,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    /// With the number of chunks that are done.
    Working(u64),
    Done(Vec<Vec<Chunk>>),
    Failed,
}

/// Rank 0's end.
pub struct RankUploaders {
    folder: PathBuf,
    ranks: u32,
    turn: u64,
    /// The files that each rank has been given in this turn.
    handed: BTreeMap<u32, Vec<String>>,
    /// Counts progress, for whoever is waiting.
    sent: Arc<AtomicU64>,
}

impl RankUploaders {
    pub fn new(folder: PathBuf, ranks: u32, sent: Arc<AtomicU64>) -> Result<Self> {
        for mailbox in (1..ranks).map(|rank| mailbox_of(&folder, rank)) {
            fs::create_dir_all(&mailbox).to("create", &mailbox)?;
            [TASK, TURN, ANSWER].iter().try_for_each(|name| write(&mailbox, name, &()))?;
        }
        Ok(Self { folder, ranks, turn: 0, handed: BTreeMap::new(), sent })
    }

    /// Gives the other ranks those of their files that are new.
    pub fn hand_out(&mut self, pinned: &PinnedFiles, lists: &ChunkLists, commits: &CommitStore) {
        self.turn += 1;
        self.handed.clear();
        let known = lists.stamps();
        for (name, (_, stamp)) in &pinned.files {
            let rank = Layout::rank_of(name.as_ref()) % self.ranks;
            let is_new_part = Layout::is_in_checkpoint(name.as_ref()) && !known.contains(stamp);
            if rank > 0 && is_new_part && stamp.len >= WORTH_HANDING_OVER {
                self.handed.entry(rank).or_default().push(name.clone());
            }
        }
        self.handed.retain(|&rank, names| {
            let file = |name: &String| (pinned.path(name), pinned.files[name].1.len);
            let (claim, stored) = commits.claim_and_digests();
            let task = Task { claim, files: names.iter().map(file).collect(), stored };
            let mailbox = mailbox_of(&self.folder, rank);
            write(&mailbox, TASK, &task).and_then(|()| write(&mailbox, TURN, &self.turn)).is_ok()
        });
    }

    pub fn has(&self, name: &str) -> bool {
        self.handed.values().flatten().any(|handed| handed == name)
    }

    /// Waits for the other ranks, and returns the chunks of each file that they have sent.
    pub fn collect(&mut self) -> Vec<(String, Vec<Chunk>)> {
        let mut sent = Vec::new();
        for (rank, names) in std::mem::take(&mut self.handed) {
            let lists = self.await_answer(&mailbox_of(&self.folder, rank));
            sent.extend(names.into_iter().zip(lists.unwrap_or_default()));
        }
        sent
    }

    fn await_answer(&self, mailbox: &Path) -> Option<Vec<Vec<Chunk>>> {
        let (mut done, mut since) = (0, Instant::now());
        while since.elapsed() < PATIENCE && mailbox.exists() {
            match read::<(u64, Answer)>(mailbox, ANSWER).filter(|(turn, _)| *turn == self.turn) {
                Some((_, Answer::Done(lists))) => return Some(lists),
                Some((_, Answer::Failed)) => return None,
                Some((_, Answer::Working(now))) if now != done => {
                    done = now;
                    since = Instant::now();
                    self.sent.fetch_add(1, Ordering::Relaxed);
                }
                _ => std::thread::sleep(POLL),
            }
        }
        None
    }
}

/// Another rank's end, which takes tasks until it is dropped.
pub struct RankUploader {
    mailbox: PathBuf,
    fork_guard: ForkGuard,
    /// The thread ends when this is dropped.
    _alive: Arc<()>,
}

impl RankUploader {
    pub fn start(url: &Url, tasks: &Path, rank: u32) -> Result<Self> {
        let (store, mailbox) = (Store::connect(url, Arc::default())?, mailbox_of(tasks, rank));
        let (watched, alive) = (mailbox.clone(), Arc::new(()));
        let member = Arc::downgrade(&alive);
        let serve = move || {
            let mut last = 0;
            while member.strong_count() > 0 {
                match read::<u64>(&watched, TURN) {
                    Some(turn) if turn != last => {
                        last = turn;
                        take_turn(&store, &watched, turn);
                    }
                    _ => std::thread::sleep(POLL),
                }
            }
        };
        let thread = std::thread::Builder::new().name("callbox-upload".into());
        thread.spawn(serve).to("start the thread", "callbox-upload".as_ref())?;
        Ok(Self { mailbox, fork_guard: ForkGuard::here(), _alive: alive })
    }
}

impl Drop for RankUploader {
    /// Tells rank 0 not to wait for this rank.
    fn drop(&mut self) {
        if self.fork_guard.is_same_process() {
            let _ = fs::remove_dir_all(&self.mailbox);
        }
    }
}

fn take_turn(store: &Store, mailbox: &Path, turn: u64) {
    let answer = |answer: Answer| write(mailbox, ANSWER, &(turn, answer));
    let sent = read::<Task>(mailbox, TASK).and_then(|task| task.send(store, answer).ok());
    // After a failure rank 0 tries for itself, and reports what is wrong.
    let _ = answer(sent.map_or(Answer::Failed, Answer::Done));
}

impl Task {
    fn send(
        &self,
        store: &Store,
        answer: impl Fn(Answer) -> Result + Sync,
    ) -> Result<Vec<Vec<Chunk>>> {
        let done = Mutex::new(0);
        let send_file = |(path, len): &(PathBuf, u64)| {
            let file = File::open(path).to("read", path)?;
            parallel::map(spans(0, *len), |span| {
                let (chunk, bytes) = Chunk::cut(&file, span, &path.to_string_lossy())?;
                if !self.stored.contains(&chunk.digest) {
                    put_chunk(store, &chunk_name(self.claim, &chunk), bytes)?;
                }
                let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
                *done += 1;
                answer(Answer::Working(*done)).map(|()| chunk)
            })
        };
        self.files.iter().map(send_file).collect()
    }
}

fn mailbox_of(tasks: &Path, rank: u32) -> PathBuf {
    tasks.join(rank.to_string())
}

fn write(mailbox: &Path, name: &str, value: &impl Serialize) -> Result {
    fs::write(mailbox.join(name), to_json(value)).to("write", &mailbox.join(name))
}

fn read<T: DeserializeOwned>(mailbox: &Path, name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(mailbox.join(name)).ok()?).ok()
}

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

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::chunks::{Chunk, ChunkLists, spans};
use super::commit_store::{CommitStore, chunk_name, put_chunk};
use super::parallel;
use super::pinned::PinnedFiles;
use super::store::Store;
use crate::Result;
use crate::config::Url;
use crate::folder::Layout;
use crate::model::IoContext;
use crate::process::ForkGuard;
use crate::storage::to_json;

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
pub struct Crew {
    pub folder: PathBuf,
    ranks: u32,
    turn: u64,
    /// The files that each rank has been given in this turn.
    handed: BTreeMap<u32, Vec<String>>,
    /// Counts progress, for whoever is waiting.
    sent: Arc<AtomicU64>,
}

impl Crew {
    pub fn new(folder: PathBuf, ranks: u32, sent: Arc<AtomicU64>) -> Result<Self> {
        for desk in (1..ranks).map(|rank| desk(&folder, rank)) {
            fs::create_dir_all(&desk).to("create", &desk)?;
            [TASK, TURN, ANSWER].iter().try_for_each(|name| write(&desk, name, &()))?;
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
            let desk = desk(&self.folder, rank);
            write(&desk, TASK, &task).and_then(|()| write(&desk, TURN, &self.turn)).is_ok()
        });
    }

    pub fn has(&self, name: &str) -> bool {
        self.handed.values().flatten().any(|handed| handed == name)
    }

    /// Waits for the other ranks, and returns the chunks of each file that they have sent.
    pub fn collect(&mut self) -> Vec<(String, Vec<Chunk>)> {
        let mut sent = Vec::new();
        for (rank, names) in std::mem::take(&mut self.handed) {
            let lists = self.await_answer(&desk(&self.folder, rank));
            sent.extend(names.into_iter().zip(lists.unwrap_or_default()));
        }
        sent
    }

    fn await_answer(&self, desk: &Path) -> Option<Vec<Vec<Chunk>>> {
        let (mut done, mut since) = (0, Instant::now());
        while since.elapsed() < PATIENCE && desk.exists() {
            match read::<(u64, Answer)>(desk, ANSWER).filter(|(turn, _)| *turn == self.turn) {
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
pub struct CrewMember {
    desk: PathBuf,
    fork_guard: ForkGuard,
    /// The thread ends when this is dropped.
    _alive: Arc<()>,
}

impl CrewMember {
    pub fn start(url: &Url, crew: &Path, rank: u32) -> Result<Self> {
        let (store, desk) = (Store::connect(url, Arc::default())?, desk(crew, rank));
        let (watched, alive) = (desk.clone(), Arc::new(()));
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
        Ok(Self { desk, fork_guard: ForkGuard::new(), _alive: alive })
    }
}

impl Drop for CrewMember {
    /// Tells rank 0 not to wait for this rank.
    fn drop(&mut self) {
        if self.fork_guard.is_same_process() {
            let _ = fs::remove_dir_all(&self.desk);
        }
    }
}

fn take_turn(store: &Store, desk: &Path, turn: u64) {
    let answer = |answer: Answer| write(desk, ANSWER, &(turn, answer));
    let sent = read::<Task>(desk, TASK).and_then(|task| task.send(store, answer).ok());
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

fn desk(crew: &Path, rank: u32) -> PathBuf {
    crew.join(rank.to_string())
}

fn write(desk: &Path, name: &str, value: &impl Serialize) -> Result {
    fs::write(desk.join(name), to_json(value)).to("write", &desk.join(name))
}

fn read<T: DeserializeOwned>(desk: &Path, name: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(desk.join(name)).ok()?).ok()
}

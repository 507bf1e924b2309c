//! A whole run folder in an object store: immutable chunks, and numbered commits that list them.
//!
//! A writer claims the run by making the next commit, so the one before it fails at its own next.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Component, Path};
use std::time::Duration;

use callbox_core::config::Url;
use callbox_core::process::{host_name, random_id, timestamp};
use callbox_core::text::printable;
use callbox_core::{Communicator, Error, IoContext, Result, to_json};
use callbox_store::folder::in_store::{CHUNKS, COMMITS};
use callbox_store::storage::{FORMAT, Slot, parse_versioned};
use serde::{Deserialize, Serialize};

use super::chunks::{Chunk, ChunkLists};
use super::download::{Download, Fetched};
use super::parallel;
use super::pinned::{PinnedFiles, Stamp};
use super::store::Objects;

/// How often to try a create that the store answers with a conflict, though nothing is there.
const CONFLICT_TRIES: u32 = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Commit {
    format: u32,
    /// Names the local folder that it was made from.
    source: String,
    /// Stays the same from commit to commit, and so tells this run from a later one at the URL.
    #[serde(default)]
    lineage: Option<String>,
    writer: String,
    /// Each file's chunks, named `<claim>-<sha256>`, so that no two writers share a new name.
    files: BTreeMap<String, Vec<String>>,
    folders: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    links: BTreeMap<String, String>,
}

pub struct CommitStore {
    store: Box<dyn Objects>,
    /// The number of the commit by which this writer took the run.
    claim: u64,
    /// The newest commit, and its number.
    commit: Commit,
    number: u64,
    /// The next one, if it may have landed.
    unconfirmed: Option<Commit>,
    /// The name of each chunk that is in the store and whole, by its digest.
    stored: HashMap<String, String>,
    /// Every chunk that may be in the store and is not a successor's, once they have been listed.
    existing: Option<HashSet<String>>,
}

impl CommitStore {
    /// Reads the newest commit, and changes nothing.
    pub fn open(store: Box<dyn Objects>) -> Result<Self> {
        let (number, commit) = newest(&*store)?.unwrap_or_default();
        Ok(Self {
            store,
            claim: 0,
            commit,
            number,
            unconfirmed: None,
            stored: HashMap::new(),
            existing: None,
        })
    }

    pub fn url(&self) -> &Url {
        self.store.url()
    }

    pub fn is_empty(&self) -> bool {
        self.commit.files.is_empty()
    }

    /// Whether the newest commit was made from this local folder.
    pub fn is_from(&self, source: &str) -> bool {
        self.commit.source == source
    }

    pub fn lineage(&self) -> Option<&str> {
        self.commit.lineage.as_deref()
    }

    /// The paths of the newest commit's files, in order.
    pub fn paths(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.commit.files.keys().map(String::as_str)
    }

    /// The names of a file's chunks in the newest commit.
    pub fn chunks(&self, path: &str) -> &[String] {
        self.commit.files.get(path).map_or(&[], Vec::as_slice)
    }

    pub fn writer(&self) -> &str {
        &self.commit.writer
    }

    /// Whether nobody has made a commit since this one was read.
    pub fn is_newest(&self) -> Result<bool> {
        Ok(numbers(&*self.store)?.into_iter().max() == Some(self.number))
    }

    /// A small file of the newest commit. `None` if it is missing or damaged, as it may be once a
    /// live writer has moved on.
    pub fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let Some(chunks) = path.to_str().and_then(|path| self.commit.files.get(path)) else {
            return Ok(None);
        };
        let fetched = parallel::map(chunks, |chunk| fetch_chunk(&*self.store, chunk))?;
        Ok(fetched
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .map(|all| all.into_iter().flat_map(|(bytes, _)| bytes).collect()))
    }

    /// Takes the run from whoever has it.
    pub fn claim(&mut self) -> Result {
        (self.number, self.commit) = newest(&*self.store)?.unwrap_or_default();
        let writer = format!("process {} on {} ({})", std::process::id(), host_name(), timestamp());
        let lineage = self.commit.lineage.clone().or_else(|| Some(random_id()));
        let names = self.commit.files.values().flatten();
        self.stored = names.map(|name| (digest_in(name).into(), name.clone())).collect();
        self.claim = self.number + 1;
        self.commit_next(Commit { format: FORMAT, writer, lineage, ..self.commit.clone() })
    }

    /// Records whose copy is now the newest, so that it is kept even if no upload lands.
    pub fn hand_to(&mut self, source: &str) -> Result {
        self.commit_next(Commit { source: source.into(), ..self.commit.clone() })
    }

    /// Fills a folder that has none of the run's files, and returns the chunks of what it wrote.
    pub fn download(
        &mut self,
        dir: &Path,
        ranks: &Communicator,
        interrupted: fn() -> bool,
    ) -> Result<ChunkLists> {
        for folder in &self.commit.folders {
            fs::create_dir_all(dir.join(folder)).to("create", &dir.join(folder))?;
        }
        let download = Download { dir: dir.into(), files: self.commit.files.clone() };
        let mut lists = ChunkLists::default();
        for Fetched { files, lost } in download.lead(&*self.store, ranks, interrupted)? {
            for (name, chunks) in files {
                let path = dir.join(&name);
                lists.insert(&name, Stamp::of(&path.metadata().to("look at", &path)?), chunks);
            }
            lost.iter().for_each(|chunk| drop(self.stored.remove(digest_in(chunk))));
        }
        // Links come last, so that no file is written through one.
        for (name, target) in &self.commit.links {
            std::os::unix::fs::symlink(target, dir.join(name)).to("create", &dir.join(name))?;
        }
        Slot::at(dir)?.sync()?;
        Ok(lists)
    }

    /// What another rank needs in order to send chunks for this writer.
    pub fn claim_and_digests(&self) -> (u64, HashSet<String>) {
        (self.claim, self.stored.keys().cloned().collect())
    }

    /// Notes chunks that another rank has sent, or found to be there.
    pub fn note_sent(&mut self, chunks: &[Chunk]) {
        for chunk in chunks {
            let name = chunk_name(self.claim, chunk);
            if let Some(existing) = &mut self.existing {
                existing.insert(name.clone());
            }
            self.stored.entry(chunk.digest.clone()).or_insert(name);
        }
    }

    /// Uploads the chunks that are new.
    pub fn send(&mut self, pinned: &PinnedFiles, lists: &ChunkLists) -> Result {
        self.confirm()?;
        let mut new = BTreeMap::new();
        for (name, chunks) in lists.iter() {
            let unsent = chunks.iter().filter(|chunk| !self.stored.contains_key(&chunk.digest));
            new.extend(unsent.map(|chunk| (chunk_name(self.claim, chunk), (name, chunk))));
        }
        if let Some(existing) = &mut self.existing {
            existing.extend(new.keys().cloned());
        }
        // What has landed stays noted, so that a try after an outage goes on from there.
        let stored = std::sync::Mutex::new(&mut self.stored);
        parallel::map(new, |(object, (name, chunk))| {
            put_chunk(&*self.store, &object, chunk.read(&pinned.open(name)?, name)?)?;
            stored
                .lock()
                .unwrap_or_else(std::sync::PoisonError::into_inner)
                .insert(chunk.digest.clone(), object);
            Ok(())
        })
        .map(drop)
    }

    /// Sends what is left to send, commits, and deletes what is no longer listed.
    pub fn upload(&mut self, pinned: &PinnedFiles, lists: &ChunkLists) -> Result {
        self.send(pinned, lists)?;
        let objects = |name: &str| {
            lists.of(name).iter().map(|chunk| self.stored[&chunk.digest].clone()).collect()
        };
        let files = pinned.files.keys().map(|name| (name.clone(), objects(name))).collect();
        let (folders, links) = (pinned.folders.clone(), pinned.links.clone());
        self.commit_next(Commit { files, folders, links, ..self.commit.clone() })?;
        self.delete_unlisted()
    }

    fn delete_unlisted(&mut self) -> Result {
        let listed: HashSet<_> = self.commit.files.values().flatten().collect();
        self.stored.retain(|_, name| listed.contains(name));
        let existing = match &mut self.existing {
            Some(existing) => existing,
            unlisted => {
                let is_ours =
                    |name: &String| number_in(name).is_some_and(|claim| claim <= self.claim);
                unlisted.insert(self.store.list(CHUNKS)?.into_iter().filter(is_ours).collect())
            }
        };
        let unlisted = existing.iter().filter(|name| !listed.contains(name));
        self.store.delete(&unlisted.map(|name| format!("{CHUNKS}/{name}")).collect::<Vec<_>>())?;
        existing.retain(|name| listed.contains(name));
        Ok(())
    }

    fn commit_next(&mut self, commit: Commit) -> Result {
        self.unconfirmed = Some(commit);
        self.confirm()
    }

    /// Makes sure that the next commit is ours. After an error it may or may not have landed, so
    /// this comes again before anything else.
    fn confirm(&mut self) -> Result {
        let Some(commit) = &self.unconfirmed else { return Ok(()) };
        let next = self.number + 1;
        let is_created = create(&*self.store, &commit_name(next), &to_json(commit), next)?;
        // Old commits are deleted, so a number may be free and still not be the next.
        let numbers = numbers(&*self.store)?;
        if !is_created || numbers.iter().any(|&number| number > next) {
            let winner = newest(&*self.store)?.unwrap_or_default().1.writer;
            return Err(Error::InUse(printable(&format!(
                "{} was taken over by {winner}, so this process cannot write to it",
                self.url()
            ))));
        }
        self.commit = self.unconfirmed.take().unwrap_or_default();
        self.number = next;
        let older = numbers.into_iter().filter(|&number| number < next);
        self.store.delete(&older.map(commit_name).collect::<Vec<_>>())
    }
}

pub fn chunk_name(claim: u64, chunk: &Chunk) -> String {
    format!("{claim}-{}", chunk.digest)
}

pub fn put_chunk(store: &dyn Objects, name: &str, bytes: Vec<u8>) -> Result {
    store.put(&format!("{CHUNKS}/{name}"), bytes)
}

/// A chunk's bytes, unless it is missing or damaged.
pub fn fetch_chunk(store: &dyn Objects, name: &str) -> Result<Option<(Vec<u8>, Chunk)>> {
    let Some(bytes) = store.get(&format!("{CHUNKS}/{name}"))? else { return Ok(None) };
    let whole = Chunk::of(0, &bytes);
    Ok((whole.digest == digest_in(name)).then_some((bytes, whole)))
}

/// Creates commit `number`. False if somebody else's is there, or has been.
fn create(store: &dyn Objects, name: &str, bytes: &[u8], number: u64) -> Result<bool> {
    for tries in 0..CONFLICT_TRIES {
        if store.create(name, bytes.into())? {
            return Ok(true);
        }
        // A try that timed out may still have landed.
        if let Some(there) = store.get(name)? {
            return Ok(there == bytes);
        }
        if numbers(store)?.iter().any(|&other| other > number) {
            return Ok(false);
        }
        // S3 answers 409, which means "try again", in the same way as "it exists".
        std::thread::sleep(Duration::from_millis(20 << tries));
    }
    Err(Error::Store(format!("cannot write to {}: it keeps reporting a conflict", store.url())))
}

fn newest(store: &dyn Objects) -> Result<Option<(u64, Commit)>> {
    let mut vanished = None;
    while let Some(number) = numbers(store)?.into_iter().max() {
        let name = commit_name(number);
        // A live writer may have replaced it since the listing.
        let bytes = store.get(&name)?;
        if bytes.is_none() && vanished.replace(number) != Some(number) {
            continue;
        }
        let place = format!("{}/{name}", store.url());
        let commit = parse_versioned::<Commit>(&bytes.unwrap_or_default(), place.as_ref())?;
        let commit =
            commit.filter(Commit::stays_inside).ok_or_else(|| damaged(store.url(), &name))?;
        return Ok(Some((number, commit)));
    }
    Ok(None)
}

impl Commit {
    /// Whether no path leaves the folder, by its own parts or through one of the links.
    fn stays_inside(&self) -> bool {
        let is_plain = |name: &String| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
        };
        let is_behind_a_link = |name: &String| {
            let mut above = Path::new(name).ancestors().skip(1);
            above.any(|above| self.links.keys().any(|link| above == Path::new(link)))
        };
        self.files.keys().chain(&self.folders).chain(self.links.keys()).all(is_plain)
            && !self.links.keys().any(is_behind_a_link)
    }
}

fn numbers(store: &dyn Objects) -> Result<Vec<u64>> {
    Ok(store.list(COMMITS)?.iter().filter_map(|name| number_in(name)).collect())
}

fn commit_name(number: u64) -> String {
    format!("{COMMITS}/{number:08}.json")
}

fn number_in(name: &str) -> Option<u64> {
    name.split(['-', '.']).next()?.parse().ok().filter(|&number| number < u64::MAX / 2)
}

fn digest_in(chunk: &str) -> &str {
    chunk.split_once('-').map_or(chunk, |(_, digest)| digest)
}

pub fn damaged(url: &Url, name: &str) -> Error {
    Error::Resume(printable(&format!("{name} is damaged in {url}; use a new `dir`")))
}

//! A whole run folder in an object store: immutable chunks, and numbered commits that list them.
//!
//! A writer claims the run by making the next commit, so the one before it fails at its own next.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

use super::snapshot::{Digests, Snapshot, Stamp};
use super::store::Store;
use crate::error::IoContext;
use crate::process::{host_name, timestamp};
use crate::sandbox::sha256;
use crate::storage::{FORMAT, Slot, parse_versioned, to_json};
use crate::{Error, Result, printable};

const COMMITS: &str = ".callbox/commits";
const CHUNKS: &str = ".callbox/chunks";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Commit {
    format: u32,
    /// Names the local folder that it was made from.
    source: String,
    writer: String,
    /// Each file's chunks, named `<claim>-<sha256>`, so that no two writers share a new name.
    files: BTreeMap<String, Vec<String>>,
    folders: Vec<String>,
}

pub struct Vault {
    store: Store,
    claim: u64,
    /// The newest commit, and its number.
    commit: Commit,
    number: u64,
    /// The next one, if it may have landed.
    unsettled: Option<Commit>,
    /// The name of each chunk that is in the store, by its digest.
    stored: HashMap<String, String>,
}

impl Vault {
    pub fn claim(store: Store) -> Result<Self> {
        let (number, commit) = newest(&store)?.unwrap_or_default();
        let writer = format!("process {} on {} ({})", std::process::id(), host_name(), timestamp());
        let unsettled = Some(Commit { format: FORMAT, writer, ..commit.clone() });
        let names = commit.files.values().flatten();
        let stored = names.map(|name| (digest_in(name).into(), name.clone())).collect();
        let mut vault = Self { store, claim: number + 1, commit, number, unsettled, stored };
        vault.settle().map(|()| vault)
    }

    /// Whether the newest commit was made from this local folder.
    pub fn is_from(&self, source: &str) -> bool {
        self.commit.source == source
    }

    /// Records whose copy is now the newest, so that it is kept even if no upload lands.
    pub fn hand_to(&mut self, source: &str) -> Result {
        self.unsettled = Some(Commit { source: source.into(), ..self.commit.clone() });
        self.settle()
    }

    /// Fills an empty folder, and returns the digests of what it wrote.
    pub fn download(&mut self, dir: &Path, interrupted: fn() -> bool) -> Result<Digests> {
        let mut digests = Digests::new();
        for folder in &self.commit.folders {
            fs::create_dir_all(dir.join(folder)).to("create", &dir.join(folder))?;
        }
        for (name, chunks) in &self.commit.files {
            let path = dir.join(name);
            let mut file = File::create(&path).to("create", &path)?;
            let mut written = Vec::new();
            for chunk in chunks {
                if interrupted() {
                    return Err(Error::Interrupted);
                }
                let (bytes, digest) =
                    (self.store.get(&format!("{CHUNKS}/{chunk}"))?, digest_in(chunk));
                let Some(bytes) = bytes.filter(|bytes| sha256(bytes) == digest) else {
                    self.stored.remove(digest);
                    // Its own checksums will show it, and the one before will be taken.
                    if name.contains(".callbox/checkpoints/") {
                        break;
                    }
                    return Err(damaged(&self.store, name));
                };
                file.write_all(&bytes).to("write", &path)?;
                written.push(digest.into());
            }
            digests.insert(Stamp::of(&file.metadata().to("write", &path)?), written);
        }
        Slot::at(dir)?.sync()?;
        Ok(digests)
    }

    /// Uploads the chunks that are new, commits, and deletes what is no longer listed.
    pub fn upload(&mut self, snapshot: &Snapshot, digests: &Digests) -> Result {
        self.settle()?;
        let mut files = BTreeMap::new();
        for (name, (_, stamp)) in &snapshot.files {
            let mut chunks = Vec::new();
            for (index, digest) in (0..).zip(&digests[stamp]) {
                if !self.stored.contains_key(digest) {
                    let chunk = format!("{}-{digest}", self.claim);
                    let (reader, len) = snapshot.chunk(name, index)?;
                    self.store.upload(&format!("{CHUNKS}/{chunk}"), reader, len)?;
                    self.stored.insert(digest.clone(), chunk);
                }
                chunks.push(self.stored[digest].clone());
            }
            files.insert(name.clone(), chunks);
        }
        let folders = snapshot.folders.clone();
        self.unsettled = Some(Commit { files, folders, ..self.commit.clone() });
        self.settle()?;

        let listed: HashSet<_> = self.commit.files.values().flatten().collect();
        self.stored.retain(|_, name| listed.contains(name));
        let is_successors = |name: &str| number_in(name).is_none_or(|claim| claim > self.claim);
        let mut chunks = self.store.list(CHUNKS)?;
        chunks.retain(|name| !listed.contains(name) && !is_successors(name));
        chunks.iter().try_for_each(|name| self.store.delete(&format!("{CHUNKS}/{name}")))
    }

    fn settle(&mut self) -> Result {
        let Some(commit) = &self.unsettled else { return Ok(()) };
        let next = self.number + 1;
        let is_created = self.store.create(&commit_name(next), to_json(commit))?;
        // Old commits are deleted, so a number may be free and still not be the next.
        let numbers = numbers(&self.store)?;
        if !is_created || numbers.iter().any(|&number| number > next) {
            let winner = newest(&self.store)?.unwrap_or_default().1.writer;
            return Err(Error::InUse(printable(&format!(
                "{} was taken over by {winner}, so this process cannot write to it",
                self.store.url
            ))));
        }
        (self.commit, self.number, self.unsettled) = (commit.clone(), next, None);
        let mut older = numbers.into_iter().filter(|&number| number < next);
        older.try_for_each(|number| self.store.delete(&commit_name(number)))
    }
}

fn newest(store: &Store) -> Result<Option<(u64, Commit)>> {
    let mut vanished = None;
    while let Some(number) = numbers(store)?.into_iter().max() {
        let name = commit_name(number);
        // A live writer may have replaced it since the listing.
        let bytes = store.get(&name)?;
        if bytes.is_none() && vanished.replace(number) != Some(number) {
            continue;
        }
        let place = format!("{}/{name}", store.url);
        let is_inside = |name: &String| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
        };
        let commit = parse_versioned::<Commit>(&bytes.unwrap_or_default(), place.as_ref())?;
        let commit =
            commit.filter(|commit| commit.files.keys().chain(&commit.folders).all(is_inside));
        return Ok(Some((number, commit.ok_or_else(|| damaged(store, &name))?)));
    }
    Ok(None)
}

fn numbers(store: &Store) -> Result<Vec<u64>> {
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

fn damaged(store: &Store, name: &str) -> Error {
    Error::Resume(printable(&format!("{name} is damaged in {}; use a new `dir`", store.url)))
}

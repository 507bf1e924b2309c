//! The commit protocol on an in-memory store, with a fault at each request.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use callbox_core::config::Url;
use callbox_core::{Communicator, Error, Result};
use callbox_store::folder::in_store::{CHUNKS, COMMITS};
use object_store::memory::InMemory;
use tempfile::TempDir;

use super::chunks::ChunkLists;
use super::commit_store::CommitStore;
use super::pinned::PinnedFiles;
use super::store::{CHUNK_BYTES, Objects, Store};

const VERSIONS: u8 = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    /// The request fails, and has no effect.
    Refused,
    /// It has its effect, and the answer is lost.
    Unanswered,
    /// A create is told of a conflict that is not there, as by S3's 409.
    Conflict,
    /// The writer dies: this request and all later ones have no effect.
    Death,
    /// Another writer claims the run, and commits, just before it.
    Takeover,
}

struct Faulty {
    store: Arc<Store>,
    fault: Option<(usize, Fault)>,
    requests: Arc<AtomicUsize>,
    /// One request at a time, so that none is in flight during a takeover.
    turn: Mutex<()>,
}

impl Faulty {
    fn request<T>(&self, conflict: Option<T>, send: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let _turn = self.turn.lock().unwrap();
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        let outage = || Err(Error::Store("outage".into()));
        match (self.fault, conflict) {
            (Some((at, Fault::Death)), _) if number >= at => outage(),
            (Some((at, _)), _) if number != at => send(&self.store),
            (Some((_, Fault::Refused)), _) => outage(),
            (Some((_, Fault::Unanswered)), _) => send(&self.store).and_then(|_| outage()),
            (Some((_, Fault::Conflict)), Some(conflict)) => Ok(conflict),
            (Some((_, Fault::Takeover)), _) => {
                Writer::new(&self.store, None).unwrap().upload(99).unwrap();
                send(&self.store)
            }
            _ => send(&self.store),
        }
    }
}

impl Objects for Faulty {
    fn url(&self) -> &Url {
        self.store.url()
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.request(None, |store| store.list(folder))
    }

    fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.request(None, |store| store.get(name))
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> Result {
        self.request(None, |store| store.put(name, bytes))
    }

    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        self.request(Some(false), |store| store.create(name, bytes))
    }

    fn delete(&self, names: &[String]) -> Result {
        self.request(None, |store| store.delete(names))
    }
}

struct Writer {
    commits: CommitStore,
    lists: ChunkLists,
    dir: TempDir,
    requests: Arc<AtomicUsize>,
}

impl Writer {
    fn new(store: &Arc<Store>, fault: Option<(usize, Fault)>) -> Result<Self> {
        let requests = Arc::<AtomicUsize>::default();
        let faulty = Faulty {
            store: store.clone(),
            fault,
            requests: requests.clone(),
            turn: Mutex::new(()),
        };
        let mut commits = CommitStore::open(Box::new(faulty))?;
        commits.claim()?;
        Ok(Self { commits, lists: ChunkLists::default(), dir: TempDir::new().unwrap(), requests })
    }

    /// Makes the folder that of a version, with a file replaced, a log grown and a link moved.
    fn upload(&mut self, version: u8) -> Result {
        let (dir, pins) = (self.dir.path(), TempDir::new().unwrap());
        for name in ["model", "latest"] {
            let _ = fs::remove_file(dir.join(name));
        }
        fs::write(dir.join("model"), vec![version; 100 + usize::from(version)]).unwrap();
        fs::write(dir.join("log"), (0..=version).collect::<Vec<_>>()).unwrap();
        std::os::unix::fs::symlink(version.to_string(), dir.join("latest")).unwrap();
        let pinned = PinnedFiles::take(dir, pins.path().join("pins"), |_| true)?;
        self.lists.update(&pinned, |_| true)?;
        self.commits.upload(&pinned, &self.lists)
    }
}

fn empty_store() -> Arc<Store> {
    Arc::new(
        Store::new(&Url::parse("s3://bucket/run").unwrap(), InMemory::new(), Arc::default())
            .unwrap(),
    )
}

/// The version that a new machine would get, which must be whole.
fn downloaded(store: &Arc<Store>) -> Option<u8> {
    let mut reader = Writer::new(store, None).unwrap();
    let dir = reader.dir.path();
    reader.commits.download(dir, &Communicator::new(None).unwrap(), || false).unwrap();
    let version = *fs::read(dir.join("model")).ok()?.first()?;
    assert_eq!(fs::read(dir.join("log")).unwrap(), (0..=version).collect::<Vec<_>>());
    assert_eq!(dir.join("latest").read_link().unwrap(), Path::new(&version.to_string()));
    Some(version)
}

/// Uploads each version, trying again once as the uploader does. Returns the last that was confirmed.
fn write_all(store: &Arc<Store>, fault: (usize, Fault)) -> (Option<u8>, Result) {
    let mut confirmed = None;
    let result = Writer::new(store, Some(fault)).and_then(|mut writer| {
        // The second upload of each finds nothing new, as after a checkpoint that changed nothing.
        for version in (1..=VERSIONS).flat_map(|version| [version; 2]) {
            match writer.upload(version) {
                Err(Error::Store(_)) => writer.upload(version)?,
                result => result?,
            }
            confirmed = Some(version);
        }
        Ok(())
    });
    (confirmed, result)
}

#[test]
fn a_fault_at_each_request_leaves_a_whole_run_and_no_litter() {
    let mut unharmed = Writer::new(&empty_store(), None).unwrap();
    let to_claim = unharmed.requests.load(Ordering::Relaxed);
    (1..=VERSIONS)
        .flat_map(|version| [version; 2])
        .for_each(|version| unharmed.upload(version).unwrap());
    let requests = unharmed.requests.load(Ordering::Relaxed);
    assert!(requests > 30, "{requests}");

    let faults =
        [Fault::Refused, Fault::Unanswered, Fault::Conflict, Fault::Death, Fault::Takeover];
    for (at, fault) in (0..requests).flat_map(|at| faults.map(|fault| (at, fault))) {
        let store = empty_store();
        let (confirmed, result) = write_all(&store, (at, fault));
        let (found, case) = (downloaded(&store), format!("{fault:?} at request {at}: {result:?}"));
        match (fault, &result) {
            (Fault::Takeover, Err(Error::InUse(_))) => assert_eq!(found, Some(99), "{case}"),
            // Whoever claims last has the run, and the last requests come after the last commit.
            (Fault::Takeover, Ok(())) => {
                assert_eq!(found, Some(if at < to_claim { VERSIONS } else { 99 }), "{case}")
            }
            (Fault::Death, _) => assert!(found >= confirmed, "{case}"),
            (Fault::Refused | Fault::Unanswered, Err(Error::Store(_))) => {
                assert!(at < to_claim, "{case}")
            }
            _ => assert!(result.is_ok() && found == Some(VERSIONS), "{case}"),
        }

        Writer::new(&store, None).unwrap().upload(7).unwrap();
        let chunks = BTreeSet::from_iter(store.list(CHUNKS).unwrap());
        assert_eq!((chunks.len(), store.list(COMMITS).unwrap().len()), (2, 1), "{case}");
    }
}

#[test]
fn an_object_that_is_too_large_for_one_request_is_copied_in_parts() {
    let (store, len) = (empty_store(), 2 * CHUNK_BYTES + 5);
    let bytes: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
    store.put("large", bytes.clone()).unwrap();
    store.copy_in_parts("large", "kept", |_| Ok(())).unwrap();
    store.copy_in_parts("deleted", "kept", |_| Ok(())).unwrap();
    assert!(store.get("kept").unwrap() == Some(bytes));
}

//! Outputs as plain objects under their own names, for readers that know nothing of callbox.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::time::{Duration, Instant};

use callbox_core::config::Url;
use callbox_core::text::{printable, sha256};
use callbox_core::{Error, Name, Reporter, Result, to_json};
use callbox_store::folder::in_store::{self, PUBLISHED};
use callbox_store::folder::{Layout, RunFolder};
use callbox_store::storage::{FORMAT, create_dirs, parse_versioned};
use serde::{Deserialize, Serialize};

use super::chunks::ChunkLists;
use super::parallel;
use super::pinned::{PinnedFiles, Stamp};
use super::store::{CHUNK_BYTES, Objects, Store};

/// The most objects that a URL may hold before a run first publishes there.
const MAX_FOREIGN: usize = 100_000;
/// An object cannot be appended to, so a log above this size is sent again only once it has doubled
/// or has been stale for [`STALE_FOR`] per MiB, and when the run closes.
const SMALL_LOG_BYTES: u64 = 16 << 10;
const STALE_FOR: Duration = Duration::from_secs(60);

/// What callbox has put there, which is all that it will ever delete.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u32,
    /// The id of the run, unless this is the run's own URL.
    run: Option<String>,
    /// That run's folder, which tells it from a copy.
    #[serde(default)]
    location: Option<String>,
    /// The digest of each object, or nothing while it is changing.
    objects: BTreeMap<String, Option<String>>,
    /// The objects that were there before the run.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    foreign: BTreeSet<String>,
    /// The object and the id of an upload in parts that has begun, for a successor to abort.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    upload: Option<(String, String)>,
}

impl Record {
    fn note_upload(&mut self, name: &str, id: &str, store: &Store) -> Result {
        self.upload = Some((name.into(), id.into()));
        store.put(PUBLISHED, to_json(self))
    }
}

pub struct PublishedOutputs {
    store: Store,
    /// What it shows of the run folder: a subfolder with its final slash, or all.
    prefix: String,
    record: Record,
    /// Each object's file as it was when this attempt sent it.
    sent: HashMap<String, (Stamp, Instant)>,
}

/// Refuses an `output_dir` that lies inside a run's URL. A folder that may not be listed is passed
/// over, since credentials often reach no further than the `output_dir` itself.
pub fn check_surroundings(url: &Url) -> Result {
    for depth in 0..url.path.len() {
        let above = Url { path: url.path[..depth].into(), ..url.clone() };
        let commits = Store::connect(&above, Default::default())?.list(in_store::COMMITS);
        if commits.is_ok_and(|commits| !commits.is_empty()) {
            return Err(Error::Config(format!(
                "{url} lies inside another run, {above}; give the plugin an `output_dir` of its own"
            )));
        }
    }
    Ok(())
}

impl PublishedOutputs {
    /// Reads what is there, and changes nothing.
    pub fn open(store: Store, prefix: String) -> Result<Self> {
        // Unlike reading, listing tells a missing bucket from an empty one.
        store.list(Name::RESERVED)?;
        // Deleting what is not there shows a missing permission now, and not after an epoch.
        store.delete(&[format!("{PUBLISHED}.absent")])?;
        let record = match read_record(&store)? {
            Some(record) => record,
            None => Record { foreign: list_foreign(&store)?, ..Record::default() },
        };
        Ok(Self { store, prefix, record, sent: HashMap::new() })
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Refuses a URL that any run but the one with this `id`, in this folder, publishes at.
    pub fn check_owner(&self, id: Option<&str>, layout: &Layout) -> Result {
        let (url, record) = (self.store.url(), &self.record);
        let owner = match &record.location {
            _ if record.format == 0 => return Ok(()),
            _ if record.run.as_deref() != id.filter(|_| !self.prefix.is_empty()) => {
                "another run".into()
            }
            Some(original) if layout.is_copy_of(original.as_ref()) => {
                format!("the run in {}, which this one is a copy of", printable(original))
            }
            _ => return Ok(()),
        };
        Err(Error::Resume(format!(
            "{url} holds the outputs of {owner}; use another URL, or delete {url}/{PUBLISHED}"
        )))
    }

    /// Makes the URL this run's. `owner` is the run's id and location, unless the URL is its own.
    pub fn claim(&mut self, run: &RunFolder, owner: Option<(String, String)>) -> Result {
        match read_record(&self.store)? {
            // Another writer may have gone on until this launch took the run over.
            Some(record) => self.record = record,
            None => self.adopt_foreign(run)?,
        }
        if let Some((name, id)) = self.record.upload.take() {
            self.store.abort(&name, &id);
        }
        self.record.format = FORMAT;
        (self.record.run, self.record.location) = owner.unzip();
        self.save_record()
    }

    /// Leaves out the subfolders that are shown `elsewhere`.
    pub fn update(
        &mut self,
        pinned: &PinnedFiles,
        lists: &ChunkLists,
        elsewhere: &[String],
        reporter: &Reporter,
    ) -> Result {
        // A store has no links, so one that points to a file of the run is published as a copy.
        let files = pinned.files.keys().map(|path| (path.as_str(), path.as_str()));
        let links =
            pinned.links.keys().filter_map(|link| Some((link.as_str(), pinned.target_of(link)?)));
        let mut wanted = BTreeMap::new();
        for (path, file) in files.chain(links) {
            let is_elsewhere =
                |other: &String| other.len() > self.prefix.len() && path.starts_with(other);
            if let Some(name) = path.strip_prefix(&self.prefix)
                && !name.split('/').any(Name::is_reserved)
                && !elsewhere.iter().any(is_elsewhere)
            {
                let digests: String =
                    lists.of(file).iter().map(|chunk| chunk.digest.as_str()).collect();
                wanted.insert(name, (file, sha256(digests.as_bytes())));
            }
        }
        let objects = &self.record.objects;
        let mut gone: Vec<_> =
            objects.keys().filter(|name| !wanted.contains_key(name.as_str())).cloned().collect();
        wanted.retain(|name, (file, digest)| {
            objects.get(*name).is_none_or(|sent| sent.as_ref() != Some(digest))
                && (pinned.is_last || !self.can_wait(name, pinned.files[*file].1))
        });
        if wanted.is_empty() && gone.is_empty() {
            return Ok(());
        }

        for name in wanted.keys() {
            let moved = self.keep_foreign(name, reporter)?;
            gone.extend(moved.into_iter().filter(|name| !wanted.contains_key(name.as_str())));
        }
        let changing = wanted.keys().map(|name| (*name).to_owned()).chain(gone.clone());
        self.record.objects.extend(changing.map(|name| (name, None)));
        self.save_record()?;
        // A model's top file, which servers look for, comes after its variables. Deleting is last.
        let mut by_depth = BTreeMap::<_, Vec<_>>::new();
        for (&name, &(file, _)) in &wanted {
            by_depth.entry(Reverse(name.matches('/').count())).or_default().push((name, file));
        }
        by_depth.into_values().try_for_each(|level| self.send(level, pinned))?;
        self.store.delete(&gone)?;

        for (name, (file, digest)) in wanted {
            self.record.objects.insert(name.into(), Some(digest));
            self.sent.insert(name.into(), (pinned.files[file].1, Instant::now()));
        }
        for name in &gone {
            self.record.objects.remove(name);
            self.sent.remove(name);
        }
        self.save_record()
    }

    /// Sends the small files together, and then each large one with its parts together.
    fn send(&mut self, files: Vec<(&str, &str)>, pinned: &PinnedFiles) -> Result {
        let len = |file: &str| pinned.files[file].1.len;
        let (small, large): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|(_, file)| len(file) <= CHUNK_BYTES);
        parallel::map(small, |(name, file)| {
            self.store.upload(name, &pinned.open(file)?, len(file), |_| Ok(()))
        })?;
        for (name, file) in large {
            let on_start = |id: &str| self.record.note_upload(name, id, &self.store);
            self.store.upload(name, &pinned.open(file)?, len(file), on_start)?;
            self.record.upload = None;
        }
        Ok(())
    }

    /// Whether a file is a log that has grown too little to be worth sending whole again.
    fn can_wait(&self, name: &str, now: Stamp) -> bool {
        self.sent.get(name).is_some_and(|(then, time)| {
            let has_grown_a_little =
                then.inode == now.inode && (then.len + 1..2 * then.len).contains(&now.len);
            let patience = STALE_FOR.saturating_mul(now.len.div_ceil(1 << 20) as u32);
            has_grown_a_little && now.len > SMALL_LOG_BYTES && time.elapsed() < patience
        })
    }

    /// Shows the plugins the folders that are there already, so that `export` numbers on from them.
    fn adopt_foreign(&self, run: &RunFolder) -> Result {
        let top = run.layout.dir().join(&self.prefix);
        let folders = self
            .record
            .foreign
            .iter()
            .filter_map(|name| Name::entry(name.rsplit_once('/')?.0).ok());
        for folder in folders.collect::<BTreeSet<_>>() {
            create_dirs(&top.join(folder.as_str()))?;
        }
        if !self.record.foreign.is_empty() {
            let (url, count) = (self.store.url(), self.record.foreign.len());
            run.reporter.info(&format!(
                "{url} holds {count} objects from before this run, which it will not delete"
            ));
        }
        Ok(())
    }

    /// Before this run first writes `name`, moves aside what is in its way: an object of that name,
    /// together with the rest of its folder, which would otherwise mix with the new model. Returns
    /// their names, under which the caller is to replace or delete them.
    fn keep_foreign(&mut self, name: &str, reporter: &Reporter) -> Result<Vec<String>> {
        let foreign = &self.record.foreign;
        if !foreign.contains(name) {
            return Ok(Vec::new());
        }
        let folder = Path::new(name).parent().filter(|folder| *folder != Path::new(""));
        let is_in_the_way =
            |other: &&String| Path::new(other).starts_with(folder.unwrap_or(name.as_ref()));
        let moved: Vec<_> = foreign.iter().filter(is_in_the_way).cloned().collect();
        let is_free = |&number: &u64| {
            moved.iter().all(|name| !foreign.contains(&in_store::kept(number, name)))
        };
        let number = (1..).find(is_free).unwrap_or_default();
        self.copy_aside(&moved, number)?;
        // They are the run's now, so a later update deletes them if this one is cut short.
        for name in &moved {
            self.record.foreign.remove(name);
            self.record.objects.insert(name.clone(), None);
        }
        let (url, kept) = (self.store.url(), in_store::kept(number, name));
        reporter.warn(&printable(&format!(
            "{url}/{name} is in the way, and was not written by this run; it is kept as {url}/{kept}"
        )));
        Ok(moved)
    }

    /// Each store has its own limit on the size of a copy, and a large one may outlast a request. So
    /// whatever the store does not copy goes in parts, one object at a time.
    fn copy_aside(&mut self, names: &[String], number: u64) -> Result {
        let refused = parallel::map(names, |name| {
            let kept = in_store::kept(number, name);
            Ok(self.store.copy(name, &kept).is_err().then_some((name, kept)))
        })?;
        for (name, kept) in refused.into_iter().flatten() {
            let on_start = |id: &str| self.record.note_upload(&kept, id, &self.store);
            self.store.copy_in_parts(name, &kept, on_start)?;
            self.record.upload = None;
        }
        Ok(())
    }

    fn save_record(&self) -> Result {
        self.store.put(PUBLISHED, to_json(&self.record))
    }
}

/// The objects that a run has finished publishing at a URL.
pub fn published_at(url: &Url) -> Result<Vec<String>> {
    let record = read_record(&Store::connect(url, Default::default())?)?.unwrap_or_default();
    Ok(record.objects.into_iter().filter_map(|(name, digest)| digest.map(|_| name)).collect())
}

fn read_record(store: &Store) -> Result<Option<Record>> {
    let place = format!("{}/{PUBLISHED}", store.url());
    parse_versioned(&store.get(PUBLISHED)?.unwrap_or_default(), place.as_ref())
}

fn list_foreign(store: &Store) -> Result<BTreeSet<String>> {
    let names = store.list_all(MAX_FOREIGN)?.ok_or_else(|| {
        Error::Config(format!(
            "{} holds more than {MAX_FOREIGN} objects; use a new folder in it",
            store.url()
        ))
    })?;
    Ok(names.into_iter().filter(|name| !name.split('/').any(Name::is_reserved)).collect())
}

//! A run in an object store, for those who only look. Nothing is claimed or written there.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use callbox_core::config::Url;
use callbox_core::process::host_name;
use callbox_core::{Error, IoContext, Result};
use callbox_store::folder::Layout;
use callbox_store::folder::in_store::{CHUNKS, COMMITS};
use tempfile::TempDir;

use super::commit_store::CommitStore;
use super::store::{Objects, Store};
use super::{in_commit, parallel};

/// A live writer deletes the chunks of a commit once it has made the next.
const TRIES: usize = 4;

/// A temporary run folder like the newest upload. It has the host's records, and in place of each
/// output an empty, sparse file of the same size.
pub struct View {
    folder: TempDir,
    /// The process that last took the run.
    pub writer: Option<Writer>,
}

pub struct Writer {
    /// "process 12 on node-3"
    pub name: String,
    pub since: SystemTime,
    /// Whether it was on this machine, and is no more.
    pub is_gone: bool,
}

impl View {
    /// `is_wanted` picks more files to fetch than the host's records, by their paths in the run and their
    /// sizes.
    pub fn fetch(url: &Url, is_wanted: fn(&Path, u64) -> bool) -> Result<Self> {
        for _ in 0..TRIES {
            let store = Store::connect(url, Default::default())?;
            let sizes = store.sizes(CHUNKS)?;
            let commits = CommitStore::open(Box::new(store))?;
            if commits.is_empty() {
                return Err(Error::Usage(format!(
                    "{url} is not a run folder, or has had no upload"
                )));
            }
            let folder = tempfile::tempdir().to("create", &std::env::temp_dir())?;
            let copy = |name: &str| {
                let size = commits.chunks(name).iter().filter_map(|chunk| sizes.get(chunk)).sum();
                let is_needed =
                    in_commit().is_record(name.as_ref()) || is_wanted(name.as_ref(), size);
                copy_file(&commits, name.as_ref(), (!is_needed).then_some(size), folder.path())
            };
            if parallel::map(commits.paths(), copy)?.into_iter().all(|is_whole| is_whole) {
                return Ok(Self { folder, writer: Writer::parse(commits.writer()) });
            }
        }
        Err(Error::Store(format!("cannot read {url}: it is damaged, or keeps changing")))
    }

    pub fn dir(&self) -> &Path {
        self.folder.path()
    }
}

/// False if the store no longer has the file. Given a size, it makes only an empty file of that.
fn copy_file(commits: &CommitStore, name: &Path, size: Option<u64>, folder: &Path) -> Result<bool> {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap_or(folder)).to("create", &path)?;
    if let Some(size) = size {
        File::create(&path).and_then(|file| file.set_len(size)).to("create", &path)?;
        return Ok(true);
    }
    match commits.read(name)? {
        Some(bytes) => fs::write(&path, bytes).to("write", &path).map(|()| true),
        // As on a disk, a damaged checkpoint is left out unless the writer has just moved on.
        None => Ok(Layout::is_in_checkpoint(name) && commits.is_newest()?),
    }
}

impl Writer {
    /// A commit gives it as "process 12 on node-3 (2026-01-01T00:00:00Z)".
    fn parse(text: &str) -> Option<Self> {
        let (name, time) = text.strip_suffix(')')?.rsplit_once(" (")?;
        let (pid, host) = name.strip_prefix("process ")?.split_once(" on ")?;
        let pid = rustix::process::Pid::from_raw(pid.parse().ok().filter(|&pid: &i32| pid > 0)?)?;
        let is_absent = rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH);
        let since = humantime::parse_rfc3339(time).ok()?;
        Some(Self {
            name: callbox_core::text::printable(name),
            since,
            is_gone: is_absent && host == host_name(),
        })
    }
}

/// The runs at a URL, or at most `depth` folders below it.
pub fn runs_under(url: &Url, depth: usize) -> Result<Vec<Url>> {
    let store = Store::connect(url, Default::default())?;
    let (mut runs, mut level) = (Vec::new(), vec![Vec::<String>::new()]);
    for remaining in (0..=depth).rev() {
        let look = |parts: Vec<String>| {
            let inside = |name: &str| [&parts[..], &[name.into()]].concat().join("/");
            let is_run = !store.list(&inside(COMMITS))?.is_empty();
            let goes_deeper = !is_run && remaining > 0;
            let below = if goes_deeper { store.folders(&inside(""))? } else { Vec::new() };
            Ok((parts, is_run, below))
        };
        for (parts, is_run, below) in parallel::map(std::mem::take(&mut level), look)? {
            runs.extend(is_run.then(|| parts.iter().fold(url.clone(), |url, part| url.join(part))));
            let shown = below.into_iter().filter(|name| !name.starts_with('.'));
            level.extend(shown.map(|name| [&parts[..], &[name]].concat()));
        }
    }
    Ok(runs)
}

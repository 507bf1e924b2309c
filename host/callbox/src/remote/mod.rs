//! Keeps a run, or some of its outputs, in an object store. The work itself is always local.
//!
//! A launch first looks, with [`Remotes::connect`], which changes nothing. Only once it knows that
//! it will not be refused does it take the run over, fetch it, and start a [`Mirror`].

mod chunks;
mod commit_store;
mod crew;
mod download;
mod outbox;
mod parallel;
mod pinned;
mod published;
mod store;
#[cfg(test)]
mod tests;
mod uploader;
mod view;
mod work_dir;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use chunks::ChunkLists;
use commit_store::CommitStore;
use crew::Crew;
pub use crew::CrewMember;
pub use download::help_fetch;
pub use outbox::Outbox;
use pinned::PinnedFiles;
use published::PublishedOutputs;
use store::Store;
use uploader::{Targets, Uploader};
pub use view::{View, runs_under};
use work_dir::Standing;
pub use work_dir::default_work_dir;

use crate::Result;
use crate::config::Url;
use crate::folder::{Layout, Manifest, RunFolder, Summary};
use crate::model::{IoContext, found};
use crate::process::random_id;
use crate::ranks::Ranks;
use crate::storage::parse_versioned;

/// The URLs in a config.
#[derive(Clone)]
pub struct Remotes {
    pub run: Option<Url>,
    /// Subfolders of the run folder, each with a URL of its own.
    pub outputs: Vec<(String, Url)>,
}

/// The stores of a run that is being launched.
pub struct Connection {
    remotes: Remotes,
    targets: Targets,
    /// Whether the store has a newer copy of the run than the local folder.
    is_behind: bool,
    sent: Arc<AtomicU64>,
}

impl Remotes {
    /// Reaches every URL, and refuses one that belongs to another run. `starts_anew` says that the
    /// run in the folder is to be moved aside.
    pub fn connect(&self, layout: &Layout, starts_anew: bool) -> Result<Connection> {
        let sent = Arc::<AtomicU64>::default();
        let connect = |url| Store::connect(url, sent.clone());
        let mut targets = Targets {
            commits: None,
            published: Vec::new(),
            lists: ChunkLists::default(),
            crew: None,
        };
        let mut is_behind = false;
        if let Some(url) = &self.run {
            let commits = targets.commits.insert(CommitStore::open(Box::new(connect(url)?))?);
            is_behind = work_dir::standing(layout, commits)? == Standing::Behind;
            targets.published.push(PublishedOutputs::open(connect(url)?, String::new())?);
        }
        for (folder, url) in &self.outputs {
            targets.published.push(PublishedOutputs::open(connect(url)?, format!("{folder}/"))?);
        }
        let connection = Connection { remotes: self.clone(), targets, is_behind, sent };
        if !connection.targets.published.is_empty() {
            let id = match connection.newer_commits() {
                _ if starts_anew => None,
                Some(commits) => {
                    commits.read(&in_commit().id())?.and_then(|id| String::from_utf8(id).ok())
                }
                None => read_id(layout)?,
            };
            connection
                .targets
                .published
                .iter()
                .try_for_each(|each| each.check_owner(id.as_deref(), layout))?;
        }
        Ok(connection)
    }

    fn includes(&self, path: &Path) -> bool {
        let mut outputs = self.outputs.iter().map(|(folder, _)| Path::new(folder));
        !Layout::is_of_this_place(path)
            && !Layout::is_tracker_scratch(path)
            && (self.run.is_some()
                || outputs.any(|folder| path.starts_with(folder) || folder.starts_with(path)))
    }
}

impl Connection {
    /// The summary and the newest manifest that the store has, if it has a newer copy of the run.
    pub fn newer_copy(&self) -> Result<Option<(Option<Summary>, Option<Manifest>)>> {
        fn read<T: serde::de::DeserializeOwned>(
            commits: &CommitStore,
            path: &Path,
        ) -> Result<Option<T>> {
            let place = Path::new(&commits.url().to_string()).join(path);
            parse_versioned(&commits.read(path)?.unwrap_or_default(), &place)
        }
        let Some(commits) = self.newer_commits() else { return Ok(None) };
        let mut manifest = None;
        for path in commits.paths().rev().filter(|path| in_commit().is_manifest(path.as_ref())) {
            manifest = read(commits, path.as_ref())?;
            if manifest.is_some() {
                break;
            }
        }
        Ok(Some((read(commits, &in_commit().summary())?, manifest)))
    }

    /// Takes the run over in the store, and brings the folder up to date. If the run is in a store,
    /// the other ranks must be in [`help_fetch`].
    pub fn fetch(&mut self, run: &RunFolder, ranks: &Ranks) -> Result {
        let Some(commits) = &mut self.targets.commits else { return Ok(()) };
        self.targets.lists = work_dir::claim(run, commits, ranks)?;
        if ranks.are_many() {
            let folder = run.lease.scratch()?.path;
            self.targets.crew = Some(Crew::new(folder, ranks.count, self.sent.clone())?);
        }
        download::end_fetching(ranks)
    }

    /// `None` if the config has no URL.
    pub fn start(
        self,
        run: &RunFolder,
        location: &str,
        timeout: Duration,
    ) -> Result<Option<Mirror>> {
        let Self { remotes, mut targets, sent, .. } = self;
        if targets.published.is_empty() {
            return Ok(None);
        }
        for published in &mut targets.published {
            let is_own_url = published.prefix().is_empty();
            let owner =
                if is_own_url { None } else { Some((ensure_id(&run.layout)?, location.into())) };
            published.claim(run, owner)?;
        }
        let crew = targets.crew.as_ref().map(|crew| crew.folder.clone());
        let uploader = Uploader::start(targets, sent, run.reporter.clone())?;
        Ok(Some(Mirror { dir: run.layout.dir().into(), remotes, uploader, timeout, crew }))
    }

    fn newer_commits(&self) -> Option<&CommitStore> {
        self.targets.commits.as_ref().filter(|_| self.is_behind)
    }
}

pub struct Mirror {
    dir: PathBuf,
    remotes: Remotes,
    uploader: Uploader,
    timeout: Duration,
    /// Where the other ranks find their share of each upload: see [`CrewMember`].
    pub crew: Option<PathBuf>,
}

impl Mirror {
    /// Has the folder uploaded as it is now. Fails if another process has taken the run over.
    pub fn submit(&self, run: &RunFolder) -> Result {
        self.uploader.submit(self.pin(run)?)
    }

    /// Uploads the folder with nothing left for later, and waits for that.
    pub fn finish(&self, run: &RunFolder) -> Result {
        let mut pinned = self.pin(run)?;
        pinned.is_last = true;
        self.uploader.submit(pinned)?;
        self.drain()
    }

    /// Waits for the uploads, as long as they are moving.
    pub fn drain(&self) -> Result {
        self.uploader.drain(self.timeout, &self.dir)
    }

    fn pin(&self, run: &RunFolder) -> Result<PinnedFiles> {
        PinnedFiles::take(&self.dir, run.lease.scratch()?.path, |path| self.remotes.includes(path))
    }
}

/// A commit names files by their paths within the run folder.
fn in_commit() -> Layout {
    Layout::new(PathBuf::new())
}

fn read_id(layout: &Layout) -> Result<Option<String>> {
    let id = found(fs::read_to_string(layout.id())).to("read", &layout.id())?;
    Ok(id.filter(|id| !id.is_empty()))
}

fn ensure_id(layout: &Layout) -> Result<String> {
    if let Some(id) = read_id(layout)? {
        return Ok(id);
    }
    let (path, id) = (layout.id(), random_id());
    fs::write(&path, &id).and_then(|()| fs::File::open(&path)?.sync_all()).to("write", &path)?;
    Ok(id)
}

//! Runs and outputs in S3 and Google Cloud Storage, behind the traits of
//! [`callbox_store::bucket`].

mod chunks;
mod commit_store;
mod download;
mod outbox;
mod parallel;
mod pinned;
mod published;
mod rank_uploads;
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

use callbox_core::config::Url;
use callbox_core::process::random_id;
use callbox_core::{Communicator, IoContext, Result, found};
use callbox_store::bucket::{self, Buckets, Remotes};
use callbox_store::folder::{Layout, Manifest, RunFolder, Summary};

use chunks::ChunkLists;
use commit_store::CommitStore;
pub use outbox::Outbox;
use pinned::PinnedFiles;
use published::PublishedOutputs;
pub use published::published_at;
use rank_uploads::RankUploader;
use rank_uploads::RankUploaders;
use store::Store;
use uploader::{Targets, Uploader};
pub use view::{View, runs_under};
use work_dir::Standing;

/// The stores of a run that is being launched.
struct Connection {
    remotes: Remotes,
    targets: Targets,
    /// Whether the store has a newer copy of the run than the local folder.
    is_behind: bool,
    sent: Arc<AtomicU64>,
    tasks: Option<PathBuf>,
}

/// S3 and Google Cloud Storage.
pub struct ObjectStores;

impl Buckets for ObjectStores {
    fn work_dir(&self, url: &Url) -> Result<PathBuf> {
        work_dir::default_work_dir(url)
    }

    fn help_fetch(&self, url: &Url, ranks: &Communicator, interrupted: fn() -> bool) -> Result {
        download::help_fetch(url, ranks, interrupted)
    }

    fn help_upload(&self, url: &Url, tasks: &Path, rank: u32) -> Result<Box<dyn Send>> {
        Ok(Box::new(RankUploader::start(url, tasks, rank)?))
    }

    fn connect(
        &self,
        remotes: &Remotes,
        layout: &Layout,
        starts_anew: bool,
    ) -> Result<Box<dyn bucket::Connection>> {
        let sent = Arc::<AtomicU64>::default();
        let connect = |url| Store::connect(url, sent.clone());
        let mut targets = Targets {
            commits: None,
            published: Vec::new(),
            lists: ChunkLists::default(),
            other_ranks: None,
        };
        let mut is_behind = false;
        if let Some(url) = &remotes.run {
            let commits = targets.commits.insert(CommitStore::open(Box::new(connect(url)?))?);
            is_behind = work_dir::standing(layout, commits)? == Standing::Behind;
            targets.published.push(PublishedOutputs::open(connect(url)?, String::new())?);
        }
        for (folder, url) in &remotes.outputs {
            targets.published.push(PublishedOutputs::open(connect(url)?, format!("{folder}/"))?);
            published::check_surroundings(url)?;
        }
        let connection =
            Connection { remotes: remotes.clone(), targets, is_behind, sent, tasks: None };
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
        Ok(Box::new(connection))
    }
}

impl bucket::Connection for Connection {
    fn newer_copy(&self) -> Result<Option<(Option<Summary>, Option<Manifest>)>> {
        fn read<T>(
            commits: &CommitStore,
            path: &Path,
            parse: fn(&[u8], &Path) -> Result<Option<T>>,
        ) -> Result<Option<T>> {
            let place = Path::new(&commits.url().to_string()).join(path);
            parse(&commits.read(path)?.unwrap_or_default(), &place)
        }
        let Some(commits) = self.newer_commits() else { return Ok(None) };
        let mut manifest = None;
        for path in commits.paths().rev().filter(|path| in_commit().is_manifest(path.as_ref())) {
            manifest = read(commits, path.as_ref(), Manifest::parse)?;
            if manifest.is_some() {
                break;
            }
        }
        Ok(Some((read(commits, &in_commit().summary(), Summary::parse)?, manifest)))
    }

    fn fetch(&mut self, run: &RunFolder, ranks: &Communicator) -> Result {
        let Some(commits) = &mut self.targets.commits else { return Ok(()) };
        self.targets.lists = work_dir::claim(run, commits, ranks)?;
        if ranks.are_many() {
            let folder = run.lease.scratch()?.path;
            self.targets.other_ranks =
                Some(RankUploaders::new(folder.clone(), ranks.count, self.sent.clone())?);
            self.tasks = Some(folder);
        }
        download::end_fetching(ranks)
    }

    fn start(
        self: Box<Self>,
        run: &RunFolder,
        location: &str,
        timeout: Duration,
    ) -> Result<Box<dyn bucket::Mirror>> {
        let Self { remotes, mut targets, sent, tasks, .. } = *self;
        for published in &mut targets.published {
            let is_own_url = published.prefix().is_empty();
            let owner =
                if is_own_url { None } else { Some((ensure_id(&run.layout)?, location.into())) };
            published.claim(run, owner)?;
        }
        let uploader = Uploader::start(targets, sent, run.reporter.clone())?;
        Ok(Box::new(Mirror { dir: run.layout.dir().into(), remotes, uploader, timeout, tasks }))
    }
}

impl Connection {
    fn newer_commits(&self) -> Option<&CommitStore> {
        self.targets.commits.as_ref().filter(|_| self.is_behind)
    }
}

struct Mirror {
    dir: PathBuf,
    remotes: Remotes,
    uploader: Uploader,
    timeout: Duration,
    tasks: Option<PathBuf>,
}

impl bucket::Mirror for Mirror {
    fn submit(&self, run: &RunFolder) -> Result {
        self.uploader.submit(self.pin(run)?)
    }

    fn finish(&self, run: &RunFolder) -> Result {
        let mut pinned = self.pin(run)?;
        pinned.is_last = true;
        self.uploader.submit(pinned)?;
        self.drain()
    }

    fn drain(&self) -> Result {
        self.uploader.drain(self.timeout, &self.dir)
    }

    fn tasks(&self) -> Option<&Path> {
        self.tasks.as_deref()
    }
}

impl Mirror {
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

//! Keeps a run, or some of its outputs, in an object store. The work itself is always local.

mod outbox;
mod showcase;
mod snapshot;
mod store;
mod uploader;
mod vault;
mod work_dir;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub use outbox::Outbox;
use showcase::Showcase;
use snapshot::{Digests, Snapshot};
use store::Store;
use uploader::{Targets, Uploader};
use vault::Vault;
pub use work_dir::{MARK, default_work_dir};

use crate::config::Url;
use crate::error::{IoContext, found};
use crate::process::random_id;
use crate::storage::{ATTEMPTS, HOST_DIR, Lease};
use crate::tracker::JOURNALS;
use crate::{Options, Result};

/// The URLs in a config.
#[derive(Clone)]
pub struct Remotes {
    pub run: Option<Url>,
    /// Subfolders of the run folder, each with a URL of its own.
    pub outputs: Vec<(String, Url)>,
}

/// A run folder that has been brought up to date with its store, and is not yet uploading.
pub struct Fetched {
    dir: PathBuf,
    remotes: Remotes,
    vault: Option<Vault>,
    digests: Digests,
    sent: Arc<AtomicU64>,
}

impl Remotes {
    pub fn fetch(&self, dir: &Path, lease: &Lease, options: &Options) -> Result<Fetched> {
        let (sent, mut vault, mut digests) = (Arc::default(), None, Digests::new());
        if let Some(url) = &self.run {
            let store = Store::connect(url, Arc::clone(&sent))?;
            let (claimed, known) = work_dir::claim(dir, store, lease, options.interrupted)?;
            (vault, digests) = (Some(claimed), known);
        }
        Ok(Fetched { dir: dir.into(), remotes: self.clone(), vault, digests, sent })
    }

    fn includes(&self, path: &Path) -> bool {
        let is_in = |folder| {
            path.parent().is_some_and(|parent| parent.ends_with(Path::new(HOST_DIR).join(folder)))
        };
        let is_of_this_machine = [ATTEMPTS, MARK]
            .iter()
            .any(|name| path.ends_with(Path::new(HOST_DIR).join(name)))
            || (is_in(JOURNALS) && path.extension().is_none_or(|extension| extension != "jsonl"));
        let mut outputs = self.outputs.iter().map(|(folder, _)| Path::new(folder));
        !is_of_this_machine
            && (self.run.is_some()
                || outputs.any(|folder| path.starts_with(folder) || folder.starts_with(path)))
    }
}

impl Fetched {
    /// `None` if the config has no URL.
    pub fn start(self, timeout: Duration, options: &Options) -> Result<Option<Mirror>> {
        let Self { dir, remotes, vault, digests, sent } = self;
        let mut showcases = Vec::new();
        let mut show = |url, prefix, run| {
            showcases.push(Showcase::open(Store::connect(url, sent.clone())?, prefix, run)?);
            Ok::<_, crate::Error>(())
        };
        remotes.run.iter().try_for_each(|url| show(url, String::new(), None))?;
        for (folder, url) in &remotes.outputs {
            show(url, format!("{folder}/"), Some(run_id(&dir)?))?;
        }
        if showcases.is_empty() {
            return Ok(None);
        }
        let uploader = Uploader::start(Targets { vault, showcases, digests }, sent, options)?;
        Ok(Some(Mirror { dir, remotes, uploader, timeout }))
    }
}

pub struct Mirror {
    dir: PathBuf,
    remotes: Remotes,
    uploader: Uploader,
    timeout: Duration,
}

impl Mirror {
    /// Has the folder uploaded as it is now. Fails if another process has taken the run over.
    pub fn submit(&self, lease: &Lease) -> Result {
        let pins = lease.scratch()?.path;
        self.uploader.submit(Snapshot::take(&self.dir, pins, |path| self.remotes.includes(path))?)
    }

    /// Waits for the uploads, as long as they are moving.
    pub fn drain(&self) -> Result {
        self.uploader.drain(self.timeout, &self.dir)
    }
}

fn run_id(dir: &Path) -> Result<String> {
    let path = dir.join(HOST_DIR).join("id");
    let known = found(fs::read_to_string(&path)).to("read", &path)?;
    if let Some(id) = known.filter(|id| !id.is_empty()) {
        return Ok(id);
    }
    let id = random_id();
    fs::write(&path, &id).and_then(|()| fs::File::open(&path)?.sync_all()).to("write", &path)?;
    Ok(id)
}

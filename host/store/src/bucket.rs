//! Keeping a run, or some of its outputs, in an object store. The work itself is always local.
//!
//! A launch first looks, with [`Buckets::connect`], which changes nothing. Only once it knows that
//! it will not be refused does it take the run over, fetch it, and start a [`Mirror`].

use std::path::{Path, PathBuf};
use std::time::Duration;

use callbox_core::config::Url;
use callbox_core::{Communicator, Result};

use crate::folder::{Layout, Manifest, RunFolder, Summary};

/// The URLs in a config.
#[derive(Clone, Default)]
pub struct Remotes {
    pub run: Option<Url>,
    /// Subfolders of the run folder, each with a URL of its own.
    pub outputs: Vec<(String, Url)>,
}

impl Remotes {
    pub fn is_empty(&self) -> bool {
        self.run.is_none() && self.outputs.is_empty()
    }

    /// Whether a path within the run folder is uploaded.
    pub fn includes(&self, path: &Path) -> bool {
        let mut outputs = self.outputs.iter().map(|(folder, _)| Path::new(folder));
        !Layout::is_of_this_place(path)
            && !Layout::is_tracker_scratch(path)
            && (self.run.is_some()
                || outputs.any(|folder| path.starts_with(folder) || folder.starts_with(path)))
    }
}

/// The way to object stores. It is used only for a config that has a URL.
pub trait Buckets: Send + Sync {
    /// The local folder of a run at a URL, unless its config gives one.
    fn work_dir(&self, url: &Url) -> Result<PathBuf>;

    /// For rank 0: reaches every URL, and refuses one that belongs to another run. `starts_anew`
    /// says that the run in the folder is to be moved aside.
    fn connect(
        &self,
        remotes: &Remotes,
        layout: &Layout,
        starts_anew: bool,
    ) -> Result<Box<dyn Connection>>;

    /// For the other ranks, during [`Connection::fetch`]: fetches their share of any download.
    fn help_fetch(&self, url: &Url, ranks: &Communicator, interrupted: fn() -> bool) -> Result;

    /// For the other ranks: uploads the files that rank 0 lists for them in [`Mirror::tasks`], until
    /// the result is dropped.
    fn help_upload(&self, url: &Url, tasks: &Path, rank: u32) -> Result<Box<dyn Send>>;
}

/// The stores of a run that is being launched.
pub trait Connection {
    /// The summary and the newest manifest that the store has, if it has a newer copy of the run.
    fn newer_copy(&self) -> Result<Option<(Option<Summary>, Option<Manifest>)>>;

    /// Takes the run over in the store, and brings the folder up to date.
    fn fetch(&mut self, run: &RunFolder, ranks: &Communicator) -> Result;

    /// `timeout` is how long a wait for uploads may go without progress.
    fn start(
        self: Box<Self>,
        run: &RunFolder,
        location: &str,
        timeout: Duration,
    ) -> Result<Box<dyn Mirror>>;
}

/// Uploads a run folder in the background.
pub trait Mirror: Send {
    /// Has the folder uploaded as it is now. Fails if another process has taken the run over.
    fn submit(&self, run: &RunFolder) -> Result;

    /// Uploads the folder with nothing left for later, and waits for that.
    fn finish(&self, run: &RunFolder) -> Result;

    /// Waits for the uploads, as long as they are moving.
    fn drain(&self) -> Result;

    /// The folder where the other ranks find their share of each upload, if they have one.
    fn tasks(&self) -> Option<&Path>;
}

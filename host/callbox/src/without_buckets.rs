//! Stands in for `callbox-remote` in a build without the feature `buckets`, and refuses every URL.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use callbox_core::config::Url;
use callbox_core::{Communicator, Error, Result};
use callbox_store::bucket::{Buckets, Connection, Remotes};
use callbox_store::folder::Layout;

fn refuse<T>(url: &Url) -> Result<T> {
    Err(Error::Config(format!(
        "cannot reach {url}: this program was built without callbox's feature `buckets`"
    )))
}

pub struct ObjectStores;

impl Buckets for ObjectStores {
    fn work_dir(&self, url: &Url) -> Result<PathBuf> {
        refuse(url)
    }

    fn connect(&self, remotes: &Remotes, _: &Layout, _: bool) -> Result<Box<dyn Connection>> {
        let mut urls = remotes.run.iter().chain(remotes.outputs.iter().map(|(_, url)| url));
        refuse(urls.next().expect("only a config with a URL connects"))
    }

    fn help_fetch(&self, url: &Url, _: &Communicator, _: fn() -> bool) -> Result {
        refuse(url)
    }

    fn help_upload(&self, url: &Url, _: &Path, _: u32) -> Result<Box<dyn Send>> {
        refuse(url)
    }
}

pub struct View {
    dir: PathBuf,
    pub writer: Option<Writer>,
}

pub struct Writer {
    pub name: String,
    pub since: SystemTime,
    pub is_gone: bool,
}

impl View {
    pub fn fetch(url: &Url, _is_wanted: fn(&Path, u64) -> bool) -> Result<Self> {
        refuse(url)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }
}

pub fn runs_under(url: &Url, _depth: usize) -> Result<Vec<Url>> {
    refuse(url)
}

pub fn published_at(url: &Url) -> Result<Vec<String>> {
    refuse(url)
}

#[cfg(feature = "arrow")]
pub enum Outbox {}

#[cfg(feature = "arrow")]
impl Outbox {
    pub fn open(url: Url) -> Result<(PathBuf, Self)> {
        refuse(&url)
    }

    pub fn send(self, _files: &[PathBuf], _stale: &[PathBuf]) -> Result<Vec<PathBuf>> {
        match self {}
    }
}

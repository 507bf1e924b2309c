//! Where the user of a run finds its outputs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use callbox_core::config::Url;
use callbox_store::folder::Summary;

use super::Source;
use crate::remote::published_at;

/// A run in a bucket is read from a temporary view of it. This turns the view's paths into URLs.
pub struct Places {
    /// The plugins' own URLs come before the run's, whose folder holds theirs.
    published: Vec<Published>,
}

struct Published {
    /// The folder of the view that is shown at `url`.
    folder: PathBuf,
    url: Url,
    objects: BTreeSet<PathBuf>,
}

impl Places {
    pub fn of(source: &Source, summary: &Summary) -> Self {
        let Some((run_url, _)) = &source.remote else { return Self { published: Vec::new() } };
        let dir = source.layout.dir();
        let own = summary.plugins.values().filter_map(|plugin| {
            Some((dir.join(&plugin.folder.folder), Url::parse(plugin.url.as_ref()?).ok()?))
        });
        let publish = |(folder, url)| {
            // Someone who may read the run, but not its models, still gets all the rest.
            let objects = published_at(&url).unwrap_or_default();
            Published { folder, url, objects: objects.into_iter().map(PathBuf::from).collect() }
        };
        Self { published: own.chain([(dir.into(), run_url.clone())]).map(publish).collect() }
    }

    /// Where a folder's contents are, or will be.
    pub fn folder(&self, path: &Path) -> PathBuf {
        self.find(path).map_or_else(|| path.into(), |(place, inside)| place.url_of(inside))
    }

    /// Where a model is. `None` if it is gone, or if its upload has not happened.
    pub fn model(&self, path: &Path) -> Option<PathBuf> {
        let Some((place, inside)) = self.find(path) else {
            return path.exists().then(|| path.into());
        };
        let first = place.objects.range(inside.to_owned()..).next()?;
        first.starts_with(inside).then(|| place.url_of(inside))
    }

    fn find<'a>(&self, path: &'a Path) -> Option<(&Published, &'a Path)> {
        self.published
            .iter()
            .find_map(|place| Some((place, path.strip_prefix(&place.folder).ok()?)))
    }
}

impl Published {
    fn url_of(&self, inside: &Path) -> PathBuf {
        let join = |url: Url, part: &std::ffi::OsStr| url.join(&part.to_string_lossy());
        inside.iter().fold(self.url.clone(), join).to_string().into()
    }
}

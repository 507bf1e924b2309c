//! Where a policy lets plugins' files be read and written, and which servers it lets them reach.
//!
//! Every local path that is checked here has had its links resolved.

use std::path::{Path, PathBuf};

use super::Policy;
use super::layer::Layer;
use crate::config::{Place, resolve};
use crate::paths::{check_writable, real_path};
use crate::text::printable;
use crate::{Error, Result};

/// An entry of `code_roots`.
#[derive(Debug, Clone)]
pub enum CodeRoot {
    Local(PathBuf),
    /// `oci://`, a host, and maybe the start of a repository's name.
    Registry(String),
}

impl CodeRoot {
    pub fn parse(base: &Path, text: &str) -> Result<Self, String> {
        if text.starts_with("oci://") {
            Ok(Self::Registry(text.trim().trim_end_matches('/').to_ascii_lowercase()))
        } else {
            resolve(base, text).map(Self::Local)
        }
    }
}

#[doc(hidden)]
impl Policy {
    /// For a plugin's file or folder, and for each file of its packages.
    pub fn check_code(&self, path: &Path) -> Result<(), String> {
        let admits = |root: &_| matches!(root, CodeRoot::Local(root) if is_inside(path, root));
        self.check_roots(&path.display(), "code_roots", |layer| &layer.code_roots, admits)
    }

    /// For a `use` that starts with `oci://`.
    pub fn check_registry(&self, reference: &str) -> Result<(), String> {
        let admits =
            |root: &_| matches!(root, CodeRoot::Registry(root) if has_image(root, reference));
        self.check_roots(&reference, "code_roots", |layer| &layer.code_roots, admits)
    }

    /// For a file that a plugin's setting names.
    pub fn check_input(&self, path: &Path) -> Result<(), String> {
        let admits = |root: &PathBuf| is_inside(path, root);
        self.check_roots(&path.display(), "input_roots", |layer| &layer.input_roots, admits)
    }

    /// Whether any policy says where inputs may be.
    pub fn bounds_inputs(&self) -> bool {
        self.layers.iter().any(|layer| layer.input_roots.is_some())
    }

    /// For the address that a tracker's calls go to.
    pub fn check_tracker(&self, address: &str) -> Result<(), String> {
        let admits = |root: &String| is_under(address, root, &['/']);
        self.check_roots(&address, "trackers", |layer| &layer.trackers, admits)
    }

    pub fn check_output(&self, place: &Place) -> Result {
        let admits = |root: &Place| match (place, root) {
            (Place::Local(path), Place::Local(root)) => is_inside(path, root),
            (Place::Remote(url), Place::Remote(root)) => url.is_within(root),
            _ => false,
        };
        self.check_roots(place, "output_roots", |layer| &layer.output_roots, admits)
            .map_err(Error::Config)
    }

    /// A folder that temporary runs may be made in: the system's, or else an output root.
    pub fn scratch_root(&self) -> Result<PathBuf> {
        let roots = self.layers.iter().flat_map(|layer| layer.output_roots.iter().flatten());
        let local = roots.filter_map(|root| match root {
            Place::Local(path) => Some(path.clone()),
            Place::Remote(_) => None,
        });
        let mut candidates = [std::env::temp_dir()].into_iter().chain(local);
        let usable = |path: PathBuf| {
            let real = real_path(&path).ok()?;
            self.check_output(&Place::Local(real.clone())).ok()?;
            check_writable(&real).ok().map(|()| real)
        };
        candidates.find_map(usable).ok_or_else(|| {
            Error::Config("no local folder in the policy's `output_roots` can be written to".into())
        })
    }

    /// Refuses `what` unless each policy that has the list `key` has an entry that admits it.
    fn check_roots<T>(
        &self,
        what: &dyn std::fmt::Display,
        key: &str,
        list: fn(&Layer) -> &Option<Vec<T>>,
        admits: impl Fn(&T) -> bool,
    ) -> Result<(), String> {
        let refuses =
            |layer: &&Layer| list(layer).as_ref().is_some_and(|roots| !roots.iter().any(&admits));
        self.layers.iter().find(refuses).map_or(Ok(()), |layer| {
            Err(printable(&format!("{what} is outside the `{key}` of {}", layer.name)))
        })
    }
}

fn is_inside(path: &Path, root: &Path) -> bool {
    real_path(root).is_ok_and(|root| path.starts_with(root))
}

/// A tag or a digest may follow a repository's name. After a bare host, a colon would start a port.
fn has_image(root: &str, reference: &str) -> bool {
    let names_repository = root.trim_start_matches("oci://").contains('/');
    is_under(reference, root, if names_repository { &['/', ':', '@'] } else { &['/'] })
}

/// Whether a URL is `root`, or goes on from it after one of the `separators` without leading back.
fn is_under(url: &str, root: &str, separators: &[char]) -> bool {
    url.strip_prefix(root).is_some_and(|rest| {
        let leads_back = |part: &str| part.to_lowercase().replace("%2e", ".") == "..";
        (rest.is_empty() || rest.starts_with(separators)) && !rest.split('/').any(leads_back)
    })
}

#[cfg(test)]
mod tests {
    use crate::Policy;

    #[test]
    fn a_prefix_of_a_url_ends_with_a_whole_part() {
        let policy = "code_roots = ['oci://a.example', 'oci://b.example/team/']
                      trackers = ['https://c.example/']";
        let policy = Policy::from_toml(policy).unwrap();
        for (reference, is_allowed) in [
            ("oci://a.example/any:1", true),
            ("oci://a.example:5000/any:1", false),
            ("oci://a.example.org/any:1", false),
            ("oci://b.example/team:1", true),
            ("oci://b.example/team/stop@sha256:00", true),
            ("oci://b.example/teams/stop:1", false),
            ("oci://b.example/team/../other:1", false),
        ] {
            assert_eq!(policy.check_registry(reference).is_ok(), is_allowed, "{reference}");
        }
        for (address, is_allowed) in [
            ("https://c.example", true),
            ("https://c.example/mlflow", true),
            ("https://c.example@d.example", false),
            ("http://c.example", false),
        ] {
            assert_eq!(policy.check_tracker(address).is_ok(), is_allowed, "{address}");
        }
        assert!(policy.check_code("/a.example".as_ref()).is_err());
    }
}

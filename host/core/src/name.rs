//! A path that a plugin gave, known to stay inside its folder.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::text::printable;

const MAX_BYTES: usize = 1024;
const MAX_DEPTH: usize = 32;
/// Leaves room, within the usual 255, for the prefix of a draft.
const MAX_PART_BYTES: usize = 240;

/// Relative and normalised. The empty name is the folder itself.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(transparent)]
pub struct Name(String);

impl Name {
    /// Names that start with this belong to the host.
    pub const RESERVED: &str = ".callbox";

    /// The folder for the models of a plugin that can also write files.
    pub const MODELS: &str = "models";

    /// A path to a folder, which may be the top.
    pub fn folder(path: &str) -> Result<Self, String> {
        if path.len() > MAX_BYTES {
            return Err(format!("a path is at most {MAX_BYTES} bytes"));
        }
        let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
        let problem = if path.starts_with('/') || parts.contains(&"..") {
            "it leaves the plugin's folder".into()
        } else if path.contains(char::is_control) {
            "it holds a control character".into()
        } else if parts.iter().any(|part| Self::is_reserved(part)) {
            format!("names that start with `{}` belong to the host", Self::RESERVED)
        } else if parts.len() > MAX_DEPTH || parts.iter().any(|part| part.len() > MAX_PART_BYTES) {
            format!("a path has at most {MAX_DEPTH} parts of {MAX_PART_BYTES} bytes")
        } else {
            return Ok(Self(parts.join("/")));
        };
        Err(format!("the path `{}` is refused: {problem}", printable(path)))
    }

    /// A path to something within the folder.
    pub fn entry(path: &str) -> Result<Self, String> {
        Some(Self::folder(path)?)
            .filter(|name| !name.0.is_empty())
            .ok_or("the path is empty".into())
    }

    pub fn is_reserved(part: &str) -> bool {
        let start = part.get(..Self::RESERVED.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(Self::RESERVED))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|part| !part.is_empty())
    }

    /// The last part.
    pub fn file_name(&self) -> &str {
        self.parts().next_back().unwrap_or_default()
    }

    /// This name, and then each folder above it.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        let parent = |name: &Self| name.0.rsplit_once('/').map(|(parent, _)| Self(parent.into()));
        std::iter::successors(Some(self.clone()), parent)
    }

    pub fn is_within(&self, other: &Self) -> bool {
        Path::new(&self.0).starts_with(&other.0)
    }

    /// The names inside this one, for looking them up in a sorted collection.
    pub fn inside(&self) -> Range<Self> {
        // `0` is the character after `/`.
        Self(format!("{}/", self.0))..Self(format!("{}0", self.0))
    }

    /// The name of something that was found at a path inside this one.
    pub fn join(&self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_string_lossy();
        let parts = self.parts().chain(path.split('/').filter(|part| !part.is_empty()));
        Self(parts.collect::<Vec<_>>().join("/"))
    }

    /// The path to this name from one that it is within.
    pub fn path_from(&self, above: &Self) -> &str {
        self.0.strip_prefix(&above.0).unwrap_or(&self.0).trim_start_matches('/')
    }

    /// This name within [`Self::MODELS`].
    pub fn among_models(&self) -> Self {
        Self(Self::MODELS.into()).join(&self.0)
    }

    /// In any letter case, since some file systems ignore it.
    pub fn is_among_models(&self) -> bool {
        let top = self.parts().next().unwrap_or_default().chars().flat_map(char::to_uppercase);
        top.eq(Self::MODELS.chars().flat_map(char::to_uppercase))
    }

    /// Where a record file is written until it is whole.
    pub fn draft(&self) -> Self {
        let at = self.0.rfind('/').map_or(0, |slash| slash + 1);
        Self(format!("{}{}-draft.{}", &self.0[..at], Self::RESERVED, &self.0[at..]))
    }

    pub fn is_draft(&self) -> bool {
        self.parts().next_back().is_some_and(Self::is_reserved)
    }
}

/// The host's own files are text, and also name what no plugin may, such as drafts. A binary format
/// comes from a plugin's process, so its names are checked as a plugin's paths are.
impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let is_stored = deserializer.is_human_readable();
        let path = String::deserialize(deserializer)?;
        if is_stored {
            return Ok(Self(path));
        }
        // The folder for models does not count towards the limits on a path.
        match path.strip_prefix(Self::MODELS).and_then(|rest| rest.strip_prefix('/')) {
            Some(model) => Self::folder(model).map(|name| name.among_models()),
            None => Self::folder(&path),
        }
        .map_err(D::Error::custom)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", printable(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::Name;

    #[test]
    fn a_name_stays_inside_its_folder_and_off_the_hosts() {
        assert_eq!(Name::entry("./a//b/").unwrap().as_str(), "a/b");
        for path in ["", ".", "/a", "a/../b", "a\n", "a/.CALLBOX-x", &"a/".repeat(33)] {
            assert!(Name::entry(path).is_err(), "{path}");
        }
    }

    #[test]
    fn inside_finds_descendants_and_no_lookalike() {
        let names = ["a", "a-b", "a.b", "a/b", "a/b/c", "a0", "ab"];
        let names = BTreeSet::from(names.map(|name| Name::entry(name).unwrap()));
        let inside = names.range(Name::entry("a").unwrap().inside()).map(Name::as_str);
        assert_eq!(inside.collect::<Vec<_>>(), ["a/b", "a/b/c"]);
    }
}

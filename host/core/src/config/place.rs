//! Where a run or a plugin's outputs are kept.

use std::fmt;
use std::path::{Path, PathBuf};

use super::resolve;
use crate::text::printable;

#[derive(Debug, Clone)]
pub enum Place {
    Local(PathBuf),
    Remote(Url),
}

impl Place {
    pub fn parse(base: &Path, text: &str) -> Result<Self, String> {
        if text.contains("://") {
            Url::parse(text).map(Self::Remote)
        } else {
            resolve(base, text).map(Self::Local)
        }
    }

    pub fn url(&self) -> Option<&Url> {
        if let Self::Remote(url) = self { Some(url) } else { None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(url) => url.fmt(f),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    S3,
    Gs,
}

/// A folder in an object store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Url {
    pub scheme: Scheme,
    pub bucket: String,
    pub path: Vec<String>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = match text.split_once("://") {
            Some(("s3", rest)) => (Scheme::S3, rest),
            Some(("gs", rest)) => (Scheme::Gs, rest),
            _ => return Err("a URL must start with s3:// or gs://".into()),
        };
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        // The text is not repeated, since it may hold credentials.
        if bucket.is_empty() || !bucket.bytes().all(is_plain) {
            return Err("a bucket's name has only letters, digits, `-`, `_` and `.`".into());
        }
        let path: Vec<_> =
            path.split('/').filter(|part| !part.is_empty()).map(String::from).collect();
        if path.iter().any(|part| part == "." || part == ".." || printable(part) != *part) {
            return Err("a URL cannot hold `.`, `..` or a control character".into());
        }
        Ok(Self { scheme, bucket: bucket.into(), path })
    }

    pub fn join(&self, name: &str) -> Self {
        Self { path: self.path.iter().cloned().chain([name.into()]).collect(), ..self.clone() }
    }

    pub fn is_within(&self, other: &Self) -> bool {
        (self.scheme, &self.bucket) == (other.scheme, &other.bucket)
            && self.path.starts_with(&other.path)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.scheme == Scheme::S3 { "s3" } else { "gs" };
        write!(f, "{scheme}://{}", self.bucket)?;
        self.path.iter().try_for_each(|part| write!(f, "/{part}"))
    }
}

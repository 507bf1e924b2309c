//! Plugins in OCI registries: how one is named, and the trait through which it is fetched.

use std::fmt;
use std::path::PathBuf;

use crate::text::printable;
use crate::{Halt, Options};

const SCHEME: &str = "oci://";
const DIGEST_PREFIX: &str = "sha256:";

/// What `oci://registry/repository:tag@sha256:digest` says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    /// A host in lower case, and maybe a port.
    pub registry: String,
    pub repository: String,
    /// `latest` if none was given. It counts only where there is no digest.
    pub tag: String,
    /// That of the manifest, with its `sha256:`.
    pub digest: Option<String>,
}

/// The public keys of which a policy wants one to have signed.
pub struct Signers<'a> {
    /// What to call the policy in a message.
    pub policy: &'a str,
    pub keys: &'a [PathBuf],
}

/// Where a plugin was pulled from.
#[derive(Clone)]
pub struct Provenance {
    /// It has a digest.
    pub reference: Reference,
    /// The signatures that admitted the plugin, in a form that only [`Registries`] reads.
    pub signatures: Vec<u8>,
}

/// Reaches registries. What a digest names is taken from the cache if it is there.
pub trait Registries: Sync {
    /// The digest that a tag stands for now.
    fn resolve(&self, reference: &Reference, options: &Options) -> Result<String, Halt>;

    /// A plugin's component, once each of `signers` is satisfied. `None` if it has more than
    /// `most` bytes.
    fn pull(
        &self,
        reference: &Reference,
        signers: &[Signers<'_>],
        most: u64,
        options: &Options,
    ) -> Result<Option<(Provenance, Vec<u8>)>, Halt>;

    /// Checks a plugin that was pulled earlier against today's signers.
    fn verify(
        &self,
        pulled: &Provenance,
        signers: &[Signers<'_>],
        options: &Options,
    ) -> Result<(), Halt>;
}

impl Reference {
    /// `None` if the text is not an `oci://` URL at all.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        let text = text.trim();
        let scheme = text.get(..SCHEME.len()).filter(|it| it.eq_ignore_ascii_case(SCHEME));
        scheme.map(|scheme| Self::parse_rest(&text[scheme.len()..])).transpose()
    }

    /// No error repeats a part of the text that might be a password.
    fn parse_rest(text: &str) -> Result<Self, String> {
        let (name, digest) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let Some((registry, path)) = name.split_once('/') else {
            return Err(if digest.is_some_and(|digest| !digest.starts_with(DIGEST_PREFIX)) {
                "a reference cannot hold credentials; run `docker login` or `oras login`".into()
            } else {
                "a reference needs a registry and a repository, as in oci://HOST/team/stop:1.2"
                    .into()
            });
        };
        let digest = digest.map(str::to_ascii_lowercase);
        if digest.as_ref().is_some_and(|digest| !is_digest(digest)) {
            return Err("after `@`, a reference needs `sha256:` and 64 hex digits".into());
        }
        if !is_registry(registry) {
            return Err("a reference must start with a registry's host, and maybe a port".into());
        }
        let (repository, tag) = path.split_once(':').unwrap_or((path, "latest"));
        if repository.len() > 255 || !repository.split('/').all(is_repository_part) {
            return Err(format!(
                "`{}` cannot name a repository; use lower-case letters, digits, `.`, `_`, `-` and `/`",
                printable(repository)
            ));
        }
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if !(1..=128).contains(&tag.len())
            || !tag.bytes().all(is_plain)
            || tag.starts_with(['.', '-'])
        {
            return Err(format!(
                "`{}` cannot be a tag; use up to 128 letters, digits, `.`, `_` and `-`",
                printable(tag)
            ));
        }
        let registry = registry.to_ascii_lowercase();
        Ok(Self { registry, repository: repository.into(), tag: tag.into(), digest })
    }

    pub fn pinned_to(&self, digest: String) -> Self {
        Self { digest: Some(digest), ..self.clone() }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.registry, self.repository)?;
        match &self.digest {
            Some(digest) => write!(f, "@{digest}"),
            None => write!(f, ":{}", self.tag),
        }
    }
}

/// Whether a text is a digest as registries write it, and so is safe in a URL or a file's name.
pub fn is_digest(text: &str) -> bool {
    let is_hex = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    text.strip_prefix(DIGEST_PREFIX).is_some_and(|hex| hex.len() == 64 && hex.bytes().all(is_hex))
}

fn is_registry(text: &str) -> bool {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
        _ => (text, None),
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(|label| {
            !label.is_empty() && label.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
        }),
    };
    is_host && port.is_none_or(|port| !port.starts_with('+') && port.parse::<u16>().is_ok())
}

fn is_repository_part(part: &str) -> bool {
    let is_plain = |each: char| each.is_ascii_lowercase() || each.is_ascii_digit();
    part.starts_with(is_plain)
        && part.ends_with(is_plain)
        && part.chars().all(|each| is_plain(each) || "._-".contains(each))
}

#[cfg(test)]
mod tests {
    use super::Reference;

    #[test]
    fn a_reference_reads_as_docker_reads_it() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (typed, meant) in [
            (" OCI://Reg.example/team/stop:1.2\n", "oci://reg.example/team/stop:1.2"),
            ("oci://localhost:5000/stop", "oci://localhost:5000/stop:latest"),
            ("oci://[::1]:5000/a/b_c:V1", "oci://[::1]:5000/a/b_c:V1"),
            (
                &format!("oci://r/stop:1@{}", digest.to_uppercase()),
                &format!("oci://r/stop@{digest}"),
            ),
        ] {
            assert_eq!(Reference::parse(typed).unwrap().unwrap().to_string(), meant);
        }
        assert_eq!(Reference::parse("oci/stop.wasm"), Ok(None));
    }

    #[test]
    fn a_mistake_is_named_and_a_password_is_not_repeated() {
        for (typed, cause) in [
            ("oci://stop:1", "needs a registry"),
            ("oci://me:hunter2@reg.example/stop", "cannot hold credentials"),
            ("oci://me:a/hunter2@reg.example/stop", "after `@`"),
            ("oci://r/stop@sha256:abc", "64 hex digits"),
            ("oci://r:port/stop", "registry's host"),
            ("oci://r?x=/stop", "registry's host"),
            ("oci://r/Team/stop", "cannot name a repository"),
            ("oci://r/team/../other/stop", "cannot name a repository"),
            ("oci://r/stop:", "cannot be a tag"),
            ("oci://r/stop:../../other", "cannot be a tag"),
        ] {
            let error = Reference::parse(typed).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{typed}: {error}");
        }
    }
}

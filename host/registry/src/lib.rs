//! Pulls plugins from OCI registries, and checks their cosign signatures.
//!
//! Nothing that a registry or the cache gives is believed: a manifest must have the digest that was
//! asked for, a layer the digest that its manifest gives, and a signature must name that manifest.

mod challenge;
mod client;
mod cosign;
mod credentials;
mod http;
mod keys;
mod manifest;

use callbox_core::cache::{Cache, Entry, Found};
use callbox_core::registry::{Provenance, Reference, Registries, Signers};
use callbox_core::text::sha256;
use callbox_core::{Halt, Options, to_json};

use client::Client;
use manifest::{Manifest, digest_of};

/// The registries that speak the OCI distribution protocol.
pub struct OciRegistries;

impl Registries for OciRegistries {
    fn resolve(&self, reference: &Reference, options: &Options) -> Result<String, Halt> {
        Puller::new(reference, options).resolve()
    }

    fn pull(
        &self,
        reference: &Reference,
        signers: &[Signers<'_>],
        most: u64,
        options: &Options,
    ) -> Result<Option<(Provenance, Vec<u8>)>, Halt> {
        let mut puller = Puller::new(reference, options);
        let digest = puller.resolve()?;
        let manifest = puller.fetch(&digest, |client| client.existing_manifest(&digest))?;
        let signatures = puller.signatures(&digest, signers)?;
        let manifest = Manifest::parse(&manifest)?;
        let layer = manifest.component()?;
        if layer.size > most {
            return Ok(None);
        }
        let component = puller.fetch(&layer.digest, |client| client.blob(layer))?;
        let provenance = Provenance { reference: reference.pinned_to(digest), signatures };
        // A cached layer may be longer than another manifest claims.
        Ok((component.len() as u64 <= most).then_some((provenance, component)))
    }

    fn verify(
        &self,
        pulled: &Provenance,
        signers: &[Signers<'_>],
        options: &Options,
    ) -> Result<(), Halt> {
        let mut puller = Puller::new(&pulled.reference, options);
        let digest = puller.resolve()?;
        cosign::check(&pulled.signatures, &digest, signers)
            .or_else(|_| puller.signatures(&digest, signers).map(drop))
    }
}

/// One repository, seen through the cache. It connects only for what the cache lacks.
struct Puller<'a> {
    reference: &'a Reference,
    cache: Cache,
    client: Client<'a>,
}

const PULLING: &str = "pulling the same plugin";

impl<'a> Puller<'a> {
    fn new(reference: &'a Reference, options: &'a Options) -> Self {
        Self { reference, cache: Cache::open(options), client: Client::new(reference, options) }
    }

    /// A tag is always asked for, since an old answer would start a run on code that was replaced.
    fn resolve(&mut self) -> Result<String, Halt> {
        if let Some(digest) = &self.reference.digest {
            return Ok(digest.clone());
        }
        let manifest = self.client.existing_manifest(&self.reference.tag)?;
        let digest = digest_of(&manifest);
        self.fetch(&digest, |_| Ok(manifest))?;
        Ok(digest)
    }

    /// The manifest or layer that has a digest.
    fn fetch(
        &mut self,
        digest: &str,
        download: impl FnOnce(&mut Client<'a>) -> Result<Vec<u8>, Halt>,
    ) -> Result<Vec<u8>, Halt> {
        let name = self.entry_name(digest, "blob");
        let load = |entry: Entry| Ok(entry.read().filter(|bytes| digest_of(bytes) == digest));
        let found = self.cache.get_or_make(&name, PULLING, load, || download(&mut self.client));
        found.map(Found::into_bytes)
    }

    /// Signatures that satisfy `signers`. The cache keeps signatures and not verdicts, so a key that
    /// has left the policy admits nothing more.
    fn signatures(&mut self, digest: &str, signers: &[Signers<'_>]) -> Result<Vec<u8>, Halt> {
        if signers.is_empty() {
            return Ok(Vec::new());
        }
        let name = self.entry_name(digest, "signatures");
        let check = |signatures: &[u8]| cosign::check(signatures, digest, signers);
        let load = |entry: Entry| Ok(entry.read().filter(|cached| check(cached).is_ok()));
        let download = || {
            let signatures = to_json(&cosign::download(&mut self.client, digest)?);
            check(&signatures).map(|()| signatures)
        };
        self.cache.get_or_make(&name, PULLING, load, download).map(Found::into_bytes)
    }

    /// An entry belongs to one repository. Otherwise a config could name a repository that the
    /// policy allows, with the digest of a plugin from one that it does not.
    fn entry_name(&self, digest: &str, kind: &str) -> String {
        let place = self.reference.pinned_to(digest.into()).to_string();
        format!("oci-{}.{kind}", sha256(place.as_bytes()))
    }
}

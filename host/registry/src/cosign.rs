//! The signatures that `cosign sign --key` attaches to a manifest.
//!
//! cosign 3 attaches a Sigstore bundle as a referrer, and cosign 2 pushes a claim under a tag. No
//! transparency log is asked: the key alone is trusted, as the policy says.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use callbox_core::Halt;
use callbox_core::registry::Signers;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::client::Client;
use crate::keys::PublicKey;
use crate::manifest::{Descriptor, Manifest};

const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// A statement of any other kind, such as the report of a scan, is no approval.
const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const CLAIM_TYPE: &str = "cosign container image signature";
const CLAIM_SIGNATURE: &str = "dev.cosignproject.cosign/signature";
/// How many referrers, and how many claims, are looked at.
const MOST_SIGNATURES: usize = 100;
const MOST_BYTES: u64 = 256 << 10;

/// A signature that nobody has checked yet. Its fields are in base64.
#[derive(Serialize, Deserialize)]
pub struct Signature {
    kind: Kind,
    payload: String,
    signature: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    /// An in-toto statement, signed in a DSSE envelope.
    Statement,
    /// A "simple signing" claim, signed as it is.
    Claim,
}

/// All the signatures that the registry has for a manifest.
pub fn download(client: &mut Client<'_>, digest: &str) -> Result<Vec<Signature>, Halt> {
    let is_small = |layer: &&Descriptor| layer.size <= MOST_BYTES;
    let mut signatures = Vec::new();
    let referrers = client.referrers(digest)?;
    for referrer in referrers.iter().flat_map(Manifest::manifests).take(MOST_SIGNATURES) {
        // An index that is kept under a tag may still list a referrer that has been deleted.
        let Some(referrer) = client.manifest(&referrer.digest)? else { continue };
        let referrer = Manifest::parse(&referrer)?;
        let mut layers = referrer.layers().filter(is_small);
        if let Some(bundle) = layers.find(|layer| layer.media_type.starts_with(BUNDLE_TYPE)) {
            signatures.extend(Signature::in_bundle(&client.blob(bundle)?));
        }
    }

    let claims = client.manifest(&format!("{}.sig", digest.replace(':', "-")))?;
    let claims = claims.as_deref().map(Manifest::parse).transpose()?;
    for layer in claims.iter().flat_map(Manifest::layers).filter(is_small).take(MOST_SIGNATURES) {
        if let Some(signature) = layer.annotation(CLAIM_SIGNATURE) {
            let payload = BASE64_STANDARD.encode(client.blob(layer)?);
            signatures.push(Signature { kind: Kind::Claim, payload, signature: signature.into() });
        }
    }
    Ok(signatures)
}

/// Fails unless, for each policy, one of its keys has signed the manifest. `signatures` is the JSON
/// of what [`download`] gave.
pub fn check(signatures: &[u8], digest: &str, signers: &[Signers<'_>]) -> Result<(), Halt> {
    let signatures: Vec<Signature> = serde_json::from_slice(signatures).unwrap_or_default();
    let approvals: Vec<_> = signatures.iter().filter_map(|it| it.approval_of(digest)).collect();
    for Signers { policy, keys } in signers {
        let read: Vec<_> = keys.iter().map(|path| PublicKey::read_all(path)).collect();
        let has_approved = |key: &PublicKey| {
            approvals.iter().any(|(message, signature)| key.has_signed(message, signature))
        };
        if read.iter().flatten().flatten().any(has_approved) {
            continue;
        }
        let mut problem = match approvals.len() {
            0 => format!("{digest} is not signed, and {policy} has `signers`"),
            _ => format!("{digest} is signed, but by none of the `signers` of {policy}"),
        };
        problem.extend(read.iter().filter_map(|it| Some(format!("; {}", it.as_ref().err()?))));
        return Err(Halt::fault(problem));
    }
    Ok(())
}

impl Signature {
    /// A bundle's envelope has exactly one signature.
    fn in_bundle(bundle: &[u8]) -> Option<Self> {
        let bundle: Value = serde_json::from_slice(bundle).ok()?;
        let envelope = &bundle["dsseEnvelope"];
        Some(Self {
            kind: Kind::Statement,
            payload: envelope["payload"].as_str()?.into(),
            signature: envelope["signatures"][0]["sig"].as_str()?.into(),
        })
    }

    /// The message that was signed and the signature's bytes, if the message approves of `digest`.
    fn approval_of(&self, digest: &str) -> Option<(Vec<u8>, Vec<u8>)> {
        let payload = BASE64_STANDARD.decode(&self.payload).ok()?;
        let said: Value = serde_json::from_slice(&payload).ok()?;
        let message = match self.kind {
            Kind::Statement => {
                let hex = digest.strip_prefix("sha256:")?;
                let is_subject =
                    said["subject"].as_array()?.iter().any(|it| it["digest"]["sha256"] == hex);
                // DSSE signs the payload together with its type, and the length of each.
                let (type_len, len) = (STATEMENT_TYPE.len(), payload.len());
                let head = format!("DSSEv1 {type_len} {STATEMENT_TYPE} {len} ");
                (is_subject && said["predicateType"] == SIGNING_PREDICATE)
                    .then(|| [head.as_bytes(), &payload].concat())
            }
            Kind::Claim => {
                let claim = &said["critical"];
                (claim["type"] == CLAIM_TYPE && claim["image"]["docker-manifest-digest"] == digest)
                    .then_some(payload)
            }
        };
        message.zip(BASE64_STANDARD.decode(&self.signature).ok())
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use serde_json::{Value, json};

    use super::{CLAIM_TYPE, Kind, SIGNING_PREDICATE, Signature};

    fn approves(kind: Kind, said: Value) -> bool {
        let payload = BASE64_STANDARD.encode(said.to_string());
        Signature { kind, payload, signature: String::new() }.approval_of("sha256:aa").is_some()
    }

    #[test]
    fn only_a_signing_of_this_very_manifest_is_an_approval() {
        let statement = |hex, predicate| json!({ "subject": [{ "digest": { "sha256": hex } }], "predicateType": predicate });
        assert!(approves(Kind::Statement, statement("aa", SIGNING_PREDICATE)));
        assert!(!approves(Kind::Statement, statement("bb", SIGNING_PREDICATE)));
        assert!(!approves(Kind::Statement, statement("aa", "https://spdx.dev/Document")));

        let claim = |digest| json!({ "critical": { "type": CLAIM_TYPE, "image": { "docker-manifest-digest": digest } } });
        assert!(approves(Kind::Claim, claim("sha256:aa")));
        assert!(!approves(Kind::Claim, claim("sha256:bb")));
        assert!(!approves(Kind::Statement, claim("sha256:aa")));
    }
}

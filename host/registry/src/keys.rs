//! The public keys that a policy names.

use std::path::Path;

use callbox_core::paths::read_bounded;
use callbox_core::text::decode;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer};
use webpki::{RawPublicKeyEntity, ring};

/// A key says its own kind, and an algorithm of another kind refuses it.
const ALGORITHMS: [&dyn SignatureVerificationAlgorithm; 5] = [
    ring::ECDSA_P256_SHA256,
    ring::ECDSA_P384_SHA256,
    ring::ECDSA_P384_SHA384,
    ring::RSA_PKCS1_2048_8192_SHA256,
    ring::ED25519,
];

pub struct PublicKey(SubjectPublicKeyInfoDer<'static>);

impl PublicKey {
    /// The keys in a PEM file, such as `cosign.pub`.
    pub fn read_all(path: &Path) -> Result<Vec<Self>, String> {
        let bytes = read_bounded(path, 1 << 20).map_err(|error| error.to_string())?;
        let text = decode(bytes.as_deref().unwrap_or_default()).unwrap_or_default();
        // A key that was pasted from a YAML file is indented.
        let text = text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
        let keys = SubjectPublicKeyInfoDer::pem_slice_iter(text.as_bytes()).map_while(Result::ok);
        let keys =
            Vec::from_iter(keys.filter(|key| RawPublicKeyEntity::try_from(key).is_ok()).map(Self));
        if keys.is_empty() {
            let path = path.display();
            return Err(format!("{path} holds no public key; name the file that ends in .pub"));
        }
        Ok(keys)
    }

    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        RawPublicKeyEntity::try_from(&self.0).is_ok_and(|key| {
            ALGORITHMS.iter().any(|&with| key.verify_signature(with, message, signature).is_ok())
        })
    }
}

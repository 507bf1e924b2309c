//! The little that is read of OCI manifests and indexes.

use std::collections::BTreeMap;

use callbox_core::Halt;
use callbox_core::registry::is_digest;
use callbox_core::text::sha256;
use serde::Deserialize;

/// The media types that `wkg`, Kubewarden and Spin give a WebAssembly layer.
const WASM_TYPES: [&str; 2] = ["application/wasm", "application/vnd.wasm.content.layer.v1+wasm"];
/// `oras` gives a layer its file's name, whatever its type.
const TITLE: &str = "org.opencontainers.image.title";

/// A manifest, which has layers, or an index, which has manifests.
#[derive(Deserialize)]
pub struct Manifest {
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    annotations: Option<BTreeMap<String, String>>,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, Halt> {
        serde_json::from_slice(bytes)
            .map_err(|_| Halt::fault("the registry's answer is not an OCI manifest"))
    }

    pub fn layers(&self) -> impl Iterator<Item = &Descriptor> {
        self.layers.iter().flatten().filter(|layer| is_digest(&layer.digest))
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Descriptor> {
        self.manifests.iter().flatten().filter(|manifest| is_digest(&manifest.digest))
    }

    /// The one layer that is a plugin.
    pub fn component(&self) -> Result<&Descriptor, Halt> {
        let problem = match self.layers().filter(|layer| layer.is_wasm()).collect::<Vec<_>>()[..] {
            [layer] => return Ok(layer),
            [] if self.manifests.is_some() => "it is an index of several artifacts",
            [] => "it has no WebAssembly layer",
            _ => "it has several WebAssembly layers",
        };
        Err(Halt::fault(format!(
            "{problem}; push the one .wasm that `callbox build` makes, as `FILE:application/wasm`"
        )))
    }
}

impl Descriptor {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    fn is_wasm(&self) -> bool {
        WASM_TYPES.contains(&self.media_type.as_str())
            || self.annotation(TITLE).is_some_and(|title| title.ends_with(".wasm"))
    }
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Manifest, digest_of};

    fn component(manifest: Value) -> Result<u64, String> {
        let manifest = Manifest::parse(manifest.to_string().as_bytes()).unwrap();
        manifest.component().map(|layer| layer.size).map_err(|halt| halt.to_string())
    }

    #[test]
    fn the_plugin_is_the_one_layer_of_webassembly() {
        let layer =
            |kind, size| json!({ "mediaType": kind, "digest": digest_of(b""), "size": size });
        let (wasm, text) = (layer("application/wasm", 1), layer("text/markdown", 2));
        assert_eq!(component(json!({ "layers": [text, wasm] })), Ok(1));
        let escaping = json!({ "mediaType": "application/wasm", "digest": "../x", "size": 1 });
        for (manifest, cause) in [
            (json!({ "layers": [wasm, wasm] }), "several WebAssembly layers"),
            (json!({ "layers": [text, escaping] }), "no WebAssembly layer"),
            (json!({ "manifests": [text] }), "an index"),
        ] {
            assert!(component(manifest).unwrap_err().contains(cause));
        }
    }
}

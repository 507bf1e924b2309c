//! What stays the same about a plugin until the user changes it.

use callbox_core::text::sha256;
use callbox_core::{Map, to_json};

use crate::source::Source;

/// Release 0.1.0 took a standard plugin's fingerprint from the digest that it had then.
const FIRST_RELEASE: [(&str, &str); 12] = [
    ("backup", "2d541d0bfcaa50e8f2c098c472e1d4e3fea2357015bfcccca94cc533be790100"),
    ("best-model", "920b6b9e233fee8af320ce4f06c8f4bb304763631acad438849d4737c0687559"),
    ("debug", "35fa1ee032c86e5b8f66463f2d142fb9775f117985104c8797ceac1a6a2cdbc3"),
    ("early-stop", "4528693a3b06b1feaf03e8ace60030f147ef5e97e0b69815143733b60db399fd"),
    ("export", "937bd852008aeb436155ed4e5a3ae588ddf945a1cfa5190a5ad1cbb228c598eb"),
    ("guard", "7ee13e694557d50dc402d63c23987bd8ce13fc2267883d66b39f2cbb00795c46"),
    ("latest-model", "d8745bd94547ca204bef344f5ce344489fdd1f7f697152198286fbcce4fada47"),
    ("log", "2fb355b70699ebe5dd5bbe135598610d980ab5b259986f1c4ad736e86551dcd0"),
    ("plateau", "e152d184c53114921edb8ea8ec80b3addcca2c59d70fa6eb3786f5b313ac97a3"),
    ("tensorboard", "0c7723a1071c88c8309479e83bfe21bb354237dc421b7a9908018373bca8cd9f"),
    ("tfrecord", "a3ea0f940b6c5ba2db5be7606d8e707d2d82e46c83f4f2cd5701e1e38a5e1e87"),
    ("wandb", "13e270f2fddc9b7ee15801d777a2aafd35a355631624e6a39c18b00ff36ce525"),
];

/// A digest of a plugin's code and settings. A stop that it asked for stands, and a failure keeps
/// it disabled, until this changes. An upgrade of callbox rebuilds the standard plugins, which
/// must not count as a change, so each is known by its first digest or else by its name.
pub fn fingerprint(source: &Source, digest: &str, settings: &Map) -> String {
    let code = match source {
        Source::Standard(standard) => {
            let released = FIRST_RELEASE.iter().find(|(name, _)| *name == standard.name);
            released.map_or(standard.name, |(_, digest)| digest)
        }
        Source::File(_) | Source::Registry(_) => digest,
    };
    let mut settings = settings.clone();
    settings.sort_keys();
    sha256(&to_json(&(code, settings)))
}
